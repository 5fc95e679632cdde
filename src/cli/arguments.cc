#include "cli/arguments.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "layout/scanner.h"
#include "shardplan/layout/names.h"

namespace shardplan::cli {
namespace {

template <class Read>
auto scan(std::string_view flag, std::string_view text, const Read& read) {
  return within(fmt::format("{} '{}'", flag, text), [&] {
    Scanner scanner(text);
    auto value = read(scanner);
    scanner.expect_end();
    return value;
  });
}

}  // namespace

int64_t parse_count(std::string_view flag, std::string_view text) {
  return scan(flag, text, [](Scanner& scanner) { return scanner.number(); });
}

Shape parse_shape(std::string_view flag, std::string_view text) {
  return scan(flag, text, [](Scanner& scanner) {
    Shape shape;
    const bool bracketed = scanner.take('[');
    if (scanner.peek() != (bracketed ? ']' : '\0')) {
      do {
        shape.push_back(scanner.number());
      } while (scanner.take(','));
    }
    if (bracketed) scanner.expect(']');
    element_count(shape);
    return shape;
  });
}

int64_t parse_bytes(std::string_view flag, std::string_view text) {
  static const std::map<std::string, double> units = {
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  std::string packed;
  for (const unsigned char c : text) {
    if (c != ' ') packed += static_cast<char>(std::tolower(c));
  }
  double number = 0;
  const auto [rest, error] = std::from_chars(packed.data(), packed.data() + packed.size(), number);
  const auto unit = units.find(rest);
  if (error != std::errc() || unit == units.end() || !(number >= 0 && number * unit->second < 0x1p63)) {
    fail("{} '{}': expected a size such as 80GiB, 80GB, 512MiB, or a number of bytes", flag, text);
  }
  return std::llround(number * unit->second);
}

Notation parse_notation(std::string_view text) {
  constexpr std::array<std::string_view, 2> kNames = {"native", "mindspore"};
  return static_cast<Notation>(find_name("notation", text, kNames));
}

bool parse_target(const std::optional<std::string>& text) {
  if (text && *text != "portable") fail("--for '{}': the only target is 'portable'", *text);
  return text.has_value();
}

RedistributeOptions redistribute_options(std::string_view objective, const std::optional<std::string>& target,
                                         DType dtype, const Cluster* cluster) {
  constexpr std::array<std::string_view, 2> kObjectives = {"time", "traffic"};
  return {.objective = static_cast<Objective>(find_name("objective", objective, kObjectives)),
          .portable = parse_target(target),
          .element_bytes = size_of(dtype),
          .cluster = cluster};
}

}  // namespace shardplan::cli
