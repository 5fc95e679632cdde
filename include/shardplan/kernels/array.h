#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "shardplan/layout/dtype.h"
#include "shardplan/layout/shape.h"

namespace shardplan {

// A dense row-major tensor that owns its memory. A bool is one byte, 0 or 1.
class Array {
 public:
  Array() = default;
  // The elements start out undefined.
  Array(DType dtype, Shape shape);
  // Each value is converted to `dtype` as Cast does.
  static Array of(DType dtype, Shape shape, const std::vector<double>& values);
  static Array of_integers(DType dtype, Shape shape, const std::vector<int64_t>& values);
  // Over someone else's memory, which must outlive it and be aligned for one element.
  static const Array over(DType dtype, Shape shape, const std::byte* memory);

  Array clone() const;
  // Same elements, another shape.
  void reshape(Shape shape);
  // The elements from `first` on in another shape, without a copy. It must not outlive this array.
  const Array view(Shape shape, int64_t first = 0) const;

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return size_; }
  int64_t byte_size() const { return size_ * size_of(dtype_); }

  std::byte* bytes() { return memory_.get(); }
  const std::byte* bytes() const { return memory_.get(); }
  template <class T>
  T* data() {
    return reinterpret_cast<T*>(bytes());
  }
  template <class T>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes());
  }

  std::vector<double> to_doubles() const;
  std::vector<int64_t> to_integers() const;

 private:
  struct Release {
    bool is_borrowed;
    void operator()(std::byte* memory) const;
  };

  DType dtype_ = DType::kFloat32;
  Shape shape_ = {0};
  int64_t size_ = 0;
  std::unique_ptr<std::byte, Release> memory_;
};

}  // namespace shardplan
