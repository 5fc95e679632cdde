#pragma once

#include <map>
#include <memory>
#include <string>
#include <variant>

#include "shardplan/kernels/array.h"

namespace shardplan {

// The named settings of an op or a primitive. A getter throws Error if one is missing or of the wrong kind.
class Attributes {
 public:
  using Value =
      std::variant<int64_t, double, std::string, std::vector<int64_t>, std::shared_ptr<const Array>>;
  using Map = std::map<std::string, Value, std::less<>>;

  Attributes() = default;
  Attributes(std::initializer_list<Map::value_type> values) : values_(values) {}

  const Map& all() const { return values_; }
  bool has(std::string_view name) const { return values_.contains(name); }
  void set(const std::string& name, Value value) { values_[name] = std::move(value); }

  int64_t integer(std::string_view name, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(std::string_view name, bool fallback = false) const;
  double real(std::string_view name, std::optional<double> fallback = std::nullopt) const;
  std::string text(std::string_view name, const char* fallback = nullptr) const;
  // A lone integer counts as a list of one, and so does a tensor of integers.
  std::vector<int64_t> integers(std::string_view name) const;
  std::shared_ptr<const Array> array(std::string_view name) const;

  bool operator==(const Attributes&) const = default;

 private:
  const Value& at(std::string_view name) const;

  Map values_;
};

}  // namespace shardplan
