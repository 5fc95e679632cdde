#include "shardplan/graph/attributes.h"

#include <cmath>

#include "common/fail.h"

namespace shardplan {
namespace {

std::optional<std::vector<int64_t>> as_integers(const Attributes::Value& value) {
  if (const auto* list = std::get_if<std::vector<int64_t>>(&value)) return *list;
  if (const auto* number = std::get_if<int64_t>(&value)) return std::vector{*number};
  const auto* real = std::get_if<double>(&value);
  if (real != nullptr && *real == std::floor(*real) && std::abs(*real) < 0x1p63)
    return std::vector{static_cast<int64_t>(*real)};
  const auto* array = std::get_if<std::shared_ptr<const Array>>(&value);
  if (array != nullptr && !is_float((*array)->dtype())) return (*array)->to_integers();
  return std::nullopt;
}

}  // namespace

const Attributes::Value& Attributes::at(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) fail("attribute '{}' is missing", name);
  return found->second;
}

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const auto list = as_integers(at(name));
  if (!list || list->size() != 1) fail("attribute '{}' must be an integer", name);
  return list->front();
}

bool Attributes::flag(std::string_view name, bool fallback) const {
  const int64_t value = integer(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) fail("attribute '{}' must be 0 or 1, not {}", name, value);
  return value == 1;
}

double Attributes::real(std::string_view name, std::optional<double> fallback) const {
  if (fallback && !has(name)) return *fallback;
  const Value& value = at(name);
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* number = std::get_if<int64_t>(&value)) return static_cast<double>(*number);
  const auto* array = std::get_if<std::shared_ptr<const Array>>(&value);
  if (array != nullptr && (*array)->size() == 1) return (*array)->to_doubles()[0];
  fail("attribute '{}' must be a number", name);
}

std::string Attributes::text(std::string_view name, const char* fallback) const {
  if (fallback != nullptr && !has(name)) return fallback;
  if (const auto* text = std::get_if<std::string>(&at(name))) return *text;
  fail("attribute '{}' must be a string", name);
}

std::vector<int64_t> Attributes::integers(std::string_view name) const {
  if (auto list = as_integers(at(name))) return *std::move(list);
  fail("attribute '{}' must be a list of integers", name);
}

std::shared_ptr<const Array> Attributes::array(std::string_view name) const {
  if (const auto* array = std::get_if<std::shared_ptr<const Array>>(&at(name))) return *array;
  fail("attribute '{}' must be a tensor", name);
}

}  // namespace shardplan
