#include "shardplan/program/forecast.h"

#include <algorithm>

namespace shardplan {
namespace {

// Matrix units work in whole tiles, so a small or ragged matrix wastes part of them.
double flops_of(const std::vector<MatrixProduct>& products, int64_t tile) {
  const auto padded = [&](int64_t extent) {
    return static_cast<double>(ceil_div(extent, tile)) * static_cast<double>(tile);
  };
  double flops = 0;
  for (const auto& [count, rows, columns, inner] : products) {
    // Products this thin run on the vector units.
    const bool is_thin = std::min(rows, columns) == 1;
    flops += 2 * static_cast<double>(count) * static_cast<double>(inner) *
             (is_thin ? static_cast<double>(rows * columns) : padded(rows) * padded(columns));
  }
  return flops;
}

Cost cost_of(const Graph& graph, const Program& program, const Instruction& instruction,
             const Cluster& cluster) {
  if (instruction.in_place()) return {};
  if (const Compute* compute = instruction.compute()) {
    return cost_of({graph, graph.nodes()[compute->node]}, compute->sharding, cluster);
  }
  const Step& step = instruction.move()->step;
  const int64_t bytes =
      checked_multiply(step.received, graph[program.buffers[instruction.inputs[0]].tensor].element.bytes());
  return {step.seconds, bytes, bytes, communicates(step.kind) ? std::optional(step.kind) : std::nullopt};
}

// The mesh's first device has the largest part of every buffer, so it is the fullest at all times.
void find_peak(const Graph& graph, const Program& program, Forecast& result) {
  const auto bytes = [&](BufferId id) { return bytes_of(graph, program.buffers[id]); };
  // Calls `change` with each buffer that comes or goes, and `fullest` whenever an instruction has all its
  // own.
  const auto replay = [&](const auto& change, const auto& fullest) {
    for (const BufferId id : program.sources) change(id, true);
    fullest();
    for (const Instruction& instruction : program.instructions) {
      if (instruction.in_place()) change(instruction.inputs[0], false);
      for (const BufferId id : instruction.outputs) change(id, true);
      fullest();
      for (const BufferId id : instruction.frees) change(id, false);
    }
  };
  int64_t live = 0;
  const auto count = [&](BufferId id, bool comes) {
    live = checked_add(live, comes ? bytes(id) : -bytes(id));
  };
  replay(count, [&] { result.peak_bytes = std::max(result.peak_bytes, live); });

  live = 0;
  std::set<BufferId> held;
  replay(
      [&](BufferId id, bool comes) {
        count(id, comes);
        comes ? void(held.insert(id)) : void(held.erase(id));
      },
      [&] {
        if (live == result.peak_bytes && result.live_at_peak.empty())
          result.live_at_peak.assign(held.begin(), held.end());
      });
  std::ranges::stable_sort(result.live_at_peak, std::greater(), bytes);
}

}  // namespace

int64_t bytes_of(const Graph& graph, const Buffer& buffer) {
  return buffer.layout.tile_size() * graph[buffer.tensor].element.bytes();
}

Cost cost_of(const NodeView& view, const Sharding& sharding, const Cluster& cluster) {
  const Work work = work_of(view, sharding);
  Cost cost = {cluster.kernel_seconds(flops_of(work.products, cluster.matrix_tile),
                                      static_cast<double>(work.bytes), view.output(0).dtype()),
               work.received_bytes, work.expected_bytes};
  if (work.received_bytes > 0) {
    const bool gathers = view.node.primitive->all_gathers;
    cost.collective = gathers ? StepKind::kAllGather : StepKind::kExchange;
    cost.seconds += cluster.seconds(gathers ? Pattern::kRing : Pattern::kExchange,
                                    cluster.reach(sharding.outputs[0].mesh(), sharding.peers),
                                    static_cast<double>(work.expected_bytes));
  }
  return cost;
}

Forecast forecast(const Graph& graph, const Program& program, const Cluster& cluster) {
  Forecast result;
  for (const Instruction& instruction : program.instructions) {
    const Cost& cost = result.costs.emplace_back(cost_of(graph, program, instruction, cluster));
    result.seconds += cost.seconds;
    result.received_bytes = checked_add(result.received_bytes, cost.received_bytes);
    result.expected_bytes += cost.expected_bytes;
    result.collectives += cost.collective ? 1 : 0;
  }
  find_peak(graph, program, result);
  return result;
}

}  // namespace shardplan
