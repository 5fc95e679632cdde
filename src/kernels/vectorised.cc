#include "kernels/vectorised.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/vectorised.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

namespace shardplan::kernels::HWY_NAMESPACE {

bool has_avx2() { return HWY_TARGET <= HWY_AVX2; }

}  // namespace shardplan::kernels::HWY_NAMESPACE

#if HWY_ONCE
namespace shardplan::kernels {

HWY_EXPORT(has_avx2);

bool uses_avx2() { return HWY_DYNAMIC_DISPATCH(has_avx2)(); }

}  // namespace shardplan::kernels
#endif
