#include <algorithm>

#include "common/units.h"
#include "report/blocks.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

constexpr size_t kMostRows = 16, kMostColumns = 12, kMostGrids = 8;

// The last two dimensions, at one block of each of the others.
std::string grid(const TensorLayout& layout, const std::vector<Range>& leading) {
  const std::vector<Split>& dims = layout.dims();
  const bool has_rows = dims.size() > 1;
  const std::vector<Range> rows =
      has_rows ? first_blocks(dims.rbegin()[1], kMostRows) : std::vector<Range>(1);
  const std::vector<Range> columns = first_blocks(dims.back(), kMostColumns);
  std::vector<std::vector<std::string>> cells(rows.size() + 1,
                                              std::vector<std::string>(columns.size() + 1, "..."));
  cells[0][0] = "";
  for (size_t column = 0; column < std::min(kMostColumns, columns.size()); ++column) {
    cells[0][column + 1] = label_of(columns[column]);
    for (size_t row = 0; row < std::min(kMostRows, rows.size()); ++row) {
      Shape index;
      for (const Range& range : leading) index.push_back(range.begin);
      if (has_rows) index.push_back(rows[row].begin);
      index.push_back(columns[column].begin);
      cells[row + 1][0] = has_rows ? label_of(rows[row]) : "";
      cells[row + 1][column + 1] = list_of(layout.ranks_holding(index));
    }
  }

  size_t margin = 0, width = 0;
  for (const auto& row : cells) {
    margin = std::max(margin, row[0].size());
    for (size_t column = 1; column < row.size(); ++column) width = std::max(width, row[column].size());
  }
  std::string rule = std::string(margin + 3, ' ') + '+', text;
  for (size_t column = 0; column < columns.size(); ++column) rule += std::string(width + 2, '-') + '+';
  for (const auto& row : cells) {
    const char wall = &row == cells.data() ? ' ' : '|';
    std::string line = fmt::format("  {:>{}} {}", row[0], margin, wall);
    for (size_t column = 1; column < row.size(); ++column)
      line += fmt::format(" {:^{}} {}", row[column], width, wall);
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n' + rule + '\n';
  }
  return text;
}

std::string grids(const TensorLayout& layout) {
  const std::vector<Split>& dims = layout.dims();
  std::vector<std::vector<Range>> places(1);
  for (size_t dim = 0; dim + 2 < dims.size(); ++dim) {
    std::vector<std::vector<Range>> longer;
    for (const std::vector<Range>& place : places) {
      for (const Range& block : first_blocks(dims[dim], kMostGrids))
        longer.emplace_back(place).push_back(block);
    }
    longer.resize(std::min(longer.size(), kMostGrids + 1));
    places = std::move(longer);
  }
  std::string text;
  for (size_t i = 0; i < std::min(places.size(), kMostGrids); ++i) {
    text += '\n';
    for (const Range& range : places[i])
      text += (&range == places[i].data() ? "  [" : "") + label_of(range) + ", ";
    if (!places[i].empty()) text += ":, :]\n";
    text += grid(layout, places[i]);
  }
  return places.size() > kMostGrids ? text + "\n  ... (--json lists every rank)\n" : text;
}

}  // namespace

std::string layout_text(const TensorLayout& layout, Notation notation) {
  const Mesh& mesh = layout.mesh();
  std::string text = fmt::format("{} of shape {} on {}\n", to_string(layout, notation),
                                 to_string(layout.shape()), to_string(mesh));
  for (const std::string& fact : facts_of(layout)) text += "  " + fact + '\n';
  if (element_count(layout.shape()) == 0) return text;
  return text + (layout.shape().empty() ? fmt::format("  ranks {}\n", list_of(layout.ranks_holding({})))
                                        : grids(layout));
}

}  // namespace shardplan
