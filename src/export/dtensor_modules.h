#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// One product, look-up or convolution with a weight, which is what a module such as Linear does.
struct ModuleCall {
  const Tensor* weight;
  std::string_view kind;
  TensorLayout compute;
  // In the shapes of the model as it was written, where rewrites have left a way back to those.
  std::optional<TensorLayout> input;
  std::optional<TensorLayout> output;  // As its first reader takes it.
  // The compute copy lives on into the backward pass.
  bool is_kept = false;
};

// The first call of each kind with each weight, in the order of the forward pass.
std::vector<ModuleCall> module_calls(const Plan& plan);

}  // namespace shardplan
