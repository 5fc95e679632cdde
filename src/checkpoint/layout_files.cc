#include <algorithm>

#include "checkpoint/layout_list.h"
#include "program/plan_outline.h"
#include "shardplan/export/mindspore.h"
#include "shardplan/program/plan.h"

namespace shardplan {
namespace {

CheckpointLayouts model_layouts(const Mesh& mesh, std::vector<LayoutRule> rules) {
  // Optimizer state has its own rule, or else that of the parameter's other state, or else the parameter's.
  std::vector<LayoutRule> states;
  for (const LayoutRule& rule : rules) {
    const auto parameter = parameter_of_state(rule.glob);
    if (parameter && rule.is_optional) states.emplace_back(rule).glob = *parameter + ":state";
  }
  rules.insert(rules.end(), states.begin(), states.end());
  std::ranges::stable_partition(rules, [](const LayoutRule& rule) { return !parameter_of_state(rule.glob); });
  return std::make_shared<LayoutRules>(
      LayoutRules{.mesh = mesh, .rules = std::move(rules), .are_of_model = true});
}

CheckpointLayouts strategy_layouts(std::string_view bytes) {
  const auto file = std::make_shared<const StrategyFile>(bytes);
  std::vector<LayoutRule> rules;
  for (const std::string& name : file->names()) {
    rules.push_back(
        {.glob = name,
         .layout = [file, name](size_t, const Shape& shape) { return file->layout(name, shape); },
         .shape_from_shard = [file, name](const Shape& shard) { return file->whole_shape(name, shard); },
         .is_optional = parameter_of_state(name) || !file->splits(name)});
  }
  return model_layouts(Mesh({{"rank", file->devices()}}), std::move(rules));
}

}  // namespace

CheckpointLayouts checkpoint_layouts(const Plan& plan) {
  std::vector<LayoutRule> rules;
  for (const BufferId id : plan.program.sources) {
    const Buffer& buffer = plan.program.buffers[id];
    const Tensor& tensor = plan.graph[buffer.tensor];
    if (tensor.internal || tensor.role == Role::kInput || tensor.role == Role::kSum) continue;
    rules.push_back({.glob = tensor.name,
                     .layout = [layout = buffer.layout](size_t, const Shape&) { return layout; },
                     .shape = tensor.shape,
                     .is_optional = tensor.role != Role::kParameter || buffer.layout.used_axes().empty()});
  }
  return model_layouts(plan.program.mesh, std::move(rules));
}

CheckpointLayouts parse_checkpoint_layouts(std::string_view bytes) {
  if (is_plan_file(bytes)) return checkpoint_layouts(parse_plan(bytes));
  if (is_strategy_file(bytes)) return strategy_layouts(bytes);
  return std::make_shared<LayoutRules>(parse_layout_list(bytes));
}

CheckpointLayouts read_checkpoint_layouts(const std::filesystem::path& file) {
  FileReader reader(file);
  std::string bytes;
  reader.read_more(bytes);
  if (is_plan_file(bytes))
    return within(file.string(), [&] { return checkpoint_layouts(read_plan_outline(reader, bytes)); });
  while (reader.read_more(bytes)) continue;
  return within(file.string(), [&] { return parse_checkpoint_layouts(bytes); });
}

}  // namespace shardplan
