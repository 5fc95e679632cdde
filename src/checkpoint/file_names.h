// What the numbers in the names of a checkpoint's files and folders mean.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace shardplan {

// Of "rank_3", "rank3" or "model-rank-00003-part-0". Throws Error if the name has two.
std::optional<int64_t> rank_in(const std::filesystem::path& path);

// Whether the names alone show ranks' shards: they have several ranks, or one that is plainly a device's.
// That of lora_rank16.safetensors is not.
bool are_named_for_ranks(const std::vector<std::filesystem::path>& paths);

// Those of the paths that are named as this one is, up to a rank. None unless one is plainly a device's.
std::vector<std::filesystem::path> peers_of(const std::filesystem::path& path,
                                            std::vector<std::filesystem::path> paths);

// Of names in order, such as "consolidated.03.safetensors" or "tp3": the number at which they first differ.
std::vector<std::optional<int64_t>> differing_numbers(const std::vector<std::filesystem::path>& paths);

// The place of a file such as Hugging Face's "model-00001-of-00003.safetensors" among its fellows.
struct Series {
  static std::optional<Series> of(const std::filesystem::path& path);
  std::filesystem::path member(int64_t other) const;

  std::string head;  // With the folder.
  std::string tail;
  size_t digits;
  int64_t number;
  int64_t count;
};

}  // namespace shardplan
