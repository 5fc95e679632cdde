#include "report/reasons.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "graph/strategy.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

std::string devices_along(int64_t count, std::span<const DeviceAxis> axes, const Mesh& mesh) {
  return fmt::format("The {} devices{}", count, axes.empty() ? "" : " along " + to_string(axes, mesh));
}

// What a device has of a pending reduction.
std::string part_of(Merge merge) {
  if (merge == Merge::kBits) return "only the values that it found itself";
  return merge == Merge::kBest ? "only its own best candidates"
                               : fmt::format("only a partial {}", name_of(merge));
}

}  // namespace

std::string effect_of(const Step& step) {
  const bool keeps_devices = step.from.mesh().same_devices(step.to.mesh());
  const std::string devices =
      keeps_devices ? devices_along(step.group, step.axes, step.from.mesh()) : "The devices of both meshes";
  const char* merging = step.from.merge() == Merge::kSum ? "add up" : "combine";
  switch (step.kind) {
    case StepKind::kSlice:
      return "Each device keeps a part of what it has. Nothing is sent.";
    case StepKind::kReshape:
      return "Each device reads its own elements in another shape. Nothing is sent.";
    case StepKind::kAllGather:
      return devices + " each fetch the others' parts.";
    case StepKind::kAllToAll:
      return devices + " trade pieces, so that the split moves elsewhere.";
    case StepKind::kReduceScatter:
      return fmt::format("{} {} their values, and each keeps one part of the result.", devices, merging);
    case StepKind::kAllReduce:
      return fmt::format("{} {} their values, and each gets all of the result.", devices, merging);
    case StepKind::kPermute:
      return devices + " pass whole parts on, each to one other.";
    default:
      return devices + " send each other just the pieces that are missing.";
  }
}

Reasons::Reasons(const Plan& plan)
    : graph_(plan.graph),
      program_(plan.program),
      pins_(inherit(match_pins(plan.imported), plan.origins)),
      writers_(program_.buffers.size()),
      readers_(program_.buffers.size()),
      is_result_(program_.buffers.size()) {
  for (const Instruction& instruction : program_.instructions) {
    for (const BufferId id : instruction.outputs) writers_[id] = &instruction;
    for (const BufferId id : instruction.inputs) {
      if (readers_[id] == nullptr || (readers_[id]->move() != nullptr && instruction.compute() != nullptr))
        readers_[id] = &instruction;
    }
  }
  for (const BufferId id : program_.results) is_result_[id] = true;
}

Reason Reasons::of(const Instruction& instruction) const {
  if (const Move* move = instruction.move())
    return {cause_of(instruction.inputs[0]), need_for(instruction.outputs[0]), effect_of(move->step)};
  const std::vector<DeviceAxis>& peers = instruction.compute()->sharding.peers;
  return {cause_of(instruction.inputs[0]),
          fmt::format("{} reads elements that other devices hold, to make {}.", name_of_op(instruction),
                      list_of(instruction.outputs)),
          devices_along(group_size(peers), peers, program_.mesh) + " send each other those before it runs."};
}

std::string Reasons::name_of_buffer(BufferId id) const {
  const Tensor& tensor = graph_[program_.buffers[id].tensor];
  if (tensor.internal && tensor.producer >= 0) {
    const Op& op = graph_.ops()[graph_.nodes()[tensor.producer].op];
    if (op.pass == Pass::kBackward && op.type.ends_with("Grad"))
      return fmt::format("a gradient from '{}'", op.name);
  }
  return graph_.describe(program_.buffers[id].tensor);
}

const Op& Reasons::op_of(const Instruction& instruction) const {
  return graph_.ops()[graph_.nodes()[instruction.compute()->node].op];
}

std::string Reasons::name_of_op(const Instruction& instruction) const {
  const Op& op = op_of(instruction);
  return fmt::format("{} '{}'", op.type, op.name);
}

// "the pin '*.weight=[-,tp]'", if one asks for this buffer.
std::string Reasons::pin_on(BufferId id) const {
  const TensorId tensor = program_.buffers[id].tensor;
  const auto [home, use] = pins_[tensor];
  const bool is_home = program_.homes[tensor] == id;
  const Pin* pin = is_home && home != nullptr ? home : nullptr;
  const Instruction* reader = readers_[id];
  if (pin == nullptr && reader != nullptr && reader->compute() != nullptr &&
      op_of(*reader).pass != Pass::kUpdate)
    pin = use;
  return pin == nullptr ? "" : fmt::format("the pin '{}={}'", pin->glob, pin->layout);
}

// The largest two, with their layouts.
std::string Reasons::list_of(std::vector<BufferId> ids) const {
  std::ranges::stable_sort(ids, {}, [&](BufferId id) { return -element_count(layout_of(id).shape()); });
  ids.resize(std::min<size_t>(ids.size(), 2));
  std::vector<std::string> parts;
  parts.reserve(ids.size());
  for (const BufferId id : ids) {
    const std::string pin = pin_on(id);
    parts.push_back(fmt::format("{} as {}{}", name_of_buffer(id), to_string(layout_of(id)),
                                pin.empty() ? "" : " (by " + pin + ")"));
  }
  return fmt::format("{}", fmt::join(parts, " and "));
}

std::string Reasons::how_stored(BufferId id) const {
  const bool is_input = graph_[program_.buffers[id].tensor].role == Role::kInput;
  const int64_t parts = group_size(layout_of(id).used_axes());
  const std::string pin = pin_on(id);
  const std::string why = !pin.empty() ? ", because of " + pin
                          : parts > 1  ? fmt::format(", so that each device holds 1/{} of it", parts)
                                       : "";
  return fmt::format("{} {} as {}{}.", name_of_buffer(id), is_input ? "arrives" : "is stored",
                     to_string(layout_of(id)), why);
}

std::string Reasons::cause_of(BufferId id) const {
  while (writers_[id] != nullptr && writers_[id]->move() != nullptr && pin_on(id).empty())
    id = writers_[id]->inputs[0];
  if (writers_[id] == nullptr) return how_stored(id);
  const Instruction& writer = *writers_[id];
  const TensorLayout& layout = layout_of(id);
  if (const std::string pin = pin_on(id); !pin.empty())
    return fmt::format("It is {}, because of {}.", to_string(layout), pin);

  std::string text = fmt::format("{} leaves it as {}", name_of_op(writer), to_string(layout));
  std::vector<BufferId> spread = writer.inputs;
  std::erase_if(spread, [&](BufferId input) { return layout_of(input).used_axes().empty(); });
  if (!spread.empty()) text += ", since it reads " + list_of(spread);
  if (has_strategy(op_of(writer))) text += ", as its strategy asks";
  if (layout.pending().empty()) return text + '.';
  return fmt::format("{}. So each device along {} has {}.", text, to_string(layout.pending(), program_.mesh),
                     part_of(layout.merge()));
}

std::string Reasons::need_for(BufferId id) const {
  const auto is_wanted = [&] { return is_result_[id] || !pin_on(id).empty(); };
  while (!is_wanted() && readers_[id] != nullptr && readers_[id]->move() != nullptr)
    id = readers_[id]->outputs[0];
  const std::string layout = to_string(layout_of(id));
  if (const std::string pin = pin_on(id); !pin.empty())
    return fmt::format("It has to be {}, because of {}.", layout, pin);
  const Tensor& tensor = graph_[program_.buffers[id].tensor];
  if (tensor.replaces >= 0)
    return fmt::format("It is stored as {}, in place of {}.", layout, graph_.describe(tensor.replaces));
  if (is_result_[id] && tensor.parameter >= 0)
    return fmt::format("The finished gradient is kept as {} for the optimizer.", layout);
  if (is_result_[id] || readers_[id] == nullptr)
    return fmt::format("It is a result, which leaves as {}.", layout);

  const Instruction& reader = *readers_[id];
  const std::string text = fmt::format("{} needs it as {}", name_of_op(reader), layout);
  if (has_strategy(op_of(reader))) return text + ", as its strategy asks.";
  std::vector<BufferId> others = reader.inputs;
  std::erase_if(others,
                [&](BufferId other) { return other == id || element_count(layout_of(other).shape()) == 1; });
  return others.empty() ? fmt::format("{}, to make {}.", text, list_of(reader.outputs))
                        : fmt::format("{}, to go with {}.", text, list_of(others));
}

}  // namespace shardplan
