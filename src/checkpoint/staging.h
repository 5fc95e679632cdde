#pragma once

#include <optional>
#include <vector>

#include "checkpoint/file.h"

namespace shardplan {

// A hidden folder within the target, where files are made under names that no loader takes for shards. It is
// removed with what is left in it. That of a killed run is cleared by the next that makes any of its files.
class Staging {
 public:
  // For one rank, or all. Runs for different ranks may share a target. Throws Failure if the same run is
  // under way.
  Staging(const std::filesystem::path& target, std::optional<int64_t> rank);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  File create(const std::filesystem::path& destination, int64_t size);
  // Moves each file to its destination, or none. One that is there already must have the same bytes.
  void commit();

 private:
  std::filesystem::path staged(const std::filesystem::path& destination) const;

  std::filesystem::path folder_;
  int lock_ = -1;
  std::vector<std::filesystem::path> destinations_;
};

[[noreturn]] void refuse_to_replace(const std::filesystem::path& path);

}  // namespace shardplan
