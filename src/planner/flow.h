// The skeleton of a program: which copies of each tensor exist and when, with their layouts still open.
//
// A tensor passes along a chain of copies, each a redistribution of the one before, and free where the two
// layouts turn out equal:
//
//   made or stored -> its pin, or its final form -> shared by its readers -> a detour -> read by one node
//
// Only the first and last are always there. The shared copy lets several readers use one all-gather.
#pragma once

#include "planner/catalog.h"
#include "planner/pins.h"

namespace shardplan {

struct Copy {
  TensorId tensor;
  const Port* port;
  int source = -1;  // The copy that it is made from.
  int node = -1;  // The node whose choice of candidate sets its layout. Otherwise it has a choice of its own.
  // The events from which and up to which it lives. Sources are there before the first, at -1.
  int born = -1;
  int last = -1;
};

// Making a copy, or running a node.
struct Event {
  int node = -1;
  std::vector<int> reads;
  std::vector<int> writes;
};

struct Flow {
  std::vector<const Candidates*> candidates;  // By node.
  std::vector<Copy> copies;
  std::vector<Event> events;
  // Copies, as Program has buffers.
  std::vector<int> sources;
  std::vector<int> results;
  std::vector<int> homes;
};

Flow trace_flow(Catalog& catalog, const Pins& pins, std::vector<const Candidates*> candidates);

// A candidate for each node, and a layout for each copy.
struct Decision {
  std::vector<int> candidates;
  std::vector<LayoutId> layouts;
};

Program lower(const Catalog& catalog, const Flow& flow, const Decision& decision);

}  // namespace shardplan
