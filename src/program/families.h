#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

// What a tensor of a training step has to do with the parameters.
enum class Family : uint8_t {
  kData,
  kWeight,    // A parameter, what is made of parameters and constants alone, and all of the update.
  kGradient,  // A parameter's gradient or a sum, and what is only moved or added up to make one.
};
std::vector<Family> families_of(const Graph& graph);

// Whether each element of its output comes from at most one of each input.
bool only_carries(const Node& node);

}  // namespace shardplan
