#pragma once

#include "planner/flow.h"

namespace shardplan {

// A candidate for each node, and a layout for each copy.
struct Decision {
  std::vector<int> candidates;
  std::vector<LayoutId> layouts;
};

Program lower(Catalog& catalog, const Flow& flow, const Decision& decision);

}  // namespace shardplan
