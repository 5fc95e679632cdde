// Reading the JSON files that people write.
#pragma once

#include <nlohmann/json.hpp>

#include <cmath>
#include <set>

#include "common/fail.h"
#include "shardplan/layout/names.h"

namespace shardplan {

using Json = nlohmann::ordered_json;

// Comments and a byte-order mark are fine. A key that appears twice is not.
Json parse_json(std::string_view text);

// The start of a value, for messages.
inline std::string excerpt(const Json& json) {
  constexpr size_t kLength = 60;
  const std::string text = json.dump(-1, ' ', true);
  return text.size() <= kLength ? text : text.substr(0, kLength) + "...";
}

inline void require_keys_among(const Json& object, std::initializer_list<std::string_view> known) {
  if (!object.is_object()) fail("expected an object, not {}", excerpt(object));
  for (const auto& item : object.items()) find_name("key", item.key(), known);
}

inline const Json& required(const Json& object, const char* key) {
  if (!object.contains(key)) fail("\"{}\" is missing", key);
  return object[key];
}

inline std::string text_of(const Json& json) {
  if (!json.is_string()) fail("expected a string, not {}", excerpt(json));
  return json.get<std::string>();
}

// 8, 8.0 and 8e0 are all the same.
inline std::optional<int64_t> whole_number(const Json& json) {
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return std::nullopt;
  if (json.is_number_integer()) return json.get<int64_t>();
  if (!json.is_number_float()) return std::nullopt;
  const double value = json.get<double>();
  if (value != std::floor(value) || std::abs(value) >= 0x1p63) return std::nullopt;
  return static_cast<int64_t>(value);
}

}  // namespace shardplan
