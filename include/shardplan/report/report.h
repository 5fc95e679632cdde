#pragma once

#include "shardplan/layout/notation.h"
#include "shardplan/program/plan.h"

namespace shardplan {

// The totals, then the stored tensors, then each op with its layouts and each collective with its bytes.
// In a long plan, repeated layers are folded into one unless `unfolded` is set. A training plan also
// has its memory by kind, the recipes, and the layouts of each parameter.
std::string plan_text(const Plan& plan, Notation notation = Notation::kNative, bool unfolded = false);

// What a run adds to a plan's report.
struct RunRecord {
  bool is_simulated = true;  // Otherwise each device was an MPI process.
  bool verified = false;
  // How an output differs, if every instruction was right but the graph magnified their rounding.
  std::string magnified;
  // The outputs that are NaN or infinite throughout, of which verifying shows little.
  std::vector<std::string> never_finite;
  int64_t peak_bytes = 0;
  int64_t received_bytes = 0;
  double seconds = 0;
  std::vector<double> losses;  // Of each training step.
  std::vector<std::string> seeded;
  std::map<std::string, std::string> files;  // By output.
};
std::string run_text(const Plan& plan, const RunRecord& run, Notation notation = Notation::kNative);
std::string plan_json(const Plan& plan, Notation notation = Notation::kNative,
                      const RunRecord* run = nullptr);

// A picture of which ranks hold which block.
std::string layout_text(const TensorLayout& layout, Notation notation = Notation::kNative);
std::string layout_json(const TensorLayout& layout, Notation notation = Notation::kNative);

}  // namespace shardplan
