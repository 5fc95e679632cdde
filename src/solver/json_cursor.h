#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace shardplan::solver {

// Walks JSON text in place. Instances are 100 MB of repeated lists, and unlike a general parser this lets
// the reader recognise a list by its text and pass over it. Errors give the line and column.
class JsonCursor {
 public:
  explicit JsonCursor(std::string_view text);

  // These call back with the cursor at each value, which the callback must read or skip.
  void each_member(const std::function<void(std::string_view key)>& read);
  void each_element(const std::function<void()>& read);

  int64_t integer();
  std::vector<int64_t> integers();
  // Moves past `word` if it comes next.
  bool accept(std::string_view word);
  void skip_value(int depth = 0);
  void expect_end();

  // The text up to and including the next closing bracket.
  std::string_view peek_list();
  void advance(size_t count) { at_ += count; }

 private:
  void skip_space();
  void expect(std::string_view word, std::string_view description);
  std::string_view string();
  [[noreturn]] void expected(std::string_view description) const;

  std::string_view text_;
  size_t at_ = 0;
};

}  // namespace shardplan::solver
