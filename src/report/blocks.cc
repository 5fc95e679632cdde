#include "report/blocks.h"

#include <fmt/format.h>

#include "shardplan/layout/notation.h"

namespace shardplan {

Range block_at(const Split& split, int64_t index) {
  Range block = {0, split.extent()};
  for (const Digit& digit : split.digits())
    block = block_of(block, digit.block, (index - block.begin) / digit.block);
  return block;
}

std::vector<Range> first_blocks(const Split& split, size_t most) {
  std::vector<Range> blocks;
  for (int64_t begin = 0; begin < split.extent() && blocks.size() <= most; begin = blocks.back().end)
    blocks.push_back(block_at(split, begin));
  return blocks;
}

std::string label_of(const Range& range) { return fmt::format("{}:{}", range.begin, range.end); }

std::string list_of(const std::vector<int64_t>& ranks) {
  constexpr size_t kMostRuns = 4;
  std::string text = rank_list_text(ranks);
  for (size_t runs = 0, end = text.find(','); end != std::string::npos; end = text.find(',', end + 1)) {
    if (++runs == kMostRuns) return fmt::format("{},... ({})", text.substr(0, end), ranks.size());
  }
  return text;
}

std::vector<std::string> facts_of(const TensorLayout& layout) {
  const Mesh& mesh = layout.mesh();
  const int64_t copies = mesh.size() / group_size(layout.used_axes());
  std::vector<std::string> facts = {fmt::format(
      "{} {}, {}", layout.is_even() ? "each rank holds" : "the largest tile is",
      to_string(layout.tile_shape()), copies == 1 ? "with no copies" : fmt::format("in {} copies", copies))};
  if (!layout.pending().empty()) {
    facts.push_back(fmt::format("the value is the {} of what the {} ranks along {} hold",
                                name_of(layout.merge()), group_size(layout.pending()),
                                to_string(layout.pending(), mesh)));
  }
  std::vector<int64_t> empty;
  for (int64_t position = 0; position < mesh.size(); ++position) {
    if (element_count(layout.shape_at(position)) == 0) empty.push_back(mesh.rank_at(position));
  }
  if (!empty.empty())
    facts.push_back(fmt::format("nothing is on {} {}", empty.size() == 1 ? "rank" : "ranks", list_of(empty)));
  return facts;
}

}  // namespace shardplan
