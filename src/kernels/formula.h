// What the derivatives of the element-wise functions are written with, so that they read as formulas.
#pragma once

#include "kernels/derivative.h"

namespace shardplan::kernels::formula {

// A value of an emitter's.
struct Term {
  Emitter& emitter;
  int id;

  Term like(double value) const { return {emitter, emitter.constant(value, emitter.dtype(id))}; }
  Term as(Term other) const { return {emitter, emitter.cast(id, emitter.dtype(other.id))}; }
};

Term call(const char* function, Term x);
Term call(const char* function, Term a, Term b);
Term where(Term test, Term a, Term b);
inline Term call(const char* function, Term a, double b) { return call(function, a, a.like(b)); }
inline Term unless(Term test, Term x) { return where(test, x.like(0), x); }

// At most one operand of each may emit, since C++ leaves their order open and graphs must not vary.
inline Term operator-(Term x) { return call("Neg", x); }
inline Term operator-(Term a, Term b) { return call("Sub", a, b); }
inline Term operator*(Term a, Term b) { return call("Mul", a, b); }
inline Term operator/(Term a, Term b) { return call("Div", a, b); }
inline Term operator+(Term a, double b) { return call("Add", a, b); }
inline Term operator-(double a, Term b) { return b.like(a) - b; }
inline Term operator*(Term a, double b) { return call("Mul", a, b); }
inline Term square(Term x) { return x * x; }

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

}  // namespace shardplan::kernels::formula
