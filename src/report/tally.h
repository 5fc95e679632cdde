#pragma once

#include <fmt/format.h>

#include <map>

#include "common/table.h"

namespace shardplan {

using Row = std::vector<std::string>;

// Rows that differ only in their first cell, which has the names, become one row with a count.
class Tally {
 public:
  void add(const std::string& kind, const Row& row) {
    const auto [entry, is_new] = places_.try_emplace({kind, Row(row.begin() + 1, row.end())}, rows_.size());
    if (is_new) rows_.emplace_back(row, 0);
    ++rows_[entry->second].second;
  }

  void write(Table& table) const {
    for (auto [row, count] : rows_) {
      row.push_back(count > 1 ? fmt::format("x{}", count) : "");
      table.add(std::move(row));
    }
  }

 private:
  std::map<std::pair<std::string, Row>, size_t> places_;
  std::vector<std::pair<Row, int>> rows_;
};

// "layers.12.weight" becomes "layers.*.weight".
inline std::string without_numbers(const std::string& name) {
  std::string text;
  for (const char c : name) {
    const bool is_digit = c >= '0' && c <= '9';
    if (!is_digit || !text.ends_with('*')) text += is_digit ? '*' : c;
  }
  return text;
}

}  // namespace shardplan
