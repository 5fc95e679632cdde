// First each element-wise tensor is either stored or inlined, which means that every reader works it out
// anew. Each stored one then has a kernel, and kernels that touch the same values are joined.
#include "shardplan/graph/fuse.h"

#include <algorithm>
#include <array>
#include <functional>

#include "graph/copier.h"
#include "graph/primitives/all.h"
#include "graph/primitives/chain.h"
#include "graph/strategy.h"

namespace shardplan {
namespace {

using namespace primitives;

constexpr size_t kMostSteps = 64;

// Sorted.
using TensorSet = std::vector<TensorId>;

bool contains(const TensorSet& set, TensorId id) { return std::ranges::binary_search(set, id); }

void insert(TensorSet& set, std::span<const TensorId> ids) {
  for (const TensorId id : ids) {
    if (const auto at = std::ranges::lower_bound(set, id); at == set.end() || *at != id) set.insert(at, id);
  }
}

// Whether a pending sum passes through some steps.
enum class Passes : uint8_t {
  kAlways,
  kUnlessFused,  // A constant is added, or a constant tensor scales it.
  kNever,
};

// The tensors that a kernel computes, and the stored ones that it starts from.
struct Expression {
  TensorSet values;
  TensorSet leaves;
  Passes passes = Passes::kAlways;

  void add(const Expression& other) {
    passes = std::max(passes, other.passes);
    insert(values, other.values);
    insert(leaves, other.leaves);
  }
};

enum class Part : uint8_t {
  kOpaque,
  kDropped,  // A Reshape that does nothing.
  kStep,
  kSumStep,  // A step of a sum of products, which stays linear so that one collective serves them all.
  kReduction,
};

// Whether a pin may leave a reduction pending.
bool pins_sums(const Graph& graph) {
  return std::ranges::any_of(graph.pins,
                             [](const Pin& pin) { return pin.layout.find('+') != std::string::npos; });
}

// How far a kernel may reach.
enum class Reach : uint8_t { kOp, kLayer, kAnywhere };

class Fuser {
 public:
  Fuser(const Graph& graph, std::vector<bool> kept, Reach reach)
      : graph_(graph),
        nodes_(graph.nodes()),
        reach_(reach),
        stays_(std::move(kept)),
        inlined_(stays_.size()),
        may_be_pending_(pins_sums(graph) ? stays_ : std::vector<bool>(stays_.size())),
        readers_(stays_.size()),
        last_use_(stays_.size()),
        host_(nodes_.size()),
        inputs_(nodes_.size()),
        parts_(nodes_.size()),
        kernels_(nodes_.size()) {
    for (const TensorId id : graph.outputs()) stays_[id] = true;
    for (TensorId id = 0; id < std::ssize(stays_); ++id) {
      const Tensor& tensor = graph[id];
      if (tensor.replaces >= 0 || tensor.parameter >= 0 ||
          (tensor.producer < 0 && tensor.role != Role::kConstant))
        stays_[id] = true;
    }
  }

  Rewritten run() {
    classify();
    find_sums();
    find_pending();
    choose_inlined();
    join_kernels();
    return build();
  }

 private:
  const Op& op_of(int node) const { return graph_.ops()[nodes_[node].op]; }
  TensorId result_of(int node) const { return nodes_[node].outputs[0]; }
  bool is_step(int node) const { return parts_[node] == Part::kStep || parts_[node] == Part::kSumStep; }
  int64_t count_of(TensorId id) const { return element_count(graph_[id].shape); }
  int64_t bytes_of(TensorId id) const { return count_of(id) * graph_[id].element.bytes(); }

  // The shape over which a step or a reduction loops.
  const Shape& domain_of(int node) const {
    return graph_[is_step(node) ? result_of(node) : inputs_[node][0]].shape;
  }

  // It is written into the kernel, and so needs no buffer.
  bool is_literal(TensorId id) const { return !stays_[id] && graph_[id].value && graph_[id].shape.empty(); }

  bool is_identity(const Node& node) const {
    return node.primitive == &kReshape && graph_[node.inputs[0]].shape == graph_[node.outputs[0]].shape;
  }

  // A view is free as it is, and an error must name the op that divided by zero.
  bool stands_alone(const Node& node) const {
    if (reach_ != Reach::kAnywhere) return false;
    if (node.primitive != &kApply) return is_identity(node);
    constexpr std::array<std::string_view, 4> kDividing = {"Div", "Mod", "FMod", "Pow"};
    return !is_float(graph_[node.outputs[0]].dtype()) &&
           std::ranges::count(kDividing, node.attributes.text("function")) > 0;
  }

  bool may_share_kernel(int a, int b) const {
    const Op &first = op_of(a), &second = op_of(b);
    if (first.pass != second.pass || first.layer != second.layer || domain_of(a) != domain_of(b))
      return false;
    // An op's backward kernel also remakes the op's insides.
    return reach_ == Reach::kAnywhere || (reach_ == Reach::kLayer && first.layer >= 0) || &first == &second ||
           (first.pass == Pass::kBackward && first.name == second.name);
  }

  // Whether some real work runs between two nodes, during which memory counts.
  bool are_apart(int first, int last) const { return opaque_before_[last] > opaque_before_[first]; }

  // The bytes of the leaves that are as large as a node's result, and that no node reads from `horizon` on.
  int64_t bytes_freed(int node, int horizon) const {
    int64_t bytes = 0;
    for (const TensorId leaf : kernels_[node].leaves) {
      if (count_of(leaf) == count_of(result_of(node)) && last_use_[leaf] < horizon) bytes += bytes_of(leaf);
    }
    return bytes;
  }

  void classify() {
    std::vector<bool> has_pin(stays_.size());
    for (const Op& op : graph_.ops()) {
      for (const auto& operand : op.strategy) has_pin[operand.first] = true;
    }
    std::vector<bool> is_read = stays_;
    for (const Node& node : nodes_) {
      for (const TensorId id : node.inputs) is_read[id] = true;
    }
    int opaque = 0;
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      const Node& node = nodes_[index];
      for (const TensorId id : node.inputs) {
        const int producer = graph_[id].producer;
        inputs_[index].push_back(producer >= 0 && parts_[producer] == Part::kDropped ? inputs_[producer][0]
                                                                                     : id);
      }
      Part& part = parts_[index];
      // A view that nothing reads is there to hold its input.
      if (has_strategy(op_of(index)) || stands_alone(node) ||
          (is_identity(node) && !is_read[node.outputs[0]]) ||
          std::ranges::all_of(inputs_[index], [&](TensorId id) { return is_literal(id); })) {
        part = Part::kOpaque;
      } else if (is_identity(node) && !stays_[node.outputs[0]] && !has_pin[node.outputs[0]]) {
        part = Part::kDropped;
      } else if (is_identity(node) || node.primitive == &kApply || node.primitive == &kCast) {
        part = Part::kStep;
      } else if (node.primitive == &kReduce) {
        part = Part::kReduction;
      }
      opaque_before_.push_back(opaque);
      opaque += part == Part::kOpaque && !node.primitive->reinterprets ? 1 : 0;
      if (part == Part::kDropped) continue;
      for (const TensorId id : inputs_[index]) {
        if (readers_[id].empty() || readers_[id].back() != index) readers_[id].push_back(index);
        last_use_[id] = index;
      }
    }
  }

  void find_sums() {
    // The number of products that a node's result is the sum of, or 0 if it is anything else.
    std::vector<int> addends(nodes_.size());
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      const Signature& signature = nodes_[index].signatures.front();
      if (parts_[index] == Part::kOpaque &&
          std::ranges::count(signature.factors, FactorKind::kReduced, &Factor::kind) > 0) {
        addends[index] = 1;
      } else if (!signature.linear_groups.empty()) {
        for (const int operand : signature.linear_groups.front()) {
          const TensorId id = inputs_[index][operand];
          const int producer = graph_[id].producer;
          const bool is_addend = producer >= 0 && addends[producer] > 0 && readers_[id].size() == 1 &&
                                 op_of(producer).layer == op_of(index).layer;
          addends[index] = is_addend ? addends[index] + addends[producer] : 0;
          if (!is_addend) break;
        }
      }
    }
    for (int index = static_cast<int>(nodes_.size()); index-- > 0;) {
      const std::vector<int>& readers = readers_[result_of(index)];
      const bool feeds_sum = readers.size() == 1 && parts_[readers[0]] == Part::kSumStep;
      if (is_step(index) && addends[index] > (feeds_sum ? 0 : 1)) parts_[index] = Part::kSumStep;
    }
  }

  void find_pending() {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      const Signature& signature = nodes_[index].signatures.front();
      bool pending = std::ranges::any_of(signature.factors, [](const Factor& factor) {
        return factor.kind == FactorKind::kReduced || factor.kind == FactorKind::kLookedUp;
      });
      for (const std::vector<int>& group : signature.linear_groups) {
        for (const int operand : group) pending = pending || may_be_pending_[inputs_[index][operand]];
      }
      for (const TensorId id : nodes_[index].outputs) may_be_pending_[id] = may_be_pending_[id] || pending;
    }
  }

  Passes passes_through(int node) const {
    const Signature& signature = nodes_[node].signatures.front();
    if (signature.linear_groups.empty() || signature.merge != Merge::kSum) return Passes::kNever;
    for (int operand = 0; operand < std::ssize(inputs_[node]); ++operand) {
      if (is_literal(inputs_[node][operand]) == (std::ranges::count(signature.linear_groups[0], operand) > 0))
        return Passes::kUnlessFused;
    }
    return Passes::kAlways;
  }

  // Whether a reader that took a node in would have to finish sums that it could otherwise leave pending.
  bool blocks_sums(int node, int reader) const {
    const Expression& kernel = kernels_[node];
    const auto may_be_pending = [&](TensorId id) -> bool { return may_be_pending_[id]; };
    if (std::max(kernel.passes, passes_through(reader)) == Passes::kAlways) return false;
    if (kernel.passes != Passes::kNever && may_be_pending(result_of(node))) {
      const bool fusing_stops_it = std::max(kernel.passes, passes_through(reader)) == Passes::kUnlessFused;
      if (fusing_stops_it || std::ranges::count_if(kernel.leaves, may_be_pending) > 1) return true;
    }
    return passes_through(reader) != Passes::kNever && std::ranges::any_of(inputs_[reader], [&](TensorId id) {
             return may_be_pending(id) && !contains(kernel.values, id) && !contains(kernel.leaves, id);
           });
  }

  // Whether a node's result may be the cheapest place to change layouts. It is not if one tensor that is no
  // larger, just before it or just after it, would do as well.
  bool is_waist(int node) const {
    const TensorId id = result_of(node);
    const std::vector<int>& readers = readers_[id];
    if (std::ranges::any_of(readers, [&](int reader) { return blocks_sums(node, reader); })) return true;
    const auto is_rival = [&](TensorId other) {
      return other != id && !is_literal(other) && count_of(other) >= count_of(id);
    };
    TensorSet before = kernels_[node].leaves;
    std::erase_if(before, std::not_fn(is_rival));
    if (before.empty() || (before.size() == 1 && bytes_of(before[0]) <= bytes_of(id))) return false;
    return readers.size() > 1 || bytes_of(result_of(readers[0])) > bytes_of(id) ||
           std::ranges::any_of(inputs_[readers[0]], is_rival);
  }

  bool should_inline(int node) const {
    const TensorId id = result_of(node);
    const std::vector<int>& readers = readers_[id];
    const auto takes_it = [&](int reader) {
      return (parts_[reader] == parts_[node] ||
              (parts_[reader] == Part::kReduction && parts_[node] == Part::kStep)) &&
             may_share_kernel(node, reader);
    };
    if (stays_[id] || readers.empty() || kernels_[node].values.size() >= kMostSteps ||
        !std::ranges::all_of(readers, takes_it))
      return false;
    if (reach_ == Reach::kAnywhere && is_waist(node)) return false;
    // Each reader would read the leaves instead, and keep them alive.
    if (readers.size() > 1 && bytes_freed(node, INT_MAX) > 2 * bytes_of(id)) return false;
    return !are_apart(node, readers.back()) || bytes_freed(node, readers.back()) <= bytes_of(id);
  }

  void choose_inlined() {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      if (!is_step(index) && parts_[index] != Part::kReduction) continue;
      Expression& kernel = kernels_[index];
      const TensorId result = result_of(index);
      kernel.values = {result};
      kernel.passes = passes_through(index);
      for (const TensorId& id : inputs_[index]) {
        if (inlined_[id]) {
          kernel.add(kernels_[graph_[id].producer]);
        } else if (!is_literal(id)) {
          insert(kernel.leaves, {&id, 1});
        }
      }
      inlined_[result] = is_step(index) && should_inline(index);
      if (!inlined_[result]) continue;
      for (const TensorId leaf : kernel.leaves)
        last_use_[leaf] = std::max(last_use_[leaf], readers_[result].back());
    }
  }

  // Whether a node's kernel can move up into an earlier one.
  bool can_join(int node, int host) const {
    const auto is_ready = [&](TensorId leaf) {
      const int producer = graph_[leaf].producer;
      return producer < 0 || host_[producer] < host || (host_[producer] == host && !stays_[leaf]);
    };
    return may_share_kernel(host, node) && kernels_[host].values.size() < kMostSteps &&
           std::ranges::all_of(kernels_[node].leaves, is_ready) &&
           (!are_apart(host, node) || bytes_freed(node, node + 1) >= bytes_of(result_of(node)));
  }

  void join_kernels() {
    // The latest kernel to compute or read each tensor.
    std::vector<int> touched_by(stays_.size(), -1);
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      host_[index] = index;
      const Expression& own = kernels_[index];
      const bool only_renames = own.values.size() == 1 && is_identity(nodes_[index]);
      // The outputs of one kernel all have one layout.
      if (reach_ == Reach::kAnywhere) continue;
      if (parts_[index] != Part::kStep || inlined_[result_of(index)] || only_renames) continue;
      TensorSet touched = own.values;
      for (const TensorId leaf : own.leaves) {
        if (graph_[leaf].shape == domain_of(index)) touched.push_back(leaf);
      }
      int host = -1;
      for (const TensorId id : touched) {
        if (touched_by[id] > host && can_join(index, touched_by[id])) host = touched_by[id];
      }
      if (host >= 0) kernels_[host_[index] = host].add(own);
      for (const TensorId id : touched) touched_by[id] = host_[index];
    }
  }

  void add_kernel(int host, const std::vector<bool>& is_read, Copier& copier) const {
    Chain chain;
    std::map<TensorId, int> steps;
    const auto step_of = [&](TensorId id) {
      const auto [entry, is_new] = steps.try_emplace(id);
      if (is_new)
        entry->second = is_literal(id) ? chain.constant(*graph_[id].value) : chain.input(copier[id]);
      return entry->second;
    };
    std::vector<TensorId> outputs;
    std::vector<int64_t> results;
    for (const TensorId id : kernels_[host].values) {
      const int index = graph_[id].producer;
      const Node& node = nodes_[index];
      std::vector<int> arguments;
      arguments.reserve(node.inputs.size());
      for (const TensorId input : inputs_[index]) arguments.push_back(step_of(input));
      const int step = node.primitive == &kApply
                           ? chain.apply(node.attributes.text("function"), std::move(arguments))
                       : node.primitive == &kCast ? chain.cast(arguments[0], graph_[id].dtype())
                                                  : arguments[0];
      steps[id] = step;
      if (inlined_[id] || (!is_read[id] && !stays_[id] && !readers_[id].empty())) continue;
      outputs.push_back(id);
      results.push_back(step);
    }
    copier.enter(nodes_[host].op);
    const std::vector<TensorId> made =
        chain.add_to(copier.graph(), results, is_step(host) ? Attributes() : nodes_[host].attributes);
    for (size_t i = 0; i < made.size(); ++i) copier.adopt(made[i], outputs[i]);
  }

  Rewritten build() const {
    std::vector<int> hosts;
    std::vector<bool> is_read(stays_.size());
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      if (parts_[index] == Part::kDropped || inlined_[result_of(index)] || host_[index] != index) continue;
      hosts.push_back(index);
      const Expression& kernel = kernels_[index];
      for (const TensorId id : parts_[index] == Part::kOpaque ? inputs_[index] : kernel.leaves) {
        if (!contains(kernel.values, id)) is_read[id] = true;
      }
    }
    Copier copier(graph_);
    copier.copy_sources(stays_);
    for (const int host : hosts) {
      if (kernels_[host].values.size() > 1) {
        add_kernel(host, is_read, copier);
      } else {
        copier.copy(nodes_[host], copier[inputs_[host]]);
      }
    }
    return copier.finish(graph_.outputs());
  }

  const Graph& graph_;
  const std::vector<Node>& nodes_;
  Reach reach_;
  // By tensor.
  std::vector<bool> stays_;
  std::vector<bool> inlined_;
  std::vector<bool> may_be_pending_;
  std::vector<std::vector<int>> readers_;
  std::vector<int> last_use_;
  // By node.
  std::vector<int> host_;                      // The node in whose place it runs.
  std::vector<std::vector<TensorId>> inputs_;  // With dropped nodes looked through.
  std::vector<Part> parts_;
  std::vector<Expression> kernels_;
  std::vector<int> opaque_before_;
};

}  // namespace

Rewritten fuse(const Graph& graph, const std::vector<bool>& kept, bool eager) {
  return Fuser(graph, kept, eager ? Reach::kOp : Reach::kLayer).run();
}

Rewritten fuse_inference(const Graph& graph, const std::vector<bool>& kept) {
  return Fuser(graph, kept, Reach::kAnywhere).run();
}

}  // namespace shardplan
