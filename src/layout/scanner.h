#pragma once

#include <cctype>
#include <charconv>
#include <string_view>

#include "common/fail.h"

namespace shardplan {

// Reads the tokens of the mesh and layout notation, skipping spaces between them.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  static bool is_digit(char c) { return c >= '0' && c <= '9'; }
  static bool is_name_character(char c) {
    const auto byte = static_cast<unsigned char>(c);
    return std::isalnum(byte) != 0 || c == '_' || byte >= 0x80;
  }

  // The next character, or 0 at the end.
  char peek() {
    while (!rest_.empty() && std::isspace(static_cast<unsigned char>(rest_[0])) != 0) rest_.remove_prefix(1);
    return rest_.empty() ? '\0' : rest_[0];
  }

  bool take(char c) {
    if (peek() != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void expect(char c) {
    if (!take(c)) refuse(fmt::format("'{}'", c));
  }

  void expect_end() {
    peek();
    if (!rest_.empty()) refuse("the end");
  }

  int64_t number() {
    if (!is_digit(peek())) refuse("a number");
    int64_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc()) refuse("a number that fits 64 bits");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  int64_t positive_number() {
    const int64_t value = number();
    if (value == 0) fail("sizes and counts must be at least 1");
    return value;
  }

  std::string_view name() {
    if (!is_name_character(peek()) || is_digit(peek())) refuse("an axis name");
    size_t length = 0;
    while (length < rest_.size() && is_name_character(rest_[length])) ++length;
    const std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return word;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    if (rest_.empty()) fail("expected {} at the end", wanted);
    fail("expected {} at '{}'", wanted, rest_);
  }

  std::string_view rest_;
};

}  // namespace shardplan
