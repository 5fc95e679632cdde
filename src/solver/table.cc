#include "solver/table.h"

#include <algorithm>
#include <span>

namespace shardplan::solver {
namespace {

// Moves the least of each row from `rest` to `alone`.
void take_out_least(Table::Side& side, size_t columns) {
  for (size_t start = 0; start < side.rest.size(); start += columns) {
    const std::span row(&side.rest[start], columns);
    const double least = std::ranges::min(row);
    side.alone.push_back(least);
    if (least == kInfinite || least == 0) continue;
    for (double& cost : row) cost -= least;
  }
}

void transpose(const std::vector<double>& from, size_t rows, size_t columns, std::vector<double>& to) {
  to.resize(from.size());
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = 0; column < columns; ++column)
      to[column * rows + row] = from[row * columns + column];
  }
}

std::vector<int> forced_columns(const std::vector<double>& costs, size_t columns) {
  const auto allowed = [](double cost) { return cost < kInfinite; };
  std::vector<int> forced;
  for (size_t start = 0; start < costs.size(); start += columns) {
    const std::span row(&costs[start], columns);
    if (std::ranges::count_if(row, allowed) > 1) return {};
    forced.push_back((std::ranges::find_if(row, allowed) - row.begin()) % columns);  // Any, if there is none.
  }
  return forced;
}

}  // namespace

Table::Table(std::vector<double> costs, int rows, int columns) {
  auto& [first, second] = sides;
  first.rest = std::move(costs);
  take_out_least(first, columns);
  transpose(first.rest, rows, columns, second.rest);
  take_out_least(second, rows);
  transpose(second.rest, second.alone.size(), first.alone.size(), first.rest);
  first.forces = forced_columns(first.rest, columns);
  second.forces = forced_columns(second.rest, rows);
  for (size_t row = 0; row < rows; ++row) {
    if (first.alone[row] == kInfinite) continue;
    for (size_t column = 0; column < columns; ++column) {
      const double cost = first.rest[row * columns + column];
      if (cost < kInfinite) largest = std::max(largest, cost);
      if (cost > 0 && second.alone[column] < kInfinite) separable = false;
    }
  }
}

}  // namespace shardplan::solver
