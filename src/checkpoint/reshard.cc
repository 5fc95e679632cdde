#include "shardplan/checkpoint/reshard.h"

#include <algorithm>

#include "checkpoint/folder.h"
#include "checkpoint/matching.h"
#include "checkpoint/staging.h"
#include "checkpoint/stream.h"
#include "common/fail.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;

void require_apart(const fs::path& source, const fs::path& target) {
  if (source.empty() || target.empty()) fail("the source and the target each need a path");
  if (!fs::exists(source)) fail("{} does not exist", source.string());
  if (fs::exists(target) && !fs::is_directory(target)) fail("{} is not a folder", target.string());
  for (fs::path above = fs::weakly_canonical(fs::absolute(target));; above = above.parent_path()) {
    if (fs::exists(above) && fs::equivalent(above, source)) {
      fail("the target {} is within the source {}, which is never changed", target.string(), source.string());
    }
    if (above == above.parent_path()) return;
  }
}

// A file, an index or a link may lead into the target.
void require_none_within(const Shards& source, const fs::path& target) {
  if (!fs::exists(target)) return;
  std::set<fs::path> held;
  for (const ListedFile& file : safetensors_in(target)) held.insert(fs::weakly_canonical(file.path));
  for (const File& file : source.files()) {
    if (held.empty() || !held.contains(fs::canonical(file.path()))) continue;
    fail("the target {} holds the source's file {}; choose another target", target.string(),
         file.path().string());
  }
}

// A plan has a tied tensor under one name. Under another it would go whole to every rank, but equal bytes do
// not prove a tie, so the user must say.
void require_no_unnamed_twins(const Source& source, const Contents& target,
                              const std::vector<const LayoutRule*>& rules, const ReshardOptions& options) {
  constexpr size_t kWidestElement = 8;
  std::map<std::pair<std::string, size_t>, int> unnamed;
  const auto key_of = [&](int tensor, const std::string& sample) {
    return std::pair(to_string(target.tensors[tensor].type), std::hash<std::string>()(sample));
  };
  for (int tensor = 0; tensor < std::ssize(rules); ++tensor) {
    const std::string& name = target.tensors[tensor].name;
    if (rules[tensor] != nullptr || alias_of(name, options.aliases) == name) continue;
    // Any two tensors may be all zeros or all ones.
    const std::string sample = source.shards.sample(tensor);
    const bool varies = sample.size() > kWidestElement && !sample.starts_with(sample.substr(kWidestElement));
    if (varies) unnamed.emplace(key_of(tensor, sample), tensor);
  }
  for (int tensor = 0; tensor < std::ssize(rules) && !unnamed.empty(); ++tensor) {
    const PlacedTensor& named = target.tensors[tensor];
    if (rules[tensor] == nullptr || named.placement.shape_at(0) == named.type.shape) continue;
    const auto twin = unnamed.find(key_of(tensor, source.shards.sample(tensor)));
    if (twin == unnamed.end()) continue;
    fail(
        "--to splits '{0}' but has no layout for '{1}', which looks like a copy of it. If they are tied, "
        "give --alias {1}={2} to split both; if not, give --alias {1}={1} to keep it whole",
        named.name, target.tensors[twin->second].name, rules[tensor]->glob);
  }
}

Contents target_contents(const Source& source, const ReshardOptions& options, Resharded& result) {
  Contents contents{options.to ? options.to->mesh : Mesh()};
  if (options.rank && !contents.mesh.position_of(*options.rank)) {
    fail("rank {} is not in the target, which is {}", *options.rank,
         options.to ? "on the mesh " + to_string(contents.mesh) : "unsharded");
  }
  const std::vector<std::string>& names = source.shards.names();
  std::vector<const LayoutRule*> rules(names.size());
  if (options.to) {
    const SavedTensors saved = {names, source.metadata, [&](const LayoutRule& rule, int tensor) {
                                  rule.place(source.contents.tensors[tensor].type.shape);
                                }};
    rules = within("--to", [&] { return match_rules(*options.to, saved, options, result.warnings); });
  }
  contents.tensors.reserve(names.size());
  for (size_t tensor = 0; tensor < names.size(); ++tensor) {
    const StoredType& type = source.contents.tensors[tensor].type;
    if (options.to && rules[tensor] == nullptr) result.unnamed.push_back(names[tensor]);
    contents.tensors.push_back(
        {names[tensor], type, within("--to: tensor '" + names[tensor] + "'", [&] {
           return rules[tensor] != nullptr ? rules[tensor]->place(type.shape)
                                           : Placement({TensorLayout::replicated(contents.mesh, type.shape)});
         })});
  }
  if (options.to && options.to->are_of_model) require_no_unnamed_twins(source, contents, rules, options);
  std::ranges::sort(result.unnamed);
  return contents;
}

// The files to write, and their headers.
class Target {
 public:
  Target(fs::path folder, const Source& source, const Contents& contents, bool is_sharded)
      : folder_(std::move(folder)), metadata_(source.metadata), is_sharded_(is_sharded), sorted_(contents) {
    // The widest first, which keeps every tensor aligned.
    std::ranges::sort(sorted_.tensors, {}, [](const PlacedTensor& tensor) {
      return std::pair<int, const std::string&>(-tensor.type.bits(), tensor.name);
    });
    if (is_sharded) metadata_[kLayoutsKey] = record_of(sorted_);
    if (is_sharded && !source.set.empty()) metadata_[kSetKey] = source.set;
    shared_members_ = metadata_members(metadata_);
  }

  fs::path path_of(int64_t rank) const {
    return folder_ / (is_sharded_ ? fmt::format("rank_{}.safetensors", rank) : "model.safetensors");
  }

  // Files that are there already must be from an earlier run of the same kind.
  void require_no_strangers(std::optional<int64_t> only) const {
    if (!fs::exists(folder_)) return;
    bool is_first = true;
    for (const auto& [path, named] : safetensors_in(folder_)) {
      const int64_t rank = named.value_or(0);
      if (path != path_of(rank) || !sorted_.mesh.position_of(rank)) refuse_to_replace(path);
      // When each rank makes its own, one of the others stands for all.
      if (!std::exchange(is_first, false) && only.value_or(rank) != rank) continue;
      Metadata theirs = read_header(File::open(path)).metadata, ours = metadata_;
      if (!theirs.contains(kSetKey) || !ours.contains(kSetKey)) {
        theirs.erase(kSetKey);
        ours.erase(kSetKey);
      }
      if (theirs[kLayoutsKey] != ours[kLayoutsKey] || theirs[kSetKey] != ours[kSetKey])
        refuse_to_replace(path);
    }
  }

  // Returns its size.
  int64_t create(int64_t rank, Staging& staging, Shards& files) const {
    Header header;
    std::string members;
    int64_t end = 0;
    for (const auto& [name, type, placement] : sorted_.tensors) {
      const auto position = placement.mesh().position_of(rank);
      if (!position) continue;
      header.tensors.push_back({name, {type.dtype, placement.shape_at(*position)}, end});
      members += tensor_member(header.tensors.back());
      end += header.tensors.back().type.bytes();
    }
    const std::string own = is_sharded_ ? metadata_members({{kRankKey, std::to_string(rank)}}) : "";
    const std::string bytes = header_bytes(shared_members_ + own, members);
    header.size = std::ssize(bytes);
    File file = staging.create(path_of(rank), header.size + end);
    file.write(0, bytes);
    files.add(rank, std::move(file), header);
    return header.size + end;
  }

 private:
  fs::path folder_;
  Metadata metadata_;
  bool is_sharded_;
  Contents sorted_;
  std::string shared_members_;
};

Resharded run(const fs::path& source_path, const fs::path& folder, const ReshardOptions& options) {
  require_apart(source_path, folder);
  Resharded result;
  const Source source = open_source(source_path, options, result.warnings);
  require_none_within(source.shards, folder);
  const Contents contents = target_contents(source, options, result);
  const Target target(folder, source, contents, options.to != nullptr);
  target.require_no_strangers(options.rank);
  Stream stream(source, contents, options);
  stream.check();

  Staging staging(folder, options.rank);
  Shards files;
  for (const std::string& name : source.shards.names()) files.number(name);
  for (int64_t position = 0; position < contents.mesh.size(); ++position) {
    const int64_t rank = contents.mesh.rank_at(position);
    if (options.rank.value_or(rank) != rank) continue;
    result.bytes += target.create(rank, staging, files);
    result.files.push_back(target.path_of(rank));
  }
  stream.write(files);
  files.close();
  staging.commit();
  result.source_ranks = source.contents.mesh.size();
  result.target_ranks = contents.mesh.size();
  result.tensors = std::ssize(contents.tensors);
  return result;
}

}  // namespace

Resharded reshard(const fs::path& source, const fs::path& target, const ReshardOptions& options) {
  try {
    return run(source, target, options);
  } catch (const fs::filesystem_error& error) {
    fail("cannot reach {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace shardplan
