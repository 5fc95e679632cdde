#include "program/prices.h"

#include <algorithm>
#include <unordered_map>

#include "common/interruption.h"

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

// A kernel and all that its price depends on.
struct Kernel {
  NodeView view;
  const Sharding& sharding;

  bool operator==(const Kernel& other) const {
    const auto element_of = [&](TensorId id) -> const ElementType& { return view.graph[id].element; };
    const Node &a = view.node, &b = other.view.node;
    return a.primitive == b.primitive && sharding == other.sharding && a.attributes == b.attributes &&
           std::ranges::equal(a.inputs, b.inputs, {}, element_of, element_of);
  }
};

struct KernelHash {
  size_t operator()(const Kernel& kernel) const {
    size_t hash = std::hash<const Primitive*>()(kernel.view.node.primitive);
    for (const TensorLayout& layout : kernel.sharding.inputs) hash = hash * 31 + layout.hash();
    return hash * 31 + kernel.sharding.outputs[0].hash();
  }
};

// Whether the dimension in which `whole` is larger than `part` has others outside it, so that a part is
// strided.
bool is_strided(const TensorLayout& whole, const TensorLayout& part) {
  const Shape large = whole.tile_shape(), small = part.tile_shape();
  int64_t outside = 1;
  for (size_t dim = 0; dim < std::min(large.size(), small.size()); outside *= large[dim++]) {
    if (large[dim] > small[dim]) return outside > 1;
  }
  return false;
}

// What a collective's strided parts add to its own seconds.
double packing_seconds(const Step& step, int64_t element_bytes, const Cluster& cluster) {
  // An exchange's price has its packing already.
  if (cluster.packing_bandwidth == 0 || !communicates(step.kind) || step.kind == StepKind::kExchange)
    return 0;
  const int64_t packed = (is_strided(step.from, step.to) ? step.from.tile_size() : 0) +
                         (is_strided(step.to, step.from) ? step.to.tile_size() : 0);
  return static_cast<double>(packed * element_bytes) / cluster.packing_bandwidth;
}

Price price_of(const Step& step, int64_t element_bytes, const Cluster& cluster) {
  const int64_t bytes = checked_multiply(step.received, element_bytes);
  if (!communicates(step.kind)) return {{step.seconds, bytes, bytes}};
  return {{step.seconds + packing_seconds(step, element_bytes, cluster), bytes, bytes, step.kind},
          step.seconds,
          cluster.reach(step.from.mesh(), step.axes).outermost};
}

// The local steps of a redistribution go to the link of the collective before them, or else of the first.
void share_links(const Program& program, std::vector<Price>& prices) {
  const auto inherit = [&](size_t second, size_t to, size_t from) {
    const Move* move = program.instructions[second].move();
    if (move != nullptr && move->continues && prices[to].link < 0) prices[to].link = prices[from].link;
  };
  for (size_t index = 1; index < prices.size(); ++index) inherit(index, index, index - 1);
  for (size_t index = prices.size(); index-- > 1;) inherit(index, index - 1, index);
}

}  // namespace

Price price_of(const NodeView& view, const Sharding& sharding, const Cluster& cluster) {
  check_interruption();
  const Work work = work_of(view, sharding);
  Price price = {
      {cluster.kernel_seconds(flops_of(work.products, cluster.matrix_tile), static_cast<double>(work.bytes),
                              view.output(0).dtype(), work.operations),
       work.received_bytes, work.expected_bytes}};
  if (work.received_bytes > 0) {
    const bool gathers = view.node.primitive->all_gathers;
    const Reach reach = cluster.reach(sharding.outputs[0].mesh(), sharding.peers);
    price.link = reach.outermost;
    price.link_seconds = cluster.seconds(gathers ? Pattern::kRing : Pattern::kExchange, reach,
                                         static_cast<double>(work.expected_bytes));
    price.cost.collective = gathers ? StepKind::kAllGather : StepKind::kExchange;
    price.cost.seconds += price.link_seconds;
  }
  return price;
}

std::vector<Price> prices_of(const Graph& graph, const Program& program, const Cluster& cluster) {
  std::vector<Price> prices(program.instructions.size());
  // Equal layers repeat their kernels.
  std::unordered_map<Kernel, size_t, KernelHash> first_alike;
  for (size_t index = 0; index < prices.size(); ++index) {
    const Instruction& instruction = program.instructions[index];
    if (const Move* move = instruction.move()) {
      const Tensor& tensor = graph[program.buffers[instruction.inputs[0]].tensor];
      prices[index] = price_of(move->step, tensor.element.bytes(), cluster);
    } else if (!instruction.in_place() && !instruction.is_view()) {
      const Kernel kernel = {{graph, graph.nodes()[instruction.compute()->node]},
                             instruction.compute()->sharding};
      const auto [first, is_new] = first_alike.try_emplace(kernel, index);
      prices[index] = is_new ? price_of(kernel.view, kernel.sharding, cluster) : prices[first->second];
    }
  }
  share_links(program, prices);
  return prices;
}

void share_buckets(const Program& program, const std::vector<Slot>& slots, const Cluster& cluster,
                   std::vector<Price>& prices) {
  const std::vector<int> launches = launches_of(slots);
  struct Total {
    double bytes = 0;
    double seconds_apart = 0;
    int count = 0;
  };
  std::unordered_map<int, Total> totals;
  const auto is_shared = [&](size_t position) {
    return slots[position].bucket >= 0 && prices[position].cost.collective;
  };
  for (size_t position = 0; position < slots.size(); ++position) {
    if (!is_shared(position)) continue;
    totals[launches[position]].bytes += static_cast<double>(prices[position].cost.received_bytes);
    totals[launches[position]].seconds_apart += prices[position].link_seconds;
    ++totals[launches[position]].count;
  }
  for (int position = 0; position < std::ssize(slots); ++position) {
    if (!is_shared(position)) continue;
    const Step& step = program.instructions[slots[position].instruction].move()->step;
    const auto [bytes, seconds_apart, count] = totals[launches[position]];
    const Reach reach = cluster.reach(step.from.mesh(), step.axes);
    // An exchange can be held up by a busy sender, which the bytes received do not show.
    const double together = step.kind == StepKind::kExchange
                                ? seconds_apart - (count - 1) * cluster.seconds(Pattern::kExchange, reach, 0)
                                : cluster.seconds(pattern_of(step.kind), reach, bytes);
    Price& price = prices[position];
    const double packing = price.cost.seconds - price.link_seconds;
    if (seconds_apart > 0) price.link_seconds *= together / seconds_apart;
    price.cost.seconds = price.link_seconds + packing;
    if (launches[position] != position) price.cost.collective.reset();
  }
}

}  // namespace shardplan
