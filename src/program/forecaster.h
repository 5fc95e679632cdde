#pragma once

#include "program/families.h"
#include "program/prices.h"
#include "shardplan/program/memory.h"

namespace shardplan {

// Forecasts a program in any order, and prices its instructions once.
class Forecaster {
 public:
  Forecaster(const Graph& graph, const Program& program, const Cluster& cluster);

  // With all but what is live at the peak,
  Forecast outline(const Schedule& schedule) const;
  // which this adds.
  void describe_peak(const Schedule& schedule, Forecast& forecast) const;
  MemoryHistory history(const Schedule& schedule) const;

  const Cluster& cluster() const { return cluster_; }
  const std::vector<Price>& prices() const { return prices_; }
  const std::vector<int64_t>& bytes() const { return bytes_; }
  const std::vector<Family>& families() const { return families_; }

 private:
  // The bytes, and the first position that holds so many: -1 is the start.
  std::pair<int64_t, int> find_peak(const Schedule& schedule) const;
  // Takes and frees each buffer in turn, and notes each position at which the memory counts.
  template <class Take, class Note, class Free>
  void walk(const Schedule& schedule, const Take& take, const Note& note, const Free& free) const;

  const Graph& graph_;
  const Program& program_;
  const Cluster& cluster_;
  std::vector<Price> prices_;         // By instruction.
  std::vector<int64_t> bytes_;        // By buffer,
  std::vector<bool> is_reserved_;     // as is this.
  std::vector<BufferId> first_held_;  // The sources, and those that are reserved.
  std::vector<Family> families_;      // By tensor.
};

}  // namespace shardplan
