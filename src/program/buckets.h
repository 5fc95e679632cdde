#pragma once

#include "program/forecaster.h"
#include "program/lineup.h"

namespace shardplan {

// When a bucket is full, given all the bytes that could go into one.
int64_t bucket_bytes(int64_t total, const Mesh& mesh, const Cluster& cluster);

// Joins the small transfers of weights and gradients that take the same steps along the same axes.
std::vector<Piece> fill_buckets(const Graph& graph, const Program& program, const Forecaster& forecaster,
                                std::vector<Piece> pieces);

}  // namespace shardplan
