#pragma once

#include <climits>

#include "common/fail.h"
#include "shardplan/graph/primitive.h"

namespace shardplan::primitives {

// Every primitive. Naming one here declares it, and enters it in all_primitives().
#define SHARDPLAN_PRIMITIVES                                                                         \
  kApply, kCast, kIota, kReshape, kTranspose, kTile, kSlice, kConcat, kReduce, kCumSum, kContract,   \
      kAttention, kExperts, kRank, kUnpack, kSort, kGather, kScatter, kScatterAdd, kConvolve, kPool, \
      kAttentionGradient, kExpertsGradient, kConvolveGradient, kPoolGradient, kFused
extern const Primitive SHARDPLAN_PRIMITIVES;

inline constexpr int kAnyNumber = INT_MAX;

// The attribute "axis", as a dimension of the first input.
inline int axis_of(const NodeView& view) {
  return normalize_axis(view.attributes().integer("axis"), view.input(0).shape.size());
}

inline void require_numbers(const Tensor& tensor) {
  if (tensor.dtype() == DType::kBool) fail("it needs numbers, not bool");
}

inline void require_same_dtype(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype()) fail("its inputs {} and {} differ in dtype", type_of(a), type_of(b));
}

inline void require_room_for_indices(DType dtype, int64_t extent) {
  const int64_t bits = 8 * size_of(dtype) - (is_signed(dtype) ? 1 : 0);
  if (bits < 63 && extent > int64_t{1} << bits)
    fail("{} cannot hold the index {}", name_of(dtype), extent - 1);
}

inline bool is_view(const Node& node) {
  return node.primitive == &kReshape || node.primitive == &kTranspose || node.primitive == &kTile;
}

inline Merge merge_of(const NodeView& view) { return parse_merge(view.attributes().text("merge")); }

// Gives an array another shape for as long as this lives.
class Reshaped {
 public:
  Reshaped(Array& array, Shape shape) : array_(array), before_(array.shape()) {
    array.reshape(std::move(shape));
  }
  Reshaped(const Reshaped&) = delete;
  Reshaped& operator=(const Reshaped&) = delete;
  ~Reshaped() { array_.reshape(std::move(before_)); }

 private:
  Array& array_;
  Shape before_;
};

}  // namespace shardplan::primitives
