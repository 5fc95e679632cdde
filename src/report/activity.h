// What the kernels and the links do at each moment of a forecast.
#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// Of one instruction. Times count from the start of the last microbatch.
struct Activity {
  double reached = 0;          // When the stream comes to it, and it takes its memory.
  std::optional<Span> kernel;  // The steps of a bucket share both of these, which the last of them has.
  std::optional<Span> link;
  int level = 0;  // Of that link in the cluster.
  // These are over the whole step.
  int64_t runs = 1;
  double link_seconds = 0;
  double exposed_seconds = 0;  // For which the kernels wait on it.
};

// A time in which no kernel runs.
struct Wait {
  Span span;
  int instruction;  // Whose messages it waits for.
};

struct Activities {
  std::vector<Activity> of;  // By instruction.
  std::vector<Wait> waits;   // In order.
  double seconds = 0;
};

Activities activities_of(const Plan& plan, const Forecast& forecast);

}  // namespace shardplan
