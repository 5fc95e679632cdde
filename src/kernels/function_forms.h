// The forms that a row of the table of functions takes. Each makes loops for every dtype from a scalar
// function.
#pragma once

#include <algorithm>
#include <tuple>

#include "kernels/function.h"
#include "kernels/types.h"
#include "kernels/vectorised.h"

namespace shardplan::kernels {

// Sets of dtypes. One that holds a dtype must hold its compute dtype too.
using Domain = bool (*)(DType);
constexpr bool anything(DType /*dtype*/) { return true; }
constexpr bool is_bool(DType dtype) { return dtype == DType::kBool; }
constexpr bool is_number(DType dtype) { return !is_bool(dtype); }
constexpr bool is_base(DType dtype) {
  return is_float(dtype) || dtype == DType::kInt32 || dtype == DType::kInt64;
}

// Whether narrow integers keep their width. Widening saves code where a function has no vector form anyway.
enum Width { kNative, kWidened };

template <class Scalar, class Result, class A, class B = void>
void map_elements(const void* const* operands, void* result, int64_t count) {
  vectorised([=] {
    const auto* a = static_cast<const Stored<A>*>(operands[0]);
    auto* out = static_cast<Stored<Result>*>(result);
    if constexpr (std::is_void_v<B>) {
      std::transform(a, a + count, out, Scalar{});
    } else {
      std::transform(a, a + count, static_cast<const Stored<B>*>(operands[1]), out, Scalar{});
    }
  });
}

template <class Scalar, class T>
void map_rows(const void* const* operands, void* result, int64_t rows, int64_t width) {
  vectorised([=, a = static_cast<const T*>(operands[0]), column = static_cast<const T*>(operands[1])] {
    for (int64_t row = 0; row < rows; ++row) {
      std::transform(a + row * width, a + (row + 1) * width, static_cast<T*>(result) + row * width,
                     [b = column[row]](T x) { return Scalar{}(x, b); });
    }
  });
}

// The result is bool if the scalar function says so, and otherwise has the dtype of the first operand.
template <class Scalar, class... Operands>
Recipe recipe_of(DType first) {
  using First = std::tuple_element_t<0, std::tuple<Operands...>>;
  using Result = std::conditional_t<std::is_same_v<decltype(Scalar{}(Operands{}...)), bool>, bool, First>;
  constexpr DType kGives = dtype_of<Result>();
  return {map_elements<Scalar, Result, Operands...>,
          {dtype_of<Operands>()...},
          kGives,
          is_bool(kGives) ? kGives : first};
}

// Calls `make` with the type in which `dtype` is computed, and compiles it only for types within the domain.
template <Domain Accepts, Width Lanes, class Make>
std::optional<Recipe> within_domain(DType dtype, const Make& make) {
  if (!Accepts(dtype)) return std::nullopt;
  const auto make_if_accepted = [&]<class T>() -> std::optional<Recipe> {
    if constexpr (Accepts(dtype_of<T>())) return make.template operator()<T>();
    return std::nullopt;
  };
  if constexpr (Lanes == kNative) {
    return with_native_type(dtype, make_if_accepted);
  } else {
    return with_compute_type(dtype, make_if_accepted);
  }
}

template <Domain Accepts, class Scalar>
constexpr Function unary(std::string_view name, Scalar /*scalar*/, Derivative derivative) {
  return {name, 1, derivative, [](std::span<const DType> dtypes) {
            return within_domain<Accepts, kNative>(
                dtypes[0], [&]<class T>() { return recipe_of<Scalar, T>(dtypes[0]); });
          }};
}

// Both operands have one dtype.
template <Domain Accepts, Width Lanes, class Scalar>
std::optional<Recipe> binary_recipe(std::span<const DType> dtypes) {
  if (dtypes[0] != dtypes[1]) return std::nullopt;
  return within_domain<Accepts, Lanes>(dtypes[0],
                                       [&]<class T>() { return recipe_of<Scalar, T, T>(dtypes[0]); });
}

template <Domain Accepts, Width Lanes = kNative, class Scalar>
constexpr Function binary(std::string_view name, Scalar /*scalar*/, Derivative derivative) {
  return {name, 2, derivative, binary_recipe<Accepts, Lanes, Scalar>};
}

template <FloatOp Op>
std::optional<Recipe> float_recipe(std::span<const DType> dtypes) {
  const DType dtype = dtypes[0];
  if (!is_float(dtype) || dtypes.back() != dtype) return std::nullopt;
  const FloatLoops loops = float_loops(Op, dtype);
  return Recipe{loops.dense, {dtype, dtype}, dtype, dtype, loops.by_rows};
}

template <FloatOp Op>
constexpr Function transcendental(std::string_view name, Derivative derivative) {
  return {name, 1, derivative, float_recipe<Op>};
}

// `Op` on floats, and the scalar function on integers.
template <FloatOp Op, Width Lanes = kNative, class Scalar>
constexpr Function arithmetic(std::string_view name, Scalar /*scalar*/, Derivative derivative) {
  return {name, 2, derivative, [](std::span<const DType> dtypes) {
            if (is_float(dtypes[0])) return float_recipe<Op>(dtypes);
            std::optional<Recipe> recipe = binary_recipe<is_integer, Lanes, Scalar>(dtypes);
            if constexpr (Lanes == kNative) {
              // Arithmetic that wraps is the same with and without a sign.
              if (recipe)
                recipe->row_loop =
                    with_bits_type(dtypes[0], []<class Bits>() -> RowLoop { return map_rows<Scalar, Bits>; });
            }
            return recipe;
          }};
}

}  // namespace shardplan::kernels
