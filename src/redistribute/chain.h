#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// A layout's digits of the row-major index, down to blocks of 1. Made once for a layout, used for many pairs.
struct StepChain {
  // Keeping the dimensions apart keeps every state in the layout's shape, but only suits pairs of one shape.
  StepChain(const TensorLayout& layout, bool by_dimension);

  const TensorLayout* layout;
  int64_t elements;
  bool even;
  std::vector<Digit> digits;
  std::vector<DeviceAxis> idle;  // Along these, only coordinate 0 holds anything.
};

}  // namespace shardplan
