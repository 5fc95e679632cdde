#include "checkpoint/file_names.h"

#include <algorithm>
#include <set>

#include "common/fail.h"
#include "common/lower_case.h"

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

struct NamedRank {
  int64_t rank;
  std::string before;  // The name up to the word.
  // The name is "rank_3" and no more, or the number starts with a zero, as no matrix's rank does.
  bool is_of_device;
};

std::vector<NamedRank> ranks_in(const fs::path& path) {
  const std::string name = lower_case(path.filename().string()), stem = lower_case(path.stem().string());
  std::vector<NamedRank> ranks;
  for (size_t at = name.find("rank"); at != std::string::npos; at = name.find("rank", at + 1)) {
    const size_t start = at + (name.find_first_of("_-.", at) == at + 4 ? 5 : 4);
    const auto rank = leading_number(name.substr(start));
    if (!rank) continue;
    const bool is_bare = at == 0 && stem.find_first_not_of(kDigits, start) == std::string::npos;
    const bool is_word = at == 0 || std::isalpha(static_cast<unsigned char>(name[at - 1])) == 0;
    ranks.push_back({*rank, name.substr(0, at), is_bare || (is_word && name[start] == '0')});
  }
  return ranks;
}

bool names_a_device(const fs::path& path) {
  return std::ranges::any_of(ranks_in(path), &NamedRank::is_of_device);
}

}  // namespace

std::optional<int64_t> rank_in(const fs::path& path) {
  const std::vector<NamedRank> ranks = ranks_in(path);
  if (ranks.size() > 1)
    fail("the name of {} has two ranks; name each file rank_N.safetensors", path.string());
  return ranks.empty() ? std::nullopt : std::optional(ranks.front().rank);
}

bool are_named_for_ranks(const std::vector<fs::path>& paths) {
  std::set<std::vector<int64_t>> seen;
  for (const fs::path& path : paths) {
    std::vector<int64_t> ranks;
    for (const NamedRank& named : ranks_in(path)) ranks.push_back(named.rank);
    if (!ranks.empty()) seen.insert(ranks);
  }
  return seen.size() > 1 || std::ranges::any_of(paths, names_a_device);
}

std::vector<fs::path> peers_of(const fs::path& path, std::vector<fs::path> paths) {
  const std::vector<NamedRank> own = ranks_in(path);
  std::erase_if(paths, [&](const fs::path& other) {
    return own.empty() || other.extension() != path.extension() ||
           !std::ranges::equal(ranks_in(other), own, {}, &NamedRank::before, &NamedRank::before);
  });
  if (std::ranges::none_of(paths, names_a_device)) paths.clear();
  return paths;
}

std::vector<std::optional<int64_t>> differing_numbers(const std::vector<fs::path>& paths) {
  const std::string first = paths.front().string(), last = paths.back().string();
  const size_t same = std::ranges::mismatch(first, last).in1 - first.begin();
  const size_t start = first.find_last_not_of(kDigits, same - 1) + 1;
  std::vector<std::optional<int64_t>> numbers;
  numbers.reserve(paths.size());
  for (const fs::path& path : paths) numbers.push_back(leading_number(path.string().substr(start)));
  return numbers;
}

std::optional<Series> Series::of(const fs::path& path) {
  const std::string name = path.filename().string();
  const size_t end = name.rfind("-of-"), start = name.find_last_not_of(kDigits, end - 1) + 1;
  if (end == std::string::npos || start >= end) return std::nullopt;
  const auto number = leading_number(name.substr(start)), count = leading_number(name.substr(end + 4));
  if (!number || !count) return std::nullopt;
  return Series{(path.parent_path() / name.substr(0, start)).string(), name.substr(end), end - start, *number,
                *count};
}

fs::path Series::member(int64_t other) const { return fmt::format("{}{:0{}}{}", head, other, digits, tail); }

}  // namespace shardplan
