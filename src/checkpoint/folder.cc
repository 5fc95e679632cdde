#include "checkpoint/folder.h"

#include <algorithm>
#include <cstdio>

#include "common/json.h"
#include "common/read_file.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDigits = "0123456789";

// The digits at the start, if there are few enough for a rank.
std::optional<int64_t> leading_number(const std::string& text) {
  const size_t length = std::min(text.find_first_not_of(kDigits), text.size());
  if (length == 0 || length > 18) return std::nullopt;
  return std::stoll(text);
}

// "rank_3", "rank3" or "model-rank-00003-part-0"
std::optional<int64_t> rank_in(const fs::path& path) {
  std::string name = path.filename().string();
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  std::optional<int64_t> rank;
  for (size_t at = name.find("rank"); at != std::string::npos; at = name.find("rank", at + 1)) {
    const std::string rest = name.substr(at + 4);
    const auto number = leading_number(rest.substr(rest.find_first_of("_-.") == 0 ? 1 : 0));
    if (number && rank)
      fail("the name of {} has two ranks; name each file rank_N.safetensors", path.string());
    if (number) rank = number;
  }
  return rank;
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

}  // namespace

std::vector<ListedFile> safetensors_in(const fs::path& folder) {
  std::vector<ListedFile> files;
  for (const fs::path& path : entries_of(folder)) {
    if (path.extension() == ".safetensors") {
      files.push_back({path, rank_in(path)});
    } else if (const auto rank = fs::is_directory(path) ? rank_in(path) : std::nullopt) {
      for (const fs::path& inner : entries_of(path)) {
        if (inner.extension() == ".safetensors") files.push_back({inner, rank});
      }
    }
  }
  return files;
}

Listing list_checkpoint(const fs::path& source, bool expects_ranks) {
  const auto is_index = [](const fs::path& path) {
    return path.string().ends_with(".safetensors.index.json");
  };
  if (fs::is_regular_file(source)) {
    return is_index(source) ? read_index(source) : Listing{{{source, rank_in(source)}}};
  }
  Listing listing{safetensors_in(source)};
  if (listing.files.empty()) fail("{} has no .safetensors files", source.string());
  const bool has_ranks =
      std::ranges::any_of(listing.files, [](const ListedFile& file) { return file.rank.has_value(); });
  std::vector<fs::path> indices = entries_of(source);
  std::erase_if(indices, std::not_fn(is_index));
  if (!has_ranks && indices.size() > 1)
    fail("{} has several indices; give one as the source", source.string());
  if (!has_ranks && !indices.empty()) return read_index(indices.front());
  bool is_series = false;
  for (const ListedFile& file : listing.files) {
    if (!file.rank && require_series(file.path)) is_series = true;
  }
  if (expects_ranks && !has_ranks && !is_series && listing.files.size() > 1)
    number_by_difference(listing.files);
  return listing;
}

}  // namespace shardplan
