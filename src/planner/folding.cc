#include "planner/folding.h"

#include <algorithm>

namespace shardplan {
namespace {

// Fewer layers than this are solved one by one.
constexpr int kFewestFolded = 4;

// The nodes of one layer in one pass.
using Block = std::pair<int, Pass>;

Block block_of(const Graph& graph, int node) {
  const Op& op = graph.ops()[graph.nodes()[node].op];
  return {op.layer, op.pass};
}

// For each block, all those that have the same nodes on the same shapes, in order.
std::vector<std::vector<Block>> equal_blocks(const Graph& graph) {
  std::map<Block, std::vector<int64_t>> contents;
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    const Block block = block_of(graph, index);
    if (block.first < 0) continue;
    const Node& node = graph.nodes()[index];
    const auto primitive = std::ranges::find(all_primitives(), node.primitive) - all_primitives().begin();
    std::vector<int64_t>& content = contents[block];
    content.insert(content.end(), {-1 - primitive, std::ssize(node.inputs), static_cast<int>(block.second)});
    const Shape& shape = graph[node.outputs[0]].shape;
    content.insert(content.end(), shape.begin(), shape.end());
  }
  std::map<std::vector<int64_t>, std::vector<Block>> by_content;
  for (auto& [block, content] : contents) by_content[std::move(content)].push_back(block);
  std::vector<std::vector<Block>> groups;
  groups.reserve(by_content.size());
  for (auto& [content, blocks] : by_content) groups.push_back(std::move(blocks));
  return groups;
}

}  // namespace

bool is_worth_folding(const Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const Op& op) { return op.layer + 1 >= kFewestFolded; });
}

Folding fold_layers(const Graph& graph, const Flow& flow, bool folds) {
  struct Place {
    int group;
    bool is_outermost;
    int nodes_so_far = 0;
  };
  std::map<Block, Place> places;
  if (folds && is_worth_folding(graph)) {
    int group = 0;
    for (const std::vector<Block>& blocks : equal_blocks(graph)) {
      for (const Block& block : blocks)
        places[block] = {group, block == blocks.front() || block == blocks.back()};
      ++group;
    }
  }

  Folding folding;
  std::map<std::tuple<int, int, const Candidates*>, int> kinds;
  int count = 0;
  for (int node = 0; node < std::ssize(flow.candidates); ++node) {
    const auto place = places.find(block_of(graph, node));
    const int kind =
        place == places.end()
            ? count
            : kinds
                  .try_emplace({place->second.group, place->second.nodes_so_far++, flow.candidates[node]},
                               count)
                  .first->second;
    count += kind == count ? 1 : 0;
    folding.kinds.push_back(kind);
  }
  for (const Event& event : flow.events) {
    const auto place = places.find(block_of(graph, flow.node_of(event)));
    folding.may_peak.push_back(place == places.end() || place->second.is_outermost);
  }
  return folding;
}

}  // namespace shardplan
