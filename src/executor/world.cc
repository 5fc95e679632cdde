#include "executor/world.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "common/fail.h"
#include "common/parallel.h"
#include "executor/shared_memory.h"

namespace shardplan {
namespace {

class OneProcess : public World {
  bool simulates() const override { return true; }
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void barrier() override {}
  void broadcast(std::string&) override {}
  void maximize(std::span<int64_t>) override {}
  double sum_on_host(double value) override { return value; }
  void send(int, std::span<const std::byte>) override { throw std::logic_error("there is no other process"); }
  void receive(int from, std::span<std::byte> bytes) override { send(from, bytes); }
  std::unique_ptr<Transport> connect(const Mesh& mesh) override {
    return std::make_unique<SharedMemory>(mesh.size());
  }
  [[noreturn]] void abort(const std::string& message, int status) override {
    std::fprintf(stderr, "shardplan: %s\n", message.c_str());
    std::exit(status);
  }
  void leave() override {}
};

World* joined = nullptr;

// MPI is in a module of its own, since loading it would slow the start of every command by a tenth.
World* start_mpi() {
#ifdef SHARDPLAN_MPI_MODULE
  void* module = dlopen(SHARDPLAN_MPI_MODULE, RTLD_NOW | RTLD_GLOBAL);
  void* start = module != nullptr ? dlsym(module, "shardplan_start_mpi") : nullptr;
  if (start == nullptr) fail("cannot load the support for MPI: {}", dlerror());
  return reinterpret_cast<World* (*)()>(start)();
#else
  fail(
      "this build has no MPI, so it cannot run under mpirun; install Open MPI and build with "
      "-DSHARDPLAN_MPI=ON");
#endif
}

}  // namespace

World& one_process() {
  static OneProcess world;
  return world;
}

std::optional<int> launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) return static_cast<int>(std::strtol(rank, nullptr, 10));
  }
  return std::nullopt;
}

World& join_world() {
  const std::optional<int> rank = launcher_rank();
  if (joined != nullptr || !rank) return current_world();
  try {
    joined = start_mpi();
  } catch (const Error&) {
    // The first process meets the same error, and its report ends the rest.
    if (*rank != 0) std::this_thread::sleep_for(std::chrono::seconds(10));
    throw;
  }
  if (joined->rank() != *rank)
    fail("the launcher belongs to another MPI than the one that this was built with");
  const int share = static_cast<int>(std::thread::hardware_concurrency() / joined->sum_on_host(1));
  set_thread_count(std::clamp(share, 1, thread_count()));
  return *joined;
}

World& current_world() { return joined != nullptr ? *joined : one_process(); }

}  // namespace shardplan
