// Which files of a folder make up its checkpoint, and whose they are.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

struct ListedFile {
  std::filesystem::path path;
  std::optional<int64_t> rank;  // If its name or its folder's says so.
};

struct Listing {
  std::vector<ListedFile> files;
  // Those that an index says the files have, by rank. Files without a rank count as rank 0.
  std::map<int64_t, std::vector<std::string>> tensors;
};

// The .safetensors files in a folder and in its ranks' folders, in order.
std::vector<ListedFile> safetensors_in(const std::filesystem::path& folder);

// Of a folder, an index or a single file. If the mesh has several ranks and the names do not say which, the
// number in which they differ is the rank. Throws Error if there are no files, if some are plainly missing,
// or if an index and the file it stands in for are both there.
Listing list_checkpoint(const std::filesystem::path& source, const Mesh& mesh,
                        std::vector<std::string>& warnings);

}  // namespace shardplan
