#include "shardplan/graph/sharding.h"

#include <algorithm>

namespace shardplan {
namespace {

using Operand = Signature::Operand;

TensorLayout layout_of(const Operand& operand, const Mesh& mesh, const std::vector<Split>& splits,
                       std::vector<DeviceAxis> pending, Merge merge) {
  std::vector<Split> dims(operand.size());
  for (size_t dim = 0; dim < operand.size(); ++dim) {
    for (const int factor : operand[dim]) {
      dims[dim] = factor == operand[dim].front() ? splits[factor] : Split::join(dims[dim], splits[factor]);
    }
  }
  return {mesh, std::move(dims), std::move(pending), merge};
}

bool has_factor(const Operand& operand, int factor) {
  return std::ranges::any_of(operand, [&](const auto& dim) { return std::ranges::count(dim, factor) > 0; });
}

// Whether the axes are distinct digits of one device matrix.
bool are_independent(std::vector<DeviceAxis> axes) {
  std::ranges::sort(axes);
  return std::ranges::adjacent_find(
             axes, [](auto minor, auto major) { return major.stride % minor.span() != 0; }) == axes.end();
}

void append(std::vector<DeviceAxis>& axes, const std::vector<DeviceAxis>& more) {
  axes.insert(axes.end(), more.begin(), more.end());
}

// The axes of an assignment, by what they call for.
struct AxisUse {
  std::vector<DeviceAxis> all;
  std::vector<int> reducible;  // Split factors that leave an output pending if it lacks them.
  std::vector<DeviceAxis> looked_up;
  std::vector<DeviceAxis> peers;
};

std::optional<AxisUse> classify(const Signature& signature, const Assignment& assignment) {
  AxisUse use{assignment.passing};
  std::set<int> offset_groups;
  const bool empty = std::ranges::count(signature.factors, 0, &Factor::size) > 0;
  for (size_t index = 0; index < signature.factors.size(); ++index) {
    const Factor& factor = signature.factors[index];
    const Split& split = assignment.splits[index];
    if (split.is_whole()) continue;
    if (empty || factor.kind == FactorKind::kWhole || (factor.contiguous && !split.is_contiguous()))
      return std::nullopt;
    if (factor.kind == FactorKind::kOffset && !offset_groups.insert(factor.offset_group).second) continue;
    const std::vector<DeviceAxis> axes = split.axes();
    append(use.all, axes);
    if (factor.kind == FactorKind::kLookedUp) append(use.looked_up, axes);
    if (factor.kind != FactorKind::kParallel) use.reducible.push_back(static_cast<int>(index));
    if (factor.kind == FactorKind::kScanned || factor.kind == FactorKind::kOffset) append(use.peers, axes);
  }
  if (!are_independent(use.all)) return std::nullopt;
  return use;
}

// An offset factor stands for its whole group.
bool spans(const Signature& signature, const Operand& operand, int index) {
  const Factor& factor = signature.factors[index];
  if (factor.kind != FactorKind::kOffset) return has_factor(operand, index);
  const auto is_in_group = [&](int other) {
    return signature.factors[other].kind == factor.kind &&
           signature.factors[other].offset_group == factor.offset_group;
  };
  return std::ranges::any_of(operand, [&](const auto& dim) { return std::ranges::any_of(dim, is_in_group); });
}

// The owners of the rows take a share each of a factor that only the indices and the output have.
void add_routed(const Signature& signature, const Mesh& mesh, const Assignment& assignment,
                const std::vector<DeviceAxis>& owners, std::vector<Sharding>& shardings) {
  for (int factor = 0; factor < std::ssize(signature.factors); ++factor) {
    const Split& split = assignment.splits[factor];
    const int64_t block = split.is_whole() ? split.extent() : split.digits().back().block;
    if (has_factor(signature.inputs.front(), factor) || !has_factor(signature.outputs.front(), factor) ||
        !split.is_contiguous() || block == 1) {
      continue;
    }
    std::vector<Digit> digits = split.digits();
    append_digits(digits, owners, ceil_div(block, group_size(owners)), block);
    std::vector<Split> splits = assignment.splits;
    splits[factor] = Split(split.extent(), digits);
    shardings.push_back({shardings.front().inputs,
                         {layout_of(signature.outputs.front(), mesh, splits, {}, Merge::kSum)},
                         owners});
  }
}

// Gives the factors that are still open the splits that this layout implies.
bool learn(const Signature& signature, const Operand& operand, const TensorLayout& layout,
           std::vector<std::optional<Split>>& splits) {
  for (size_t dim = 0; dim < operand.size(); ++dim) {
    const auto pieces = layout.dims()[dim].cut(signature.sizes_of(operand[dim]));
    if (!pieces) return false;
    for (size_t i = 0; i < pieces->size(); ++i) {
      if (!splits[operand[dim][i]]) splits[operand[dim][i]] = (*pieces)[i];
    }
  }
  return true;
}

bool agree(const std::vector<const TensorLayout*>& known, const std::vector<TensorLayout>& layouts) {
  return std::ranges::equal(known, layouts,
                            [](auto* given, auto& layout) { return !given || *given == layout; });
}

std::vector<Sharding> candidates_with(const Node& node, const Mesh& mesh, const KnownLayouts& known) {
  std::vector<Sharding> found;
  for (size_t i = 0; found.empty() && i < node.signatures.size(); ++i) {
    if (const auto assignment = assignment_for(node.signatures[i], known)) {
      found = shardings_of(node.signatures[i], mesh, *assignment);
    }
    std::erase_if(found, [&](const Sharding& sharding) {
      return !agree(known.inputs, sharding.inputs) || !agree(known.outputs, sharding.outputs);
    });
  }
  return found;
}

}  // namespace

std::vector<Sharding> shardings_of(const Signature& signature, const Mesh& mesh,
                                   const Assignment& assignment) {
  std::optional<AxisUse> use = classify(signature, assignment);
  const bool passes = !assignment.passing.empty();
  if (!use || (passes && assignment.merge != signature.merge && !signature.passes_any_merge)) return {};
  const Merge merge = passes ? assignment.merge : signature.merge;

  std::vector<Sharding> shardings(1);
  Sharding& plain = shardings.front();
  for (int i = 0; i < std::ssize(signature.inputs); ++i) {
    const bool pending =
        passes && std::ranges::count(signature.linear_groups[assignment.linear_group], i) > 0;
    plain.inputs.push_back(layout_of(signature.inputs[i], mesh, assignment.splits,
                                     pending ? assignment.passing : std::vector<DeviceAxis>(), merge));
  }
  for (const Operand& output : signature.outputs) {
    std::vector<DeviceAxis> pending;
    for (const int factor : use->reducible) {
      if (!spans(signature, output, factor)) append(pending, assignment.splits[factor].axes());
    }
    append(pending, assignment.passing);
    plain.outputs.push_back(layout_of(output, mesh, assignment.splits, std::move(pending), merge));
  }
  plain.peers = join_adjacent(std::move(use->peers));
  if (!use->looked_up.empty())
    add_routed(signature, mesh, assignment, join_adjacent(use->looked_up), shardings);
  return shardings;
}

KnownLayouts::KnownLayouts(const Sharding& sharding) {
  for (const TensorLayout& layout : sharding.inputs) inputs.push_back(&layout);
  for (const TensorLayout& layout : sharding.outputs) outputs.push_back(&layout);
}

std::optional<Assignment> assignment_for(const Signature& signature, const KnownLayouts& known) {
  std::vector<std::optional<Split>> splits(signature.factors.size());
  Assignment assignment;
  for (int i = 0; i < std::ssize(known.inputs); ++i) {
    const TensorLayout* layout = known.inputs[i];
    if (layout == nullptr) continue;
    if (!learn(signature, signature.inputs[i], *layout, splits)) return std::nullopt;
    if (layout->pending().empty()) continue;
    const auto& groups = signature.linear_groups;
    const auto group =
        std::ranges::find_if(groups, [&](const auto& g) { return std::ranges::count(g, i) > 0; });
    if (group == groups.end()) return std::nullopt;
    assignment = {{}, layout->pending(), static_cast<int>(group - groups.begin()), layout->merge()};
  }
  for (size_t i = 0; i < known.outputs.size(); ++i) {
    if (known.outputs[i] != nullptr && !learn(signature, signature.outputs[i], *known.outputs[i], splits)) {
      return std::nullopt;
    }
  }

  // The longest offset factor of a group shows the order of their axes best.
  std::map<int, const Split*> longest;
  for (size_t index = 0; index < splits.size(); ++index) {
    const Factor& factor = signature.factors[index];
    if (factor.kind != FactorKind::kOffset || !splits[index]) continue;
    const Split*& best = longest[factor.offset_group];
    if (best == nullptr || splits[index]->extent() > best->extent()) best = &*splits[index];
  }
  for (size_t index = 0; index < splits.size(); ++index) {
    const Factor& factor = signature.factors[index];
    assignment.splits.push_back(factor.kind == FactorKind::kOffset && longest.contains(factor.offset_group)
                                    ? Split::over(factor.size, longest[factor.offset_group]->axes())
                                    : splits[index].value_or(Split(factor.size)));
  }
  return assignment;
}

std::vector<Sharding> match(const Node& node, const Mesh& mesh, const KnownLayouts& known) {
  std::vector<Sharding> found = candidates_with(node, mesh, known);
  std::erase_if(found, [&](const Sharding& sharding) { return !is_valid(node, mesh, sharding); });
  return found;
}

bool is_valid(const Node& node, const Mesh& mesh, const Sharding& sharding) {
  return !candidates_with(node, mesh, KnownLayouts(sharding)).empty();
}

Sharding replicated(const Graph& graph, const Node& node, const Mesh& mesh) {
  Sharding sharding;
  for (const TensorId id : node.inputs)
    sharding.inputs.push_back(TensorLayout::replicated(mesh, graph[id].shape));
  for (const TensorId id : node.outputs)
    sharding.outputs.push_back(TensorLayout::replicated(mesh, graph[id].shape));
  return sharding;
}

}  // namespace shardplan
