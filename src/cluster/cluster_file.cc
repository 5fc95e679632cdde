// Clusters as JSON. docs/clusters.md describes the format.
#include <fmt/ranges.h>

#include <filesystem>
#include <fstream>

#include "common/json.h"
#include "common/parse_bytes.h"
#include "shardplan/cluster/cluster.h"

namespace shardplan {
namespace {

enum class Allowed : uint8_t { kPositive, kZeroOrMore, kShare };

// A number in the file, and where it goes.
template <class Owner>
struct Figure {
  std::string_view key;
  double Owner::*member;
  Allowed allowed = Allowed::kPositive;
  // It refines the model, which does without it by default.
  bool is_optional = false;
};

constexpr std::array<Figure<Cluster>, 12> kDeviceFigures = {{
    {"memory_bandwidth", &Cluster::memory_bandwidth},
    {"flops16", &Cluster::flops16},
    {"flops32", &Cluster::flops32},
    {"flops64", &Cluster::flops64},
    {"memory_efficiency", &Cluster::memory_efficiency, Allowed::kShare},
    {"flops_efficiency", &Cluster::flops_efficiency, Allowed::kShare},
    {"packing_bandwidth", &Cluster::packing_bandwidth, Allowed::kZeroOrMore, true},
    {"operation_rate", &Cluster::operation_rate, Allowed::kZeroOrMore, true},
    {"cache_bytes", &Cluster::cache_bytes, Allowed::kZeroOrMore, true},
    {"cache_bandwidth", &Cluster::cache_bandwidth, Allowed::kZeroOrMore, true},
    {"kernel_latency", &Cluster::kernel_latency, Allowed::kZeroOrMore},
    {"collective_latency", &Cluster::collective_latency, Allowed::kZeroOrMore},
}};
constexpr std::array<Figure<Level>, 7> kLevelFigures = {{
    {"bandwidth", &Level::bandwidth},
    {"latency", &Level::latency, Allowed::kZeroOrMore},
    {"pair_bandwidth", &Level::pair_bandwidth},
    {"warmup_bytes", &Level::warmup_bytes, Allowed::kZeroOrMore},
    {"all_reduce_gain", &Level::all_reduce_gain},
    {"reduce_scatter_gain", &Level::reduce_scatter_gain, Allowed::kPositive, true},
    {"all_to_all_gain", &Level::all_to_all_gain, Allowed::kPositive, true},
}};

std::string text_of(const Json& value, std::string_view key) {
  if (!value.is_string()) fail("\"{}\" must be text in quotes, not {}", key, excerpt(value));
  return value.get<std::string>();
}

// Sizes may have a unit, as on the command line.
Json in_bytes(const Json& value, std::string_view key) {
  return value.is_string() && key.ends_with("_bytes") ? Json(parse_bytes(key, text_of(value, key))) : value;
}

int64_t count_of(const Json& value, std::string_view key) {
  const int64_t count = whole_number(in_bytes(value, key)).value_or(0);
  if (count < 1) fail("\"{}\" must be a positive whole number, not {}", key, excerpt(value));
  return count;
}

// Reads the figures that the object has, and refuses any key but theirs and the `others`.
template <class Owner, size_t N>
void read_figures(const Json& object, const std::array<Figure<Owner>, N>& figures,
                  const std::vector<std::string_view>& others, Owner& owner) {
  if (!object.is_object()) fail("expected an object in braces, not {}", object.type_name());
  std::vector<std::string_view> keys;
  keys.reserve(N + others.size());
  for (const auto& figure : figures) keys.push_back(figure.key);
  keys.insert(keys.end(), others.begin(), others.end());
  for (const auto& item : object.items()) {
    const size_t index = find_name("key", item.key(), keys);
    if (index >= N) continue;
    const auto [key, member, allowed, is_optional] = figures[index];
    const Json value = in_bytes(item.value(), key);
    const double number = value.is_number() ? value.get<double>() : -1;
    if (number < 0 || (number == 0 && allowed != Allowed::kZeroOrMore) ||
        (number > 1 && allowed == Allowed::kShare)) {
      constexpr std::array kRanges = {"above 0", "of 0 or more", "above 0 and at most 1"};
      fail("\"{}\" must be a number {}, not {}", key, kRanges[static_cast<int>(allowed)],
           excerpt(item.value()));
    }
    // So that every time is finite.
    if (number != 0 && (number < 1e-30 || number > 1e30))
      fail("\"{}\" must lie between 1e-30 and 1e30, not {}", key, number);
    owner.*member = number;
  }
}

template <class Owner, size_t N>
void write_figures(const Owner& owner, const std::array<Figure<Owner>, N>& figures, Json& object) {
  for (const auto& figure : figures) {
    if (!figure.is_optional || owner.*figure.member != Owner().*figure.member)
      object[figure.key] = owner.*figure.member;
  }
}

Level read_level(const Json& object, int64_t inner_devices, bool outermost) {
  Level level;
  read_figures(object, kLevelFigures, {"name", "devices"}, level);
  for (const char* key : {"bandwidth", "latency"}) required(object, key);
  if (object.contains("name")) level.name = text_of(object["name"], "name");
  if (level.pair_bandwidth == 0) level.pair_bandwidth = level.bandwidth;
  if (object.contains("devices")) {
    level.devices = count_of(object["devices"], "devices");
    if (level.devices % inner_devices != 0) {
      fail("its {} devices are not a multiple of the {} of the level inside it", level.devices,
           inner_devices);
    }
  } else if (!outermost) {
    fail("\"devices\" is missing; only the last level may leave it out");
  }
  return level;
}

std::vector<Level> read_levels(const Json& list) {
  if (!list.is_array() || list.empty() || list.size() > Reach::kMaxLevels) {
    fail("\"levels\" must list 1 to {} levels, innermost first", Reach::kMaxLevels);
  }
  std::vector<Level> levels;
  for (const Json& object : list) {
    levels.push_back(within(fmt::format("level {}", levels.size() + 1), [&] {
      return read_level(object, levels.empty() ? 1 : levels.back().devices, levels.size() + 1 == list.size());
    }));
  }
  return levels;
}

std::vector<std::string_view> preset_names() {
  std::vector<std::string_view> names;
  for (const Cluster& preset : Cluster::presets()) names.push_back(preset.name);
  return names;
}

// Says which figures of the cluster came from its base, since the file gave none.
void note_inherited(const Json& object, std::string_view base, Cluster& cluster) {
  std::vector<std::string_view> keys = {"memory_bytes", "matrix_tile", "levels"};
  for (const auto& figure : kDeviceFigures) {
    if (!figure.is_optional) keys.push_back(figure.key);
  }
  std::erase_if(keys, [&](std::string_view key) { return object.contains(key); });
  if (!keys.empty()) cluster.assumptions.push_back(fmt::format("{} as on {}", fmt::join(keys, ", "), base));
}

}  // namespace

Cluster Cluster::load(const std::string& preset_or_path) {
  const auto preset = std::ranges::find(presets(), preset_or_path, &Cluster::name);
  if (preset != presets().end()) return *preset;
  std::ifstream file(preset_or_path, std::ios::binary);
  if (!file && preset_or_path.find_first_of("./") == std::string::npos) {
    throw Error(unknown_name("cluster", preset_or_path, preset_names()));
  }
  if (!file || std::filesystem::is_directory(preset_or_path)) {
    fail("cannot read the cluster file '{}'", preset_or_path);
  }
  constexpr size_t kMostBytes = 1 << 20;
  std::string text(kMostBytes + 1, '\0');
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  if (text.size() > kMostBytes) fail("{} is above the limit of 1 MiB for a cluster file", preset_or_path);
  return within(preset_or_path, [&] { return from_json(text); });
}

Cluster Cluster::from_json(std::string_view text) {
  const Json object = parse_json(text);
  const size_t base =
      object.contains("base") ? find_name("cluster", text_of(object["base"], "base"), preset_names()) : 0;
  Cluster cluster = presets()[base];
  read_figures(object, kDeviceFigures,
               {"name", "base", "memory_bytes", "matrix_tile", "overlaps", "levels", "assumptions"}, cluster);
  cluster.name = object.contains("name") ? text_of(object["name"], "name") : "custom";
  if (object.contains("memory_bytes"))
    cluster.memory_bytes = count_of(object["memory_bytes"], "memory_bytes");
  if (object.contains("matrix_tile")) cluster.matrix_tile = count_of(object["matrix_tile"], "matrix_tile");
  if (object.contains("overlaps")) {
    if (!object["overlaps"].is_boolean())
      fail("\"overlaps\" must be true or false, not {}", excerpt(object["overlaps"]));
    cluster.overlaps = object["overlaps"].get<bool>();
  }
  if (object.contains("levels")) cluster.levels = read_levels(object["levels"]);
  cluster.assumptions.clear();
  if (object.contains("assumptions")) {
    if (!object["assumptions"].is_array()) fail("\"assumptions\" must be a list");
    for (const Json& line : object["assumptions"])
      cluster.assumptions.push_back(text_of(line, "assumptions"));
  }
  note_inherited(object, presets()[base].name, cluster);
  return cluster;
}

std::string Cluster::to_json() const {
  Json object = {{"name", name}, {"memory_bytes", memory_bytes}, {"matrix_tile", matrix_tile}};
  write_figures(*this, kDeviceFigures, object);
  if (!overlaps) object["overlaps"] = false;
  for (const Level& level : levels) {
    Json entry = {{"name", level.name}};
    if (level.devices > 0) entry["devices"] = level.devices;
    write_figures(level, kLevelFigures, entry);
    object["levels"].push_back(std::move(entry));
  }
  object["assumptions"] = assumptions;
  return object.dump(2);
}

}  // namespace shardplan
