#pragma once

#include "program/forecaster.h"
#include "program/lineup.h"

namespace shardplan {

// Joins the small transfers of weights and gradients that take the same steps along the same axes.
std::vector<Piece> fill_buckets(const Graph& graph, const Program& program, const Forecaster& forecaster,
                                std::vector<Piece> pieces);

}  // namespace shardplan
