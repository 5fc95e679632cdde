#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "checkpoint/safetensors.h"

namespace shardplan {

// The metadata in each rank's file that we write.
inline constexpr const char* kLayoutsKey = "shardplan.layouts";
inline constexpr const char* kRankKey = "shardplan.rank";
inline constexpr const char* kSetKey = "shardplan.set";

// What a rank has of a tensor.
struct Shard {
  const File* file;
  int64_t offset;
  const StoredType* type;
};

// The files of a checkpoint, and where each rank's shard of each tensor is. Ranks whose files are laid out
// alike share one table, so that memory does not grow with their number.
class Shards {
 public:
  // Tensors are numbered as they first appear.
  int number(const std::string& name);
  const std::vector<std::string>& names() const { return names_; }

  // Throws Error if the rank has one of these tensors already.
  void add(int64_t rank, File file, const Header& header);

  std::vector<int64_t> ranks() const;
  bool has(int64_t rank) const { return ranks_.contains(rank); }
  const std::deque<File>& files() const { return files_; }
  // The rank's first.
  const File& file_of(int64_t rank) const { return *ranks_.at(rank).front().file; }
  std::optional<Shard> find(int64_t rank, int tensor) const;
  // 1 KiB from the middle of the tensor's first shard.
  std::string sample(int tensor) const;
  void close();

 private:
  struct Entry {
    int tensor;
    int type;
    int64_t offset;
    // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the 0 that this compares with for a pointer.
    auto operator<=>(const Entry&) const = default;
  };
  using Table = std::vector<Entry>;  // By tensor.
  struct Member {
    const File* file;
    int64_t header_size;
    const Table* table;
  };

  std::vector<std::string> names_;
  std::unordered_map<std::string, int> numbers_;
  std::deque<StoredType> types_;
  std::map<std::pair<std::string, Shape>, int> type_numbers_;
  std::set<Table> tables_;
  std::deque<File> files_;
  std::map<int64_t, std::vector<Member>> ranks_;
};

}  // namespace shardplan
