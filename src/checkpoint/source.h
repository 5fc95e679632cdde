#pragma once

#include "checkpoint/layout_list.h"
#include "checkpoint/shards.h"

namespace shardplan {

// A checkpoint whose headers all agree with its layouts.
struct Source {
  Shards shards;
  Contents contents;  // In the order of the shards' numbers.
  Metadata metadata;  // The user's own.
  // Tells this checkpoint from others of the same model. Empty if too little of it is there to say.
  std::string set;
};

// Throws Error naming a file that is damaged or does not belong. Ranks may be missing if the options ask for
// one rank alone.
Source open_source(const std::filesystem::path& path, const ReshardOptions& options,
                   std::vector<std::string>& warnings);

// "the shards of ranks 3,5 are missing"
std::string missing_shards_text(const std::vector<int64_t>& ranks);

}  // namespace shardplan
