// What a primitive does to its operands' indices, from which its shapes and all its shardings follow.
//
// Each dimension of each operand is a product of factors, as in einsum:
//
//   MatMul    [m, k], [k, n] -> [m, n]     k is reduced by sum
//   Tile      [i] -> [r i]
//   Reshape   [a b, c] -> [a, b c]
//
// Splitting a factor over devices splits every dimension that has it. The factor's kind says what else it
// takes.
#pragma once

#include "shardplan/kernels/kernels.h"

namespace shardplan {

enum class FactorKind : uint8_t {
  kParallel,  // Nothing.
  kReduced,   // The outputs are left pending.
  kLookedUp,  // The same, or else each owner sends its rows to the device that wants them.
  kScanned,   // Devices swap their totals.
  kOffset,    // Each operand has its own, split over the same axes. Devices fetch the ranges that they lack.
  kWhole,     // It cannot be split.
};

struct Factor {
  int64_t size = 1;
  FactorKind kind = FactorKind::kParallel;
  // The kernel needs global indices, and finds them from where the device's one range starts.
  bool contiguous = false;
  // Offset factors are split over the same axes if they agree in this. Each spatial dimension has its own.
  int offset_group = 0;

  bool operator==(const Factor&) const = default;
};

// What one element of a tensor is: a number, or a ranked list of (value, index) pairs.
struct ElementType {
  DType dtype = DType::kFloat32;
  std::optional<kernels::Ranking> list;

  int64_t bytes() const { return list ? list->list_bytes() : size_of(dtype); }
  bool operator==(const ElementType&) const = default;
};

struct Signature {
  // The factors of each dimension, major first. One of size 1 may have none.
  using Operand = std::vector<std::vector<int>>;

  int add_factor(int64_t size, FactorKind kind = FactorKind::kParallel, bool contiguous = false);
  int add_offset_factor(int64_t size, int group);
  // An operand with a new factor for each dimension.
  Operand add_factors(const Shape& shape, FactorKind kind = FactorKind::kParallel);
  void add_output(Operand operand, ElementType element);
  Shape sizes_of(const std::vector<int>& dim) const;
  Shape shape_of(const Operand& operand) const;

  bool operator==(const Signature&) const = default;

  std::vector<Factor> factors;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<ElementType> output_elements;
  // How the parts of reduced and looked-up factors combine.
  Merge merge = Merge::kSum;
  // A reduction by `merge` may stay pending through the op, if it is pending on all the inputs of one group.
  std::vector<std::vector<int>> linear_groups;
  // The op only moves elements, so that holds for every kind of reduction.
  bool passes_any_merge = false;
};

}  // namespace shardplan
