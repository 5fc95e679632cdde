#include "planner/flow.h"

#include <algorithm>
#include <array>
#include <bit>

#include "planner/recipes.h"
#include "program/buckets.h"
#include "program/families.h"

namespace shardplan {
namespace {

using Ports = std::vector<const Port*>;

class Tracer {
 public:
  Tracer(Catalog& catalog, const Pins& pins, std::vector<const Candidates*> candidates)
      : catalog_(catalog),
        graph_(catalog.graph()),
        pins_(pins),
        flow_{std::move(candidates)},
        tensors_(graph_.tensors().size()) {
    flow_.homes.resize(tensors_.size());
    for (const TensorId id : graph_.outputs()) tensors_[id].is_output = true;
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) {
      const Node& node = graph_.nodes()[index];
      for (int i = 0; i < std::ssize(node.inputs); ++i) {
        if (first_alike(index, i) != i) continue;
        TensorState& tensor = tensors_[node.inputs[i]];
        const Port* detour = detour_of(index, node.inputs[i]);
        tensor.in(graph_.pass_of(node))
            .wanted.push_back(detour ? detour : flow_.candidates[index]->inputs[i]);
        if (tensor.first_read.node < 0) tensor.first_read = {index, i};
      }
      for (size_t i = 0; i < node.outputs.size(); ++i) {
        const TensorId source = graph_[node.outputs[i]].replaces;
        if (source >= 0) tensors_[source].renewed = flow_.candidates[index]->outputs[i];
      }
    }
  }

  Flow run() {
    for (const TensorId id : graph_.sources()) store(id);
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) run_node(index);
    for (const TensorId id : graph_.outputs()) flow_.results.push_back(flow_.homes[id]);

    const auto stay = [&](int copy) { flow_.copies[copy].last = now(); };
    std::ranges::for_each(flow_.results, stay);
    for (const int copy : flow_.sources) {
      const TensorId id = flow_.copies[copy].tensor;
      if (tensors_[id].renewed != nullptr) continue;
      if (graph_[id].role != Role::kInput || flow_.copies[copy].last < 0) stay(copy);
    }
    if (graph_.is_training_step()) mark_weights();
    return std::move(flow_);
  }

 private:
  struct Readers {
    Ports wanted;
    int copy = -1;  // From which they take it.
  };

  struct TensorState {
    std::array<Readers, 3> passes;
    Operand first_read;
    bool is_output = false;
    const Port* renewed = nullptr;  // How its next value is made, if it has one.
    int kept = -1;

    Readers& in(Pass pass) { return passes[static_cast<size_t>(pass)]; }
    Ports wanted(size_t pass_count = 3) const {
      Ports all;
      for (size_t pass = 0; pass < pass_count; ++pass)
        all.insert(all.end(), passes[pass].wanted.begin(), passes[pass].wanted.end());
      return all;
    }
  };

  template <class Layouts, class Key>
  const Port* pinned(const Layouts& layouts, const Key& key) {
    const auto found = layouts.find(key);
    return found == layouts.end() ? nullptr : catalog_.port({catalog_.id_of(found->second)});
  }

  const Port* detour_of(int node, TensorId id) { return pinned(pins_.detours, std::pair(node, id)); }

  void mark_weights() {
    constexpr int64_t kMostInBucket = 64;
    const auto bytes = [&](TensorId id) {
      return std::max<int64_t>(1, element_count(graph_[id].shape) * graph_[id].element.bytes());
    };
    int64_t weights = 0;
    for (const TensorId id : graph_.sources()) weights += graph_[id].role == Role::kParameter ? bytes(id) : 0;
    const int64_t bucket = std::min(weights, bucket_bytes(weights, catalog_.mesh(), catalog_.cluster()));
    const std::vector<Family> families = families_of(graph_);
    for (TensorCopy& copy : flow_.copies) {
      if (copy.source < 0 || families[copy.tensor] == Family::kData) continue;
      const auto count =
          static_cast<uint64_t>(std::clamp<int64_t>(bucket / bytes(copy.tensor), 1, kMostInBucket));
      copy.in_bucket = static_cast<int64_t>(std::bit_floor(count));
      // Nothing is left to hide the update's collectives behind.
      copy.can_hide = graph_.pass_of(graph_.nodes()[copy.first_for.node]) != Pass::kUpdate;
    }
  }

  // A node that takes one tensor twice, always alike, reads it once.
  int first_alike(int index, int input) const {
    const std::vector<TensorId>& inputs = graph_.nodes()[index].inputs;
    const Ports& ports = flow_.candidates[index]->inputs;
    int first = 0;
    while (inputs[first] != inputs[input] || ports[first] != ports[input]) ++first;
    return first;
  }

  // The layouts of `as_they_are`, if any, and those of all the ports with nothing pending.
  const Port* union_of(const Ports& ports, const Port* as_they_are = nullptr) {
    const Port*& known = unions_[{ports, as_they_are}];
    if (known != nullptr) return known;
    std::vector<LayoutId> layouts =
        as_they_are != nullptr ? as_they_are->distinct->layouts : std::vector<LayoutId>();
    for (const Port* port : ports) {
      for (const LayoutId id : port->distinct->layouts) {
        layouts.push_back(
            catalog_.layout(id).pending().empty() ? id : catalog_.id_of(catalog_.layout(id).merged()));
      }
    }
    return known = catalog_.port(layouts)->distinct;
  }

  // Where a tensor may rest for long: split plainly, or as one of these ports has it.
  const Port* resting(TensorId id, Ports useful, const Port* as_they_are = nullptr) {
    useful.push_back(catalog_.plain_port(graph_[id].shape));
    const Port* all = catalog_.expressible(union_of(useful, as_they_are));
    return pins_.recipe ? pins_.recipe->narrow_storage(id, all) : all;
  }

  int now() const { return static_cast<int>(flow_.events.size()); }

  int add(TensorCopy copy) {
    copy.last = copy.born;
    flow_.copies.push_back(copy);
    return static_cast<int>(flow_.copies.size()) - 1;
  }

  int redistribute(int source, const Port* port, Stage stage, Operand use) {
    const int copy = add({.tensor = flow_.copies[source].tensor,
                          .port = port,
                          .stage = stage,
                          .first_for = use,
                          .source = source,
                          .node = stage == Stage::kRead ? use.node : -1,
                          .born = now()});
    flow_.copies[source].last = now();
    flow_.events.push_back({-1, {source}, {copy}});
    return copy;
  }

  // PyTorch keeps a parameter's gradient and optimizer state as it stores the parameter. This is that copy,
  // or else -1.
  int leader_of(TensorId id) const {
    const TensorId parameter = graph_[id].parameter;
    const bool follows =
        catalog_.target() == Target::kDTensor && parameter >= 0 && !pins_.tensors.contains(id);
    return follows ? flow_.homes[parameter] : -1;
  }

  void store(TensorId id) {
    const Operand use = tensors_[id].first_read;
    const Role role = graph_[id].role;
    Ports wanted = tensors_[id].wanted();
    TensorCopy copy{id, pinned(pins_.tensors, id), Stage::kHome, use};
    const bool is_state = role == Role::kOptimizerState || role == Role::kMasterWeights;
    if (copy.lies_as = leader_of(id); copy.lies_as >= 0) {
      copy.port = flow_.copies[copy.lies_as].port;
    } else if (copy.port == nullptr && is_state && wanted.size() == 1 &&
               union_of(wanted) == wanted[0]->distinct) {
      // Only its update touches it, so it can do no better than to lie as that takes it.
      copy.port = flow_.candidates[use.node]->inputs[use.index];
      copy.node = use.node;
    } else if (copy.port == nullptr) {
      if (tensors_[id].renewed != nullptr) wanted.push_back(tensors_[id].renewed);
      copy.port = resting(id, wanted, role == Role::kSum && !wanted.empty() ? wanted[0] : nullptr);
    }
    flow_.homes[id] = flow_.sources.emplace_back(add(copy));
  }

  // A copy in any layout that the source or one of the readers has.
  int share(int source, const Ports& wanted, Stage stage, Operand use) {
    const Port* port = union_of(wanted, flow_.copies[source].port);
    return port->layouts.size() > 1 ? redistribute(source, port, stage, use) : source;
  }

  // The copy from which the readers in one pass take a tensor.
  int open(TensorId id, Pass pass, Operand use) {
    TensorState& tensor = tensors_[id];
    int copy = flow_.homes[id];
    const Port* compute_copy = pass == Pass::kUpdate ? nullptr : pinned(pins_.uses, id);
    const bool in_both =
        !tensor.in(Pass::kForward).wanted.empty() && !tensor.in(Pass::kBackward).wanted.empty();
    if (in_both && pass != Pass::kUpdate && !(pins_.recipe && graph_[id].role == Role::kParameter)) {
      if (tensor.kept < 0)
        tensor.kept = share(copy, compute_copy ? Ports{compute_copy} : tensor.wanted(2), Stage::kKept, use);
      copy = tensor.kept;
    }
    if (compute_copy != nullptr) return redistribute(copy, compute_copy, Stage::kShared, use);
    const Ports& wanted = tensor.in(pass).wanted;
    return wanted.size() > 1 ? share(copy, wanted, Stage::kShared, use) : copy;
  }

  int read(Operand use) {
    const Node& node = graph_.nodes()[use.node];
    const TensorId id = node.inputs[use.index];
    int& from = tensors_[id].in(graph_.pass_of(node)).copy;
    if (from < 0) from = open(id, graph_.pass_of(node), use);
    const Port* detour = detour_of(use.node, id);
    return redistribute(detour != nullptr ? redistribute(from, detour, Stage::kDetour, use) : from,
                        flow_.candidates[use.node]->inputs[use.index], Stage::kRead, use);
  }

  int settle_as(int made, int other) {
    const int home = redistribute(made, flow_.copies[other].port, Stage::kHome, flow_.copies[made].first_for);
    flow_.copies[home].lies_as = other;
    return home;
  }

  // Takes a new tensor to its pin, or to where the source that it replaces is stored. An output must at least
  // have its reductions finished.
  int settle(int made) {
    const TensorCopy copy = flow_.copies[made];
    const Tensor& tensor = graph_[copy.tensor];
    if (tensor.replaces >= 0) {
      const int old = flow_.homes[tensor.replaces];
      flow_.copies[old].last = std::max(flow_.copies[old].last, copy.born);
      return settle_as(made, old);
    }
    if (const int leader = leader_of(copy.tensor); leader >= 0) return settle_as(made, leader);
    const Port* target = pinned(pins_.tensors, copy.tensor);
    const bool is_gradient = tensor.parameter >= 0;
    if (target == nullptr && tensors_[copy.tensor].is_output &&
        (is_gradient || union_of({copy.port}) != copy.port->distinct)) {
      Ports useful = is_gradient ? tensors_[copy.tensor].wanted() : Ports();
      useful.push_back(copy.port);
      target = resting(copy.tensor, std::move(useful));
    } else if (target == nullptr && is_gradient && !tensors_[copy.tensor].wanted().empty()) {
      // A microbatch's gradient sets off for its sum at once.
      const Ports wanted = tensors_[copy.tensor].wanted();
      target = union_of(wanted, wanted[0]);
    }
    return target != nullptr ? redistribute(made, target, Stage::kHome, copy.first_for) : made;
  }

  void run_node(int index) {
    const Node& node = graph_.nodes()[index];
    const int inputs = static_cast<int>(node.inputs.size());
    Event event{index};
    for (int i = 0; i < inputs; ++i) {
      const int first = first_alike(index, i);
      event.reads.push_back(first == i ? read({index, i}) : event.reads[first]);
    }
    // A node that can work in place needs no memory for its input beside its output.
    for (const int copy : event.reads) {
      if (!node.primitive->reinterprets) flow_.copies[copy].last = now();
    }
    for (int i = 0; i < std::ssize(node.outputs); ++i) {
      event.writes.push_back(add({.tensor = node.outputs[i],
                                  .port = flow_.candidates[index]->outputs[i],
                                  .stage = Stage::kMade,
                                  .first_for = {index, inputs + i},
                                  .node = index,
                                  .born = now()}));
    }
    flow_.events.push_back(event);
    for (size_t i = 0; i < node.outputs.size(); ++i) flow_.homes[node.outputs[i]] = settle(event.writes[i]);
  }

  Catalog& catalog_;
  const Graph& graph_;
  const Pins& pins_;
  Flow flow_;
  std::vector<TensorState> tensors_;
  std::map<std::pair<Ports, const Port*>, const Port*> unions_;
};

}  // namespace

Flow trace_flow(Catalog& catalog, const Pins& pins, std::vector<const Candidates*> candidates) {
  return Tracer(catalog, pins, std::move(candidates)).run();
}

}  // namespace shardplan
