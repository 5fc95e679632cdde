// Which files of a folder make up its checkpoint, and whose they are.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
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

// The .safetensors files in a folder, in order. If names are read for ranks, also those in its ranks'
// folders.
std::vector<ListedFile> safetensors_in(const std::filesystem::path& folder, bool with_ranks);

// Of a folder, an index or a single file. If several ranks are expected and no name has the word, the number
// in which the names differ is the rank. Throws Error if there are none, if some are plainly missing, or if
// an index and the file it stands in for are both there.
Listing list_checkpoint(const std::filesystem::path& source, bool expects_ranks,
                        std::vector<std::string>& warnings);

}  // namespace shardplan
