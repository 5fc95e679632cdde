// Runs a plan in any world. Every process makes the same calls, and only the leader gets outputs and spans.
#pragma once

#include "executor/devices.h"
#include "shardplan/executor/training.h"

namespace shardplan {

// A plan that is loaded once, to be run any number of times. Each run of a training step starts from what the
// one before left on the devices.
class Runner {
 public:
  static constexpr size_t kAllOutputs = SIZE_MAX;

  // The supplies are those of the imported graph. The plan must outlive this.
  Runner(const Plan& plan, Supplies supplies, World& world);

  // Collects only the first so many outputs.
  RunResult run(size_t outputs = kAllOutputs, bool records_spans = false);
  // Runs it so many more times. The result gets the median time of all, and the last spans if it is to have
  // any.
  void repeat(RunResult& result, int64_t more, bool records_spans = false);

 private:
  Shards load(const Buffer& source, int64_t microbatch) const;
  void gather_spans(std::vector<std::vector<Span>>& spans) const;

  const Plan& plan_;
  Supplies supplies_;
  World& world_;
  Devices devices_;
};

struct Job {
  int64_t steps = 1;
  bool verifies = false;
  bool records_spans = false;  // Of the last step,
  int64_t repeats = 1;         // which runs so many times, for the median of its times.
};

struct JobResult : TrainingRun {
  std::optional<std::string> magnified;  // What verify returned.
};

// Throws as execute and verify do. To verify, the leader reads all the sources.
JobResult run_job(const Plan& plan, Supplies supplies, World& world, const Job& job);

}  // namespace shardplan
