#include "shardplan/layout/names.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "common/fail.h"

namespace shardplan {
namespace {

// Ignores case, and counts a swap of neighbours as one slip.
size_t edit_distance(std::string_view a, std::string_view b) {
  constexpr size_t kMostCompared = 256;
  a = a.substr(0, kMostCompared);
  b = b.substr(0, kMostCompared);
  const auto same = [&](size_t i, size_t j) {
    return std::tolower(static_cast<unsigned char>(a[i - 1])) ==
           std::tolower(static_cast<unsigned char>(b[j - 1]));
  };
  std::vector<size_t> older(b.size() + 1), above(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(above);
    above.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + (same(i, j) ? 0 : 1)});
      if (i > 1 && j > 1 && same(i, j - 1) && same(i - 1, j)) row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

}  // namespace

std::string unknown_name(std::string_view what, std::string_view name,
                         std::span<const std::string_view> known) {
  if (known.empty()) return fmt::format("unknown {} '{}'; there are none here", what, name);
  const auto nearest = std::ranges::min(known, {}, [&](auto other) { return edit_distance(name, other); });
  const bool is_near = 2 * edit_distance(name, nearest) <= std::max(name.size(), nearest.size());
  std::string message = is_near ? fmt::format("unknown {} '{}'; did you mean '{}'?", what, name, nearest)
                                : fmt::format("unknown {} '{}'; the nearest is '{}'", what, name, nearest);
  constexpr size_t kShortList = 16;
  if (known.size() > 1 && known.size() <= kShortList)
    message += fmt::format(" (known: {})", fmt::join(known, ", "));
  return message;
}

size_t find_name(std::string_view what, std::string_view name, std::span<const std::string_view> known) {
  const auto found = std::ranges::find(known, name);
  if (found == known.end()) throw Error(unknown_name(what, name, known));
  return found - known.begin();
}

}  // namespace shardplan
