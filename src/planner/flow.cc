#include "planner/flow.h"

#include <algorithm>

namespace shardplan {
namespace {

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
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const Port* detour = detour_of(index, node.inputs[i]);
        if (first_alike(index, i) == i)
          tensors_[node.inputs[i]].wanted.push_back(detour ? detour : flow_.candidates[index]->inputs[i]);
      }
    }
  }

  Flow run() {
    for (const TensorId id : graph_.sources()) store(id);
    for (int index = 0; index < std::ssize(graph_.nodes()); ++index) run_node(index);
    for (const TensorId id : graph_.outputs()) flow_.results.push_back(flow_.homes[id]);

    const auto stay = [&](int copy) { flow_.copies[copy].last = static_cast<int>(flow_.events.size()); };
    std::ranges::for_each(flow_.results, stay);
    for (const int copy : flow_.sources) {
      if (graph_[flow_.copies[copy].tensor].role != Role::kInput || flow_.copies[copy].last < 0) stay(copy);
    }
    return std::move(flow_);
  }

 private:
  struct TensorState {
    std::vector<const Port*> wanted;  // By each reader.
    bool is_output = false;
    bool is_shared = false;
    int newest = -1;  // The copy from which the next reader takes it.
  };

  const Port* only(const TensorLayout& layout) { return catalog_.port({catalog_.id_of(layout)}); }

  const Port* pin_of(TensorId id) {
    return pins_.tensors.contains(id) ? only(pins_.tensors.at(id)) : nullptr;
  }

  const Port* detour_of(int node, TensorId id) {
    const auto found = pins_.detours.find({node, id});
    return found == pins_.detours.end() ? nullptr : only(found->second);
  }

  // A node that takes one tensor twice, always alike, reads it once.
  size_t first_alike(int index, size_t input) const {
    const std::vector<TensorId>& inputs = graph_.nodes()[index].inputs;
    const std::vector<const Port*>& ports = flow_.candidates[index]->inputs;
    size_t first = 0;
    while (inputs[first] != inputs[input] || ports[first] != ports[input]) ++first;
    return first;
  }

  // The layouts of `as_they_are`, if any, and those of all the ports with nothing pending.
  const Port* union_of(const std::vector<const Port*>& ports, const Port* as_they_are = nullptr) {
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

  int add_copy(TensorId id, const Port* port, int node, int born) {
    flow_.copies.push_back({id, port, -1, node, born, born});
    return static_cast<int>(flow_.copies.size()) - 1;
  }

  int now() const { return static_cast<int>(flow_.events.size()); }

  int redistribute(int source, const Port* port, int node = -1) {
    const int copy = add_copy(flow_.copies[source].tensor, port, node, now());
    flow_.copies[copy].source = source;
    flow_.copies[source].last = now();
    flow_.events.push_back({-1, {source}, {copy}});
    return copy;
  }

  void store(TensorId id) {
    std::vector<const Port*> useful = tensors_[id].wanted;
    useful.push_back(catalog_.plain_port(graph_[id].shape));
    const Port* pin = pin_of(id);
    flow_.sources.push_back(add_copy(id, pin != nullptr ? pin : union_of(useful), -1, -1));
    flow_.homes[id] = tensors_[id].newest = flow_.sources.back();
  }

  int read(int index, size_t input) {
    const TensorId id = graph_.nodes()[index].inputs[input];
    TensorState& tensor = tensors_[id];
    if (tensor.wanted.size() > 1 && !std::exchange(tensor.is_shared, true)) {
      const Port* shared = union_of(tensor.wanted, flow_.copies[tensor.newest].port);
      if (shared->layouts.size() > 1) tensor.newest = redistribute(tensor.newest, shared);
    }
    const Port* detour = detour_of(index, id);
    const int source = detour != nullptr ? redistribute(tensor.newest, detour) : tensor.newest;
    return redistribute(source, flow_.candidates[index]->inputs[input], index);
  }

  // Takes a new tensor to its pin. An output must at least have its reductions finished.
  void settle(int made) {
    const TensorId id = flow_.copies[made].tensor;
    const Port *own = flow_.copies[made].port, *target = pin_of(id);
    if (target == nullptr && tensors_[id].is_output && union_of({own}) != own->distinct) {
      target = union_of({own, catalog_.plain_port(graph_[id].shape)});
    }
    flow_.homes[id] = tensors_[id].newest = target != nullptr ? redistribute(made, target) : made;
  }

  void run_node(int index) {
    const Node& node = graph_.nodes()[index];
    Event event{index};
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const size_t first = first_alike(index, i);
      event.reads.push_back(first == i ? read(index, i) : event.reads[first]);
    }
    // A node that can work in place needs no memory for its input beside its output.
    for (const int copy : event.reads) {
      if (!node.primitive->reinterprets) flow_.copies[copy].last = now();
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      event.writes.push_back(add_copy(node.outputs[i], flow_.candidates[index]->outputs[i], index, now()));
    }
    flow_.events.push_back(event);
    for (const int copy : event.writes) settle(copy);
  }

  Catalog& catalog_;
  const Graph& graph_;
  const Pins& pins_;
  Flow flow_;
  std::vector<TensorState> tensors_;
  std::map<std::pair<std::vector<const Port*>, const Port*>, const Port*> unions_;
};

}  // namespace

Flow trace_flow(Catalog& catalog, const Pins& pins, std::vector<const Candidates*> candidates) {
  return Tracer(catalog, pins, std::move(candidates)).run();
}

Program lower(const Catalog& catalog, const Flow& flow, const Decision& decision) {
  Program program{catalog.mesh()};
  std::vector<BufferId> buffer_of(flow.copies.size());
  const auto buffers = [&](const std::vector<int>& copies) {
    std::vector<BufferId> ids;
    ids.reserve(copies.size());
    for (const int copy : copies) ids.push_back(buffer_of[copy]);
    return ids;
  };
  const auto renew = [&](int copy, const TensorLayout& layout) {
    program.buffers.push_back({flow.copies[copy].tensor, layout.on(catalog.mesh())});
    buffer_of[copy] = static_cast<BufferId>(program.buffers.size()) - 1;
  };
  const auto layout_of = [&](int copy) -> const TensorLayout& {
    return catalog.layout(decision.layouts[copy]);
  };

  for (const int copy : flow.sources) renew(copy, layout_of(copy));
  for (const Event& event : flow.events) {
    if (event.node >= 0) {
      for (const int copy : event.writes) renew(copy, layout_of(copy));
      const Sharding& sharding = flow.candidates[event.node]->shardings[decision.candidates[event.node]];
      program.instructions.push_back(
          {Compute{event.node, sharding}, buffers(event.reads), buffers(event.writes)});
      continue;
    }
    const int from = event.reads[0], to = event.writes[0];
    buffer_of[to] = buffer_of[from];
    if (decision.layouts[from] == decision.layouts[to]) continue;
    for (Step& step :
         redistribute(layout_of(from), layout_of(to), catalog.options_for(flow.copies[to].tensor)).steps) {
      const BufferId before = buffer_of[to];
      renew(to, step.to);
      program.instructions.push_back(
          {Move{std::move(step), before != buffer_of[from]}, {before}, {buffer_of[to]}});
    }
  }
  program.sources = buffers(flow.sources);
  program.results = buffers(flow.results);
  program.homes = buffers(flow.homes);
  place_frees(catalog.graph(), program);
  return program;
}

}  // namespace shardplan
