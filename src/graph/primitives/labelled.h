// What the primitives that are described by an Equation share.
#pragma once

#include "graph/primitives/all.h"
#include "shardplan/graph/equation.h"

namespace shardplan::primitives {

using LabelSet = Equation::LabelSet;

// In ascending order.
Shape list_of(LabelSet labels);
// In the order in which the operand's elements lie.
Shape list_of(const Equation::Operand& operand);

// A factor for each label, of kind `summed` unless the output has it. Checks the inputs' shapes.
Signature labelled_signature(const NodeView& view, const Equation& equation, FactorKind summed, DType result);

// How much of each label one device has.
class LocalSizes {
 public:
  LocalSizes(const Equation& equation, const Sharding& sharding, int64_t position);

  int64_t& operator[](int64_t label) { return sizes_[label]; }
  Shape of(const Shape& labels) const;
  int64_t count(LabelSet labels) const { return element_count(of(list_of(labels))); }
  // The stride of each wanted label in an array that has these, or 0 if it lacks it.
  Shape strides(const Shape& labels, const Shape& wanted) const;
  // The matrix product of operands with these labels.
  MatrixProduct product(LabelSet a, LabelSet b, LabelSet summed) const;

  // A copy with one dimension for each wanted label, and the way back.
  Array arrange(const Array& array, const Shape& labels, const Shape& wanted) const;
  void restore(const Array& arranged, const Shape& wanted, Array& array, const Shape& labels) const;

 private:
  Shape sizes_;
};

// Where a device has nothing to multiply, this gives it zeros and returns true.
bool zero_if_idle(const Call& call);

}  // namespace shardplan::primitives
