// The element-wise functions. A row of kFunctions is all there is to one: its name as an op, the dtypes that
// it takes, its value and its derivative.
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numbers>

#include "common/fail.h"
#include "kernels/arithmetic.h"
#include "kernels/function_forms.h"

namespace shardplan::kernels {
namespace {

using formula::Term;
using S = const formula::Site&;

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

Term product_gradient(S s) {
  if (s[0].id != s[1].id) return s.summed(s.g * s[1 - s.index]);
  // A square's gradient is often far smaller than its argument, so that is the one to double.
  return s.index == 0 ? s.g * 2 * s.x : s.zeros();
}

Term quotient_gradient(S s) {
  const Term share = s.g / s[1];
  return s.index == 0 ? s.summed(share) : -s.summed(share * s[0]) / s[1];
}

Term power_gradient(S s) {
  if (s.index == 1) {
    const Term vanishes = call("Equal", s[0], 0);
    const Term flat = call("And", vanishes, call("GreaterOrEqual", s.x, 0));
    return s.summed(s.g * unless(flat, s.y * call("Log", s[0]))).as(s.x);
  }
  if (const std::optional<double> exponent = s.x.emitter.known(s[1].id)) {
    if (*exponent == 0) return s.zeros();
    const Term scaled = s.g * *exponent;
    return scaled * (*exponent == 2 ? s.x : call("Pow", s.x, *exponent - 1));
  }
  const Term exponent = s[1].as(s.x);
  const Term flat = call("Equal", exponent, 0);
  return s.summed(s.g * unless(flat, exponent * call("Pow", s.x, exponent + -1)));
}

// The result is the first argument less a whole multiple of the second.
Term remainder_gradient(S s) {
  return s.index == 0 ? s.summed(s.g) : -s.summed(s.g * call("Round", (s[0] - s.y) / s.x));
}

// Ties share the gradient.
Term extreme_gradient(S s, const char* loses) {
  const Term other = s[1 - s.index], half = s.g * 0.5;
  const Term share = where(call("Equal", s.x, other), half, s.g);
  return s.summed(unless(call(loses, s.x, other), share));
}

// The second argument is a bound, and takes the gradient at a tie.
Term bound_gradient(S s, const char* reaches) {
  const Term is_held = call(reaches, s[0], s[1]);
  return s.summed(s.index == 0 ? unless(is_held, s.g) : where(is_held, s.g, s.g.like(0)));
}

constexpr std::array kFunctions = {
    unary<is_number>(
        "Abs", []<class T>(T x) { return x > 0 ? x : kSubtract(T{0}, x); },
        [](S s) { return s.g * call("Sign", s.x); }),
    unary<is_signed>("Neg", kNegate, [](S s) { return -s.g; }),
    unary<is_number>(
        "Sign", []<class T>(T x) { return is_nan(x) ? x : T(T(x > 0) - T(is_negative(x))); }, kFlat),
    transcendental<FloatOp::kExp>("Exp", [](S s) { return s.g * s.y; }),
    transcendental<FloatOp::kLog>("Log", [](S s) { return s.g / s.x; }),
    unary<is_float>(
        "Sqrt", [](auto x) { return std::sqrt(x); }, [](S s) { return s.g / (s.y * 2); }),
    unary<is_float>(
        "Reciprocal", [](auto x) { return 1 / x; }, [](S s) { return -s.g * s.y * s.y; }),
    transcendental<FloatOp::kSin>("Sin", [](S s) { return s.g * call("Cos", s.x); }),
    transcendental<FloatOp::kCos>("Cos", [](S s) { return s.g * -call("Sin", s.x); }),
    unary<is_float>(
        "Tan", [](auto x) { return std::tan(x); }, [](S s) { return s.g * (square(s.y) + 1); }),
    unary<is_float>(
        "Asin", [](auto x) { return std::asin(x); }, [](S s) { return s.g / call("Sqrt", 1 - square(s.x)); }),
    unary<is_float>(
        "Acos", [](auto x) { return std::acos(x); },
        [](S s) { return s.g / -call("Sqrt", 1 - square(s.x)); }),
    unary<is_float>(
        "Atan", [](auto x) { return std::atan(x); }, [](S s) { return s.g / (square(s.x) + 1); }),
    unary<is_float>(
        "Sinh", [](auto x) { return std::sinh(x); }, [](S s) { return s.g * call("Cosh", s.x); }),
    unary<is_float>(
        "Cosh", [](auto x) { return std::cosh(x); }, [](S s) { return s.g * call("Sinh", s.x); }),
    transcendental<FloatOp::kTanh>("Tanh", [](S s) { return s.g * (1 - square(s.y)); }),
    unary<is_float>(
        "Asinh", [](auto x) { return std::asinh(x); },
        [](S s) { return s.g / call("Sqrt", square(s.x) + 1); }),
    unary<is_float>(
        "Acosh", [](auto x) { return std::acosh(x); },
        [](S s) { return s.g / call("Sqrt", square(s.x) + -1); }),
    unary<is_float>(
        "Atanh", [](auto x) { return std::atanh(x); }, [](S s) { return s.g / (1 - square(s.x)); }),
    transcendental<FloatOp::kSigmoid>("Sigmoid", [](S s) { return s.g * (s.y * (1 - s.y)); }),
    transcendental<FloatOp::kErf>(
        "Erf", [](S s) { return s.g * (call("Exp", -square(s.x)) * (2 * std::numbers::inv_sqrtpi)); }),
    unary<is_float>(
        "Floor", [](auto x) { return std::floor(x); }, kFlat),
    unary<is_float>(
        "Ceil", [](auto x) { return std::ceil(x); }, kFlat),
    unary<is_float>(
        "Round", [](auto x) { return std::rint(x); }, kFlat),
    unary<is_signed>(
        "Relu", []<class T>(T x) { return kMax(x, T{0}); },
        [](S s) { return unless(call("LessOrEqual", s.y, 0), s.g); }),
    transcendental<FloatOp::kSoftplus>("Softplus", [](S s) { return s.g * call("Sigmoid", s.x); }),
    unary<is_float>(
        "Softsign", [](auto x) { return x / (1 + std::abs(x)); },
        [](S s) { return s.g / square(call("Abs", s.x) + 1); }),
    unary<is_float>(
        "IsNaN", [](auto x) { return std::isnan(x); }, kFlat),
    unary<is_float>(
        "IsInf", [](auto x) { return std::isinf(x); }, kFlat),
    unary<is_bool>("Not", std::logical_not{}, kFlat),
    unary<is_integer>("BitwiseNot", std::bit_not{}, kFlat),
    arithmetic<FloatOp::kAdd>("Add", kAdd, [](S s) { return s.summed(s.g); }),
    arithmetic<FloatOp::kSub>("Sub", kSubtract,
                              [](S s) { return s.index == 0 ? s.summed(s.g) : -s.summed(s.g); }),
    arithmetic<FloatOp::kMul>("Mul", kMultiply, product_gradient),
    arithmetic<FloatOp::kDiv, kWidened>("Div", kDivide, quotient_gradient),
    Function{"Pow", 2, power_gradient, power_recipe},
    binary<is_number, kWidened>("Mod", kFlooredRemainder, remainder_gradient),
    binary<is_number, kWidened>("FMod", kTruncatedRemainder, remainder_gradient),
    binary<is_number>("Max", kMax, [](S s) { return extreme_gradient(s, "Less"); }),
    binary<is_number>("Min", kMin, [](S s) { return extreme_gradient(s, "Greater"); }),
    binary<is_number>("ClipBelow", kMax, [](S s) { return bound_gradient(s, "LessOrEqual"); }),
    binary<is_number>("ClipAbove", kMin, [](S s) { return bound_gradient(s, "GreaterOrEqual"); }),
    binary<is_bool>("And", std::bit_and{}, kFlat),
    binary<is_bool>("Or", std::bit_or{}, kFlat),
    binary<is_bool>("Xor", std::bit_xor{}, kFlat),
    binary<anything>("Equal", std::equal_to{}, kFlat),
    binary<is_number>("Less", std::less{}, kFlat),
    binary<is_number>("LessOrEqual", std::less_equal{}, kFlat),
    binary<is_number>("Greater", std::greater{}, kFlat),
    binary<is_number>("GreaterOrEqual", std::greater_equal{}, kFlat),
    binary<is_integer, kWidened>("ShiftLeft", kShiftLeft, kFlat),
    binary<is_integer, kWidened>("ShiftRight", kShiftRight, kFlat),
    binary<is_integer>("BitwiseAnd", std::bit_and{}, kFlat),
    binary<is_integer>("BitwiseOr", std::bit_or{}, kFlat),
    binary<is_integer>("BitwiseXor", std::bit_xor{}, kFlat),
    Function{"Where", 3,
             [](S s) { return s.summed(s.index == 1 ? where(s[0], s.g, s.g.like(0)) : unless(s[0], s.g)); },
             where_recipe},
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
