// The attributes of the primitives that are einsums, or are made of them.
#pragma once

#include "shardplan/graph/attributes.h"
#include "shardplan/graph/signature.h"

namespace shardplan {

// Each dimension of each operand is a product of labels, so an operand needs no reshape or transpose.
struct Equation {
  using Operand = Signature::Operand;
  // One bit for each label.
  using LabelSet = uint64_t;
  static constexpr int kMaxLabels = 62;

  // A value with the labels of its arguments, less those that it sums over.
  struct Step {
    // "Contract", "Reduce:MERGE", "Cast:DTYPE", or an element-wise function.
    std::string function;
    std::vector<int> arguments;  // The inputs are numbered first, and then the steps.
    LabelSet summed = 0;
  };

  Shape sizes;  // By label.
  std::vector<Operand> inputs;
  Operand output;
  std::vector<Step> steps;  // The last gives the output.

  // One contraction, with one label for each dimension. The labels may be any numbers.
  static Equation product(const Shape& a_shape, const Shape& a, const Shape& b_shape, const Shape& b,
                          const Shape& out);
  // Throws Error if they are malformed.
  static Equation from(const Attributes& attributes);
  Attributes attributes() const;

  static LabelSet labels_in(const Operand& operand);
  // The labels of each input and step. Nothing if a step sums over a label that an argument lacks, or if the
  // last step's labels are not the output's.
  std::optional<std::vector<LabelSet>> label_sets() const;
};

}  // namespace shardplan
