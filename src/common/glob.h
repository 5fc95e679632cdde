#pragma once

#include <fnmatch.h>

#include <string>
#include <unordered_map>
#include <vector>

namespace shardplan {

// Names that users pick from by glob.
class GlobIndex {
 public:
  explicit GlobIndex(std::vector<std::string> names) : names_(std::move(names)) {
    for (size_t i = 0; i < names_.size(); ++i) positions_[names_[i]].push_back(i);
  }

  // The positions of those that the glob matches as a whole. A name means itself alone, whatever characters
  // it has.
  std::vector<size_t> matching(const std::string& glob) const {
    if (const auto exact = positions_.find(glob); exact != positions_.end()) return exact->second;
    std::vector<size_t> found;
    for (size_t i = 0; i < names_.size(); ++i) {
      if (fnmatch(glob.c_str(), names_[i].c_str(), 0) == 0) found.push_back(i);
    }
    return found;
  }

 private:
  std::vector<std::string> names_;
  std::unordered_map<std::string, std::vector<size_t>> positions_;
};

}  // namespace shardplan
