// The element-wise functions. To add one, add a row to kFunctions.
#include <algorithm>
#include <functional>

#include "common/fail.h"
#include "kernels/arithmetic.h"
#include "kernels/function.h"
#include "kernels/types.h"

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

template <class Scalar, class Result, class A, class B = void>
void map_elements(const void* const* operands, void* result, int64_t count) {
  const auto* a = static_cast<const A*>(operands[0]);
  if constexpr (std::is_void_v<B>) {
    std::transform(a, a + count, static_cast<Result*>(result), Scalar{});
  } else {
    std::transform(a, a + count, static_cast<const B*>(operands[1]), static_cast<Result*>(result), Scalar{});
  }
}

// The result is bool if the scalar function says so, and otherwise has the dtype of the first operand.
template <class Scalar, class... Operands>
Recipe recipe_of(DType first) {
  using Result = decltype(Scalar{}(Operands{}...));
  constexpr DType kGives = dtype_of<Result>();
  return {map_elements<Scalar, Result, Operands...>,
          {dtype_of<Operands>()...},
          kGives,
          is_bool(kGives) ? kGives : first};
}

// Calls `make` with the compute type of `dtype`, and compiles it only for types within the domain.
template <Domain Accepts, class Make>
std::optional<Recipe> within_domain(DType dtype, const Make& make) {
  if (!Accepts(dtype)) return std::nullopt;
  return with_compute_type(dtype, [&]<class T>() -> std::optional<Recipe> {
    if constexpr (Accepts(dtype_of<T>())) return make.template operator()<T>();
    return std::nullopt;
  });
}

template <Domain Accepts, class Scalar>
constexpr Function unary(std::string_view name, Scalar /*scalar*/) {
  return {name, 1, [](std::span<const DType> dtypes) {
            return within_domain<Accepts>(dtypes[0],
                                          [&]<class T>() { return recipe_of<Scalar, T>(dtypes[0]); });
          }};
}

// Both operands have one dtype.
template <Domain Accepts, class Scalar>
constexpr Function binary(std::string_view name, Scalar /*scalar*/) {
  return {name, 2, [](std::span<const DType> dtypes) -> std::optional<Recipe> {
            if (dtypes[0] != dtypes[1]) return std::nullopt;
            return within_domain<Accepts>(dtypes[0],
                                          [&]<class T>() { return recipe_of<Scalar, T, T>(dtypes[0]); });
          }};
}

// Each operand has its own dtype.
template <Domain AcceptsFirst, Domain AcceptsSecond, class Scalar>
constexpr Function mixed(std::string_view name, Scalar /*scalar*/) {
  return {name, 2, [](std::span<const DType> dtypes) {
            return within_domain<AcceptsFirst>(dtypes[0], [&]<class A>() {
              return within_domain<AcceptsSecond>(
                  dtypes[1], [&]<class B>() { return recipe_of<Scalar, A, B>(dtypes[0]); });
            });
          }};
}

template <class Bits>
void select_elements(const void* const* operands, void* result, int64_t count) {
  const auto* condition = static_cast<const uint8_t*>(operands[0]);
  const auto* if_true = static_cast<const Bits*>(operands[1]);
  const auto* if_false = static_cast<const Bits*>(operands[2]);
  for (int64_t i = 0; i < count; ++i) {
    // Reading both first leaves no branch in the loop.
    const Bits a = if_true[i];
    const Bits b = if_false[i];
    static_cast<Bits*>(result)[i] = condition[i] != 0 ? a : b;
  }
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
    unary<is_float>("Exp", [](auto x) { return std::exp(x); }),
    unary<is_float>("Log", [](auto x) { return std::log(x); }),
    unary<is_float>("Sqrt", [](auto x) { return std::sqrt(x); }),
    unary<is_float>("Reciprocal", [](auto x) { return 1 / x; }),
    unary<is_float>("Sin", [](auto x) { return std::sin(x); }),
    unary<is_float>("Cos", [](auto x) { return std::cos(x); }),
    unary<is_float>("Tan", [](auto x) { return std::tan(x); }),
    unary<is_float>("Asin", [](auto x) { return std::asin(x); }),
    unary<is_float>("Acos", [](auto x) { return std::acos(x); }),
    unary<is_float>("Atan", [](auto x) { return std::atan(x); }),
    unary<is_float>("Sinh", [](auto x) { return std::sinh(x); }),
    unary<is_float>("Cosh", [](auto x) { return std::cosh(x); }),
    unary<is_float>("Tanh", [](auto x) { return std::tanh(x); }),
    unary<is_float>("Asinh", [](auto x) { return std::asinh(x); }),
    unary<is_float>("Acosh", [](auto x) { return std::acosh(x); }),
    unary<is_float>("Atanh", [](auto x) { return std::atanh(x); }),
    unary<is_float>("Sigmoid", [](auto x) { return 1 / (1 + std::exp(-x)); }),
    unary<is_float>("Erf", [](auto x) { return std::erf(x); }),
    unary<is_float>("Floor", [](auto x) { return std::floor(x); }),
    unary<is_float>("Ceil", [](auto x) { return std::ceil(x); }),
    unary<is_float>("Round", [](auto x) { return std::rint(x); }),
    unary<is_signed>("Relu", []<class T>(T x) { return kMax(x, T{0}); }),
    // log(1 + exp(x)), in a form that does not overflow.
    unary<is_float>("Softplus",
                    []<class T>(T x) { return kMax(x, T{0}) + std::log1p(std::exp(-std::abs(x))); }),
    unary<is_float>("Softsign", [](auto x) { return x / (1 + std::abs(x)); }),
    unary<is_float>("IsNaN", [](auto x) { return std::isnan(x); }),
    unary<is_float>("IsInf", [](auto x) { return std::isinf(x); }),
    unary<is_bool>("Not", std::logical_not{}),
    unary<is_integer>("BitwiseNot", std::bit_not{}),
    binary<is_number>("Add", kAdd),
    binary<is_number>("Sub", kSubtract),
    binary<is_number>("Mul", kMultiply),
    binary<is_number>("Div", kDivide),
    mixed<is_base, is_number>("Pow", [](auto base, auto exponent) { return power(base, exponent); }),
    binary<is_number>("Mod", kFlooredRemainder),
    binary<is_number>("FMod", kTruncatedRemainder),
    binary<is_number>("Max", kMax),
    binary<is_number>("Min", kMin),
    binary<is_bool>("And", std::bit_and<bool>{}),
    binary<is_bool>("Or", std::bit_or<bool>{}),
    binary<is_bool>("Xor", std::bit_xor<bool>{}),
    binary<anything>("Equal", std::equal_to{}),
    binary<is_number>("Less", std::less{}),
    binary<is_number>("LessOrEqual", std::less_equal{}),
    binary<is_number>("Greater", std::greater{}),
    binary<is_number>("GreaterOrEqual", std::greater_equal{}),
    binary<is_integer>("ShiftLeft", kShiftLeft),
    binary<is_integer>("ShiftRight", kShiftRight),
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
