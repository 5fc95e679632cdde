// A recipe leaves each node and each stored tensor only the layouts that an expert would have pinned.
//
// The data axes split the batch and nothing else, except that FSDP also stores the weights across them. The
// tensor axis splits the products with a weight by columns and by rows in turn, as Megatron does. Between
// such a pair it splits whatever the columns have become. Outside one it holds copies, or splits the
// sequence.
#pragma once

#include "planner/catalog.h"
#include "program/families.h"
#include "shardplan/planner/planner.h"

namespace shardplan {

inline constexpr std::array kRecipes = {Recipe::kDdp, Recipe::kFsdp, Recipe::kTp, Recipe::kTpSp,
                                        Recipe::kFsdpTp};

// The meshes on which a recipe is usually tried. Tensor parallelism stays within a node.
std::vector<Mesh> meshes_for(Recipe recipe, int64_t devices, const Cluster& cluster);
// FSDP x TP needs an axis for each.
bool can_follow(Recipe recipe, const Mesh& mesh);

class RecipeRules {
 public:
  RecipeRules(Catalog& catalog, Recipe recipe);

  // Those that come closest to the recipe, so never none.
  const Candidates* narrow(int node, const Candidates* all);
  const Port* narrow_storage(TensorId tensor, const Port* all);

 private:
  // What a node does in the recipe's terms.
  enum class Part : uint8_t { kColumns, kRows, kLookup, kInside, kOutside, kGradient, kUpdate };
  struct Traits {
    uint32_t batch_dims = 0;
    uint32_t sequence_dims = 0;
    bool is_weight = false;  // A parameter, or computed from nothing else.
    bool is_inside = false;  // Made by the columns, and not yet taken by the rows.
  };
  // The less, the closer. Earlier entries count for more.
  using Faults = std::array<int64_t, 4>;

  void mark_inputs();
  void spread(const Node& node, uint32_t Traits::*dims);
  Part part_of(const Node& node) const;
  int weight_of(const Node& node) const;
  Faults faults_of(int node, const Sharding& sharding) const;
  Faults storage_faults(const TensorLayout& layout) const;
  int64_t tensor_ways(std::span<const DeviceAxis> axes) const;
  int64_t tensor_ways(const TensorLayout& layout) const;
  int64_t data_ways(const Split& split) const;

  Catalog& catalog_;
  const Graph& graph_;
  Recipe recipe_;
  DeviceAxis tensor_axis_;
  std::vector<Traits> traits_;    // By tensor,
  std::vector<Family> families_;  // as are these.
  std::vector<Part> parts_;       // By node.
  std::map<std::pair<const Candidates*, std::vector<int64_t>>, const Candidates*> narrowed_;
  std::map<std::pair<const Port*, uint32_t>, const Port*> stored_;
};

}  // namespace shardplan
