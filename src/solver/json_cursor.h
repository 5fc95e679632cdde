#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/read_file.h"

namespace shardplan::solver {

// Walks a JSON file through a small window. Instances are 100 MB or more of repeated lists, and unlike a
// general parser this lets the reader recognise a list by its text and pass over it. Errors give the line and
// column.
class JsonCursor {
 public:
  explicit JsonCursor(FileReader& file);

  // These call back with the cursor at each value, which the callback must read or skip.
  void each_member(const std::function<void(const std::string& key)>& read);
  void each_element(const std::function<void()>& read);

  int64_t integer();
  std::vector<int64_t> integers();
  // Moves past `word` if it comes next.
  bool accept(std::string_view word);
  void skip_value(int depth = 0);
  void expect_end();

  // The text up to and including the next closing bracket. It lasts until the next call of any kind.
  std::string_view peek_list();
  void advance(size_t count) { at_ += count; }

 private:
  // The rest of the window: at least `count` characters, unless the file ends first.
  std::string_view ahead(size_t count);
  void slide(size_t count);
  void skip_space();
  void expect(std::string_view word, std::string_view description);
  std::string string();
  [[noreturn]] void expected(std::string_view description);

  FileReader& file_;
  std::string window_;
  size_t at_ = 0;
  size_t line_ = 1;  // Where the window starts.
  size_t column_ = 1;
};

}  // namespace shardplan::solver
