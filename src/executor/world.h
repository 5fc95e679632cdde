// The processes that run a plan together: this one alone, or those that mpirun started.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace shardplan {

class Mesh;
class Transport;

// Unless it says otherwise, every process makes each call. One that cannot go on calls abort, since the rest
// would wait for it.
class World {
 public:
  virtual ~World() = default;

  // Whether one process holds all the devices. Otherwise each holds one.
  virtual bool simulates() const = 0;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The first process speaks for all.
  bool leads() const { return rank() == 0; }

  virtual void barrier() = 0;
  // The leader's bytes. The others sleep while they wait, so it may take its time.
  virtual void broadcast(std::string& bytes) = 0;
  // The leader's answer, in the same way.
  bool follow(bool answer) {
    std::string bytes(answer ? 1 : 0, ' ');
    broadcast(bytes);
    return !bytes.empty();
  }
  // Each value becomes the largest that any process has in its place.
  virtual void maximize(std::span<int64_t> values) = 0;
  // Over the processes that share this one's machine.
  virtual double sum_on_host(double value) = 0;
  // Between two processes, which agree on the size.
  virtual void send(int to, std::span<const std::byte> bytes) = 0;
  virtual void receive(int from, std::span<std::byte> bytes) = 0;

  // Processes take the mesh's ranks in ascending order.
  virtual std::unique_ptr<Transport> connect(const Mesh& mesh) = 0;

  // Any process may call this at any time. One message is printed, however many do, and all of them end.
  [[noreturn]] virtual void abort(const std::string& message, int status) = 0;
  // The last call of a run that went well.
  virtual void leave() = 0;

  // Larger messages go in several calls. MPI counts with an int, so this must not be raised.
  int64_t message_limit = int64_t{1} << 30;
};

World& one_process();

// This process's rank, if a launcher such as mpirun started it. This does not start MPI.
std::optional<int> launcher_rank();

// Under a launcher, the first call starts MPI and shares the host's cores among its processes; it throws
// Error in a build without MPI. Otherwise this is one_process().
World& join_world();
// What that call returned, or else one_process().
World& current_world();

}  // namespace shardplan
