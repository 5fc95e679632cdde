#pragma once

#include "shardplan/graph/evaluate.h"
#include "shardplan/program/plan.h"

namespace shardplan {

struct Sources {
  Values values;                 // One for each of the graph's sources.
  std::vector<TensorId> seeded;  // Those that were made up.
};

using NamedValues = std::map<std::string, Value, std::less<>>;

// Throws Error unless each value is for one of the graph's sources, and suits it.
void require_suitable(const Graph& graph, const NamedValues& given);

// Each source's value is the given one, or else the stored one, or else is drawn from the seed. Drawn
// integers that serve as indices are in range. Throws Error if a value does not suit its tensor, or weights
// are missing.
//
// In a training step, master weights start as their parameter and other state as zeros. With N microbatches,
// the value of each input has a leading dimension of N.
Sources gather_sources(const Graph& graph, const NamedValues& given, uint64_t seed = 0);

struct RunResult {
  std::vector<Value> outputs;  // In the graph's order.
  // As counted: the most that a device held at once, and the sum over the steps of the most that one
  // received.
  int64_t peak_bytes = 0;
  int64_t received_bytes = 0;
  // From the first instruction to the end of the last, on the slowest device.
  double seconds = 0;
  // On request, when each device ran each instruction, by position in the mesh and then by instruction. They
  // count from the start of the step, and with microbatches are those of the last.
  std::vector<std::vector<Span>> spans;
};

// Runs the plan on simulated devices, which are spread over the cores. The sources are those of its imported
// graph. Throws Failure if the data is at fault, as with an index out of range.
RunResult execute(const Plan& plan, const Values& sources, bool records_spans = false);

// Throws Failure, before anything is allocated, if this machine has too little memory to simulate the
// plan.
void require_room(const Plan& plan, bool verifies = false);

// Compares a run with the imported graph, unsharded. Throws Failure, naming the first thing that is wrong, on
// a mismatch. If every instruction is right to within rounding but the graph magnifies it, as a near tie can,
// this says how an output differs. Otherwise it returns nothing.
//
// In a training step, the loss and each gradient must be as near to the reference's as its rounding allows,
// and the update must be the reference's for those gradients. Nothing is returned, since nothing is excused.
std::optional<std::string> verify(const Plan& plan, const Values& sources, const RunResult& run);

}  // namespace shardplan
