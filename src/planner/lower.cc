#include "planner/lower.h"

namespace shardplan {

Program lower(Catalog& catalog, const Flow& flow, const Decision& decision) {
  Program program{catalog.mesh()};
  std::vector<BufferId> buffer_of(flow.copies.size());
  const auto buffers = [&](const std::vector<int>& copies) {
    std::vector<BufferId> ids;
    ids.reserve(copies.size());
    for (const int copy : copies) ids.push_back(buffer_of[copy]);
    return ids;
  };
  const auto renew = [&](int copy, const TensorLayout& layout) {
    program.buffers.push_back({flow.copies[copy].tensor, layout.on(catalog.mesh())});
    buffer_of[copy] = static_cast<BufferId>(program.buffers.size()) - 1;
  };
  const auto layout_of = [&](int copy) -> const TensorLayout& {
    return catalog.layout(decision.layouts[copy]);
  };

  for (const int copy : flow.sources) renew(copy, layout_of(copy));
  for (const Event& event : flow.events) {
    if (event.node >= 0) {
      for (const int copy : event.writes) renew(copy, layout_of(copy));
      const Sharding& sharding = flow.candidates[event.node]->shardings[decision.candidates[event.node]];
      program.instructions.push_back(
          {Compute{event.node, sharding}, buffers(event.reads), buffers(event.writes)});
      continue;
    }
    const int from = event.reads[0], to = event.writes[0];
    buffer_of[to] = buffer_of[from];
    if (decision.layouts[from] == decision.layouts[to]) continue;
    for (const Step& step : catalog
                                .route(decision.layouts[from], decision.layouts[to], flow.copies[to].tensor,
                                       flow.copies[to].in_bucket)
                                .steps) {
      const BufferId before = buffer_of[to];
      renew(to, step.to);
      program.instructions.push_back({Move{step, before != buffer_of[from]}, {before}, {buffer_of[to]}});
    }
  }
  program.sources = buffers(flow.sources);
  program.results = buffers(flow.results);
  program.homes = buffers(flow.homes);
  place_frees(catalog.graph(), program);
  return program;
}

}  // namespace shardplan
