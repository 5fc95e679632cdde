#include "report/parameters.h"

namespace shardplan {

std::map<TensorId, ParameterBuffers> buffers_by_parameter(const Graph& graph, const Program& program) {
  std::map<TensorId, ParameterBuffers> parameters;
  for (const BufferId id : program.sources) {
    const TensorId tensor = program.buffers[id].tensor;
    const Role role = graph[tensor].role;
    if (role == Role::kParameter) parameters[tensor].stored = id;
    if (graph[tensor].parameter >= 0 && role != Role::kSum) parameters[graph[tensor].parameter].state = id;
  }
  for (const BufferId id : program.results) {
    const Tensor& tensor = graph[program.buffers[id].tensor];
    if (tensor.parameter >= 0 && tensor.replaces < 0) parameters[tensor.parameter].gradient = id;
  }
  for (const Instruction& instruction : program.instructions) {
    const Compute* compute = instruction.compute();
    if (compute == nullptr || graph.pass_of(graph.nodes()[compute->node]) != Pass::kForward) continue;
    for (const BufferId id : instruction.inputs) {
      const auto found = parameters.find(program.buffers[id].tensor);
      if (found != parameters.end() && found->second.use < 0) found->second.use = id;
    }
  }
  return parameters;
}

}  // namespace shardplan
