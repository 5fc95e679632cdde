#include "solver/json_cursor.h"

#include <algorithm>
#include <charconv>

#include "common/fail.h"

namespace shardplan::solver {

constexpr size_t kLongestNumber = 400;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

JsonCursor::JsonCursor(FileReader& file) : file_(file) { accept(kByteOrderMark); }

void JsonCursor::each_member(const std::function<void(const std::string&)>& read) {
  expect("{", "an object");
  if (accept("}")) return;
  do {
    const std::string key = string();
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
  const std::string_view rest = ahead(kLongestNumber);
  const char* last = rest.data() + rest.size();
  const auto [end, error] = std::from_chars(rest.data(), last, value);
  if (error != std::errc() || (end != last && (*end == '.' || *end == 'e' || *end == 'E'))) {
    expected("a 64-bit integer");
  }
  at_ += end - rest.data();
  return value;
}

std::vector<int64_t> JsonCursor::integers() {
  std::vector<int64_t> values;
  each_element([&] { values.push_back(integer()); });
  return values;
}

bool JsonCursor::accept(std::string_view word) {
  skip_space();
  if (!ahead(word.size()).starts_with(word)) return false;
  at_ += word.size();
  return true;
}

void JsonCursor::skip_value(int depth) {
  constexpr int kDeepest = 100;
  if (depth > kDeepest) expected("less nesting");
  if (accept("null") || accept("true") || accept("false")) return;
  const std::string_view rest = ahead(kLongestNumber);
  if (rest.starts_with('{')) {
    each_member([&](const std::string&) { skip_value(depth + 1); });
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
  if (!ahead(1).empty()) expected("the end of the file");
}

std::string_view JsonCursor::peek_list() {
  skip_space();
  for (size_t searched = 0;;) {
    const std::string_view rest = ahead(searched + 1);
    const size_t bracket = rest.find(']', searched);
    if (bracket != std::string_view::npos || rest.size() == searched) return rest.substr(0, bracket + 1);
    searched = rest.size();
  }
}

std::string_view JsonCursor::ahead(size_t count) {
  if (window_.size() - at_ < count) slide(count);
  return {window_.data() + at_, window_.size() - at_};
}

// Moves the start of the window to the cursor, and fills it to `count` characters.
void JsonCursor::slide(size_t count) {
  std::string_view passed(window_.data(), at_);
  for (size_t end = passed.find('\n'); end != std::string_view::npos; end = passed.find('\n')) {
    passed.remove_prefix(end + 1);
    ++line_;
    column_ = 1;
  }
  column_ += passed.size();
  window_.erase(0, at_);
  at_ = 0;
  while (window_.size() < count && file_.read_more(window_)) continue;
}

void JsonCursor::skip_space() {
  const auto is_space = [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; };
  while (!ahead(1).empty() && is_space(window_[at_])) ++at_;
}

void JsonCursor::expect(std::string_view word, std::string_view description) {
  if (!accept(word)) expected(description);
}

// Escapes are left as they stand, since no name that matters has any.
std::string JsonCursor::string() {
  expect("\"", "a name in double quotes");
  std::string content;
  for (std::string_view rest = ahead(2); !rest.empty() && rest[0] != '"'; rest = ahead(2)) {
    rest = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    content += rest;
    at_ += rest.size();
  }
  expect("\"", "a closing quote");
  return content;
}

void JsonCursor::expected(std::string_view description) {
  constexpr size_t kShown = 24;
  slide(kShown);
  std::string next = window_.substr(0, kShown);
  next.erase(std::ranges::find_if(next, [](char c) { return c < ' ' || c > '~'; }), next.end());
  std::string found = "'" + next + "'";
  if (next.empty()) found = window_.empty() ? "the end of the file" : "a character outside JSON in UTF-8";
  fail("line {}, column {}: expected {}, found {}", line_, column_, description, found);
}

}  // namespace shardplan::solver
