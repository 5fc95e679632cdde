#pragma once

#include <span>

namespace shardplan::solver {

// out[column] = the least in[row] + table[row][column] over `rows`. The search spends most of its time here.
void min_plus(const double* table, std::span<const int> rows, const double* in, std::span<double> out);

}  // namespace shardplan::solver
