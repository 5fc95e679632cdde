#include "common/json.h"
#include "report.h"
#include "shardplan/redistribute/rank_step.h"

namespace shardplan::cli {
namespace {

template <class Item, class Convert>
Json list_of(const std::vector<Item>& items, const Convert& convert) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

Json region_json(const Region& region) {
  return {{"offset", region.offset}, {"shape", region.shape}, {"strides", region.strides}};
}

Json copy_json(const Copy& copy) { return {{"from", region_json(copy.from)}, {"to", region_json(copy.to)}}; }

Json message_json(const Message& message) {
  return {{"peer", message.peer}, {"size", message.size}, {"regions", list_of(message.regions, region_json)}};
}

Json round_json(const Round& round) {
  return {{"forwards", round.forwards},
          {"merges", round.merges},
          {"sends", list_of(round.sends, message_json)},
          {"receives", list_of(round.receives, message_json)}};
}

Json buffer_json(const TensorLayout& layout, int64_t rank) {
  const auto position = layout.mesh().position_of(rank);
  return position ? Json(layout.shape_at(*position)) : Json();
}

Json rank_json(const Step& step, int64_t rank) {
  const RankStep part = rank_step(step, rank);
  return {{"input", buffer_json(step.from, rank)},
          {"output", buffer_json(step.to, rank)},
          {"group", part.group},
          {"fills_identity", part.fills_identity},
          {"copies", list_of(part.copies, copy_json)},
          {"rounds", list_of(part.rounds, round_json)}};
}

}  // namespace

std::string report_as_json(const RedistributionReport& report, const std::string& id) {
  const auto step_json = [&](const Step& step) {
    Json json = {{"kind", name_of(step.kind)},
                 {"group", step.group},
                 {"axes", to_string(step.axes, step.from.mesh())},
                 {"received", step.received},
                 {"sent", step.sent},
                 {"seconds", step.seconds},
                 {"layout", to_string(step.to, report.notation)},
                 {"shape", step.to.shape()},
                 {"mesh", to_string(step.to.mesh())}};
    if (report.rank) json["rank"] = rank_json(step, *report.rank);
    return json;
  };
  const Redistribution& plan = report.plan;
  Json json = Json::object();
  if (!id.empty()) json["id"] = Json::parse(id);
  json.update({{"received", plan.received},
               {"sent", plan.sent},
               {"peak", plan.peak},
               {"collectives", plan.collectives},
               {"seconds", plan.seconds},
               {"plan_us", report.plan_microseconds},
               {"cluster", report.cluster.name},
               {"verified", report.verified}});
  if (report.rank) json["rank"] = *report.rank;
  json["steps"] = list_of(plan.steps, step_json);
  return json.dump() + "\n";
}

}  // namespace shardplan::cli
