#include "planner/globs.h"

#include <fnmatch.h>

#include <algorithm>

#include "common/fail.h"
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

// Returns whether it matches anything.
bool apply(const Pin& pin, const std::vector<Handle>& handles, MatchedPins& matched) {
  // A tensor's own name means that tensor, whatever characters it has.
  const bool is_exact = std::ranges::count(handles, pin.glob, &Handle::name) > 0;
  bool found = false;
  for (const auto& [name, tensor, slot] : handles) {
    if (is_exact ? name != pin.glob : fnmatch(pin.glob.c_str(), name.c_str(), 0) != 0) continue;
    matched[tensor].*slot = &pin;
    found = true;
  }
  return found;
}

MatchedPins match(const Graph& graph, bool must_match) {
  MatchedPins matched(graph.tensors().size());
  if (graph.pins.empty()) return matched;
  const std::vector<Handle> handles = handles_of(graph);
  for (const Pin& pin : graph.pins) {
    if (apply(pin, handles, matched) || !must_match) continue;
    std::vector<std::string_view> names;
    names.reserve(handles.size());
    for (const Handle& handle : handles) names.emplace_back(handle.name);
    fail("a pin matches nothing: {}", unknown_name("tensor", pin.glob, names));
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
