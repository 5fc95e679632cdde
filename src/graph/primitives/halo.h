#pragma once

#include "shardplan/graph/primitive.h"
#include "shardplan/kernels/window.h"

namespace shardplan::primitives {

// What the devices of a convolution or a pooling fetch from each other. To make its part of the output, each
// reads one box of the first input, its patch, and receives just the parts of it that others hold.
class Halo {
 public:
  Halo(const TensorLayout& input, const TensorLayout& output, std::vector<kernels::Sweep> sweeps,
       bool transposed)
      : input_(input), output_(output), sweeps_(std::move(sweeps)), transposed_(transposed) {}

  void write(const Call& call, std::span<Letter> letters) const;
  // Made of the device's own input and its letters.
  Array patch(const Call& call) const;
  // The sweeps between a device's patch and its output.
  std::vector<kernels::Sweep> sweeps_at(int64_t position) const;
  // For the device that lacks the most.
  int64_t missing_elements() const;

 private:
  // Spatial dimensions only.
  using Box = std::vector<Range>;

  Range read(size_t axis, int64_t position) const;
  Box patch_at(int64_t position) const;
  Box held_at(int64_t position) const;

  const TensorLayout& input_;
  const TensorLayout& output_;
  std::vector<kernels::Sweep> sweeps_;
  bool transposed_;
};

}  // namespace shardplan::primitives
