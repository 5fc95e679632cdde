// What each instruction takes of the compute stream and of the links.
#pragma once

#include "program/schedule.h"
#include "shardplan/program/forecast.h"

namespace shardplan {

struct Price {
  Cost cost;
  double link_seconds = 0;  // The part of its seconds that goes into messages,
  int link = -1;            // on this level of the cluster.
};

Price price_of(const NodeView& view, const Sharding& sharding, const Cluster& cluster);
// By instruction, each on its own.
std::vector<Price> prices_of(const Graph& graph, const Program& program, const Cluster& cluster);
// Given prices by position, has the steps of each bucket share the time of one collective, which the last
// of them counts.
void share_buckets(const Program& program, const std::vector<Slot>& slots, const Cluster& cluster,
                   std::vector<Price>& prices);

}  // namespace shardplan
