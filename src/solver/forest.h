#pragma once

#include "solver/prices.h"
#include "solver/random.h"

namespace shardplan::solver {

// Draws nodes with no cycle among them, about half of all, and gives them their best labels together by
// dynamic programming while the others stay. Memory is priced; with `jitter` above zero, stretches of nodes
// see prices up to that share higher or lower. Without it the priced cost never rises.
Labels improve_forest(const Model& model, Labels labels, const Prices& prices, double jitter, Random& random,
                      Work& work);

}  // namespace shardplan::solver
