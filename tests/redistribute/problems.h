#pragma once

#include <numeric>

#include "random_layout.h"
#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

inline constexpr RedistributeOptions kTraffic = {.objective = Objective::kTraffic};
inline constexpr RedistributeOptions kPortable = {.objective = Objective::kTraffic, .portable = true};

inline TensorLayout layout(std::string_view mesh, const Shape& shape, std::string_view text) {
  return parse_layout(text, shape, Mesh::parse(mesh));
}

// "slice [x,y]; all-gather [x,-]"
inline std::string outline(const Redistribution& plan) {
  std::string text;
  for (const Step& step : plan.steps) {
    text += (text.empty() ? "" : "; ") + std::string(name_of(step.kind)) + " " + to_string(step.to);
  }
  return text;
}

inline Shape random_factors(std::mt19937_64& random, int64_t product, int64_t count) {
  Shape factors(count, 1);
  for (int64_t prime = 2; product > 1; ++prime) {
    for (; product % prime == 0; product /= prime) factors[pick(random, 0, count - 1)] *= prime;
  }
  return factors;
}

inline int64_t random_device_count(std::mt19937_64& random) {
  constexpr std::array kCounts = {1, 2, 3, 4, 4, 6, 6, 7, 8, 8, 8, 12, 12, 16};
  return kCounts[pick(random, 0, kCounts.size() - 1)];
}

inline Mesh random_mesh(std::mt19937_64& random, int64_t devices, bool with_rank_list = false) {
  std::vector<int64_t> ranks(with_rank_list ? devices + pick(random, 0, 8) : 0);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::shuffle(ranks.begin(), ranks.end(), random);
  ranks.resize(with_rank_list ? devices : 0);
  return Mesh::of(Arrangement(random_factors(random, devices, pick(random, 1, 3))), ranks);
}

// Half of these divide evenly in most ways. The rest are ragged, and a few are empty.
inline Shape random_shape(std::mt19937_64& random) {
  constexpr std::array kRound = {2, 4, 8, 12, 16, 24};
  Shape shape(pick(random, 0, 3));
  const bool round = pick(random, 0, 1) == 0;
  for (int64_t& extent : shape) {
    extent = round ? kRound[pick(random, 0, shape.size() < 3 ? 5 : 3)]
                   : pick(random, pick(random, 0, 5) == 0 ? 0 : 1, 11);
  }
  return shape;
}

struct Problem {
  TensorLayout from;
  TensorLayout to;
};

// Any two layouts: across meshes, devices and shapes, and with any reduction pending on either.
inline Problem random_problem(std::mt19937_64& random, bool may_be_pending = true) {
  const Mesh from_mesh = random_mesh(random, random_device_count(random), pick(random, 0, 7) == 0);
  const int64_t change = pick(random, 0, 5);
  const Mesh to_mesh = change < 3 ? from_mesh
                       : change < 5
                           ? random_mesh(random, from_mesh.size())
                           : random_mesh(random, random_device_count(random), pick(random, 0, 1) == 0);
  const Shape from_shape = random_shape(random);
  const bool reshapes = pick(random, 0, 3) == 0 && element_count(from_shape) > 0;
  const Shape to_shape =
      reshapes ? random_factors(random, element_count(from_shape), pick(random, 1, 3)) : from_shape;
  const auto side = [&](const Mesh& mesh, const Shape& shape) {
    const TensorLayout sum = random_layout(random, mesh, shape, may_be_pending);
    return TensorLayout(mesh, sum.dims(), sum.pending(),
                        static_cast<Merge>(std::max<int64_t>(0, pick(random, -12, 5))));
  };
  return {side(from_mesh, from_shape), side(to_mesh, to_shape)};
}

inline std::ostream& operator<<(std::ostream& out, const Problem& problem) {
  PrintTo(problem.from, &out);
  out << " to ";
  PrintTo(problem.to, &out);
  return out;
}

// Nodes of 2 in racks of 4 and no latency, so that even the smallest problems have a use for hierarchy.
inline const Cluster& small_nodes() {
  static const Cluster cluster =
      Cluster::from_json(R"({"kernel_latency": 0, "collective_latency": 0, "levels": [
      {"devices": 2, "bandwidth": 100, "latency": 0}, {"devices": 4, "bandwidth": 10, "latency": 0},
      {"bandwidth": 1, "latency": 0}]})");
  return cluster;
}

// Each objective, portable or not, and the time objective on both kinds of cluster.
inline std::vector<RedistributeOptions> every_mode() {
  return {kTraffic,
          kPortable,
          {},
          {.portable = true},
          {.cluster = &small_nodes()},
          {.portable = true, .cluster = &small_nodes()}};
}

}  // namespace shardplan
