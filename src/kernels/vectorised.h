// Plain loops that the compiler vectorises, for the processor that they turn out to run on.
#pragma once

#include <hwy/detect_compiler_arch.h>

#include <cstdint>

namespace shardplan::kernels {

// Whether Highway has chosen AVX2 or better.
bool uses_avx2();

#if HWY_ARCH_X86
template <class Body>
[[gnu::flatten, gnu::target("avx2,bmi,bmi2")]] auto run_with_avx2(Body body) {
  return body();
}
#endif

// Calls body(), which is compiled once for the baseline and once for AVX2. The body is copied, so
// what it captures by value is safe from its own stores and can stay in registers.
template <class Body>
auto vectorised(Body body) {
#if HWY_ARCH_X86
  if (uses_avx2()) return run_with_avx2(body);
#endif
  return body();
}

// Compilers turn loops over very short rows into shuffles, if they know the width. Calls the lambda
// action<Width>() for such a width, and returns whether it did.
template <class Action>
bool with_tiny_width(int64_t width, const Action& action) {
  if (width == 2) action.template operator()<2>();
  if (width == 3) action.template operator()<3>();
  if (width == 4) action.template operator()<4>();
  return width >= 2 && width <= 4;
}

}  // namespace shardplan::kernels
