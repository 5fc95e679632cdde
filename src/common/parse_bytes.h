#pragma once

#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "common/fail.h"

namespace shardplan {

// "256", "80GB" or "1.5 GiB". Throws Error naming `what`, which is a flag or a key.
inline int64_t parse_bytes(std::string_view what, std::string_view text) {
  static const std::map<std::string, double> units = {
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  std::string packed;
  for (const unsigned char c : text) {
    if (c != ' ') packed += static_cast<char>(std::tolower(c));
  }
  double number = 0;
  const auto [rest, error] = std::from_chars(packed.data(), packed.data() + packed.size(), number);
  const auto unit = units.find(packed.substr(rest - packed.data()));
  if (error != std::errc() || unit == units.end() || !(number >= 0 && number * unit->second < 0x1p63)) {
    fail("{} '{}': expected a size such as 80GiB, 80GB, 512MiB, or a number of bytes", what, text);
  }
  return std::llround(number * unit->second);
}

}  // namespace shardplan
