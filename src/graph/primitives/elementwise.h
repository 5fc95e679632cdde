// The rules of Apply and Reduce, which hold for the steps of Fused too.
#pragma once

#include "shardplan/graph/primitive.h"

namespace shardplan::primitives {

// The inputs broadcast to one output.
Signature broadcasting(const NodeView& view, DType result);
// Reduces the output of that signature as the attributes of a Reduce say.
void reduce_output(const Attributes& attributes, Signature& signature);

// The operands through which a pending sum may pass, if it is pending on all of them. `constants` has each
// operand's value, or null.
std::vector<int> linear_operands(std::string_view function, DType dtype,
                                 std::span<const Array* const> constants);
// Such a cast loses nothing, so it is linear too.
inline bool widens(DType from, DType to) {
  return is_float(from) && is_float(to) && size_of(to) > size_of(from);
}

}  // namespace shardplan::primitives
