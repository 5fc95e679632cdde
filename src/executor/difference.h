#pragma once

#include <optional>
#include <string>

#include "shardplan/kernels/array.h"

namespace shardplan {

// The share of a sum's size by which adding in another order may change it.
double rounding_of(DType dtype);
// Describes the first element that is off. Floats may be off by the rounding of their own size plus `scale`.
std::optional<std::string> difference(const Array& got, const Array& expected, double scale);
// The same, on the scale of the tensor's typical element.
std::optional<std::string> difference(const Array& got, const Array& expected);

}  // namespace shardplan
