#include "shardplan/kernels/array.h"

#include "common/fail.h"
#include "kernels/convert.h"
#include "kernels/memory.h"

namespace shardplan {
namespace {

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
  if (!is_borrowed) kernels::release(memory);
}

Array::Array(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      memory_(kernels::allocate(checked_multiply(size_, size_of(dtype)))) {}

Array Array::of(DType dtype, Shape shape, const std::vector<double>& values) {
  return from_values(dtype, std::move(shape), values);
}

Array Array::of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values) {
  return from_values(dtype, std::move(shape), values);
}

const Array Array::over(DType dtype, Shape shape, const std::byte* memory) {
  Array borrowed;
  borrowed.dtype_ = dtype;
  borrowed.size_ = element_count(shape);
  borrowed.shape_ = std::move(shape);
  borrowed.memory_ = {const_cast<std::byte*>(memory), Release{true}};
  return borrowed;
}

Array Array::clone() const { return kernels::converted(*this, dtype_); }

const Array Array::view(Shape shape, int64_t first) const {
  if (first < 0 || element_count(shape) > size_ - first)
    fail("{} does not fit within {}", to_string(shape), to_string(shape_));
  return over(dtype_, std::move(shape), bytes() + first * size_of(dtype_));
}

void Array::reshape(Shape shape) {
  if (element_count(shape) != size_) fail("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  shape_ = std::move(shape);
}

std::vector<double> Array::to_doubles() const { return to_values<double>(*this); }

std::vector<int64_t> Array::to_integers() const { return to_values<int64_t>(*this); }

}  // namespace shardplan
