// What the table of element-wise functions hands to the code that applies and differentiates them.
#pragma once

#include <array>
#include <optional>

#include "kernels/floats.h"
#include "kernels/formula.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {

inline constexpr size_t kMaxArity = 3;

// One function on particular dtypes.
struct Recipe {
  // Dense operands of the dtypes `takes` give a dense result of the dtype `gives`.
  ElementLoop loop;
  std::array<DType, kMaxArity> takes;
  DType gives;
  // What that result is then converted to.
  DType result;
  // If not null, `loop` without spreading out the second operand. Its result needs no conversion.
  RowLoop row_loop = nullptr;
};

// The gradient of one argument.
using Derivative = formula::Term (*)(const formula::Site&);
// For a function that gives no floats, or is flat between its jumps.
inline constexpr Derivative kFlat = nullptr;

struct Function {
  std::string_view name;
  int arity;
  Derivative derivative;
  // Empty if the function does not take these dtypes, of which there are `arity`.
  std::optional<Recipe> (*recipe)(std::span<const DType> operands);
};

// Throws Error, naming the dtypes, if the function does not take them.
Recipe recipe_for(const Function& function, std::span<const DType> operands);

}  // namespace shardplan::kernels
