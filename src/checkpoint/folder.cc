#include "checkpoint/folder.h"

#include <algorithm>
#include <cstdio>

#include "common/json.h"
#include "common/read_file.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDigits = "0123456789";
constexpr const char* kIndexMark = ".safetensors.index.";

// The digits at the start, if there are few enough for a rank.
std::optional<int64_t> leading_number(const std::string& text) {
  const size_t length = std::min(text.find_first_not_of(kDigits), text.size());
  if (length == 0 || length > 18) return std::nullopt;
  return std::stoll(text);
}

std::string lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

// "rank_3", "rank3" or "model-rank-00003-part-0"
std::vector<int64_t> ranks_in(const fs::path& path) {
  const std::string name = lower_case(path.filename().string());
  std::vector<int64_t> ranks;
  for (size_t at = name.find("rank"); at != std::string::npos; at = name.find("rank", at + 1)) {
    const std::string rest = name.substr(at + 4);
    if (const auto rank = leading_number(rest.substr(rest.find_first_of("_-.") == 0 ? 1 : 0)))
      ranks.push_back(*rank);
  }
  return ranks;
}

std::optional<int64_t> rank_in(const fs::path& path) {
  const std::vector<int64_t> ranks = ranks_in(path);
  if (ranks.size() > 1)
    fail("the name of {} has two ranks; name each file rank_N.safetensors", path.string());
  return ranks.empty() ? std::nullopt : std::optional(ranks.front());
}

// Whether the names alone show ranks' shards: they have several ranks, or one is a rank and nothing else.
// That of lora_rank16.safetensors does not.
bool are_named_for_ranks(const std::vector<fs::path>& paths) {
  std::set<std::vector<int64_t>> seen;
  for (const fs::path& path : paths) {
    const std::vector<int64_t> ranks = ranks_in(path);
    if (ranks.empty()) continue;
    const std::string stem = lower_case(path.stem().string());
    if (stem.starts_with("rank") && stem.find_first_not_of(kDigits, 5) == std::string::npos) return true;
    seen.insert(ranks);
  }
  return seen.size() > 1;
}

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

Listing read_index(const fs::path& index) {
  const std::string text = read_file(index);
  const Json json = within(index.string(), [&] { return parse_json(text); });
  const auto map = json.find("weight_map");
  if (map == json.end() || !map->is_object()) fail("{} is not JSON with a \"weight_map\"", index.string());
  Listing listing;
  std::set<std::string> names;
  for (const auto& [tensor, file] : map->items()) {
    if (!file.is_string() || file.get<std::string>().find('/') != std::string::npos) {
      fail("{} puts '{}' in {}, which is not a file beside it", index.string(), tensor, file.dump());
    }
    listing.tensors.push_back(tensor);
    names.insert(file.get<std::string>());
  }
  for (const std::string& name : names) listing.files.push_back({index.parent_path() / name});
  return listing;
}

// If it is one of Hugging Face's "model-00001-of-00003.safetensors", the others must be there too.
bool require_series(const fs::path& path) {
  const std::string stem = path.stem().string();
  const size_t of = stem.rfind("-of-"), start = stem.find_last_not_of(kDigits, of - 1) + 1;
  if (of == std::string::npos || start >= of) return false;
  const auto count = leading_number(stem.substr(of + 4));
  if (!count) return false;
  const auto member = [&](int64_t number) {
    return path.parent_path() /
           fmt::format("{}{:0{}}{}.safetensors", stem.substr(0, start), number, of - start, stem.substr(of));
  };
  const int64_t first = fs::exists(member(0)) ? 0 : 1, own = leading_number(stem.substr(start)).value_or(0);
  // Each asks after its neighbours.
  for (const int64_t number : {own - 1, own + 1}) {
    if (number < first || number >= first + *count || fs::exists(member(number))) continue;
    fail("{} is missing", member(number).string());
  }
  return true;
}

// "consolidated.03.safetensors" or "model3-mp8.safetensors"
void number_by_difference(std::vector<ListedFile>& files) {
  const std::string first = files.front().path.string(), last = files.back().path.string();
  const size_t same = std::ranges::mismatch(first, last).in1 - first.begin();
  const size_t start = first.find_last_not_of(kDigits, same - 1) + 1;
  for (ListedFile& file : files) file.rank = leading_number(file.path.string().substr(start));
}

// Leaves out one that save_pretrained left behind when it replaced several files with one.
std::optional<Listing> current_index(const fs::path& folder, std::vector<std::string>& warnings) {
  std::optional<Listing> current;
  for (const fs::path& path : entries_of(folder)) {
    if (!is_index(path)) continue;
    Listing index = read_index(path);
    const std::string name = path.filename().string();
    const fs::path single = folder / (name.substr(0, name.find(kIndexMark)) + ".safetensors");
    if (fs::exists(single) && std::ranges::count(index.files, single, &ListedFile::path) == 0) {
      if (std::ranges::any_of(index.files, [](const ListedFile& file) { return fs::exists(file.path); })) {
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

// An index says what must be there, and hides nothing else.
void add_index(const Listing& index, Listing& listing, std::vector<std::string>& warnings) {
  listing.tensors = index.tensors;
  for (const ListedFile& file : index.files) {
    if (!fs::exists(file.path)) fail("{} is missing, but the index beside it lists it", file.path.string());
  }
  for (const ListedFile& file : listing.files) {
    if (std::ranges::count(index.files, file.path, &ListedFile::path) > 0) continue;
    warnings.push_back(
        fmt::format("{} is read too, though the index does not list it; to leave it out, give the "
                    "index as the source",
                    file.path.string()));
  }
}

}  // namespace

std::vector<ListedFile> safetensors_in(const fs::path& folder, bool with_ranks) {
  std::vector<ListedFile> files;
  for (const fs::path& path : weights_in(folder)) {
    const std::optional<int64_t> rank = with_ranks ? rank_in(path) : std::nullopt;
    if (is_safetensors(path)) {
      files.push_back({path, rank});
    } else if (rank) {
      for (const fs::path& inner : entries_of(path)) {
        if (is_safetensors(inner)) files.push_back({inner, rank});
      }
    }
  }
  return files;
}

Listing list_checkpoint(const fs::path& source, bool expects_ranks, std::vector<std::string>& warnings) {
  if (fs::is_regular_file(source)) {
    if (is_index(source)) return read_index(source);
    return {{{source, expects_ranks || are_named_for_ranks({source}) ? rank_in(source) : std::nullopt}}};
  }
  const std::vector<fs::path> weights = weights_in(source);
  const bool with_ranks = expects_ranks || are_named_for_ranks(weights);
  Listing listing{safetensors_in(source, with_ranks)};
  if (listing.files.empty()) fail("{} has no .safetensors files", source.string());
  for (const fs::path& path : weights) {
    if (is_safetensors(path) || (with_ranks && rank_in(path))) continue;
    warnings.push_back(fmt::format("the weights in the folder {} are left out", path.string()));
  }
  const bool has_ranks =
      std::ranges::any_of(listing.files, [](const ListedFile& file) { return file.rank.has_value(); });
  const std::optional<Listing> index = has_ranks ? std::nullopt : current_index(source, warnings);
  if (index) add_index(*index, listing, warnings);
  bool is_series = false;
  for (const ListedFile& file : listing.files) {
    if (!file.rank && require_series(file.path)) is_series = true;
  }
  if (expects_ranks && !has_ranks && !index && !is_series && listing.files.size() > 1)
    number_by_difference(listing.files);
  return listing;
}

}  // namespace shardplan
