#include "checkpoint/source.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>

#include "checkpoint/folder.h"
#include "checkpoint/matching.h"
#include "common/fail.h"
#include "common/units.h"

namespace shardplan {
namespace {

std::string take(Metadata& metadata, const char* key) {
  const auto node = metadata.extract(key);
  return node ? node.mapped() : "";
}

// The rank that a file's name gives, which must be the one that we wrote in it.
std::optional<int64_t> rank_of(const ListedFile& file, const std::string& recorded) {
  if (recorded.empty()) return file.rank;
  int64_t rank = -1;
  std::from_chars(recorded.data(), recorded.data() + recorded.size(), rank);
  if (rank < 0 || file.rank.value_or(rank) != rank) {
    fail("{} is misnamed: it holds the shards of rank {}", file.path.string(), recorded);
  }
  return rank;
}

class SourceReader {
 public:
  SourceReader(const ReshardOptions& options, std::vector<std::string>& warnings)
      : options_(options), warnings_(warnings) {}

  Source read(const std::filesystem::path& path) {
    read_files(path);
    if (record_.empty()) {
      source_.contents.mesh = options_.from ? options_.from->mesh : Mesh();
    } else {
      read_record();
    }
    within(path.string(), [&] { check_ranks(); });
    place_tensors();
    if (source_.set.empty() && is_complete()) source_.set = fingerprint();
    return std::move(source_);
  }

 private:
  const Shards& shards() const { return source_.shards; }
  const Mesh& mesh() const { return source_.contents.mesh; }
  bool is_complete() const { return std::ssize(ranks_) == mesh().size(); }
  std::string path_of(int64_t rank) const { return shards().file_of(rank).path().string(); }

  void read_files(const std::filesystem::path& path) {
    const Listing listing = list_checkpoint(path, options_.from ? options_.from->mesh : Mesh(), warnings_);
    first_ = listing.files.empty() ? "" : listing.files.front().path.string();
    std::string ranked, unranked;
    for (const ListedFile& listed : listing.files) {
      File file = File::open(listed.path);
      Header header = read_header(file);
      const auto rank = rank_of(listed, take(header.metadata, kRankKey));
      (rank ? ranked : unranked) = listed.path.string();
      if (!ranked.empty() && !unranked.empty()) {
        fail("{} is named as one rank's, but {} is not; a source is one checkpoint", ranked, unranked);
      }
      merge_metadata(header.metadata, listed.path.string());
      source_.shards.add(rank.value_or(0), std::move(file), header);
    }
    ranks_ = shards().ranks();
    if (options_.rank && options_.from && options_.from->mesh.size() > 1 && !unranked.empty()) {
      fail("the name of {} does not say which rank it is of; name it rank_N.safetensors", unranked);
    }
    if (!ranked.empty() && !options_.from && record_.empty()) {
      fail(
          "names such as {} are those of ranks' shards, which do not say how they are split; give --from, or "
          "rename the files if they are unsharded{}",
          ranked,
          ranks_ == std::vector<int64_t>{0}
              ? ". Rank 0 alone is also read as unsharded if its file or index is given as the source"
              : "");
    }
    for (const auto& [rank, names] : listing.tensors) {
      for (const std::string& name : names) {
        if (shards().find(rank, source_.shards.number(name))) continue;
        fail("the index beside {} lists '{}', but none of its files has it", path_of(rank), name);
      }
    }
    if (!record_.empty() && ranks_.size() > 1 && !without_set_.empty()) {
      warnings_.push_back(
          fmt::format("{} was made from only some of another tool's shards, so nothing shows that the files "
                      "are of one checkpoint",
                      without_set_));
    }
    if (shards().names().empty() && record_.empty()) fail("{} has no tensors", path.string());
  }

  void merge_metadata(Metadata& metadata, const std::string& path) {
    const std::string record = take(metadata, kLayoutsKey), set = take(metadata, kSetKey);
    if (path == first_) record_ = record;
    if (record != record_) fail("{} and {} were not written with the same layouts", first_, path);
    if (set.empty()) without_set_ = path;
    if (source_.set.empty()) {
      source_.set = set;
      first_of_set_ = path;
    }
    if (!set.empty() && set != source_.set)
      fail("{} and {} are of different checkpoints", first_of_set_, path);
    // MindSpore's notes on one file would be untrue of another.
    take(metadata, "crc_num");
    if (take(metadata, "remove_redundancy") == "True") omits_copies_ = true;
    for (const auto& [key, value] : metadata) {
      const std::string& kept = source_.metadata.try_emplace(key, value).first->second;
      if (kept == value || !disputed_.insert(key).second) continue;
      warnings_.push_back(fmt::format(
          "the metadata '{}' differs from file to file, as in {}; the first value is kept", key, path));
    }
  }

  void read_record() {
    Contents recorded = within(first_ + ": its record of the layouts", [&] { return parse_record(record_); });
    source_.contents.mesh = recorded.mesh;
    for (PlacedTensor& tensor : recorded.tensors) {
      const int number = source_.shards.number(tensor.name);
      recorded_.emplace(number, std::move(tensor));
    }
    if (options_.from && options_.from->mesh.size() != mesh().size()) {
      fail("--from is for the mesh {}, but {} was written for {}", to_string(options_.from->mesh), first_,
           to_string(mesh()));
    }
  }

  void check_ranks() const {
    for (const int64_t rank : ranks_) {
      if (mesh().position_of(rank)) continue;
      fail("{} is of rank {} by its name, which the mesh {} does not have", path_of(rank), rank,
           to_string(mesh()));
    }
    if (!options_.rank && !is_complete()) fail("{}", missing_shards_text(absent_from(mesh())));
  }

  std::vector<int64_t> absent_from(const Mesh& mesh) const {
    std::vector<int64_t> absent;
    for (int64_t position = 0; position < mesh.size(); ++position) {
      if (!shards().has(mesh.rank_at(position))) absent.push_back(mesh.rank_at(position));
    }
    return absent;
  }

  void place_tensors() {
    const std::vector<std::string>& names = shards().names();
    std::vector<const LayoutRule*> rules(names.size());
    if (options_.from) {
      const SavedTensors saved = {names, source_.metadata, [&](const LayoutRule& rule, int tensor) {
                                    check_shards(tensor, place(tensor, &rule), false);
                                  }};
      rules = within("--from", [&] { return match_rules(*options_.from, saved, options_, warnings_); });
    }
    // Parameters come first, since they give their shapes to their optimizer state.
    for (const bool is_state : {false, true}) {
      for (int tensor = 0; tensor < std::ssize(names); ++tensor) {
        if (parameter_of_state(names[tensor]).has_value() != is_state) continue;
        within("tensor '" + names[tensor] + "'", [&] {
          PlacedTensor placed = place(tensor, rules[tensor]);
          check_shards(tensor, placed, rules[tensor] == nullptr && !recorded_.contains(tensor));
          placed_.emplace(names[tensor], std::move(placed));
        });
      }
    }
    for (const std::string& name : names) source_.contents.tensors.push_back(std::move(placed_.at(name)));
  }

  PlacedTensor place(int tensor, const LayoutRule* rule) const {
    if (const auto found = recorded_.find(tensor); found != recorded_.end()) {
      const PlacedTensor& recorded = found->second;
      const Placement given = rule != nullptr ? rule->place(recorded.type.shape) : recorded.placement;
      if (given != recorded.placement) {
        fail("--from says {}, but {} was written as {}", to_string(given), first_,
             to_string(recorded.placement));
      }
      return recorded;
    }
    const auto holder =
        std::ranges::find_if(ranks_, [&](int64_t rank) { return shards().find(rank, tensor).has_value(); });
    StoredType type = *shards().find(*holder, tensor)->type;
    const std::string& name = shards().names()[tensor];
    const auto as_copies = [&](const Mesh& on) {
      return PlacedTensor{name, type, Placement({TensorLayout::replicated(on, type.shape)})};
    };
    if (rule == nullptr) return as_copies(mesh());
    const std::optional<Shape> known = rule->shape ? rule->shape : parameter_shape(name, *rule);
    const Shape whole = known ? *known : whole_shape(tensor, type.shape, *rule);
    Placement placement = rule->place(whole);
    // MindSpore leaves whole the state that a strategy file does not name.
    if (parameter_of_state(name) && is_whole_everywhere(tensor, placement))
      return as_copies(placement.mesh());
    return {name, {type.dtype, whole}, std::move(placement)};
  }

  // That of the parameter whose state this is. A list's rule for state alone may be for another shape.
  std::optional<Shape> parameter_shape(const std::string& name, const LayoutRule& rule) const {
    const auto parameter = parameter_of_state(name);
    if (!parameter || !placed_.contains(*parameter)) return std::nullopt;
    if (!options_.from->are_of_model && parameter_of_state(rule.glob)) return std::nullopt;
    return placed_.at(*parameter).type.shape;
  }

  bool is_whole_everywhere(int tensor, const Placement& placement) const {
    return std::ranges::all_of(ranks_, [&](int64_t rank) {
      const auto shard = shards().find(rank, tensor);
      return shard ? shard->type->shape == placement.shape()
                   : omits_copies_ || !placement.mesh().position_of(rank);
    });
  }

  // From the shape of one shard.
  Shape whole_shape(int tensor, Shape shape, const LayoutRule& rule) const {
    if (rule.shape_from_shard) return rule.shape_from_shard(shape);
    const auto axes = rule.axes(shape.size());
    for (int dim = 0; dim < std::ssize(shape); ++dim) {
      if (!rule.part_sizes.empty() && dim == normalize_axis(rule.dim, shape.size())) {
        shape[dim] = 0;
        for (const int64_t size : rule.part_sizes) shape[dim] = checked_add(shape[dim], size);
      } else if (rule.must_divide || options_.from->are_even) {
        shape[dim] = checked_multiply(shape[dim], group_size(axes[dim]));
      } else if (!axes[dim].empty()) {
        shape[dim] = summed_extent(tensor, dim, rule.mesh, axes[dim]);
      }
    }
    return shape;
  }

  int64_t summed_extent(int tensor, int dim, const Mesh& mesh, const std::vector<DeviceAxis>& axes) const {
    std::set<int64_t> counted;
    int64_t extent = 0;
    for (int64_t position = 0; position < mesh.size(); ++position) {
      const int64_t rank = mesh.rank_at(position);
      const auto shard = shards().find(rank, tensor);
      if (!shard && shards().has(rank) && !omits_copies_) fail("{} lacks it", path_of(rank));
      if (!shard) continue;
      if (dim >= std::ssize(shard->type->shape)) fail("{}", shards_text(tensor));
      if (counted.insert(first_alike(position, axes)).second) {
        extent = checked_add(extent, shard->type->shape[dim]);
      }
    }
    if (std::ssize(counted) == group_size(axes)) return extent;
    if (is_complete()) fail("no file has some of its shards: {}", shards_text(tensor));
    fail(R"(its shape is not known, since {}; give its "shape" in --from, or "even": true if all shards are )"
         "of one size",
         missing_shards_text(absent_from(mesh)));
  }

  // A tensor without a layout may be on just some of the ranks.
  void check_shards(int tensor, const PlacedTensor& placed, bool is_unnamed) const {
    for (const int64_t rank : ranks_) {
      const auto shard = shards().find(rank, tensor);
      const auto position = placed.placement.mesh().position_of(rank);
      if (shard && !position) {
        fail("{} has it, but it is laid out as {}", shard->file->path().string(),
             to_string(placed.placement));
      }
      if (!position) continue;
      const StoredType expected = {placed.type.dtype, placed.placement.shape_at(*position)};
      if (!shard && !is_unnamed && !omits_copies_ && element_count(expected.shape) > 0) {
        fail("{} lacks it", path_of(rank));
      }
      if (!shard || *shard->type == expected) continue;
      if (is_unnamed) fail("it has no layout, so its copies must be equal, but {}", shards_text(tensor));
      fail("as {} in {}, rank {} would have {}, but {}", to_string(placed.type), to_string(placed.placement),
           rank, to_string(expected), shards_text(tensor));
    }
  }

  // "a and 6 other files have F32[4], b has F32[5]"
  std::string shards_text(int tensor) const {
    std::map<std::string, std::vector<const File*>> files;
    for (const int64_t rank : ranks_) {
      if (const auto shard = shards().find(rank, tensor))
        files[to_string(*shard->type)].push_back(shard->file);
    }
    std::string text;
    for (const auto& [type, alike] : files) {
      const std::string verb =
          alike.size() == 1 ? "has"
                            : fmt::format("and {} have", count_of(std::ssize(alike) - 1, "other file"));
      text += fmt::format("{}{} {} {}", text.empty() ? "" : ", ", alike.front()->path().string(), verb, type);
    }
    return text;
  }

  // Of a sample of each tensor, so that ranks which are made one by one agree on it.
  std::string fingerprint() const {
    uLong crc = 0;
    for (int tensor = 0; tensor < std::ssize(shards().names()); ++tensor) {
      const std::string sample = shards().sample(tensor);
      crc = crc32_z(crc, reinterpret_cast<const Bytef*>(sample.data()), sample.size());
    }
    return fmt::format("{:08x}", crc);
  }

  const ReshardOptions& options_;
  std::vector<std::string>& warnings_;
  Source source_;
  std::vector<int64_t> ranks_;  // Those that have files.
  std::string first_;
  std::string first_of_set_;
  std::string without_set_;
  std::string record_;
  std::map<int, PlacedTensor> recorded_;
  std::map<std::string, PlacedTensor> placed_;
  std::set<std::string> disputed_;
  bool omits_copies_ = false;
};

}  // namespace

Source open_source(const std::filesystem::path& path, const ReshardOptions& options,
                   std::vector<std::string>& warnings) {
  return SourceReader(options, warnings).read(path);
}

std::string missing_shards_text(const std::vector<int64_t>& ranks) {
  if (ranks.size() == 1) return fmt::format("the shard of rank {0} (rank_{0}) is missing", ranks.front());
  return fmt::format("the shards of ranks {} are missing", rank_list_text(ranks));
}

}  // namespace shardplan
