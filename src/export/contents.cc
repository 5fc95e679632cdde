#include "export/contents.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/fail.h"
#include "common/units.h"
#include "report/parameters.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

// For each tensor: its home, or where that is pending, the first finished copy that a kernel reads.
std::vector<BufferId> finished_buffers(const Program& program) {
  std::vector<BufferId> finished = program.homes;
  const auto is_pending = [&](BufferId id) { return !program.buffers[id].layout.pending().empty(); };
  for (const Instruction& instruction : program.instructions) {
    if (instruction.compute() == nullptr) continue;
    for (const BufferId id : instruction.inputs) {
      BufferId& chosen = finished[program.buffers[id].tensor];
      if (is_pending(chosen) && !is_pending(id)) chosen = id;
    }
  }
  return finished;
}

}  // namespace

PlacedTensors contents_of(const Plan& plan) {
  const Graph& graph = plan.graph;
  const Program& program = plan.program;
  PlacedTensors contents;
  std::vector<bool> listed(graph.tensors().size());
  const auto add = [&](std::vector<Placed>& list, BufferId id) {
    const auto& [tensor, layout] = program.buffers[id];
    list.push_back({&graph[tensor], &layout});
    listed[tensor] = true;
  };
  for (const BufferId id : program.sources) {
    const Role role = graph[program.buffers[id].tensor].role;
    if (role == Role::kInput) add(contents.inputs, id);
    if (role == Role::kParameter) add(contents.parameters, id);
    if (role == Role::kOptimizerState || role == Role::kMasterWeights) add(contents.optimizer_state, id);
  }
  for (const BufferId id : program.results) {
    const Tensor& tensor = graph[program.buffers[id].tensor];
    if (tensor.parameter < 0 && tensor.replaces < 0) add(contents.outputs, id);
  }
  for (const auto& [parameter, buffers] : buffers_by_parameter(graph, program)) {
    if (buffers.use >= 0) add(contents.compute, buffers.use);
    if (buffers.gradient >= 0)
      contents.gradients.push_back({&graph[parameter], &program.buffers[buffers.gradient].layout});
  }
  for (const BufferId id : finished_buffers(program)) {
    const Tensor& tensor = graph[program.buffers[id].tensor];
    if (tensor.internal || tensor.producer < 0 || listed[program.buffers[id].tensor]) continue;
    if (graph.pass_of(graph.nodes()[tensor.producer]) == Pass::kForward) add(contents.intermediates, id);
  }
  return contents;
}

void require_expressible(std::span<const Placed> tensors, Target target) {
  for (const auto& [tensor, layout] : tensors) {
    if (const auto reason = why_inexpressible(*layout, target)) {
      fail("{0} cannot express '{1}', which is {2} as {3} on {4}: {5}; plan again with --for {0}",
           name_of(target), tensor->name, type_of(*tensor), to_string(*layout), to_string(layout->mesh()),
           *reason);
    }
  }
}

std::vector<std::string> decisions_beyond_layouts(const Plan& plan) {
  std::set<std::string_view> collectives;
  bool overlaps = false, buckets = false;
  for (const Instruction& instruction : plan.program.instructions) {
    const Move* move = instruction.move();
    if (move == nullptr || !communicates(move->step.kind)) continue;
    collectives.insert(name_of(move->step.kind));
    overlaps |= move->overlaps;
    buckets |= move->bucket >= 0;
  }
  const auto fused = std::ranges::count_if(plan.graph.nodes(),
                                           [](const Node& node) { return node.primitive->name == "Fused"; });
  const std::string& recompute = plan.findings.recompute;

  std::vector<std::string> phrases;
  if (plan.program.mesh.size() > 1 && !plan.graph.nodes().empty())
    phrases.emplace_back("how each op splits its own work, and the layouts inside it");
  if (!collectives.empty())
    phrases.push_back(fmt::format("the choice of collectives ({})", fmt::join(collectives, ", ")));
  if (overlaps) phrases.emplace_back("which collectives run beside compute");
  if (buckets) phrases.emplace_back("the buckets in which small collectives go together");
  if (fused > 0) phrases.push_back("the fusion of element-wise ops into " + count_of(fused, "kernel"));
  if (plan.graph.is_training_step()) {
    if (plan.program.mesh.size() > 1) phrases.emplace_back("the layouts within the backward pass");
    phrases.emplace_back("the loss and the optimizer's update");
  }
  if (!recompute.empty() && recompute != "none") phrases.push_back(recompute + " recomputation");
  if (plan.graph.microbatches > 1)
    phrases.push_back(
        fmt::format("the accumulation of gradients over {} microbatches", plan.graph.microbatches));
  return phrases;
}

std::string some_of(std::span<const std::string> names) {
  const size_t shown = std::min<size_t>(names.size(), 3);
  const std::string first = fmt::format("'{}'", fmt::join(names.first(shown), "', '"));
  return shown == names.size() ? first : fmt::format("{} and {} more", first, names.size() - shown);
}

}  // namespace shardplan
