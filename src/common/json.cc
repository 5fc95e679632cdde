#include "common/json.h"

#include <algorithm>

namespace shardplan {
namespace {

// The library's own builder takes time quadratic in the keys of an ordered object.
class JsonBuilder final : public nlohmann::json_sax<Json> {
 public:
  Json take() { return std::move(open_.front().values.front()); }

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t&) override { return add(value); }
  bool string(string_t& text) override { return add(text); }
  bool binary(binary_t&) override { return false; }
  bool key(string_t& text) override {
    open_.back().keys.push_back(text);
    return true;
  }

  bool start_object(size_t size) override { return start_array(size); }
  bool start_array(size_t) override {
    constexpr size_t kMostNesting = 64;
    if (open_.size() > kMostNesting) fail("it is nested more than {} deep", kMostNesting);
    open_.emplace_back();
    return true;
  }
  bool end_array() override { return add(close().values); }
  bool end_object() override {
    auto [keys, values] = close();
    std::vector<std::string_view> sorted(keys.begin(), keys.end());
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end())
      fail("the key {} appears twice", Json(*twice).dump());
    Json::object_t object;
    object.reserve(keys.size());
    for (size_t i = 0; i < keys.size(); ++i) object.emplace_back(std::move(keys[i]), std::move(values[i]));
    return add(std::move(object));
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    constexpr size_t kLength = 300;
    const std::string_view message = error.what();
    fail("it is not valid JSON: {}", message.substr(message.find("] ") + 2, kLength));
  }

 private:
  struct Members {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  Members close() {
    Members last = std::move(open_.back());
    open_.pop_back();
    return last;
  }

  std::vector<Members> open_ = {{}};  // The first holds the whole value.
};

}  // namespace

Json parse_json(std::string_view text) {
  // The parser would take a zero byte for the end.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    fail("it is not valid JSON: byte {} is zero, as in UTF-16 or a binary file; save it as UTF-8", zero + 1);
  }
  JsonBuilder builder;
  Json::sax_parse(text, &builder, Json::input_format_t::json, true, true);
  return builder.take();
}

}  // namespace shardplan
