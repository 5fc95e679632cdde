#pragma once

#include "executor/shards.h"
#include "shardplan/executor/executor.h"

namespace shardplan {

// Runs one node on every device, letters included, and returns the shards of its outputs.
std::vector<Shards> run_node(const NodeView& view, const Sharding& sharding,
                             const std::vector<const Shards*>& inputs, Transport& transport);

// The devices' memory, and the instructions run on it one at a time.
class Simulation {
 public:
  Simulation(const Plan& plan, const Values& sources);

  // Hands each instruction to `runner` as often as the program runs it, and then does its frees.
  void play(const std::function<void(const Instruction&)>& runner);
  // Does all but its frees.
  void run(const Instruction& instruction);

  const Shards& shards(BufferId buffer) const { return buffers_[buffer]; }
  Array value(BufferId buffer) const;
  int64_t peak_bytes() const { return peak_bytes_; }
  int64_t received_bytes() const { return transport_.received_bytes(); }

 private:
  void load(BufferId source, const Values& values);
  void start_microbatch(int64_t index);
  void store(BufferId buffer, Shards shards);
  Shards take(BufferId buffer);
  Shards move(const Step& step, BufferId input);

  const Plan& plan_;
  const Values& sources_;
  const Graph& graph_;
  const Program& program_;
  std::vector<Shards> buffers_;
  std::vector<int64_t> live_bytes_;  // By position.
  int64_t peak_bytes_ = 0;
  Transport transport_;
};

}  // namespace shardplan
