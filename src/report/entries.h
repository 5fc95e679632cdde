// A program as its user wrote it: by op, with the operands that have names.
#pragma once

#include <array>

#include "shardplan/program/plan.h"

namespace shardplan {

struct ListedTensor {
  const Graph* graph = nullptr;  // The imported one, for an op that runs within a fused kernel.
  TensorId tensor = -1;
  TensorLayout layout;

  const std::string& name() const { return (*graph)[tensor].name; }
};

// One op, and the steps before it.
struct Entry {
  std::vector<int> steps;  // The instructions that move a tensor, or in which a kernel sends messages.
  const Op* op = nullptr;  // The last entry has only steps.
  std::string kind;        // What it does to which shapes, whatever their names and layouts.
  std::vector<ListedTensor> inputs;
  std::vector<ListedTensor> results;
  ListedTensor last;  // What it made last, with or without a name.
  double seconds = 0;
  bool multiplies = false;
  bool is_fused = false;  // Its time is in that of a later op.
};

// The instructions of each pass. Those of a training step are in the graph's order, with each step beside the
// node that it is for: overlapping moves them about, and would make equal layers look different.
std::array<std::vector<int>, 3> by_pass(const Graph& graph, const Program& program);

std::vector<Entry> entries_of(const Plan& plan, const Forecast& forecast,
                              const std::vector<int>& instructions);

}  // namespace shardplan
