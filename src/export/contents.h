// What a plan has to export, whatever the target.
#pragma once

#include "shardplan/export/export.h"

namespace shardplan {

// A tensor in one of its layouts. It points into the plan.
struct Placed {
  const Tensor* tensor;
  const TensorLayout* layout;
};

struct PlacedTensors {
  // What goes into a step or comes out of it.
  std::vector<Placed> inputs;
  std::vector<Placed> parameters;
  std::vector<Placed> optimizer_state;
  std::vector<Placed> outputs;
  // What is inside it. The first two have the parameter as their tensor.
  std::vector<Placed> compute;  // As a parameter's first reader takes it.
  std::vector<Placed> gradients;
  std::vector<Placed> intermediates;  // The named tensors of the forward pass, once their sums are finished.
};
PlacedTensors contents_of(const Plan& plan);

// Throws Error with the first tensor that the target cannot express, and the reason.
void require_expressible(std::span<const Placed> tensors, Target target);

// The parts of the plan that are not layouts, as phrases for `not_carried`.
std::vector<std::string> decisions_beyond_layouts(const Plan& plan);

// "'a', 'b', 'c' and 4 more"
std::string some_of(std::span<const std::string> names);

}  // namespace shardplan
