#pragma once

#include "shardplan/program/forecast.h"

namespace shardplan {

// Another way to run the graph, priced as the plan is.
struct Alternative {
  std::string name;  // A recipe, or the layouts that a tensor or an op would have.
  std::string mesh;
  std::string recompute;
  double seconds = 0;
  int64_t peak_bytes = 0;
  bool fits = false;
};

// The best plans in which one tensor or op is laid out otherwise. The chosen one comes first.
struct Explanation {
  std::string subject;
  std::vector<Alternative> alternatives;
};

// What the search knew when it stopped.
struct Findings {
  std::string search;
  // No choice of candidates on this mesh is faster by more than this share of the step time.
  double gap = 0;
  // The defaults that the planner fell back on.
  std::vector<std::string> assumptions;
  std::vector<Explanation> explanations;
  // For a training step.
  std::string recompute;
  std::string recipe;                // The one that the plan follows, if any.
  std::vector<Alternative> recipes;  // Each at its best.
  // What the search kept to, if anything.
  std::string target;
};

// All that it takes to run a sharded graph, or to explain it.
struct Plan {
  // For training, the whole step, differentiated without any rewrite.
  Graph imported;
  // That graph after its rewrites, which is what the program computes, and the imported tensor that each of
  // its tensors equals, or -1.
  Graph graph;
  std::vector<TensorId> origins;
  Cluster cluster;
  int64_t memory_limit = 0;
  Program program;
  Findings findings;

  Forecast forecast() const { return shardplan::forecast(graph, program, cluster); }
};

// The bytes of a plan file.
std::string serialize_plan(const Plan& plan);
// Whether they start as one does.
bool is_plan_file(std::string_view bytes);
// Throws Error if the file is damaged, inconsistent, or from a later version.
Plan parse_plan(std::string_view bytes);

}  // namespace shardplan
