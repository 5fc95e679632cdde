#pragma once

#include <chrono>

#include "executor/shards.h"
#include "executor/transport.h"
#include "executor/world.h"
#include "shardplan/program/plan.h"

namespace shardplan {

// When each device that this process holds did one instruction.
struct Timesheet {
  std::chrono::steady_clock::time_point origin = std::chrono::steady_clock::now();
  std::vector<Span> spans;

  double now() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - origin).count();
  }
};

// Runs one node, letters included, and returns the shards of its outputs. Devices that work on their own
// enter their spans in the timesheet.
std::vector<Shards> run_node(const NodeView& view, const Sharding& sharding,
                             const std::vector<const Shards*>& inputs, Transport& transport,
                             Timesheet* timesheet = nullptr);

// The memory of the devices that this process holds, and the instructions run on it one at a time. Every
// process makes the same calls.
class Devices {
 public:
  // Gives these devices their parts of a source, for one microbatch.
  using Loader = std::function<Shards(const Buffer& source, int64_t microbatch)>;

  // Throws Error unless the world suits the plan.
  Devices(const Plan& plan, World& world, Loader loader);

  // Loads the sources. After a training step, those that it updated keep their new values.
  void start_step();
  // Hands each instruction to `runner` as often as the program runs it, and then does its frees.
  void play(const std::function<void(const Instruction&)>& runner);
  // Does all but its frees.
  void run(const Instruction& instruction, Timesheet* timesheet = nullptr);

  // The whole tensor on the leader, where `inspect` sees every device's shard, and null elsewhere.
  Value value(BufferId buffer, const std::function<void(const Array&)>& inspect = nullptr) const;
  // The same for a result after a step, without a copy if a lone device can give up its buffer.
  Value release(BufferId result);
  const Transport& transport() const { return *transport_; }
  // Of these devices, since the step started.
  int64_t peak_bytes() const { return peak_bytes_; }

 private:
  void start_microbatch(int64_t index);
  void store(BufferId buffer, Shards shards);
  Shards take(BufferId buffer);
  Shards allocate_shards(BufferId buffer) const;
  void move(const Instruction& instruction);
  void compute(const Instruction& instruction, Timesheet* timesheet);

  const Graph& graph_;
  const Program& program_;
  World& world_;
  Loader loader_;
  std::unique_ptr<Transport> transport_;
  Range held_;
  bool has_played_ = false;
  std::vector<Shards> buffers_;
  std::vector<bool> is_view_;        // Its memory counts as that of another buffer.
  std::vector<int64_t> live_bytes_;  // By device.
  int64_t peak_bytes_ = 0;
};

// Throws Error unless the world simulates, or has a process for each device.
void require_processes(const Mesh& mesh, const World& world);

}  // namespace shardplan
