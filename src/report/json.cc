#include <nlohmann/json.hpp>

#include "shardplan/report/report.h"

namespace shardplan {
namespace {

// Keys come out sorted, which stays fast for the layouts of a large graph.
using Json = nlohmann::json;

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

// A tensor inside an op goes by the op's name and its own number.
std::string name_of_tensor(const Graph& graph, TensorId id) {
  const Tensor& tensor = graph[id];
  return tensor.internal && tensor.producer >= 0
             ? graph.ops()[graph.nodes()[tensor.producer].op].name + tensor.name
             : tensor.name;
}

void add_communication(const Plan& plan, const Forecast& forecast, Notation notation, Json& json) {
  const Program& program = plan.program;
  Json& redistributions = json["redistributions"] = Json::array();
  Json& exchanges = json["exchanges"] = Json::array();
  for (size_t index = 0; index < program.instructions.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    const Cost& cost = forecast.costs[index];
    if (const Move* move = instruction.move()) {
      const Step& step = move->step;
      if (!move->continues) {
        redistributions.push_back(
            {{"tensor", name_of_tensor(plan.graph, program.buffers[instruction.inputs[0]].tensor)},
             {"shape", step.from.shape()},
             {"from", to_string(step.from, notation)}});
      }
      redistributions.back()["to"] = to_string(step.to, notation);
      redistributions.back()["steps"].push_back({{"kind", name_of(step.kind)},
                                                 {"group", step.group},
                                                 {"received", step.received},
                                                 {"received_bytes", cost.received_bytes},
                                                 {"seconds", cost.seconds},
                                                 {"layout", to_string(step.to, notation)}});
    } else if (cost.collective) {
      const Compute& compute = *instruction.compute();
      exchanges.push_back({{"node", plan.graph.ops()[plan.graph.nodes()[compute.node].op].name},
                           {"kind", name_of(*cost.collective)},
                           {"group", group_size(compute.sharding.peers)},
                           {"received_bytes", cost.received_bytes},
                           {"expected_bytes", cost.expected_bytes}});
    }
  }
}

}  // namespace

std::string plan_json(const Plan& plan, Notation notation, const RunRecord* run) {
  const Forecast forecast = plan.forecast();
  Json json = {{"mesh", to_string(plan.program.mesh)},
               {"devices", plan.program.mesh.size()},
               {"cluster", plan.cluster.name},
               {"memory_limit", plan.memory_limit},
               {"search", plan.findings.search},
               {"assumptions", plan.findings.assumptions},
               {"gap", plan.findings.gap},
               {"step_seconds", forecast.seconds},
               {"peak_bytes", forecast.peak_bytes},
               {"received_bytes", forecast.received_bytes},
               {"expected_received_bytes", forecast.expected_bytes},
               {"collectives", forecast.collectives},
               {"layouts", Json::object()}};
  for (const BufferId home : plan.program.homes) {
    const auto& [id, layout] = plan.program.buffers[home];
    if (!plan.graph[id].internal) json["layouts"][plan.graph[id].name] = to_string(layout, notation);
  }
  add_communication(plan, forecast, notation, json);
  if (run != nullptr) {
    json["verified"] = run->verified;
    if (!run->magnified.empty()) json["magnified_rounding"] = run->magnified;
    json["measured"] = {{"peak_bytes", run->peak_bytes}, {"received_bytes", run->received_bytes}};
    json["seeded"] = run->seeded;
    json["files"] = run->files;
  }
  return text_of(json);
}

std::string layout_json(const TensorLayout& layout, Notation notation) {
  Json json = {{"layout", to_string(layout, notation)},
               {"mesh", to_string(layout.mesh())},
               {"shape", layout.shape()},
               {"tile_shape", layout.tile_shape()}};
  for (int64_t position = 0; position < layout.mesh().size(); ++position) {
    const int64_t rank = layout.mesh().rank_at(position);
    Json dims = Json::array();
    for (const std::vector<Range>& ranges : layout.ranges_of(rank)) {
      dims.push_back(Json::array());
      for (const Range& range : ranges) dims.back().push_back({range.begin, range.end});
    }
    json["ranks"].push_back(
        {{"rank", rank}, {"shape", layout.shape_at(position)}, {"ranges", std::move(dims)}});
  }
  return text_of(json);
}

}  // namespace shardplan
