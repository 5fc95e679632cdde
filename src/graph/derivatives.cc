#include "graph/derivatives.h"

#include <algorithm>
#include <array>
#include <numbers>

namespace shardplan {
namespace {

// A value, so that the rules read as formulas.
struct Term {
  Emitter& emitter;
  int id;

  Term like(double value) const { return {emitter, emitter.constant(value, emitter.dtype(id))}; }
  Term as(Term other) const { return {emitter, emitter.cast(id, emitter.dtype(other.id))}; }
};

Term call(const char* function, Term x) { return {x.emitter, x.emitter.apply(function, {x.id})}; }
Term call(const char* function, Term a, Term b) {
  return {a.emitter, a.emitter.apply(function, {a.id, b.id})};
}
Term call(const char* function, Term a, double b) { return call(function, a, a.like(b)); }
Term where(Term test, Term a, Term b) { return {a.emitter, a.emitter.apply("Where", {test.id, a.id, b.id})}; }
Term unless(Term test, Term x) { return where(test, x.like(0), x); }

// At most one operand of each may emit, since C++ leaves their order open and graphs must not vary.
Term operator-(Term x) { return call("Neg", x); }
Term operator-(Term a, Term b) { return call("Sub", a, b); }
Term operator*(Term a, Term b) { return call("Mul", a, b); }
Term operator/(Term a, Term b) { return call("Div", a, b); }
Term operator+(Term a, double b) { return call("Add", a, b); }
Term operator-(double a, Term b) { return b.like(a) - b; }
Term operator*(Term a, double b) { return call("Mul", a, b); }
Term square(Term x) { return x * x; }

// One argument of one use of a function.
struct Site {
  std::span<const int> arguments;
  size_t index;
  Term x;  // That argument,
  Term y;  // the result,
  Term g;  // and its gradient.

  Term operator[](size_t other) const { return {x.emitter, arguments[other]}; }
  Term summed(Term value) const { return {x.emitter, x.emitter.sum_to(value.id, x.id)}; }
  Term zeros() const { return {x.emitter, -1}; }
};
using S = const Site&;

Term product(S s) {
  if (s[0].id != s[1].id) return s.summed(s.g * s[1 - s.index]);
  // A square's gradient is often far smaller than its argument, so that is the one to double.
  return s.index == 0 ? s.g * 2 * s.x : s.zeros();
}

Term quotient(S s) {
  const Term share = s.g / s[1];
  return s.index == 0 ? s.summed(share) : -s.summed(share * s[0]) / s[1];
}

Term power(S s) {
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
Term remainder(S s) {
  return s.index == 0 ? s.summed(s.g) : -s.summed(s.g * call("Round", (s[0] - s.y) / s.x));
}

// Ties share the gradient.
Term extreme(S s, const char* loses) {
  const Term other = s[1 - s.index], half = s.g * 0.5;
  const Term share = where(call("Equal", s.x, other), half, s.g);
  return s.summed(unless(call(loses, s.x, other), share));
}

struct Rule {
  std::string_view function;
  Term (*gradient)(S);
};

constexpr std::array kRules = {
    Rule{"Abs", [](S s) { return s.g * call("Sign", s.x); }},
    Rule{"Neg", [](S s) { return -s.g; }},
    Rule{"Exp", [](S s) { return s.g * s.y; }},
    Rule{"Log", [](S s) { return s.g / s.x; }},
    Rule{"Sqrt", [](S s) { return s.g / (s.y * 2); }},
    Rule{"Reciprocal", [](S s) { return -s.g * s.y * s.y; }},
    Rule{"Sin", [](S s) { return s.g * call("Cos", s.x); }},
    Rule{"Cos", [](S s) { return s.g * -call("Sin", s.x); }},
    Rule{"Tan", [](S s) { return s.g * (square(s.y) + 1); }},
    Rule{"Asin", [](S s) { return s.g / call("Sqrt", 1 - square(s.x)); }},
    Rule{"Acos", [](S s) { return s.g / -call("Sqrt", 1 - square(s.x)); }},
    Rule{"Atan", [](S s) { return s.g / (square(s.x) + 1); }},
    Rule{"Sinh", [](S s) { return s.g * call("Cosh", s.x); }},
    Rule{"Cosh", [](S s) { return s.g * call("Sinh", s.x); }},
    Rule{"Tanh", [](S s) { return s.g * (1 - square(s.y)); }},
    Rule{"Asinh", [](S s) { return s.g / call("Sqrt", square(s.x) + 1); }},
    Rule{"Acosh", [](S s) { return s.g / call("Sqrt", square(s.x) + -1); }},
    Rule{"Atanh", [](S s) { return s.g / (1 - square(s.x)); }},
    Rule{"Sigmoid", [](S s) { return s.g * (s.y * (1 - s.y)); }},
    Rule{"Erf", [](S s) { return s.g * (call("Exp", -square(s.x)) * (2 * std::numbers::inv_sqrtpi)); }},
    Rule{"Relu", [](S s) { return unless(call("LessOrEqual", s.y, 0), s.g); }},
    Rule{"Softplus", [](S s) { return s.g * call("Sigmoid", s.x); }},
    Rule{"Softsign", [](S s) { return s.g / square(call("Abs", s.x) + 1); }},
    Rule{"Add", [](S s) { return s.summed(s.g); }},
    Rule{"Sub", [](S s) { return s.index == 0 ? s.summed(s.g) : -s.summed(s.g); }},
    Rule{"Mul", product},
    Rule{"Div", quotient},
    Rule{"Pow", power},
    Rule{"Mod", remainder},
    Rule{"FMod", remainder},
    Rule{"Max", [](S s) { return extreme(s, "Less"); }},
    Rule{"Min", [](S s) { return extreme(s, "Greater"); }},
    Rule{"Where",
         [](S s) { return s.summed(s.index == 1 ? where(s[0], s.g, s.g.like(0)) : unless(s[0], s.g)); }},
};

}  // namespace

bool has_derivative(std::string_view function) {
  return std::ranges::count(kRules, function, &Rule::function) > 0;
}

int pull_back(Emitter& emitter, std::string_view function, std::span<const int> arguments, size_t index,
              int result, int gradient) {
  const auto* rule = std::ranges::find(kRules, function, &Rule::function);
  if (rule == kRules.end()) return -1;
  return rule
      ->gradient({arguments, index, {emitter, arguments[index]}, {emitter, result}, {emitter, gradient}})
      .id;
}

}  // namespace shardplan
