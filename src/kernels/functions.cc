// The element-wise functions. To add one, add a row to kFunctions.
#include <algorithm>
#include <functional>
#include <tuple>

#include "common/fail.h"
#include "kernels/arithmetic.h"
#include "kernels/function.h"
#include "kernels/types.h"
#include "kernels/vectorised.h"

namespace shardplan::kernels {
namespace {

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
constexpr Function unary(std::string_view name, Scalar /*scalar*/) {
  return {name, 1, [](std::span<const DType> dtypes) {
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
constexpr Function binary(std::string_view name, Scalar /*scalar*/) {
  return {name, 2, binary_recipe<Accepts, Lanes, Scalar>};
}

template <FloatOp Op>
std::optional<Recipe> float_recipe(std::span<const DType> dtypes) {
  const DType dtype = dtypes[0];
  if (!is_float(dtype) || dtypes.back() != dtype) return std::nullopt;
  const FloatLoops loops = float_loops(Op, dtype);
  return Recipe{loops.dense, {dtype, dtype}, dtype, dtype, loops.by_rows};
}

template <FloatOp Op>
constexpr Function transcendental(std::string_view name) {
  return {name, 1, float_recipe<Op>};
}

// `Op` on floats, and the scalar function on integers.
template <FloatOp Op, Width Lanes = kNative, class Scalar>
constexpr Function arithmetic(std::string_view name, Scalar /*scalar*/) {
  return {name, 2, [](std::span<const DType> dtypes) {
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

constexpr auto kPower = [](auto base, auto exponent) { return power(base, exponent); };

// Squares and cubes vectorise, so long as no other power is among them.
template <class Base, class Exponent>
void float_powers(const void* const* operands, void* result, int64_t count) {
  constexpr auto kSquareOrCube = [](Base base, Exponent exponent) { return square_or_cube(base, exponent); };
  int others = 0;
  vectorised([&others, count, exponents = static_cast<const Exponent*>(operands[1])] {
    int found = 0;
    for (int64_t i = 0; i < count; ++i) found |= exponents[i] != 2 && exponents[i] != 3 ? 1 : 0;
    others = found;
  });
  if (others == 0)
    return map_elements<decltype(kSquareOrCube), Base, Base, Exponent>(operands, result, count);
  map_elements<decltype(kPower), Base, Base, Exponent>(operands, result, count);
}

// Each operand has its own dtype.
std::optional<Recipe> power_recipe(std::span<const DType> dtypes) {
  return within_domain<is_base, kWidened>(dtypes[0], [&]<class Base>() {
    return within_domain<is_number, kWidened>(dtypes[1], [&]<class Exponent>() {
      Recipe recipe = recipe_of<decltype(kPower), Base, Exponent>(dtypes[0]);
      if constexpr (std::floating_point<Base>) recipe.loop = float_powers<Base, Exponent>;
      return recipe;
    });
  });
}

template <class Bits>
void select_elements(const void* const* operands, void* result, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(operands[0]);
  const auto* if_true = static_cast<const Bits*>(operands[1]);
  const auto* if_false = static_cast<const Bits*>(operands[2]);
  vectorised([=] {
    for (int64_t i = 0; i < count; ++i) {
      // Reading both first leaves no branch in the loop.
      const Bits a = if_true[i];
      const Bits b = if_false[i];
      static_cast<Bits*>(result)[i] = condition[i] != 0 ? a : b;
    }
  });
}

// Where moves bits, so nothing is widened.
std::optional<Recipe> where_recipe(std::span<const DType> dtypes) {
  const DType dtype = dtypes[1];
  if (!is_bool(dtypes[0]) || dtypes[2] != dtype) return std::nullopt;
  const auto loop = with_bits_type(dtype, []<class Bits>() { return &select_elements<Bits>; });
  return Recipe{loop, {DType::kBool, dtype, dtype}, dtype, dtype};
}

constexpr std::array kFunctions = {
    unary<is_number>("Abs", []<class T>(T x) { return x > 0 ? x : kSubtract(T{0}, x); }),
    unary<is_signed>("Neg", kNegate),
    unary<is_number>("Sign", []<class T>(T x) { return is_nan(x) ? x : T(T(x > 0) - T(is_negative(x))); }),
    transcendental<FloatOp::kExp>("Exp"),
    transcendental<FloatOp::kLog>("Log"),
    unary<is_float>("Sqrt", [](auto x) { return std::sqrt(x); }),
    unary<is_float>("Reciprocal", [](auto x) { return 1 / x; }),
    transcendental<FloatOp::kSin>("Sin"),
    transcendental<FloatOp::kCos>("Cos"),
    unary<is_float>("Tan", [](auto x) { return std::tan(x); }),
    unary<is_float>("Asin", [](auto x) { return std::asin(x); }),
    unary<is_float>("Acos", [](auto x) { return std::acos(x); }),
    unary<is_float>("Atan", [](auto x) { return std::atan(x); }),
    unary<is_float>("Sinh", [](auto x) { return std::sinh(x); }),
    unary<is_float>("Cosh", [](auto x) { return std::cosh(x); }),
    transcendental<FloatOp::kTanh>("Tanh"),
    unary<is_float>("Asinh", [](auto x) { return std::asinh(x); }),
    unary<is_float>("Acosh", [](auto x) { return std::acosh(x); }),
    unary<is_float>("Atanh", [](auto x) { return std::atanh(x); }),
    transcendental<FloatOp::kSigmoid>("Sigmoid"),
    transcendental<FloatOp::kErf>("Erf"),
    unary<is_float>("Floor", [](auto x) { return std::floor(x); }),
    unary<is_float>("Ceil", [](auto x) { return std::ceil(x); }),
    unary<is_float>("Round", [](auto x) { return std::rint(x); }),
    unary<is_signed>("Relu", []<class T>(T x) { return kMax(x, T{0}); }),
    transcendental<FloatOp::kSoftplus>("Softplus"),
    unary<is_float>("Softsign", [](auto x) { return x / (1 + std::abs(x)); }),
    unary<is_float>("IsNaN", [](auto x) { return std::isnan(x); }),
    unary<is_float>("IsInf", [](auto x) { return std::isinf(x); }),
    unary<is_bool>("Not", std::logical_not{}),
    unary<is_integer>("BitwiseNot", std::bit_not{}),
    arithmetic<FloatOp::kAdd>("Add", kAdd),
    arithmetic<FloatOp::kSub>("Sub", kSubtract),
    arithmetic<FloatOp::kMul>("Mul", kMultiply),
    arithmetic<FloatOp::kDiv, kWidened>("Div", kDivide),
    Function{"Pow", 2, power_recipe},
    binary<is_number, kWidened>("Mod", kFlooredRemainder),
    binary<is_number, kWidened>("FMod", kTruncatedRemainder),
    binary<is_number>("Max", kMax),
    binary<is_number>("Min", kMin),
    binary<is_bool>("And", std::bit_and{}),
    binary<is_bool>("Or", std::bit_or{}),
    binary<is_bool>("Xor", std::bit_xor{}),
    binary<anything>("Equal", std::equal_to{}),
    binary<is_number>("Less", std::less{}),
    binary<is_number>("LessOrEqual", std::less_equal{}),
    binary<is_number>("Greater", std::greater{}),
    binary<is_number>("GreaterOrEqual", std::greater_equal{}),
    binary<is_integer, kWidened>("ShiftLeft", kShiftLeft),
    binary<is_integer, kWidened>("ShiftRight", kShiftRight),
    binary<is_integer>("BitwiseAnd", std::bit_and{}),
    binary<is_integer>("BitwiseOr", std::bit_or{}),
    binary<is_integer>("BitwiseXor", std::bit_xor{}),
    Function{"Where", 3, where_recipe},
};

}  // namespace

std::span<const std::string_view> function_names() {
  static constexpr auto kNames = [] {
    std::array<std::string_view, kFunctions.size()> names;
    std::ranges::transform(kFunctions, names.begin(), &Function::name);
    return names;
  }();
  return kNames;
}

const Function* find_function(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &Function::name);
  return found != kFunctions.end() ? found : nullptr;
}

int arity(const Function& function) { return function.arity; }

Recipe recipe_for(const Function& function, std::span<const DType> operands) {
  if (std::ssize(operands) != function.arity) {
    fail("{} takes {} operand{}, not {}", function.name, function.arity, function.arity == 1 ? "" : "s",
         operands.size());
  }
  if (const std::optional<Recipe> recipe = function.recipe(operands)) return *recipe;
  std::vector<std::string_view> names;
  for (const DType dtype : operands) names.push_back(name_of(dtype));
  fail("{} does not take {}", function.name, fmt::join(names, " and "));
}

DType result_dtype(const Function& function, std::span<const DType> operands) {
  return recipe_for(function, operands).result;
}

}  // namespace shardplan::kernels
