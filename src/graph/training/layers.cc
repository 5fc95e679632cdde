// The forward pass is cut wherever one activation carries everything. A run of segments that repeats gives a
// layer for each period. What is left gives a layer for each segment with a weight product, except that lone
// products before the first block and after the last are the embedding and the head.
#include "graph/training/layers.h"

#include <algorithm>
#include <utility>

#include "graph/builder.h"
#include "graph/copier.h"
#include "graph/primitives/all.h"

namespace shardplan {
namespace {

constexpr int kLongestPeriod = 64;

bool reads_any(const Node& node, const std::vector<bool>& marks) {
  return std::ranges::any_of(node.inputs, [&](TensorId id) { return marks[id]; });
}

// Made of parameters, and of no input.
std::vector<bool> weights_of(const Graph& graph) {
  std::vector<bool> weights = depends_on(graph, Role::kParameter);
  const std::vector<bool> data = depends_on(graph, Role::kInput);
  for (size_t id = 0; id < weights.size(); ++id) weights[id] = weights[id] && !data[id];
  return weights;
}

// The first float on the path from an input to the loss that meets the most weights, or -1. Masks and tables
// of positions join that path from the side.
TensorId trunk_start(const Graph& graph, TensorId loss) {
  const std::vector<bool> data = depends_on(graph, Role::kInput), weights = weights_of(graph);
  struct Path {
    std::pair<int, int> length;  // In weights, then in nodes.
    TensorId start = -1;
  };
  std::vector<Path> paths(graph.tensors().size());
  for (const TensorId id : graph.sources()) {
    if (data[id] && is_float(graph[id].dtype())) paths[id].start = id;
  }
  for (const Node& node : graph.nodes()) {
    std::optional<Path> best;
    for (const TensorId id : node.inputs) {
      if (data[id] && (!best || paths[id].length > best->length)) best = paths[id];
    }
    if (!best) continue;
    best->length = {best->length.first + (reads_any(node, weights) ? 1 : 0), best->length.second + 1};
    for (const TensorId id : node.outputs)
      paths[id] = {best->length, best->start < 0 && is_float(graph[id].dtype()) ? id : best->start};
  }
  return paths[loss].start;
}

std::vector<bool> activations_of(const Graph& graph, TensorId loss) {
  std::vector<bool> activations(graph.tensors().size()), needed(graph.tensors().size());
  const TensorId start = trunk_start(graph, loss);
  if (start < 0) return activations;
  needed[loss] = activations[start] = true;
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (std::ranges::none_of(node.outputs, [&](TensorId id) { return needed[id]; })) continue;
    for (const TensorId id : node.inputs) needed[id] = true;
  }
  const std::vector<bool> weighted = depends_on(graph, Role::kParameter);
  for (const Node& node : graph.nodes()) {
    if (!reads_any(node, activations)) continue;
    for (const TensorId id : node.outputs)
      activations[id] = needed[id] && (weighted[id] || is_float(graph[id].dtype()));
  }
  return activations;
}

// The ops from one cut to the next.
struct Segment {
  std::vector<int> ops;
  int products = 0;
  bool has_weights = false;
  int kind = 0;  // The same for segments of the same structure.
};

void describe(const Graph& graph, const Node& node, std::vector<int64_t>& structure) {
  structure.push_back(std::ranges::find(all_primitives(), node.primitive) - all_primitives().begin());
  if (node.primitive == &primitives::kApply)
    std::ranges::copy(node.attributes.text("function"), std::back_inserter(structure));
  for (const std::vector<TensorId>* operands : {&node.inputs, &node.outputs}) {
    for (const TensorId id : *operands) {
      structure.push_back(-1 - static_cast<int64_t>(graph[id].dtype()));
      std::ranges::copy(graph[id].shape, std::back_inserter(structure));
    }
  }
}

std::vector<Segment> segments_of(const Graph& graph, const std::vector<bool>& activations) {
  const std::vector<bool> weights = weights_of(graph), products = weight_products(graph);
  std::vector<int> trunk, last_reader(graph.tensors().size(), -1);
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (std::ranges::none_of(node.outputs, [&](TensorId id) { return activations[id]; })) continue;
    trunk.push_back(index);
    for (const TensorId id : node.inputs) last_reader[id] = activations[id] ? index : -1;
  }
  // How many more activations are live after each node than before it.
  std::vector<int> change(graph.nodes().size());
  int live = 0;
  for (TensorId id = 0; id < std::ssize(last_reader); ++id) {
    if (last_reader[id] < 0) continue;
    --change[last_reader[id]];
    ++(graph[id].producer < 0 ? live : change[graph[id].producer]);
  }

  std::vector<Segment> segments;
  std::map<std::vector<int64_t>, int> kinds;
  std::vector<int64_t> structure;
  Segment open;
  for (size_t at = 0; at < trunk.size(); ++at) {
    const Node& node = graph.nodes()[trunk[at]];
    describe(graph, node, structure);
    open.products += products[trunk[at]] ? 1 : 0;
    open.has_weights |= reads_any(node, weights);
    live += change[trunk[at]];
    if (at + 1 < trunk.size() && graph.nodes()[trunk[at + 1]].op == node.op) continue;
    open.ops.push_back(node.op);
    if (live > 1) continue;
    open.kind = kinds.try_emplace(std::exchange(structure, {}), kinds.size()).first->second;
    segments.push_back(std::exchange(open, {}));
  }
  return segments;
}

// So many layers of so many segments each.
struct Run {
  int first = 0;
  int period = 1;
  int count = 1;
  int products = 0;

  int end() const { return first + period * count; }
};

// Those that cover the most products come first. Each starts with a product, unless that costs it a layer.
std::vector<Run> repeats_in(const std::vector<Segment>& segments) {
  const int size = static_cast<int>(segments.size());
  std::vector<Run> runs;
  for (int period = 1; period <= std::min(size / 2, kLongestPeriod); ++period) {
    for (int first = 0, end = 0; first + period < size; first = end - period + 1) {
      end = first + period;
      while (end < size && segments[end].kind == segments[end - period].kind) ++end;
      Run run{first, period, (end - first) / period};
      if (run.count < 2) continue;
      while (run.end() < end && segments[run.first].products == 0) ++run.first;
      if (segments[run.first].products == 0) run.first = first;
      for (int at = run.first; at < run.end(); ++at) run.products += segments[at].products;
      if (run.products > 0) runs.push_back(run);
    }
  }
  std::ranges::stable_sort(runs, std::greater(), &Run::products);
  return runs;
}

// In their order.
std::vector<Run> layers_in(const std::vector<Segment>& segments) {
  const int size = static_cast<int>(segments.size());
  std::vector<Run> layers;
  std::vector<bool> taken(size);
  for (const Run& run : repeats_in(segments)) {
    const auto first = taken.begin() + run.first, end = taken.begin() + run.end();
    if (std::find(first, end, true) != end) continue;
    std::fill(first, end, true);
    layers.push_back(run);
  }
  // The loss is in no layer, and it starts after the last weights.
  int limit = size;
  while (limit > 0 && !segments[limit - 1].has_weights) --limit;
  for (int first = 0; first < limit; ++first) {
    if (taken[first] || segments[first].products == 0) continue;
    Run single{.first = first, .products = segments[first].products};
    while (single.end() < limit && !taken[single.end()] && segments[single.end()].products == 0)
      ++single.period;
    layers.push_back(single);
  }
  std::ranges::sort(layers, {}, &Run::first);

  const auto is_block = [](const Run& run) { return run.products > 1; };
  if (std::ranges::any_of(layers, is_block)) {
    while (!is_block(layers.back())) layers.pop_back();
    layers.erase(layers.begin(), std::ranges::find_if(layers, is_block));
  }
  return layers;
}

// An op off the trunk, such as the transpose of a weight, joins the layer of its readers if they have just
// one.
void join_readers(Graph& graph, const std::vector<bool>& on_trunk) {
  std::vector<std::optional<int>> readers(graph.ops().size());
  for (size_t index = graph.nodes().size(); index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (!on_trunk[node.op]) graph.set_layer(node.op, readers[node.op].value_or(-1));
    const int layer = graph.ops()[node.op].layer;
    for (const TensorId id : node.inputs) {
      if (graph[id].producer < 0) continue;
      std::optional<int>& common = readers[graph.nodes()[graph[id].producer].op];
      common = common.value_or(layer) == layer ? layer : -1;
    }
  }
}

// The tensors that depend on parameters, and that several layers read.
std::vector<bool> shared_by_layers(const Graph& forward) {
  const std::vector<bool> weighted = depends_on(forward, Role::kParameter);
  std::vector<int> first_layer(weighted.size(), -1);
  std::vector<bool> shared(weighted.size());
  for (const Node& node : forward.nodes()) {
    const int layer = forward.ops()[node.op].layer;
    for (const TensorId id : node.inputs) {
      if (layer < 0 || !weighted[id]) continue;
      if (first_layer[id] < 0) first_layer[id] = layer;
      if (first_layer[id] != layer) shared[id] = true;
    }
  }
  return shared;
}

}  // namespace

std::vector<bool> depends_on(const Graph& graph, Role role) {
  std::vector<bool> marks(graph.tensors().size());
  for (const TensorId id : graph.sources()) marks[id] = graph[id].role == role;
  for (const Node& node : graph.nodes()) {
    const bool depends = reads_any(node, marks);
    for (const TensorId id : node.outputs) marks[id] = depends;
  }
  return marks;
}

std::vector<bool> weight_products(const Graph& graph) {
  using namespace primitives;
  const std::vector<bool> data = depends_on(graph, Role::kInput), weights = weights_of(graph);
  std::vector<bool> found;
  found.reserve(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    const bool multiplies =
        node.primitive == &kContract || node.primitive == &kConvolve || node.primitive == &kExperts;
    found.push_back(multiplies && reads_any(node, weights) && reads_any(node, data));
  }
  return found;
}

void find_layers(Graph& graph, TensorId loss) {
  const std::vector<Segment> segments = segments_of(graph, activations_of(graph, loss));
  std::vector<bool> on_trunk(graph.ops().size());
  for (const Segment& segment : segments) {
    for (const int op : segment.ops) on_trunk[op] = true;
  }
  int count = 0;
  for (const Run& run : layers_in(segments)) {
    for (int at = run.first; at < run.end(); ++at) {
      for (const int op : segments[at].ops) graph.set_layer(op, count + (at - run.first) / run.period);
    }
    count += run.count;
  }
  join_readers(graph, on_trunk);
}

Rewritten with_layers_apart(const Graph& forward) {
  const std::vector<Node>& nodes = forward.nodes();
  const std::vector<bool> shared = shared_by_layers(forward);
  Copier copier(forward);
  copier.copy_sources(std::vector<bool>(shared.size(), true));
  std::map<std::pair<int, TensorId>, TensorId> aliases;
  for (int first = 0, end = 0; first < std::ssize(nodes); first = end) {
    const int layer = forward.ops()[nodes[first].op].layer;
    // An op's nodes stay together, so its aliases all come before it.
    for (; end < std::ssize(nodes) && nodes[end].op == nodes[first].op; ++end) {
      for (const TensorId id : nodes[end].inputs) {
        if (layer < 0 || !shared[id] || forward[id].producer >= first || aliases.contains({layer, id}))
          continue;
        copier.graph().begin_op(forward[id].name, "Alias");
        aliases[{layer, id}] = Builder(copier.graph()).identity(copier[id]);
      }
    }
    for (int index = first; index < end; ++index) {
      std::vector<TensorId> inputs = nodes[index].inputs;
      for (TensorId& id : inputs) id = aliases.contains({layer, id}) ? aliases.at({layer, id}) : copier[id];
      copier.copy(nodes[index], inputs);
    }
  }
  return copier.finish(forward.outputs());
}

}  // namespace shardplan
