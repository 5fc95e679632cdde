#include "solver/search.h"

#include "solver/prover.h"
#include "solver/reduce.h"

namespace shardplan::solver {

void search(Model whole, const SearchOptions& options) {
  Reduction reduction(std::move(whole));
  reduction.simplify(options.stop);
  const Model& model = reduction.model();
  Incumbent incumbent(model);
  Prover prover(model, options.goal, Prices(model.points()), incumbent);
  const Work budget = options.patience * (3e8 + 300 * model.entry_count);
  while (!prover.done() && prover.work() + incumbent.work() < budget && !options.stop()) prover.step();
  options.report(reduction.lift(incumbent.labels()), prover.bound());
}

}  // namespace shardplan::solver
