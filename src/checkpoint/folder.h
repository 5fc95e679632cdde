// Which files of a folder make up its checkpoint, and whose they are.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

namespace shardplan {

struct ListedFile {
  std::filesystem::path path;
  std::optional<int64_t> rank;  // If its name or its folder's says so.
};

struct Listing {
  std::vector<ListedFile> files;
  // Those that an index says the files have.
  std::vector<std::string> tensors;
};

// The .safetensors files in a folder and in its ranks' folders, in order.
std::vector<ListedFile> safetensors_in(const std::filesystem::path& folder);

// Of a folder or a single file. If several ranks are expected and no name has the word, the number in which
// the names differ is the rank. Throws Error if there are none, or if some are plainly missing.
Listing list_checkpoint(const std::filesystem::path& source, bool expects_ranks);

}  // namespace shardplan
