// docs/clusters.md gives the source of each figure, and how the link figures were fitted.
#include "shardplan/cluster/cluster.h"

namespace shardplan {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
constexpr int64_t kGB = 1'000'000'000;

// Links for which only the rate is known.
Level plain_level(std::string name, int64_t devices, double bandwidth, double latency) {
  return {std::move(name), devices, bandwidth, latency, bandwidth};
}

// Fills in what no source gives for any device.
Cluster completed(int64_t matrix_tile, Cluster cluster) {
  cluster.matrix_tile = matrix_tile;
  cluster.flops32 = cluster.flops16 / 2;
  cluster.flops64 = cluster.flops16 / 16;
  cluster.memory_efficiency = 0.8;
  cluster.flops_efficiency = 0.7;
  cluster.kernel_latency = 2e-6;
  cluster.assumptions.emplace_back(
      "kernels start in 2 us and reach 80% of the memory bandwidth and 70% of the peak arithmetic, which is "
      "1/2 of the 16-bit rate in 32 bits and 1/16 in 64");
  return cluster;
}

Cluster h100() {
  return completed(64, {.name = "h100",
                        .memory_bytes = 80 * kGiB,
                        .memory_bandwidth = 3350e9,
                        .flops16 = 989e12,
                        .collective_latency = 4.7e-6,
                        .levels = {{"nvlink", 8, 363e9, 0.94e-6, 262e9, 5.7e6, 1.15},
                                   plain_level("network", 0, 47e9, 5e-6)},
                        .assumptions = {"a network hop takes 5 us"}});
}

Cluster a100() {
  return completed(64, {.name = "a100",
                        .memory_bytes = 80 * kGiB,
                        .memory_bandwidth = 2039e9,
                        .flops16 = 312e12,
                        .collective_latency = 6.9e-6,
                        .levels = {{"nvlink", 8, 233e9, 1.25e-6, 172e9, 10.1e6, 0.99},
                                   plain_level("network", 0, 24e9, 5e-6)},
                        .assumptions = {"a network hop takes 5 us",
                                        "a pair of devices gets the share of NVLink that it does on h100"}});
}

// Both generations achieve the share of a link's rate that one all-gather on v5e did.
Cluster tpu(Cluster chip, int64_t pod, double link_bandwidth) {
  chip.collective_latency = 2e-6;
  chip.levels = {plain_level("ici", pod, 0.83 * link_bandwidth, 1e-6), plain_level("network", 0, 3e9, 10e-6)};
  chip.assumptions = {"a collective uses one link of the torus at a time",
                      "a collective starts in 2 us, and a hop takes 1 us in a pod",
                      "between pods a hop takes 10 us and a chip gets 3 GB/s of its host's network"};
  return completed(128, std::move(chip));
}

Cluster ascend_910b() {
  return completed(
      16, {.name = "ascend-910b",
           .memory_bytes = 64 * kGB,
           .memory_bandwidth = 1600e9,
           .flops16 = 354e12,
           .collective_latency = 10e-6,
           .levels = {{"hccs", 8, 196e9, 1.5e-6, 28e9}, plain_level("network", 0, 24e9, 5e-6)},
           .assumptions = {"every link figure: 8 devices a node, 28 GB/s and 1.5 us between each pair, "
                           "24 GB/s and 5 us on the network, and 10 us to start a collective"}});
}

}  // namespace

const std::vector<Cluster>& Cluster::presets() {
  static const std::vector<Cluster> presets = {
      h100(), a100(),
      tpu({.name = "tpu-v5e", .memory_bytes = 16 * kGB, .memory_bandwidth = 810e9, .flops16 = 197e12}, 256,
          45e9),
      tpu({.name = "tpu-v5p", .memory_bytes = 96 * kGB, .memory_bandwidth = 2800e9, .flops16 = 459e12}, 8960,
          90e9),
      ascend_910b()};
  return presets;
}

}  // namespace shardplan
