#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace shardplan {

// Control characters in a user's names would break lines, or command the terminal.
inline std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  return text;
}

// Rows of text in aligned columns. One very long cell pushes its own row out, not all of them.
class Table {
 public:
  void add(std::vector<std::string> row) { rows_.push_back(std::move(row)); }

  std::string text() const {
    constexpr size_t kWidest = 56;
    std::vector<size_t> widths;
    for (const auto& row : rows_) {
      widths.resize(std::max(widths.size(), row.size()));
      for (size_t i = 0; i < row.size(); ++i) {
        if (width_of(row[i]) <= kWidest) widths[i] = std::max(widths[i], width_of(row[i]));
      }
    }
    std::string text;
    for (const auto& row : rows_) {
      std::string line;
      for (size_t i = 0, column = 2; i < row.size(); column += widths[i++] + 2) {
        line += std::string(std::max(column, width_of(line) + 2) - width_of(line), ' ') + printable(row[i]);
      }
      text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
    }
    return text;
  }

 private:
  // In UTF-8 code points.
  static size_t width_of(const std::string& text) {
    return std::ranges::count_if(text, [](unsigned char c) { return (c & 0xC0) != 0x80; });
  }

  std::vector<std::vector<std::string>> rows_;
};

}  // namespace shardplan
