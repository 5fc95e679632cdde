// Any contraction is a batch of matrix products, between transpositions.
#include <Eigen/Core>
#include <algorithm>

#include "kernels/convert.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

using Labels = std::span<const int64_t>;

bool contains(Labels labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

int64_t position(Labels labels, int64_t label) { return std::ranges::find(labels, label) - labels.begin(); }

// Dimensions that act as one.
struct Group {
  std::vector<int64_t> labels;
  Shape shape;

  void add(int64_t label, int64_t extent) {
    labels.push_back(label);
    shape.push_back(extent);
  }
  int64_t size() const { return element_count(shape); }
};

Group join(const Group& first, const Group& second, const Group& third) {
  Group joined;
  joined.labels.reserve(first.labels.size() + second.labels.size() + third.labels.size());
  joined.shape.reserve(joined.labels.capacity());
  for (const Group* group : {&first, &second, &third}) {
    for (size_t i = 0; i < group->labels.size(); ++i) joined.add(group->labels[i], group->shape[i]);
  }
  return joined;
}

// Transposes and converts. `out` is shaped as its labels say.
void rearrange(const Array& in, Labels in_labels, Array& out, Labels out_labels) {
  if (std::ranges::equal(in_labels, out_labels)) return cast(in, out);
  std::vector<int64_t> order;
  for (const int64_t label : out_labels) order.push_back(position(in_labels, label));
  if (in.dtype() == out.dtype()) return transpose(in, order, out);
  transpose(converted(in, out.dtype()), order, out);
}

// An array of `dtype` laid out as `wanted`, or nothing if `array` is that already.
std::optional<Array> stand_in(const Array& array, Labels labels, const Group& wanted, DType dtype) {
  if (array.dtype() == dtype && std::ranges::equal(labels, wanted.labels)) return std::nullopt;
  return Array(dtype, wanted.shape);
}

struct Sizes {
  int64_t batch;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

template <std::floating_point T>
void multiply(const T* a, const T* b, T* out, const Sizes& n) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  Eigen::Map<Matrix>(out, n.rows, n.columns).noalias() =
      Eigen::Map<const Matrix>(a, n.rows, n.depth) * Eigen::Map<const Matrix>(b, n.depth, n.columns);
}

void multiply(const uint64_t* a, const uint64_t* b, uint64_t* out, const Sizes n) {
  for (int64_t row = 0; row < n.rows; ++row, out += n.columns) {
    std::fill_n(out, n.columns, 0);
    for (int64_t k = 0; k < n.depth; ++k) {
      const uint64_t factor = a[row * n.depth + k];
      for (int64_t column = 0; column < n.columns; ++column)
        out[column] += factor * b[k * n.columns + column];
    }
  }
}

void multiply_batch(const Array& a, const Array& b, Array& out, const Sizes& n) {
  with_compute_type(out.dtype(), [&]<class Compute>() {
    // Signed integers wrap to the same bits as unsigned ones.
    using T = std::conditional_t<std::floating_point<Compute>, Compute, uint64_t>;
    for (int64_t i = 0; i < n.batch; ++i) {
      multiply(a.data<T>() + i * n.rows * n.depth, b.data<T>() + i * n.depth * n.columns,
               out.data<T>() + i * n.rows * n.columns, n);
    }
  });
}

}  // namespace

void contract(const Array& a, Labels a_labels, const Array& b, Labels b_labels, Labels out_labels,
              Array& out) {
  if (a.size() == 0 || b.size() == 0) return fill_identity(Merge::kSum, out);
  Group batch;
  Group rows;
  Group columns;
  Group depth;
  for (size_t dim = 0; dim < out_labels.size(); ++dim) {
    const int64_t label = out_labels[dim];
    Group& group = !contains(b_labels, label) ? rows : !contains(a_labels, label) ? columns : batch;
    group.add(label, out.shape()[dim]);
  }
  for (size_t dim = 0; dim < a_labels.size(); ++dim) {
    if (!contains(out_labels, a_labels[dim])) depth.add(a_labels[dim], a.shape()[dim]);
  }

  const DType dtype = out.dtype() == DType::kBool ? DType::kUInt64 : compute_dtype(out.dtype());
  const Group left_dims = join(batch, rows, depth);
  const Group right_dims = join(batch, depth, columns);
  const Group product_dims = join(batch, rows, columns);
  std::optional<Array> left = stand_in(a, a_labels, left_dims, dtype);
  std::optional<Array> right = stand_in(b, b_labels, right_dims, dtype);
  std::optional<Array> product = stand_in(out, out_labels, product_dims, dtype);

  if (left) rearrange(a, a_labels, *left, left_dims.labels);
  if (right) rearrange(b, b_labels, *right, right_dims.labels);
  multiply_batch(left ? *left : a, right ? *right : b, product ? *product : out,
                 {batch.size(), rows.size(), depth.size(), columns.size()});
  if (product) rearrange(*product, product_dims.labels, out, out_labels);
}

}  // namespace shardplan::kernels
