#include "report/json.h"

#include "common/fail.h"
#include "report/named_layouts.h"
#include "report/summary.h"
#include "report/tensor_name.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

void add_communication(const Plan& plan, const Forecast& forecast, Notation notation, SortedJson& json) {
  const Program& program = plan.program;
  SortedJson& redistributions = json["redistributions"] = SortedJson::array();
  SortedJson& exchanges = json["exchanges"] = SortedJson::array();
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
                                                 {"overlaps", move->overlaps},
                                                 {"layout", to_string(step.to, notation)}});
      if (move->bucket >= 0) redistributions.back()["steps"].back()["bucket"] = move->bucket;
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

// The ratio is of its time to that of the plan that was chosen.
SortedJson json_of(const Alternative& alternative, double chosen_seconds) {
  return {{"name", alternative.name},
          {"step_seconds", alternative.seconds},
          {"ratio", chosen_seconds > 0 ? alternative.seconds / chosen_seconds : 1},
          {"peak_bytes", alternative.peak_bytes},
          {"fits", alternative.fits}};
}

void add_explanations(const Findings& findings, SortedJson& json) {
  SortedJson& explanations = json["explanations"] = SortedJson::array();
  for (const auto& [subject, alternatives] : findings.explanations) {
    explanations.push_back({{"subject", subject}, {"alternatives", SortedJson::array()}});
    for (const Alternative& alternative : alternatives)
      explanations.back()["alternatives"].push_back(json_of(alternative, alternatives[0].seconds));
  }
}

void add_training(const Plan& plan, const Forecast& forecast, SortedJson& json) {
  const Findings& findings = plan.findings;
  json["microbatches"] = plan.graph.microbatches;
  json["recompute"] = findings.recompute;
  json["recipe"] = findings.recipe.empty() ? SortedJson() : SortedJson(findings.recipe);
  SortedJson& recipes = json["recipes"] = SortedJson::array();
  for (const Alternative& recipe : findings.recipes) {
    recipes.push_back(json_of(recipe, forecast.seconds));
    recipes.back().update({{"mesh", recipe.mesh}, {"recompute", recipe.recompute}});
  }
}

void require_few_ranges(const TensorLayout& layout) {
  constexpr int64_t kMostRanges = 1 << 23;
  double ranges = 0;
  for (const Split& split : layout.dims()) {
    double runs = 1;
    for (const Digit& digit : split.digits())
      runs *= digit.is_local() ? static_cast<double>(digit.axis.count) : 1;
    ranges += runs * static_cast<double>(layout.mesh().size());
  }
  if (ranges > kMostRanges)
    fail("the ranks hold over {} ranges of indices, which is too many to list", kMostRanges);
}

}  // namespace

SortedJson totals_json(const Plan& plan, const Forecast& forecast) {
  SortedJson json = {{"mesh", to_string(plan.program.mesh)},
                     {"devices", plan.program.mesh.size()},
                     {"cluster", plan.cluster.name},
                     {"memory_limit", plan.memory_limit},
                     {"search", plan.findings.search},
                     {"for", plan.findings.target.empty() ? SortedJson() : SortedJson(plan.findings.target)},
                     {"assumptions", plan.findings.assumptions},
                     {"gap", plan.findings.gap},
                     {"step_seconds", forecast.seconds},
                     {"compute_seconds", forecast.compute_seconds},
                     {"communication_seconds", forecast.communication_seconds},
                     {"peak_bytes", forecast.peak_bytes},
                     {"received_bytes", forecast.received_bytes},
                     {"expected_received_bytes", forecast.expected_bytes},
                     {"collectives", forecast.collectives}};
  for (const auto& [kind, bytes] : kinds_of(forecast.at_peak)) json["memory"][std::string(kind)] = bytes;
  add_explanations(plan.findings, json);
  if (plan.graph.is_training_step()) add_training(plan, forecast, json);
  return json;
}

std::string plan_json(const Plan& plan, Notation notation, const RunRecord* run) {
  const Forecast forecast = plan.forecast();
  SortedJson json = totals_json(plan, forecast);
  SortedJson& layouts = json["layouts"] = SortedJson::object();
  for (const auto& [name, layout] : named_layouts(plan)) layouts[name] = to_string(layout, notation);
  add_communication(plan, forecast, notation, json);
  if (run != nullptr) {
    json["verified"] = run->verified;
    if (!run->magnified.empty()) json["magnified_rounding"] = run->magnified;
    if (!run->never_finite.empty()) json["never_finite"] = run->never_finite;
    json["measured"] = {
        {"peak_bytes", run->peak_bytes}, {"received_bytes", run->received_bytes}, {"seconds", run->seconds}};
    json["processes"] = run->is_simulated ? 1 : plan.program.mesh.size();
    if (!run->losses.empty()) json["losses"] = run->losses;
    json["seeded"] = run->seeded;
    json["files"] = run->files;
  }
  return json_line(json) + '\n';
}

std::string layout_json(const TensorLayout& layout, Notation notation) {
  require_few_ranges(layout);
  SortedJson json = {{"layout", to_string(layout, notation)},
                     {"mesh", to_string(layout.mesh())},
                     {"shape", layout.shape()},
                     {"tile_shape", layout.tile_shape()}};
  for (int64_t position = 0; position < layout.mesh().size(); ++position) {
    const int64_t rank = layout.mesh().rank_at(position);
    SortedJson dims = SortedJson::array();
    for (const std::vector<Range>& ranges : layout.ranges_of(rank)) {
      dims.push_back(SortedJson::array());
      for (const Range& range : ranges) dims.back().push_back({range.begin, range.end});
    }
    json["ranks"].push_back(
        {{"rank", rank}, {"shape", layout.shape_at(position)}, {"ranges", std::move(dims)}});
  }
  return json_line(json) + '\n';
}

}  // namespace shardplan
