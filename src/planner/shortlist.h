// A memory limit makes a large graph hard to solve, while a price on memory leaves it as easy as with none.
// So the graph is solved at a few prices first. That bounds the best plan that fits, and the candidates which
// those answers use are nearly always enough to build one that comes close.
#pragma once

#include "planner/cost_graph.h"
#include "shardplan/solver/solver.h"

namespace shardplan {

using Solve = std::function<solver::Solution(const solver::Problem&)>;

class Shortlist {
 public:
  // The memory that is priced is that at the peak of the `unlimited` answer.
  Shortlist(CostGraph& costs, const solver::Solution& unlimited, Solve solve);

  // No plan needs less.
  int64_t least_bytes() const;
  // Closes in on the price at which the limit is just met, and returns a bound on the cost of any plan that
  // fits. Gives up once that passes the cutoff.
  double search(int64_t limit, double cutoff);
  // Forgets the other answers, and keeps those for which memory is dearest.
  void keep_smallest();

  // For each node, the candidates that it or any node like it took in those answers.
  std::vector<const Candidates*> candidates(Catalog& catalog, const Flow& flow) const;

 private:
  struct Answer {
    std::vector<int> choice;
    double cost = 0;
    double bytes = 0;
    double bound = 0;  // On cost + price * bytes.
  };

  double bytes_of(const std::vector<int>& choice) const;
  Answer solve_at(double price, const std::vector<solver::Problem::Hold>& holds);

  const CostGraph& graph_;
  solver::Problem priced_;
  std::vector<std::vector<int64_t>> costs_;
  std::vector<solver::Problem::Hold> holds_;
  std::vector<solver::Problem::Hold> at_peak_;
  Solve solve_;
  Answer unlimited_;
  std::vector<Answer> kept_;
};

}  // namespace shardplan
