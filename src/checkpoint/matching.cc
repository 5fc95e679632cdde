#include "checkpoint/matching.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_set>

#include "common/fail.h"
#include "common/glob.h"
#include "common/units.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

// What each star stands for, the earlier ones taking as little as they can.
std::optional<std::vector<std::string_view>> starred_parts(std::string_view pattern, std::string_view name) {
  std::vector<std::string_view> parts;
  for (bool after_star = false;; after_star = true) {
    const std::string_view literal = pattern.substr(0, pattern.find('*'));
    const bool is_last = literal.size() == pattern.size();
    const size_t at = is_last ? name.rfind(literal) : name.find(literal);
    if (at == std::string_view::npos || (at > 0 && !after_star)) return std::nullopt;
    if (after_star) parts.push_back(name.substr(0, at));
    name.remove_prefix(at + literal.size());
    if (is_last) return name.empty() ? std::optional(parts) : std::nullopt;
    pattern.remove_prefix(literal.size() + 1);
  }
}

class Matcher {
 public:
  Matcher(const LayoutRules& layouts, const SavedTensors& saved, const ReshardOptions& options)
      : layouts_(layouts), saved_(saved), options_(options), matched_(saved.names.size()) {
    for (const LayoutRule& rule : layouts.rules) globs_.insert(unprefixed(rule.glob));
    require_aliases_apply();
    find_ties();
  }

  std::vector<const LayoutRule*> match(std::vector<std::string>& warnings) {
    std::vector<std::string> handles;
    std::vector<size_t> owners;
    for (size_t tensor = 0; tensor < saved_.names.size(); ++tensor) {
      std::ranges::move(handles_of(saved_.names[tensor]), std::back_inserter(handles));
      owners.resize(handles.size(), tensor);
    }
    const std::unordered_set<std::string> known(handles.begin(), handles.end());
    const GlobIndex index(std::move(handles));

    std::vector<const LayoutRule*> unmatched;
    for (const LayoutRule& rule : layouts_.rules) {
      const std::string glob = unprefixed(rule.glob);
      const auto found =
          layouts_.are_of_model && !known.contains(glob) ? std::vector<size_t>() : index.matching(glob);
      for (const size_t handle : found) matched_[owners[handle]] = &rule;
      if (found.empty() && !rule.is_optional) unmatched.push_back(&rule);
    }
    if (unmatched.empty()) return matched_;
    if (!layouts_.are_of_model || std::ranges::count(matched_, nullptr) > 0) refuse(*unmatched[0]);
    warnings.push_back(fmt::format("the checkpoint lacks {} of the layouts, such as '{}'",
                                   count_of(std::ssize(unmatched), "tensor"),
                                   unprefixed(unmatched[0]->glob)));
    return matched_;
  }

 private:
  std::string unprefixed(const std::string& name) const {
    return name.substr(name.starts_with(options_.prefix) ? options_.prefix.size() : 0);
  }

  void require_aliases_apply() const {
    for (const TensorAlias& alias : options_.aliases) {
      if (std::ranges::count(alias.saved, '*') != std::ranges::count(alias.in_layouts, '*'))
        fail("the alias '{}' of '{}' must have as many stars as that", alias.in_layouts, alias.saved);
      const auto applies = [&](const std::string& name) {
        return starred_parts(alias.saved, name) ||
               starred_parts(alias.saved, parameter_of_state(name).value_or(name));
      };
      if (std::ranges::none_of(saved_.names, applies))
        fail("'{}' has an alias, but matches no tensor of the checkpoint", alias.saved);
    }
  }

  // safetensors' save_model keeps one name of a tied tensor, and maps the others to it in the metadata. It
  // does the same for a slice, so the rule must have a shape to tell them apart.
  void find_ties() {
    for (const LayoutRule& rule : layouts_.rules) {
      const auto tie = saved_.metadata.find(unprefixed(rule.glob));
      if (!rule.shape || tie == saved_.metadata.end() || globs_.contains(tie->second)) continue;
      const auto kept = std::ranges::find(saved_.names, tie->second);
      if (kept != saved_.names.end() && fits(rule, kept - saved_.names.begin())) ties_[*kept] = tie->first;
    }
  }

  // A tensor keeps its own name beside an alias that the layouts do not spell out, which may be for the other
  // side.
  std::vector<std::string> names_of(const std::string& name) const {
    if (const auto alias = alias_of(name, options_.aliases)) {
      const std::string other = unprefixed(*alias);
      return globs_.contains(other) ? std::vector{other} : std::vector{name, other};
    }
    const auto tie = ties_.find(name);
    return {tie == ties_.end() ? name : tie->second};
  }

  std::vector<std::string> handles_of(const std::string& name) const {
    std::vector<std::string> handles = names_of(name);
    if (const auto parameter = parameter_of_state(name)) {
      for (const std::string& each : names_of(*parameter))
        handles.insert(handles.end(), {each, each + ":state"});
    }
    return handles;
  }

  bool fits(const LayoutRule& rule, int64_t tensor) const {
    try {
      saved_.require_fit(rule, static_cast<int>(tensor));
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  [[noreturn]] void refuse(const LayoutRule& rule) const {
    const std::string glob = unprefixed(rule.glob);
    const std::string fault = fmt::format("'{}' matches no tensor of the checkpoint", glob);
    std::vector<std::string> candidates;
    for (int tensor = 0; tensor < std::ssize(matched_); ++tensor) {
      const std::string& name = saved_.names[tensor];
      if (layouts_.are_of_model && (matched_[tensor] != nullptr || parameter_of_state(name))) continue;
      if (fits(rule, tensor)) candidates.push_back(name);
    }
    std::ranges::sort(candidates);
    const GlobIndex index(candidates);
    for (size_t dot = glob.find('.'); dot != std::string::npos; dot = glob.find('.', dot + 1)) {
      if (glob.find_first_of("*?[") < dot || index.matching(glob.substr(dot + 1)).empty()) continue;
      fail("{}, but '{}' does; try --prefix {}", fault, glob.substr(dot + 1), glob.substr(0, dot + 1));
    }
    if (layouts_.are_of_model) fail("{}. {}", fault, renaming_advice(glob, candidates));
    for (const size_t longer : index.matching("*." + glob))
      fail("{}; did you mean '{}'?", fault, candidates[longer]);
    if (candidates.empty()) fail("{}, and its layout fits none", fault);
    const std::vector<std::string_view> names(candidates.begin(), candidates.end());
    fail("a layout matches no tensor of the checkpoint: {}", unknown_name("tensor", glob, names));
  }

  static std::string renaming_advice(const std::string& name, const std::vector<std::string>& candidates) {
    constexpr size_t kListed = 3;
    const std::string advice =
        candidates.empty()
            ? "No tensor that lacks a layout has its shape"
            : fmt::format(
                  "If it was saved under another name, give --alias {}={} (fitting and without a layout: "
                  "'{}'{})",
                  candidates.size() == 1 ? candidates[0] : "SAVED", name,
                  fmt::join(std::span(candidates).first(std::min(candidates.size(), kListed)), "', '"),
                  candidates.size() > kListed ? ", ..." : "");
    return advice +
           ". transformers renames and splits some weights unless save_pretrained has "
           "save_original_format=False";
  }

  const LayoutRules& layouts_;
  const SavedTensors& saved_;
  const ReshardOptions& options_;
  std::unordered_set<std::string> globs_;
  std::map<std::string, std::string> ties_;
  std::vector<const LayoutRule*> matched_;
};

}  // namespace

std::vector<const LayoutRule*> match_rules(const LayoutRules& layouts, const SavedTensors& saved,
                                           const ReshardOptions& options,
                                           std::vector<std::string>& warnings) {
  return Matcher(layouts, saved, options).match(warnings);
}

std::optional<std::string> alias_of(std::string_view name, const std::vector<TensorAlias>& aliases) {
  std::optional<std::string> other;
  for (const TensorAlias& alias : aliases) {
    const auto parts = starred_parts(alias.saved, name);
    if (!parts) continue;
    other.emplace();
    auto part = parts->begin();
    for (const char& letter : alias.in_layouts)
      *other += letter == '*' ? *part++ : std::string_view(&letter, 1);
  }
  return other;
}

}  // namespace shardplan
