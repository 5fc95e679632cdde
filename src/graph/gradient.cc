#include "shardplan/graph/gradient.h"

#include <algorithm>
#include <cmath>

#include "graph/backward.h"
#include "graph/primitives/all.h"
#include "kernels/derivative.h"

namespace shardplan {
namespace {

using namespace primitives;

bool passes_gradients(const Node& node) {
  if (node.primitive == &kApply) return kernels::has_derivative(node.attributes.text("function"));
  return !node.attributes.flag("detached");
}

bool can_vary(const Tensor& tensor) { return is_float(tensor.dtype()) && element_count(tensor.shape) > 0; }

// The floats that depend on a source, and on which the loss depends.
std::vector<bool> find_path(const Graph& graph, TensorId loss, std::span<const TensorId> sources) {
  std::vector<bool> varies(graph.tensors().size()), path(varies.size());
  for (const TensorId source : sources) varies[source] = can_vary(graph[source]);
  for (const Node& node : graph.nodes()) {
    // It stands for a gradient that the graph does not show.
    if (node.attributes.has("refusal")) varies[node.outputs[0]] = true;
    if (!passes_gradients(node) || std::ranges::none_of(node.inputs, [&](TensorId id) { return varies[id]; }))
      continue;
    for (const TensorId output : node.outputs) varies[output] = can_vary(graph[output]);
  }
  path[loss] = varies[loss];
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (node.attributes.has("refusal") && path[node.outputs[0]])
      fail("it cannot be trained: {}", node.attributes.text("refusal"));
    if (!passes_gradients(node) || std::ranges::none_of(node.outputs, [&](TensorId id) { return path[id]; }))
      continue;
    for (const TensorId input : node.inputs) path[input] = varies[input];
  }
  return path;
}

// Marks the ops whose results the model tests for NaN.
std::vector<bool> find_guarded(const Graph& graph) {
  std::vector<bool> guarded(graph.ops().size());
  for (const Node& node : graph.nodes()) {
    if (node.primitive != &kApply || node.attributes.text("function") != "IsNaN") continue;
    if (const int producer = graph[node.inputs[0]].producer; producer >= 0)
      guarded[graph.nodes()[producer].op] = true;
  }
  return guarded;
}

// Whether it takes the peaks off the rows of a softmax.
bool subtracts_peak(const Graph& graph, const Node& node) {
  if (node.inputs.size() != 2) return false;
  const int producer = graph[node.inputs[1]].producer;
  return producer >= 0 && graph.nodes()[producer].primitive == &kReduce &&
         graph.nodes()[producer].attributes.flag("detached");
}

// Makes `into` stand for both Slices, if they cut along one axis in equal steps.
bool join_slices(Pullback& into, const Pullback& other) {
  Attributes& attributes = into.node.attributes;
  const Attributes& others = other.node.attributes;
  if (attributes.integer("axis") != others.integer("axis") ||
      attributes.integer("step", 1) != others.integer("step", 1))
    return false;
  const auto append = [](auto& list, const auto& more) { list.insert(list.end(), more.begin(), more.end()); };
  for (const char* name : {"starts", "lengths"}) {
    Shape list = attributes.integers(name);
    append(list, others.integers(name));
    attributes.set(name, list);
  }
  append(into.node.outputs, other.node.outputs);
  append(into.gradients, other.gradients);
  return true;
}

class Differentiator {
 public:
  Differentiator(Graph& graph, TensorId loss, std::span<const TensorId> sources)
      : graph_(graph),
        backward_(graph),
        loss_(loss),
        sources_(sources),
        path_(find_path(graph, loss, sources)),
        guarded_(find_guarded(graph)),
        sums_(path_.size()) {
    for (const TensorId source : sources) sums_[source].is_result = true;
  }

  Tensors run() {
    std::vector<int> nodes;
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      if (!passes_gradients(node) || !any_on_path(node.outputs) || !any_on_path(node.inputs)) continue;
      nodes.push_back(index);
      for (const TensorId input : node.inputs) ++sums_[input].awaited;
    }
    if (path_[loss_]) {
      if (nodes.empty()) graph_.begin_op(graph_[loss_].name, "IdentityGrad", Pass::kBackward);
      if (!nodes.empty()) enter(graph_.nodes()[nodes.back()].op);
      add(loss_, backward_.number(1, graph_[loss_].dtype()));
      finish(loss_);
    }
    for (size_t i = nodes.size(); i-- > 0;) reverse(nodes[i]);

    Tensors gradients;
    gradients.reserve(sources_.size());
    for (const TensorId source : sources_) gradients.push_back(sums_[source].total);
    return gradients;
  }

 private:
  // A tensor's gradient, as it comes in from its readers.
  struct Sum {
    TensorId total = -1;
    // Kept apart until the end, so that one collective serves all of its terms.
    TensorId pending = -1;
    // Reversed together, so that parts are joined rather than padded and added.
    std::vector<Pullback> slices;
    int awaited = 0;
    bool is_result = false;
  };

  bool any_on_path(const Tensors& ids) const {
    return std::ranges::any_of(ids, [&](TensorId id) { return path_[id]; });
  }

  void enter(int op) {
    if (std::exchange(op_, op) == op) return;
    const Op& forward = graph_.ops()[op];
    graph_.begin_op(forward.name, forward.type + "Grad", Pass::kBackward, forward.layer);
  }

  void reverse(int index) {
    Pullback pullback{graph_, graph_.nodes()[index]};
    const Node& node = pullback.node;
    enter(node.op);
    const bool broadcasts =
        node.primitive == &kApply || node.primitive == &kCast || node.primitive == &kReduce;
    for (const TensorId output : node.outputs)
      pullback.gradients.push_back(broadcasts ? sums_[output].total : expanded(output));
    for (const TensorId input : node.inputs) pullback.wanted.push_back(path_[input]);

    if (std::ranges::max(pullback.gradients) >= 0) {
      if (guarded_[node.op] && subtracts_peak(graph_, node))
        pullback.gradients[0] = unless_masked(pullback.gradients[0], node.inputs[1]);
      if (node.primitive == &kSlice) {
        defer(pullback);
      } else {
        pull(pullback);
      }
    }
    for (const TensorId input : node.inputs) {
      if (--sums_[input].awaited == 0) finish(input);
    }
  }

  // A row that is masked throughout is NaN, which the model replaces. As in Attention, it passes nothing
  // back.
  TensorId unless_masked(TensorId gradient, TensorId peak) {
    const TensorId lowest = backward_.number(-INFINITY, backward_.dtype(peak));
    return backward_.only_where(backward_.apply("Greater", {peak, lowest}), gradient);
  }

  void defer(const Pullback& slice) {
    std::vector<Pullback>& slices = sums_[slice.node.inputs[0]].slices;
    for (Pullback& earlier : slices) {
      if (join_slices(earlier, slice)) return;
    }
    slices.push_back(slice);
  }

  void pull(const Pullback& pullback) {
    const Node& node = pullback.node;
    if (node.primitive->gradient == nullptr)
      fail("{} cannot be trained through: {} has no gradient", graph_.ops()[node.op].label(),
           node.primitive->name);
    const Tensors gradients = node.primitive->gradient(pullback);
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (gradients[i] >= 0) add(node.inputs[i], gradients[i]);
    }
  }

  TensorId plus(TensorId a, TensorId b) {
    return a < 0 || b < 0 ? std::max(a, b) : backward_.apply("Add", {a, b});
  }

  // Whether it is a sum that devices could share, or a view of one.
  bool may_be_pending(TensorId id) {
    while (std::ssize(shareable_) <= id) {
      const int producer = graph_.tensors()[shareable_.size()].producer;
      shareable_.push_back(producer >= 0 && may_leave_pending(graph_.nodes()[producer]));
    }
    return shareable_[id];
  }

  bool may_leave_pending(const Node& node) const {
    const Signature& signature = node.signatures.front();
    if (signature.passes_any_merge) return shareable_[node.inputs[0]];
    return std::ranges::count(signature.factors, FactorKind::kReduced, &Factor::kind) > 0;
  }

  void add(TensorId id, TensorId term) {
    TensorId& sum = may_be_pending(term) ? sums_[id].pending : sums_[id].total;
    sum = plus(sum, term);
  }

  // All of its readers have been reversed.
  void finish(TensorId id) {
    Sum& sum = sums_[id];
    for (const Pullback& slice : sum.slices) pull(slice);
    sum.total = plus(sum.total, sum.pending);
    if (!sum.is_result || sum.total < 0) return;
    // Each result is a computed tensor of its own, which the caller may name.
    sum.total = expanded(id);
    if (graph_[sum.total].producer < 0 || !results_.insert(sum.total).second)
      results_.insert(sum.total = backward_.identity(sum.total));
  }

  // The gradient of a ranked list is already that of the tensor that it ranks.
  TensorId expanded(TensorId id) {
    const TensorId total = sums_[id].total;
    return total < 0 || graph_[id].element.list ? total : backward_.expand(total, backward_.shape(id));
  }

  Graph& graph_;
  Backward backward_;
  TensorId loss_;
  std::span<const TensorId> sources_;
  std::vector<bool> path_;
  std::vector<bool> guarded_;
  std::vector<bool> shareable_;  // By tensor, as far as `may_be_pending` has been asked.
  std::vector<Sum> sums_;
  std::set<TensorId> results_;
  int op_ = -1;
};

}  // namespace

std::vector<TensorId> differentiate(Graph& graph, TensorId loss, std::span<const TensorId> sources) {
  if (!is_float(graph[loss].dtype()) || element_count(graph[loss].shape) != 1)
    fail("the loss must be one float, but {} is {}", graph.describe(loss), type_of(graph[loss]));
  return Differentiator(graph, loss, sources).run();
}

}  // namespace shardplan
