#pragma once

#include <functional>

#include "checkpoint/placement.h"
#include "shardplan/checkpoint/reshard.h"

namespace shardplan {

// How the tensors that match are laid out, whatever their shapes.
struct LayoutRule {
  std::string glob;
  Mesh mesh;
  // The layout of one part, or of the whole tensor if it has none.
  std::function<TensorLayout(size_t part, const Shape&)> layout;
  std::optional<Shape> shape;
  // If any one shard tells the shape.
  std::function<Shape(const Shape& shard)> shape_from_shard;
  Shape part_sizes;
  int64_t dim = 0;
  // As in MindSpore, each split must divide its dimension.
  bool must_divide = false;
  // Nothing is amiss if it matches no tensor.
  bool is_optional = false;

  Placement place(const Shape& whole) const;
  // For each dimension, the axes that split it.
  std::vector<std::vector<DeviceAxis>> axes(size_t dims) const;
};

struct LayoutRules {
  Mesh mesh;  // Of all the ranks.
  std::vector<LayoutRule> rules;
  // They come from a plan or a strategy file, so they have no globs and may name more than was saved.
  bool are_of_model = false;
  // The user vouches that all shards of a tensor have one shape.
  bool are_even = false;
};

// The parameter of "adam_m.NAME", "optimizer.state.NAME.exp_avg" and the like.
std::optional<std::string> parameter_of_state(std::string_view name);

}  // namespace shardplan
