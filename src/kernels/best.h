#pragma once

#include "kernels/loops.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {

// `rank` for lists of one entry and lines that are not empty, vectorised for the processor it runs on.
void rank_best(const Ranking& ranking, const std::byte* in, const Lines& lines, int64_t first,
               std::byte* lists);

}  // namespace shardplan::kernels
