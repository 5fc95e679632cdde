#include "cli/arguments.h"

#include <algorithm>
#include <array>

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

Notation parse_notation(std::string_view text) {
  constexpr std::array<std::string_view, 2> kNames = {"native", "mindspore"};
  return static_cast<Notation>(find_name("notation", text, kNames));
}

RedistributeOptions redistribute_options(std::string_view objective, const std::optional<std::string>& target,
                                         DType dtype, const Cluster* cluster) {
  constexpr std::array<std::string_view, 2> kObjectives = {"time", "traffic"};
  const auto chosen = static_cast<Objective>(find_name("objective", objective, kObjectives));
  if (target && *target != "portable") fail("--for '{}': the only target is 'portable'", *target);
  return {.objective = chosen,
          .portable = target.has_value(),
          .element_bytes = size_of(dtype),
          .cluster = cluster};
}

}  // namespace shardplan::cli
