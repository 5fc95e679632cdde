#include "executor/total.h"

#include "kernels/convert.h"

namespace shardplan {

Total::Total(const Elements& elements, Merge merge, std::byte* into, int64_t count)
    : elements_(elements), merge_(merge), into_(into), count_(count) {
  if (merge < Merge::kMax && (elements.dtype == DType::kFloat16 || elements.dtype == DType::kBFloat16))
    wide_ = widened(into);
}

Array Total::widened(const std::byte* part) const {
  return kernels::converted(Array::over(*elements_.dtype, {count_}, part), DType::kFloat32);
}

void Total::add(const std::byte* part) {
  if (!wide_) return elements_.merge(merge_, part, into_, count_);
  kernels::merge_into(merge_, DType::kFloat32, widened(part).bytes(), wide_->bytes(), count_);
}

void Total::finish() {
  if (wide_) kernels::convert(DType::kFloat32, wide_->bytes(), *elements_.dtype, into_, count_);
}

}  // namespace shardplan
