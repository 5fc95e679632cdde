// Which layout is meant for which tensor of a checkpoint.
#pragma once

#include "checkpoint/layouts.h"
#include "checkpoint/safetensors.h"

namespace shardplan {

struct SavedTensors {
  const std::vector<std::string>& names;
  const Metadata& metadata;
  // Throws Error if the rule cannot be that of the tensor with this number.
  std::function<void(const LayoutRule&, int tensor)> require_fit;
};

// For each tensor, the last rule that matches it or the parameter whose optimizer state it is, or null.
// Throws Error if a rule that matches nothing may be meant for one of them.
std::vector<const LayoutRule*> match_rules(const LayoutRules& layouts, const SavedTensors& saved,
                                           const ReshardOptions& options, std::vector<std::string>& warnings);

// What the last alias that matches this name makes of it.
std::optional<std::string> alias_of(std::string_view name, const std::vector<TensorAlias>& aliases);

}  // namespace shardplan
