#include "solver/json_cursor.h"

#include <algorithm>
#include <charconv>

#include "common/fail.h"

namespace shardplan::solver {

JsonCursor::JsonCursor(std::string_view text) : text_(text) { accept("\xEF\xBB\xBF"); }

void JsonCursor::each_member(const std::function<void(std::string_view)>& read) {
  expect("{", "an object");
  if (accept("}")) return;
  do {
    const std::string_view key = string();
    expect(":", "':'");
    read(key);
  } while (accept(","));
  expect("}", "',' or '}'");
}

void JsonCursor::each_element(const std::function<void()>& read) {
  expect("[", "a list");
  if (accept("]")) return;
  do {
    read();
  } while (accept(","));
  expect("]", "',' or ']'");
}

int64_t JsonCursor::integer() {
  skip_space();
  int64_t value = 0;
  const char* last = text_.data() + text_.size();
  const auto [end, error] = std::from_chars(text_.data() + at_, last, value);
  if (error != std::errc() || (end != last && (*end == '.' || *end == 'e' || *end == 'E'))) {
    expected("a 64-bit integer");
  }
  at_ = end - text_.data();
  return value;
}

std::vector<int64_t> JsonCursor::integers() {
  std::vector<int64_t> values;
  each_element([&] { values.push_back(integer()); });
  return values;
}

bool JsonCursor::accept(std::string_view word) {
  skip_space();
  if (!text_.substr(at_).starts_with(word)) return false;
  at_ += word.size();
  return true;
}

void JsonCursor::skip_value(int depth) {
  constexpr int kDeepest = 100;
  if (depth > kDeepest) expected("less nesting");
  if (accept("null") || accept("true") || accept("false")) return;
  const std::string_view rest = text_.substr(at_);
  if (rest.starts_with('{')) {
    each_member([&](std::string_view) { skip_value(depth + 1); });
  } else if (rest.starts_with('[')) {
    each_element([&] { skip_value(depth + 1); });
  } else if (rest.starts_with('"')) {
    string();
  } else {
    const size_t length = std::min(rest.find_first_not_of("+-.0123456789eE"), rest.size());
    if (length == 0) expected("a value");
    at_ += length;
  }
}

void JsonCursor::expect_end() {
  skip_space();
  if (at_ < text_.size()) expected("the end of the file");
}

std::string_view JsonCursor::peek_list() {
  skip_space();
  const std::string_view rest = text_.substr(at_);
  return rest.substr(0, rest.find(']') + 1);
}

void JsonCursor::skip_space() {
  const auto is_space = [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; };
  while (at_ < text_.size() && is_space(text_[at_])) ++at_;
}

void JsonCursor::expect(std::string_view word, std::string_view description) {
  if (!accept(word)) expected(description);
}

std::string_view JsonCursor::string() {
  expect("\"", "a name in double quotes");
  const size_t begin = at_;
  while (at_ < text_.size() && text_[at_] != '"') {
    at_ = std::min(at_ + (text_[at_] == '\\' ? 2 : 1), text_.size());
  }
  const std::string_view content = text_.substr(begin, at_ - begin);
  expect("\"", "a closing quote");
  return content;
}

void JsonCursor::expected(std::string_view description) const {
  const std::string_view before = text_.substr(0, at_);
  std::string_view next = text_.substr(at_, 24);
  next = next.substr(0, std::ranges::find_if(next, [](char c) { return c < ' ' || c > '~'; }) - next.begin());
  std::string found = fmt::format("'{}'", next);
  if (next.empty()) found = at_ == text_.size() ? "the end of the file" : "a character outside JSON's syntax";
  fail("line {}, column {}: expected {}, found {}", std::ranges::count(before, '\n') + 1,
       at_ - (before.rfind('\n') + 1) + 1, description, found);
}

}  // namespace shardplan::solver
