// The skeleton of a program: which copies of each tensor exist and when, with their layouts still open.
//
// A tensor passes along a chain of copies, each a redistribution of the one before, and free where the two
// layouts turn out equal:
//
//   made or stored -> its home -> kept for the step -> shared within a pass -> a detour -> read by one node
//
// Only the first and last are always there. A shared copy lets several readers use one all-gather. The one
// that is kept for the step does that for the forward and backward passes together, at a price in memory.
#pragma once

#include "planner/catalog.h"
#include "planner/pins.h"

namespace shardplan {

enum class Stage : uint8_t { kMade, kHome, kKept, kShared, kDetour, kRead };

// A node, and one of its inputs or, after those, outputs.
struct Operand {
  int node = -1;
  int index = 0;
};

struct TensorCopy {
  TensorId tensor;
  const Port* port;
  Stage stage;
  Operand first_for;  // The use that brings it about.
  int source = -1;    // The copy that it is made from.
  // Its layout is set by this node's choice of candidate, or is that of another copy, such as the one that it
  // replaces. Otherwise it has a choice of its own.
  int node = -1;
  int lies_as = -1;
  // The events from which and up to which it lives. Sources are there before the first, at -1.
  int born = -1;
  int last = -1;
  // Of a weight or a gradient: about how many like it travel in one bucket, and whether compute can hide
  // them.
  int64_t in_bucket = 1;
  bool can_hide = false;
};

// Making a copy, or running a node.
struct Event {
  int node = -1;
  std::vector<int> reads;
  std::vector<int> writes;
};

struct Flow {
  std::vector<const Candidates*> candidates;  // By node.
  std::vector<TensorCopy> copies;
  std::vector<Event> events;
  // Copies, as Program has buffers.
  std::vector<int> sources;
  std::vector<int> results;
  std::vector<int> homes;

  // The node that an event runs, or makes a copy for.
  int node_of(const Event& event) const {
    return event.node >= 0 ? event.node : copies[event.writes[0]].first_for.node;
  }
};

Flow trace_flow(Catalog& catalog, const Pins& pins, std::vector<const Candidates*> candidates);

}  // namespace shardplan
