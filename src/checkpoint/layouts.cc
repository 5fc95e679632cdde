#include "checkpoint/layouts.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "common/fail.h"
#include "common/glob.h"
#include "common/units.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

[[noreturn]] void refuse_unmatched(const std::string& glob, const std::vector<std::string>& tensors) {
  const GlobIndex index(tensors);
  for (size_t dot = glob.find('.'); dot != std::string::npos; dot = glob.find('.', dot + 1)) {
    if (glob.find_first_of("*?[") < dot || index.matching(glob.substr(dot + 1)).empty()) continue;
    fail("'{}' matches no tensor of the checkpoint, but '{}' does; try --prefix {}", glob,
         glob.substr(dot + 1), glob.substr(0, dot + 1));
  }
  for (const size_t longer : index.matching("*." + glob)) {
    fail("'{}' matches no tensor of the checkpoint; did you mean '{}'?", glob, tensors[longer]);
  }
  const std::vector<std::string_view> names(tensors.begin(), tensors.end());
  fail("a layout matches no tensor of the checkpoint: {}", unknown_name("tensor", glob, names));
}

}  // namespace

Placement LayoutRule::place(const Shape& whole) const {
  if (shape && *shape != whole) {
    fail("its layout is for the shape {}, not {}", to_string(*shape), to_string(whole));
  }
  if (part_sizes.empty()) return Placement({layout(0, whole)});
  const int along = normalize_axis(dim, whole.size());
  std::vector<TensorLayout> parts;
  Shape part_shape = whole;
  int64_t total = 0;
  for (const int64_t size : part_sizes) {
    part_shape[along] = size;
    parts.push_back(layout(parts.size(), part_shape));
    total = checked_add(total, size);
  }
  if (total != whole[along]) {
    fail("its parts add up to {}, but dimension {} of {} is {}", total, along, to_string(whole),
         whole[along]);
  }
  return Placement(std::move(parts), along);
}

std::vector<std::vector<DeviceAxis>> LayoutRule::axes(size_t dims) const {
  // A layout keeps its axes even where they have only one index to share.
  const TensorLayout probe = layout(0, Shape(dims, must_divide ? mesh.size() : 1));
  std::vector<std::vector<DeviceAxis>> axes;
  axes.reserve(dims);
  for (const Split& split : probe.dims()) axes.push_back(split.axes());
  return axes;
}

std::optional<std::string> parameter_of_state(std::string_view name) {
  constexpr std::array<std::string_view, 6> kPrefixes = {"adam_m.",  "adam_v.",  "moment1.",
                                                         "moment2.", "moments.", "accu_grads."};
  constexpr std::array<std::string_view, 7> kSuffixes = {
      ".exp_avg", ".exp_avg_sq", ".max_exp_avg_sq", ".momentum_buffer", ":m", ":v", ":master"};
  for (const std::string_view prefix : kPrefixes) {
    if (name.starts_with(prefix)) return std::string(name.substr(prefix.size()));
  }
  for (const std::string_view folder : {"optimizer.", "state."}) {
    if (name.starts_with(folder)) name.remove_prefix(folder.size());
  }
  for (const std::string_view suffix : kSuffixes) {
    if (name.ends_with(suffix)) return std::string(name.substr(0, name.size() - suffix.size()));
  }
  return std::nullopt;
}

std::vector<const LayoutRule*> match_rules(const LayoutRules& layouts, const std::vector<std::string>& names,
                                           const std::string& prefix, std::vector<std::string>& warnings) {
  std::vector<std::string> handles;
  std::vector<size_t> owners;
  for (size_t i = 0; i < names.size(); ++i) {
    handles.push_back(names[i]);
    if (const auto parameter = parameter_of_state(names[i])) {
      handles.insert(handles.end(), {*parameter, *parameter + ":state"});
    }
    owners.resize(handles.size(), i);
  }
  const std::unordered_set<std::string> known(handles.begin(), handles.end());
  const GlobIndex index(std::move(handles));

  std::vector<const LayoutRule*> matched(names.size());
  std::vector<std::string> unmatched;
  for (const LayoutRule& rule : layouts.rules) {
    const std::string glob = rule.glob.substr(rule.glob.starts_with(prefix) ? prefix.size() : 0);
    const auto found =
        layouts.are_of_model && !known.contains(glob) ? std::vector<size_t>() : index.matching(glob);
    for (const size_t handle : found) matched[owners[handle]] = &rule;
    if (found.empty() && !rule.is_optional) unmatched.push_back(glob);
  }
  if (unmatched.empty()) return matched;
  if (!layouts.are_of_model || std::ranges::count(matched, nullptr) > 0)
    refuse_unmatched(unmatched[0], names);
  warnings.push_back(fmt::format("the checkpoint lacks {} of the layouts, such as '{}'",
                                 count_of(std::ssize(unmatched), "tensor"), unmatched[0]));
  return matched;
}

}  // namespace shardplan
