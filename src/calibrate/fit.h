#pragma once

#include <functional>

#include "shardplan/cluster/cluster.h"

namespace shardplan {

// A measured time, and what any cluster predicts for it.
struct Sample {
  double seconds;
  std::function<double(const Cluster&)> predict;
};

// Figures of a cluster that change together.
using Knob = std::vector<double*>;

// Moves these figures of the cluster, which must start above 0, to the least sum of squared logarithms of
// predicted over measured. Returns the median factor by which a prediction is then off.
double fit(Cluster& cluster, const std::vector<Knob>& knobs, const std::vector<Sample>& samples);

}  // namespace shardplan
