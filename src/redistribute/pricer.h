// Prices in bulk, for planners.
#pragma once

#include <string>
#include <unordered_map>

#include "redistribute/router.h"

namespace shardplan {

// For layouts of one shape on the same devices. It remembers every pair, since a planner's tables overlap.
class Pricer {
 public:
  using Layouts = std::span<const TensorLayout* const>;

  // The mesh and all layouts must outlive it.
  Pricer(const RedistributeOptions& options, const Mesh& mesh);

  // As price_table.
  std::vector<double> table(Layouts from, Layouts to);

 private:
  std::vector<size_t> numbers_of(Layouts layouts);
  double price(const StepChain& source, const StepChain& target);

  RedistributeOptions options_;
  Router router_;
  std::unordered_map<const TensorLayout*, size_t> numbers_;
  std::vector<StepChain> chains_;
  std::vector<std::vector<double>> by_pair_;  // Negative until known.
  std::u32string pattern_;
  std::unordered_map<std::u32string, double> by_pattern_;
};

}  // namespace shardplan
