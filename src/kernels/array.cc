#include "shardplan/kernels/array.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "common/fail.h"
#include "kernels/convert.h"

namespace shardplan {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
// Below this size, glibc's malloc hands back freed memory, whose pages are already there. Asking it for an
// alignment would defeat that.
constexpr size_t kNeverReused = size_t{32} << 20;

// Faulting in a large buffer 4 KB at a time takes several times longer than filling it.
void ask_for_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  // Only advice, so a refusal is no error.
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr) madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

std::byte* allocate(size_t bytes) {
  void* memory = bytes < kNeverReused
                     ? std::malloc(std::max<size_t>(bytes, 1))
                     : std::aligned_alloc(kHugePage, (bytes + kHugePage - 1) / kHugePage * kHugePage);
  if (memory == nullptr) throw Failure(fmt::format("out of memory for an array of {} bytes", bytes));
  if (bytes >= 2 * kHugePage) ask_for_huge_pages(memory, bytes);
  return static_cast<std::byte*>(memory);
}

template <class T>
Array from_values(DType dtype, Shape shape, const std::vector<T>& values) {
  if (element_count(shape) != std::ssize(values)) {
    fail("{} values do not fill shape {}", values.size(), to_string(shape));
  }
  Array array(dtype, std::move(shape));
  kernels::convert(kernels::dtype_of<T>(), values.data(), dtype, array.bytes(), array.size());
  return array;
}

template <class T>
std::vector<T> to_values(const Array& array) {
  std::vector<T> values(array.size());
  kernels::convert(array.dtype(), array.bytes(), kernels::dtype_of<T>(), values.data(), array.size());
  return values;
}

}  // namespace

void Array::Release::operator()(std::byte* memory) const {
  if (!is_borrowed) std::free(memory);
}

Array::Array(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      memory_(allocate(checked_multiply(size_, size_of(dtype)))) {}

Array Array::of(DType dtype, Shape shape, const std::vector<double>& values) {
  return from_values(dtype, std::move(shape), values);
}

Array Array::of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values) {
  return from_values(dtype, std::move(shape), values);
}

Array Array::clone() const { return kernels::converted(*this, dtype_); }

const Array Array::view(Shape shape, int64_t first) const {
  Array borrowed;
  borrowed.dtype_ = dtype_;
  borrowed.size_ = element_count(shape);
  if (first < 0 || borrowed.size_ > size_ - first)
    fail("{} does not fit within {}", to_string(shape), to_string(shape_));
  borrowed.shape_ = std::move(shape);
  borrowed.memory_ = {memory_.get() + first * size_of(dtype_), Release{true}};
  return borrowed;
}

void Array::reshape(Shape shape) {
  if (element_count(shape) != size_) fail("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  shape_ = std::move(shape);
}

std::vector<double> Array::to_doubles() const { return to_values<double>(*this); }

std::vector<int64_t> Array::to_integers() const { return to_values<int64_t>(*this); }

}  // namespace shardplan
