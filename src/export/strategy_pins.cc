#include "shardplan/export/strategy_pins.h"

#include <array>

#include "common/fail.h"
#include "export/contents.h"
#include "graph/training/parameters.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

// Ours, and those of MindSpore's Adam and AdamWeightDecay.
std::array<std::string, 7> state_names(const std::string& name) {
  return {name + ":m",       name + ":v",      name + ":master", "moment1." + name,
          "moment2." + name, "adam_m." + name, "adam_v." + name};
}

}  // namespace

StrategyPins strategy_pins(const StrategyFile& file, const Graph& model, const StepOptions* step) {
  if (file.stages() > 1) fail("it has {} pipeline stages, and a plan has one", file.stages());
  const std::vector<std::string> names = file.names();
  std::set<std::string> unused(names.begin(), names.end());
  const bool has_state = step != nullptr && step->optimizer == Optimizer::kAdamW;
  const std::vector<bool> trains = has_state ? trainable(model, step->frozen) : std::vector<bool>();
  std::vector<Pin> pins;
  for (const TensorId id : model.sources()) {
    const Tensor& tensor = model[id];
    if (tensor.role == Role::kConstant || unused.erase(tensor.name) == 0) continue;
    pins.push_back({tensor.name, to_string(file.layout(tensor.name, tensor.shape))});
    if (step == nullptr || tensor.role != Role::kParameter) continue;
    if (const auto use = file.compute_layout(tensor.name, tensor.shape))
      pins.push_back({tensor.name + ":use", to_string(*use)});
    if (!has_state || !trains[id]) continue;
    std::set<std::string> layouts;
    for (const std::string& name : state_names(tensor.name)) {
      if (unused.erase(name) > 0) layouts.insert(to_string(file.layout(name, tensor.shape)));
    }
    if (layouts.size() > 1)
      fail("the optimizer's state for '{}' has several layouts, and a plan gives it one", tensor.name);
    if (!layouts.empty()) pins.push_back({tensor.name + ":state", *layouts.begin()});
  }
  if (pins.empty()) fail("it names none of the model's parameters, only {}", some_of(names));
  return {std::move(pins), {unused.begin(), unused.end()}};
}

}  // namespace shardplan
