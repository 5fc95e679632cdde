#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <unordered_map>
#include <vector>

namespace shardplan {

// Names that users pick from by glob.
class GlobIndex {
 public:
  explicit GlobIndex(std::vector<std::string> names) {
    for (std::string& name : names) {
      starts_.push_back(text_.size());
      text_ += name + '\0';
      positions_[std::move(name)].push_back(starts_.size() - 1);
    }
    starts_.push_back(text_.size());
  }

  // The positions of those that the glob matches as a whole. A name means itself alone, whatever characters
  // it has.
  std::vector<size_t> matching(const std::string& glob) const {
    if (const auto exact = positions_.find(glob); exact != positions_.end()) return exact->second;
    // One search of all the names for its plain part is far quicker than trying the glob on each.
    const std::string_view plain = longest_plain_part(glob);
    std::vector<size_t> found;
    for (size_t next = 0; starts_[next] < text_.size(); ++next) {
      const auto* hit = static_cast<const char*>(
          memmem(&text_[starts_[next]], text_.size() - starts_[next], plain.data(), plain.size()));
      if (hit == nullptr) break;
      next = std::ranges::upper_bound(starts_, static_cast<size_t>(hit - text_.data())) - starts_.begin() - 1;
      if (fnmatch(glob.c_str(), &text_[starts_[next]], 0) == 0) found.push_back(next);
    }
    return found;
  }

 private:
  static std::string_view longest_plain_part(std::string_view glob) {
    std::string_view longest = glob.substr(0, 0);
    for (glob = glob.substr(0, glob.find_first_of("[\\")); !glob.empty();) {
      const std::string_view part = glob.substr(0, glob.find_first_of("*?"));
      if (part.size() > longest.size()) longest = part;
      glob.remove_prefix(std::min(glob.size(), part.size() + 1));
    }
    return longest;
  }

  std::string text_;  // The names, each ending in a zero.
  std::vector<size_t> starts_;
  std::unordered_map<std::string, std::vector<size_t>> positions_;
};

}  // namespace shardplan
