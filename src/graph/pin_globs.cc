#include "graph/pin_globs.h"

#include "common/fail.h"
#include "common/glob.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

// A name by which users pin something.
struct Handle {
  std::string name;
  TensorId tensor;
  const Pin* MatchedPin::*slot = &MatchedPin::home;
};

std::vector<Handle> handles_of(const Graph& graph) {
  std::vector<Handle> handles;
  for (TensorId id = 0; id < std::ssize(graph.tensors()); ++id) {
    const Tensor& tensor = graph[id];
    const bool is_bookkeeping =
        tensor.replaces >= 0 || (tensor.role > Role::kComputed && tensor.parameter < 0);
    if (tensor.internal || is_bookkeeping) continue;
    handles.push_back({handle_of(graph, id), id});
    if (tensor.role == Role::kParameter && graph.is_training_step())
      handles.push_back({tensor.name + ":use", id, &MatchedPin::use});
  }
  return handles;
}

MatchedPins match(const Graph& graph, bool must_match) {
  MatchedPins matched(graph.tensors().size());
  if (graph.pins.empty()) return matched;
  const std::vector<Handle> handles = handles_of(graph);
  std::vector<std::string> names;
  names.reserve(handles.size());
  for (const Handle& handle : handles) names.push_back(handle.name);
  const GlobIndex index(names);
  for (const Pin& pin : graph.pins) {
    const std::vector<size_t> found = index.matching(pin.glob);
    for (const size_t i : found) matched[handles[i].tensor].*handles[i].slot = &pin;
    if (found.empty() && must_match) {
      fail("a pin matches nothing: {}",
           unknown_name("tensor", pin.glob, std::vector<std::string_view>(names.begin(), names.end())));
    }
  }
  return matched;
}

}  // namespace

std::string handle_of(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph[id];
  if (tensor.parameter < 0 || tensor.role == Role::kComputed) return tensor.name;
  // Between microbatches, a gradient is stored as its sum.
  return graph[tensor.parameter].name + (tensor.role == Role::kSum ? ":grad" : ":state");
}

MatchedPins match_pins(const Graph& graph) { return match(graph, true); }

std::vector<bool> pinned_tensors(const Graph& graph) {
  std::vector<bool> pinned;
  for (const MatchedPin& pin : match(graph, false)) pinned.push_back(pin.home != nullptr);
  return pinned;
}

MatchedPins inherit(const MatchedPins& matched, const std::vector<TensorId>& origins) {
  MatchedPins inherited;
  inherited.reserve(origins.size());
  for (const TensorId origin : origins) inherited.push_back(origin >= 0 ? matched[origin] : MatchedPin());
  return inherited;
}

}  // namespace shardplan
