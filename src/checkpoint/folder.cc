#include "checkpoint/folder.h"

#include <algorithm>
#include <set>

#include "checkpoint/file_names.h"
#include "common/json.h"
#include "common/read_file.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;

constexpr const char* kIndexMark = ".safetensors.index.";

// Without the hidden ones, such as those that macOS adds to an archive.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (!entry.path().filename().string().starts_with('.')) paths.push_back(entry.path());
  }
  if (error) fail("cannot read {}: {}", folder.string(), error.message());
  std::ranges::sort(paths);
  return paths;
}

bool is_safetensors(const fs::path& path) { return path.extension() == ".safetensors"; }

// The safetensors files of a folder, and those of its folders that have some.
std::vector<fs::path> weights_in(const fs::path& folder) {
  std::vector<fs::path> paths = entries_of(folder);
  std::erase_if(paths, [](const fs::path& path) {
    if (is_safetensors(path)) return false;
    // One that cannot be read, such as lost+found, has none.
    std::error_code ignored;
    return std::ranges::none_of(fs::directory_iterator(path, ignored), is_safetensors);
  });
  return paths;
}

// "model.safetensors.index.json" or "model.safetensors.index.fp16.json"
bool is_index(const fs::path& path) {
  return path.extension() == ".json" && path.filename().string().find(kIndexMark) != std::string::npos;
}

struct WeightIndex {
  std::vector<fs::path> files;
  std::vector<std::string> tensors;
};

WeightIndex read_index(const fs::path& index) {
  const std::string text = read_file(index);
  const Json json = within(index.string(), [&] { return parse_json(text); });
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object()) fail("{} is not JSON with a \"weight_map\"", index.string());
  WeightIndex listed;
  std::set<std::string> names;
  for (const auto& [tensor, file] : map->items()) {
    if (!file.is_string() || file.get<std::string>().find('/') != std::string::npos) {
      fail("{} puts '{}' in {}, which is not a file beside it", index.string(), tensor, file.dump());
    }
    listed.tensors.push_back(tensor);
    names.insert(file.get<std::string>());
  }
  for (const std::string& name : names) listed.files.push_back(index.parent_path() / name);
  return listed;
}

// Leaves out one that save_pretrained left behind when it replaced several files with one.
std::optional<WeightIndex> current_index(const fs::path& folder, std::vector<std::string>& warnings) {
  std::optional<WeightIndex> current;
  for (const fs::path& path : entries_of(folder)) {
    if (!is_index(path)) continue;
    WeightIndex index = read_index(path);
    const std::string name = path.filename().string();
    const fs::path single = folder / (name.substr(0, name.find(kIndexMark)) + ".safetensors");
    if (fs::exists(single) && std::ranges::count(index.files, single) == 0) {
      if (std::ranges::any_of(index.files, [](const fs::path& file) { return fs::exists(file); })) {
        fail("{} and {} are two checkpoints; give one of them as the source", single.string(), path.string());
      }
      warnings.push_back(fmt::format("{} is passed over, since none of its files is there", path.string()));
      continue;
    }
    if (current) fail("{} has several indices; give one as the source", folder.string());
    current = std::move(index);
  }
  return current;
}

// Of a folder whose files are all of one rank. An index says what must be there, and hides nothing else.
void add_index(const fs::path& folder, std::optional<int64_t> rank, Listing& listing,
               std::vector<std::string>& warnings) {
  const std::optional<WeightIndex> index = current_index(folder, warnings);
  if (!index) return;
  std::ranges::copy(index->tensors, std::back_inserter(listing.tensors[rank.value_or(0)]));
  for (const fs::path& file : index->files) {
    if (!fs::exists(file)) fail("{} is missing, but the index beside it lists it", file.string());
  }
  for (const fs::path& file : entries_of(folder)) {
    if (!is_safetensors(file) || std::ranges::count(index->files, file) > 0) continue;
    warnings.push_back(fmt::format(
        "{} is read too, though the index does not list it; to leave it out, give the index as the source",
        file.string()));
  }
}

// Whether each rank has one file of a series, as with "model-tp00002-of-00004.safetensors".
bool is_series_of_ranks(const std::vector<ListedFile>& files) {
  std::set<int64_t> ranks, offsets;
  for (const auto& [path, rank] : files) {
    const auto series = Series::of(path);
    if (!series || !rank) continue;
    ranks.insert(*rank);
    offsets.insert(series->number - *rank);
  }
  return ranks.size() > 1 && offsets.size() == 1;
}

// Each file of a series asks after its neighbours, unless they are other ranks'.
void require_series(const std::vector<ListedFile>& files) {
  if (is_series_of_ranks(files)) return;
  for (const auto& [path, rank] : files) {
    const auto series = Series::of(path);
    if (!series) continue;
    const int64_t first = fs::exists(series->member(0)) ? 0 : 1;
    for (const int64_t number : {series->number - 1, series->number + 1}) {
      const fs::path member = series->member(number);
      if (number < first || number >= first + series->count || fs::exists(member)) continue;
      if (!rank || rank_in(member) == rank_in(path)) fail("{} is missing", member.string());
    }
  }
}

using NamedRanks = std::vector<std::optional<int64_t>>;

NamedRanks ranks_by_word(const std::vector<fs::path>& paths) {
  NamedRanks ranks;
  std::ranges::transform(paths, std::back_inserter(ranks), rank_in);
  return ranks;
}

// As Hugging Face's are: they have an index, or are a series that counts from 1.
bool are_of_one_model(const std::vector<fs::path>& files) {
  const auto first = Series::of(files.front()), last = Series::of(files.back());
  if (first && last && first->head == last->head) return !fs::exists(first->member(0));
  return is_safetensors(files.front()) &&
         std::ranges::any_of(entries_of(files.front().parent_path()), is_index);
}

// Those of a folder's weights: by the word "rank", or else by the number in which the names differ.
NamedRanks ranks_of_weights(const std::vector<fs::path>& weights, const Mesh& mesh) {
  if (are_named_for_ranks(weights)) return ranks_by_word(weights);
  NamedRanks ranks(weights.size());
  if (mesh.size() == 1) return ranks;
  // Folders count only where there are no files.
  std::vector<fs::path> numbered;
  std::ranges::copy_if(weights, std::back_inserter(numbered), is_safetensors);
  if (numbered.empty()) numbered = weights;
  // A rank that the mesh lacks, as in "lora_rank16_tp3", is no device's.
  const auto is_on_mesh = [&](const fs::path& path) {
    const auto rank = rank_in(path);
    return rank && mesh.position_of(*rank);
  };
  if (numbered.size() == 1 || std::ranges::any_of(weights, is_on_mesh)) return ranks_by_word(weights);
  if (are_of_one_model(numbered)) return ranks;
  const NamedRanks numbers = differing_numbers(numbered);
  for (size_t at = 0; at < numbered.size(); ++at)
    ranks[std::ranges::lower_bound(weights, numbered[at]) - weights.begin()] = numbers[at];
  return ranks;
}

// Without the folders that have no rank.
std::vector<ListedFile> files_of(const std::vector<fs::path>& weights, const NamedRanks& ranks) {
  std::vector<ListedFile> files;
  for (size_t at = 0; at < weights.size(); ++at) {
    if (is_safetensors(weights[at])) {
      files.push_back({weights[at], ranks[at]});
    } else if (ranks[at]) {
      for (const fs::path& inner : entries_of(weights[at])) {
        if (is_safetensors(inner)) files.push_back({inner, ranks[at]});
      }
    }
  }
  return files;
}

// Absolute, and ending in its name.
fs::path spelled_out(const fs::path& path) {
  return (fs::absolute(path) / "").lexically_normal().parent_path();
}

// The ranks' files or folders of which it is one, if it is.
std::vector<fs::path> peers_beside(const fs::path& path) {
  std::error_code ignored;
  std::vector<fs::path> paths(fs::directory_iterator(path.parent_path(), ignored), {});
  if (paths.empty()) paths = {path};
  return peers_of(path, std::move(paths));
}

// Of a file or an index that is given as the source. To name a lone rank 0 so is to say that it is whole.
std::optional<int64_t> rank_of_named_file(const fs::path& source, const Mesh& mesh) {
  if (mesh.size() > 1 && rank_in(source)) return rank_in(source);
  const fs::path file = spelled_out(source);
  for (const fs::path& path : {file, file.parent_path()}) {
    const std::vector<fs::path> peers = peers_beside(path);
    if (peers.empty()) continue;
    if (mesh.size() > 1 ||
        std::ranges::any_of(peers, [](const fs::path& peer) { return rank_in(peer) != 0; }))
      return rank_in(path);
  }
  return std::nullopt;
}

Listing list_named_file(const fs::path& source, const Mesh& mesh) {
  const std::optional<int64_t> rank = rank_of_named_file(source, mesh);
  const WeightIndex index = is_index(source) ? read_index(source) : WeightIndex{{source}};
  Listing listing{.tensors = {{rank.value_or(0), index.tensors}}};
  for (const fs::path& file : index.files) listing.files.push_back({file, rank});
  return listing;
}

}  // namespace

std::vector<ListedFile> safetensors_in(const fs::path& folder) {
  const std::vector<fs::path> weights = weights_in(folder);
  return files_of(weights, ranks_by_word(weights));
}

Listing list_checkpoint(const fs::path& source, const Mesh& mesh, std::vector<std::string>& warnings) {
  if (fs::is_regular_file(source)) return list_named_file(source, mesh);
  const std::vector<fs::path> weights = weights_in(source);
  if (weights.empty()) fail("{} has no .safetensors files", source.string());
  const fs::path folder = spelled_out(source);
  const bool is_one_ranks = !are_named_for_ranks(weights) && !peers_beside(folder).empty();
  const NamedRanks ranks = is_one_ranks ? NamedRanks(weights.size()) : ranks_of_weights(weights, mesh);
  Listing listing{files_of(weights, ranks)};
  if (listing.files.empty()) {
    fail(
        "{} has .safetensors files only in folders such as {}; give one of them as the source. If they "
        "are ranks' and their names differ in one number, give --from",
        source.string(), weights.front().string());
  }
  for (size_t at = 0; at < weights.size(); ++at) {
    if (is_safetensors(weights[at])) continue;
    if (ranks[at]) {
      add_index(weights[at], ranks[at], listing, warnings);
    } else {
      warnings.push_back(fmt::format("the weights in the folder {} are left out", weights[at].string()));
    }
  }
  if (std::ranges::none_of(ranks, [](const std::optional<int64_t>& rank) { return rank.has_value(); })) {
    const std::optional<int64_t> own = is_one_ranks ? rank_in(folder) : std::nullopt;
    for (ListedFile& file : listing.files) file.rank = own;
    add_index(source, own, listing, warnings);
  }
  require_series(listing.files);
  return listing;
}

}  // namespace shardplan
