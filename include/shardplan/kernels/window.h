// Kernels that slide a window over arrays of shape [batch, channels, space...].
#pragma once

#include "shardplan/kernels/array.h"
#include "shardplan/layout/merge.h"

namespace shardplan::kernels {

// Along one spatial dimension, tap k of window w lies at w * stride + k * dilation + shift.
struct Sweep {
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t shift = 0;
};

// Each output position is a window on the input. Taps outside the input count for nothing.
void pool(Merge merge, const Array& in, std::span<const Sweep> sweeps, Array& out);
// The same, with weights [output channels, input channels of one group, taps...] and zeros outside the input.
void convolve(const Array& in, const Array& weights, std::span<const Sweep> sweeps, Array& out);
// Each input position is a window on the output. Weights are [input channels, output channels of one group,
// taps...].
void convolve_transposed(const Array& in, const Array& weights, std::span<const Sweep> sweeps, Array& out);
// Pooling with each input position a window on the output. By sum, it is the gradient of `pool`.
void pool_transposed(Merge merge, const Array& in, std::span<const Sweep> sweeps, Array& out);

// Gradients, given that of the output.

// Of the weights of `convolve`.
void convolve_gradient(const Array& in, const Array& gradient, std::span<const Sweep> sweeps, Array& out);
// Of the input of `pool` by max or min. Each window's goes to the first of its best elements, or to a NaN.
void pool_gradient(Merge merge, const Array& in, const Array& gradient, std::span<const Sweep> sweeps,
                   Array& out);

}  // namespace shardplan::kernels
