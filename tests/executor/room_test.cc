#include "executor/room.h"

#include <fstream>

#include "executor/machine_memory.h"
#include "executor/sources.h"
#include "graphs.h"

namespace shardplan {
namespace {

TEST(MachineMemory, IsTheLeastThatTheMachineAndItsControlGroupsHaveLeft) {
  const std::filesystem::path root = testing::TempDir() + "machine_memory";
  std::filesystem::remove_all(root);
  const auto write = [&](const char* name, const char* text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  write("proc/meminfo", "MemTotal: 900 kB\nMemAvailable:   100 kB\n");
  write("proc/self/cgroup", "4:memory:/old\n3:cpu:/other\n0::/jobs/mine\n");
  write("sys/fs/cgroup/jobs/mine/memory.max", "max\n");
  write("sys/fs/cgroup/other/memory.max", "1\n");
  EXPECT_EQ(available_memory(root), 102400);
  write("sys/fs/cgroup/jobs/memory.max", "9000\n");
  write("sys/fs/cgroup/jobs/memory.current", "5000\n");
  write("sys/fs/cgroup/jobs/memory.stat", "anon 4000\ninactive_file 700\nactive_file 300\n");
  EXPECT_EQ(available_memory(root), 5000);
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "1000\n");
  EXPECT_EQ(available_memory(root), 2000);
  write("proc/self/status", "VmPeak:\t 9 kB\nVmSize:\t 2 kB\n");
  write("proc/self/limits", "Max stack size  8  8  bytes\nMax address space  unlimited  unlimited  bytes\n");
  EXPECT_EQ(available_memory(root), 2000);
  write("proc/self/limits", "Max address space  3048  unlimited  bytes\n");
  EXPECT_EQ(available_memory(root), 1000);
}

// `w` and `t` take 1 TiB each, and the rest next to nothing.
Plan huge(const char* w, const char* t) {
  PlanOptions options = on("x=4", {{"w", w}, {"t", t}});
  options.memory_bytes = int64_t{1} << 50;
  return plan_spec(spec("w:524288,524288", {node("Abs", "w", "t"), node("ReduceMax", "t", "y")}), options);
}

double tebibytes(const Plan& plan, const Job& job = {}) {
  return bytes_needed(plan, supply_sources(plan.imported, {}, 0, one_process()).supplies, one_process(),
                      job) /
         0x1p40;
}

TEST(Room, CountsCopiesExceptThoseOfSources) {
  EXPECT_NEAR(tebibytes(huge("[x,-]", "[x,-]")), 2, 0.01);
  EXPECT_NEAR(tebibytes(huge("[-,-]", "[-,-]")), 1 + 4, 0.01);
}

TEST(Room, CountsTheUnshardedRun) {
  const Plan plan = huge("[-,x]", "[-,x]");
  EXPECT_NEAR(tebibytes(plan), 2, 0.01);
  EXPECT_NEAR(tebibytes(plan, {.verifies = true}), 3, 0.01);
  EXPECT_THAT(error_of([&] { require_room(plan, true); }),
              testing::HasSubstr("simulating 4 devices and verifying takes about 3.00 TiB"));
}

}  // namespace
}  // namespace shardplan
