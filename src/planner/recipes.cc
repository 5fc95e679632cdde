#include "planner/recipes.h"

#include <algorithm>

#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, 5> kRecipeNames = {"ddp", "fsdp", "tp", "tp-sp", "fsdp-tp"};

bool splits_tensors(Recipe recipe) { return recipe >= Recipe::kTp; }
bool splits_sequence(Recipe recipe) { return recipe >= Recipe::kTpSp; }
bool shards_storage(Recipe recipe) { return recipe == Recipe::kFsdp || recipe == Recipe::kFsdpTp; }

// The one named tp, or else the last.
DeviceAxis tensor_axis_of(Recipe recipe, const Mesh& mesh) {
  if (!splits_tensors(recipe) || mesh.device_axes().empty()) return {};
  return std::ranges::count(mesh.axes(), "tp", &Mesh::Axis::name) > 0 ? mesh.axis("tp")
                                                                      : mesh.device_axes().back();
}

// Nobody splits a router's few columns.
bool is_narrow(const Shape& weight) {
  return weight.size() == 2 && std::ranges::min(weight) <= 256 &&
         16 * std::ranges::min(weight) <= std::ranges::max(weight);
}

// The places in the list at which `faults_at` is least.
template <class FaultsAt>
std::vector<size_t> closest(size_t count, const FaultsAt& faults_at) {
  std::vector<size_t> places;
  decltype(faults_at(0)) least{};
  for (size_t place = 0; place < count; ++place) {
    const auto faults = faults_at(place);
    if (!places.empty() && faults > least) continue;
    if (faults < least) places.clear();
    least = faults;
    places.push_back(place);
  }
  return places;
}

}  // namespace

std::string_view name_of(Recipe recipe) { return kRecipeNames[static_cast<size_t>(recipe)]; }

Recipe parse_recipe(std::string_view name) {
  return static_cast<Recipe>(find_name("recipe", name, kRecipeNames));
}

std::vector<Mesh> meshes_for(Recipe recipe, int64_t devices, const Cluster& cluster) {
  if (!splits_tensors(recipe)) return {Mesh({{"dp", devices}})};
  std::vector<Mesh> meshes;
  for (int64_t ways = std::min(devices, cluster.node_size()); ways > 1; --ways) {
    if (devices % ways != 0) continue;
    Mesh mesh = ways == devices ? Mesh({{"tp", ways}}) : Mesh({{"dp", devices / ways}, {"tp", ways}});
    // Plain tensor parallelism takes as many devices as it can.
    if (can_follow(recipe, mesh) && (recipe == Recipe::kFsdpTp || meshes.empty()))
      meshes.push_back(std::move(mesh));
  }
  if (meshes.empty() && recipe != Recipe::kFsdpTp) meshes.push_back(Mesh({{"tp", devices}}));
  return meshes;
}

bool can_follow(Recipe recipe, const Mesh& mesh) {
  return recipe != Recipe::kFsdpTp || mesh.axes().size() > 1;
}

RecipeRules::RecipeRules(Catalog& catalog, Recipe recipe)
    : catalog_(catalog),
      graph_(catalog.graph()),
      recipe_(recipe),
      tensor_axis_(tensor_axis_of(recipe, catalog.mesh())),
      traits_(graph_.tensors().size()),
      families_(families_of(graph_)) {
  for (const TensorId id : graph_.sources()) traits_[id].is_weight = graph_[id].role == Role::kParameter;
  const auto is_weight = [&](TensorId id) { return traits_[id].is_weight; };
  const auto is_fixed = [&](TensorId id) { return is_weight(id) || graph_[id].role == Role::kConstant; };
  mark_inputs();
  // The way back reaches masks and the like, which are only broadcast to the batch.
  for (const auto dims : {&Traits::batch_dims, &Traits::sequence_dims}) {
    const auto visit = [&](const Node& node) { spread(node, dims); };
    std::ranges::for_each(graph_.nodes(), visit);
    std::for_each(graph_.nodes().rbegin(), graph_.nodes().rend(), visit);
    std::ranges::for_each(graph_.nodes(), visit);
  }
  for (const Node& node : graph_.nodes()) {
    const Part part = parts_.emplace_back(part_of(node));
    for (const TensorId id : node.outputs) {
      traits_[id].is_weight =
          std::ranges::any_of(node.inputs, is_weight) && std::ranges::all_of(node.inputs, is_fixed);
      traits_[id].is_inside = part == Part::kColumns || part == Part::kInside;
    }
  }
}

// The batch comes first. A sequence follows it in token numbers, and in vectors by token.
void RecipeRules::mark_inputs() {
  std::optional<int64_t> batch;
  for (const TensorId id : graph_.sources()) {
    const Shape& shape = graph_[id].shape;
    if (graph_[id].role != Role::kInput || shape.empty()) continue;
    if (!batch) batch = shape[0];
    if (shape[0] != batch) continue;
    traits_[id].batch_dims = shape[0] > 1 ? 0b01 : 0;
    traits_[id].sequence_dims =
        shape.size() == (is_float(graph_[id].dtype()) ? 3 : 2) && shape[1] > 1 ? 0b10 : 0;
  }
}

// A mark goes wherever its dimension stays the major part of one.
void RecipeRules::spread(const Node& node, uint32_t Traits::*dims) {
  const Signature& signature = node.signatures.front();
  const auto each_dim = [&](const auto& visit) {
    for (size_t i = 0; i < node.inputs.size() + node.outputs.size(); ++i) {
      const Signature::Operand& operand = operand_of(signature, i);
      for (size_t dim = 0; dim < operand.size(); ++dim) {
        const auto major =
            std::ranges::find_if(operand[dim], [&](int f) { return signature.factors[f].size > 1; });
        if (major != operand[dim].end()) visit(traits_[operand_of(node, i)].*dims, 1U << dim, *major);
      }
    }
  };
  int marked = -1;
  each_dim(
      [&](uint32_t own, uint32_t dim, int factor) { marked = marked < 0 && own == dim ? factor : marked; });
  each_dim([&](uint32_t& own, uint32_t dim, int factor) { own = factor == marked && own == 0 ? dim : own; });
}

// The input that is the weight of a product or a look-up, or -1.
int RecipeRules::weight_of(const Node& node) const {
  const std::vector<Factor>& factors = node.signatures.front().factors;
  const auto combines = [](const Factor& factor) {
    return factor.kind == FactorKind::kReduced || factor.kind == FactorKind::kLookedUp;
  };
  const std::string_view name = node.primitive->name;
  if (name == "Attention" || name == "Fused" || std::ranges::none_of(factors, combines)) return -1;
  const auto is_weight = [&](TensorId id) { return traits_[id].is_weight && graph_[id].shape.size() > 1; };
  const auto weight = std::ranges::find_if(node.inputs, is_weight);
  if (node.inputs.size() < 2 || std::ranges::count_if(node.inputs, is_weight) != 1 ||
      is_narrow(graph_[*weight].shape))
    return -1;
  return static_cast<int>(weight - node.inputs.begin());
}

RecipeRules::Part RecipeRules::part_of(const Node& node) const {
  if (graph_.pass_of(node) == Pass::kUpdate || graph_[node.outputs[0]].replaces >= 0) return Part::kUpdate;
  // The largest activations decide.
  int64_t largest = 0;
  bool is_inside = false;
  for (const TensorId id : node.inputs) {
    const int64_t size = traits_[id].is_weight ? 0 : element_count(graph_[id].shape);
    if (size >= largest && size > 0) is_inside = traits_[id].is_inside && (size > largest || is_inside);
    largest = std::max(largest, size);
  }
  const Signature& signature = node.signatures.front();
  if (weight_of(node) >= 0)
    return signature.merge == Merge::kBits ? Part::kLookup : is_inside ? Part::kRows : Part::kColumns;
  const TensorId made = node.outputs[0];
  if (families_[made] == Family::kGradient && graph_[made].shape.size() > 1 && !is_narrow(graph_[made].shape))
    return Part::kGradient;
  // The loss's gradient grows from one value for each token to one for each class.
  const bool grows = element_count(graph_[made].shape) > largest && graph_.pass_of(node) == Pass::kBackward &&
                     graph_.ops()[node.op].layer < 0;
  return is_inside || grows ? Part::kInside : Part::kOutside;
}

int64_t RecipeRules::tensor_ways(std::span<const DeviceAxis> axes) const {
  int64_t ways = 1;
  for (const DeviceAxis axis : axes) {
    ways *= std::max<int64_t>(
        1, std::min(axis.span(), tensor_axis_.span()) / std::max(axis.stride, tensor_axis_.stride));
  }
  return ways;
}

int64_t RecipeRules::tensor_ways(const TensorLayout& layout) const {
  return tensor_ways(layout.used_axes()) / tensor_ways(layout.pending());
}

int64_t RecipeRules::data_ways(const Split& split) const {
  const std::vector<DeviceAxis> axes = split.axes();
  return group_size(axes) / tensor_ways(axes);
}

RecipeRules::Faults RecipeRules::storage_faults(const TensorLayout& layout) const {
  int64_t ways = 1;
  for (const Split& split : layout.dims()) ways *= data_ways(split);
  if (!shards_storage(recipe_) || layout.dims().empty()) return {ways};
  // FSDP cuts the first dimension, unless that is too short.
  const Split& first = layout.dims()[0];
  return {-ways, first.extent() >= group_size(first.axes()) ? -data_ways(first) : 0};
}

RecipeRules::Faults RecipeRules::faults_of(int index, const Sharding& sharding) const {
  const Node& node = graph_.nodes()[index];
  const TensorLayout& made = sharding.outputs[0];
  if (parts_[index] == Part::kUpdate) return storage_faults(made);
  int64_t on_batch = 0, elsewhere = 0, on_tokens = 0, off_sequence = 0;
  for (size_t i = 0; i < node.inputs.size() + node.outputs.size(); ++i) {
    const Traits& traits = traits_[operand_of(node, i)];
    // Where the sequence has no dimension of its own, it may lie within the batch's.
    const uint32_t sequence_dims = traits.sequence_dims != 0 ? traits.sequence_dims : traits.batch_dims;
    uint32_t dim = 1;
    for (const Split& split : operand_of(sharding, i).dims()) {
      const int64_t more_ways = tensor_ways(split.axes()) - 1;
      ((traits.batch_dims & dim) != 0 ? on_batch : elsewhere) += data_ways(split);
      on_tokens += ((traits.batch_dims | sequence_dims) & dim) != 0 ? more_ways : 0;
      off_sequence += (sequence_dims & dim) == 0 ? more_ways : 0;
      dim <<= 1;
    }
  }
  switch (parts_[index]) {
    case Part::kInside:
      return {-on_batch, elsewhere, on_tokens};
    case Part::kGradient:
      return {-on_batch, elsewhere, -tensor_ways(made), on_tokens};
    case Part::kOutside: {
      // A sum of addends is better left pending than split.
      const bool passes = !sharding.inputs.empty() && tensor_ways(sharding.inputs[0].pending()) > 1;
      return {-on_batch, elsewhere, off_sequence,
              !splits_sequence(recipe_) ? on_tokens
              : passes || on_tokens > 0 ? 0
                                        : 1};
    }
    default:
      break;
  }
  const TensorLayout& weight = sharding.inputs[weight_of(node)];
  // Experts are split within, like any other weight.
  const int64_t by_expert = node.primitive->name == "Experts" ? tensor_ways(weight.dims()[0].axes()) : 0;
  return {-on_batch, elsewhere, -tensor_ways(weight),
          (parts_[index] == Part::kColumns ? -1 : 1) * tensor_ways(made) + 2 * by_expert};
}

const Candidates* RecipeRules::narrow(int index, const Candidates* all) {
  const Node& node = graph_.nodes()[index];
  std::vector<int64_t> key = {static_cast<int64_t>(parts_[index]), weight_of(node)};
  for (size_t i = 0; i < node.inputs.size() + node.outputs.size(); ++i)
    key.insert(key.end(),
               {traits_[operand_of(node, i)].batch_dims, traits_[operand_of(node, i)].sequence_dims});
  const Candidates*& known = narrowed_[{all, std::move(key)}];
  if (known != nullptr) return known;
  std::vector<Sharding> kept;
  for (const size_t place :
       closest(all->shardings.size(), [&](size_t i) { return faults_of(index, all->shardings[i]); }))
    kept.push_back(all->shardings[place]);
  return known = catalog_.with(node, nullptr, kept);
}

const Port* RecipeRules::narrow_storage(TensorId tensor, const Port* all) {
  const bool is_weight = graph_[tensor].role == Role::kParameter || graph_[tensor].parameter >= 0;
  if (!is_weight && traits_[tensor].batch_dims != 1) return all;
  const Port*& known = stored_[{all, is_weight ? 0 : 1}];
  if (known != nullptr) return known;
  const auto faults_at = [&](size_t place) {
    const TensorLayout& layout = catalog_.layout(all->layouts[place]);
    return is_weight ? storage_faults(layout) : Faults{-data_ways(layout.dims()[0]), tensor_ways(layout)};
  };
  std::vector<LayoutId> kept;
  for (const size_t place : closest(all->layouts.size(), faults_at)) kept.push_back(all->layouts[place]);
  return known = catalog_.port(kept);
}

}  // namespace shardplan
