// The presets against published measurements. docs/clusters.md says which rows they were fitted to.
#include <fmt/format.h>

#include <cmath>
#include <fstream>
#include <sstream>

#include "shardplan/cluster/cluster.h"
#include "support.h"

namespace shardplan {
namespace {

double microseconds(const std::string& preset, std::string_view collective, int64_t devices,
                    double full_bytes) {
  const bool all_reduce = collective == "all-reduce";
  const Pattern pattern = all_reduce                   ? Pattern::kAllReduce
                          : collective == "all-to-all" ? Pattern::kAllToAll
                                                       : Pattern::kRing;
  const double received = (all_reduce ? 2 : 1) * full_bytes * (devices - 1) / devices;
  return 1e6 * Cluster::load(preset).seconds(pattern, {{devices}}, received);
}

TEST(Measured, CollectivesInOneNode) {
  SKIP_WITHOUT_DATA();
  std::ifstream notes(data_folder() / "notes/measured_hardware.md");
  int rows = 0;
  for (std::string line; std::getline(notes, line);) {
    std::ranges::replace(line, '|', ' ');
    std::istringstream cells(line);
    int64_t devices = 0;
    std::string chip, collective;
    if (!(cells >> devices >> chip >> collective) || (chip != "H100" && chip != "A100")) continue;
    ++rows;
    std::string ratios;
    for (const int log_bytes : {10, 16, 20, 22, 24, 26, 28}) {
      double measured = 0;
      ASSERT_TRUE(cells >> measured) << line;
      const double ratio =
          microseconds(chip == "H100" ? "h100" : "a100", collective, devices, std::exp2(log_bytes)) /
          measured;
      EXPECT_GT(ratio, log_bytes >= 24 ? 0.85 : 0.5) << line;
      EXPECT_LT(ratio, log_bytes >= 24 ? 1.15 : 2) << line;
      ratios += fmt::format(" {:.2f} |", ratio);
    }
    fmt::print("| {} {} | {} |{}\n", devices, chip, collective, ratios);
  }
  EXPECT_EQ(rows, 12);
}

// From jax-ml/scaling-book: bf16[2048,8192] takes 680 us over an axis of 4, and bf16[256,256] about 8.
TEST(Measured, AllGatherOnTpu) {
  EXPECT_NEAR(microseconds("tpu-v5e", "all-gather", 4, 2.0 * 2048 * 8192) / 680, 1, 0.15);
  EXPECT_NEAR(std::log2(microseconds("tpu-v5e", "all-gather", 4, 2.0 * 256 * 256) / 8), 0, 1);
}

}  // namespace
}  // namespace shardplan
