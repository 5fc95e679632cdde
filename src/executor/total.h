#pragma once

#include "executor/regions.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan {

// Merges the parts of a group's members. 16-bit floats are added in float32, since among hundreds of devices
// their own sum would stop growing.
class Total {
 public:
  // `into` holds the first part, and after finish() the total.
  Total(const Elements& elements, Merge merge, std::byte* into, int64_t count);

  void add(const std::byte* part);
  void finish();

 private:
  Array widened(const std::byte* part) const;

  const Elements& elements_;
  Merge merge_;
  std::byte* into_;
  int64_t count_;
  std::optional<Array> wide_;
};

}  // namespace shardplan
