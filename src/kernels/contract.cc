// Any contraction is a batch of matrix products. An input is copied whole only if strides cannot describe its
// matrices. One of a narrow dtype is widened a tile at a time.
#include <algorithm>

#include "common/parallel.h"
#include "kernels/convert.h"
#include "kernels/loops.h"
#include "kernels/matrix_product.h"
#include "shardplan/kernels/kernels.h"

namespace shardplan::kernels {
namespace {

using Labels = std::span<const int64_t>;

// A larger product is cut into tiles for the threads to share. The cuts depend on its shape alone, so that
// its rounding is the same on any number of threads.
constexpr int64_t kLongestSide = 512;
// Smaller products go to a thread in runs of about so many multiplications.
constexpr int64_t kTaskSize = 1 << 22;

bool contains(Labels labels, int64_t label) { return std::ranges::find(labels, label) != labels.end(); }

int64_t position(Labels labels, int64_t label) { return std::ranges::find(labels, label) - labels.begin(); }

// Dimensions that act as one. None has extent 1.
struct Group {
  std::vector<int64_t> labels;
  Shape shape;

  void add(int64_t label, int64_t extent) {
    if (extent == 1) return;
    labels.push_back(label);
    shape.push_back(extent);
  }
  int64_t size() const { return element_count(shape); }
};

// Where an array's matrices lie.
struct Matrices {
  Shape batch_strides;
  MatrixStrides strides;
};

// An operand as a batch of matrices: where it is if it can be, or else in a dense stand-in.
class ProductOperand {
 public:
  ProductOperand(const Array& array, Labels labels, const Group& batch, const Group& rows,
                 const Group& columns, DType dtype)
      : labels_(labels), own_strides_(row_major_strides(array.shape())) {
    const std::optional<int64_t> row = stride_of(rows), column = stride_of(columns);
    if (array.dtype() == dtype && row && column && std::min(*row, *column) <= 1) {
      matrices_ = {strides_of(batch), {*row, *column}};
      return;
    }
    for (const Group* group : {&batch, &rows, &columns}) {
      for (size_t i = 0; i < group->labels.size(); ++i) dense_.add(group->labels[i], group->shape[i]);
    }
    stand_in_.emplace(dtype, dense_.shape);
    matrices_ = {row_major_strides(dense_.shape), {columns.size(), 1}};
    matrices_.batch_strides.resize(batch.labels.size());
  }

  const Matrices& matrices() const { return matrices_; }

  const std::byte* read(const Array& array) {
    if (!stand_in_) return array.bytes();
    copy_box(array.bytes(), strides_of(dense_), stand_in_->bytes(), row_major_strides(dense_.shape),
             dense_.shape, size_of(array.dtype()));
    return stand_in_->bytes();
  }

  std::byte* room(Array& array) { return stand_in_ ? stand_in_->bytes() : array.bytes(); }

  void write_back(Array& array) const {
    if (!stand_in_) return;
    copy_box(viewed_as(*stand_in_, array.dtype()).bytes(), row_major_strides(dense_.shape), array.bytes(),
             strides_of(dense_), dense_.shape, size_of(array.dtype()));
  }

 private:
  Shape strides_of(const Group& group) const {
    Shape strides;
    strides.reserve(group.labels.size());
    for (const int64_t label : group.labels) strides.push_back(own_strides_[position(labels_, label)]);
    return strides;
  }

  // The one stride that steps through the group, if there is one. That of an empty group is 0.
  std::optional<int64_t> stride_of(const Group& group) const {
    const Shape strides = strides_of(group);
    for (size_t i = 1; i < strides.size(); ++i) {
      if (strides[i - 1] != strides[i] * group.shape[i]) return std::nullopt;
    }
    return strides.empty() ? 0 : strides.back();
  }

  Labels labels_;
  Shape own_strides_;
  Matrices matrices_;
  Group dense_;
  std::optional<Array> stand_in_;
};

// The side of the fewest even tiles, in whole vectors.
int64_t tile_side(int64_t extent) {
  constexpr int64_t kVector = 16;
  return std::min(extent, ceil_div(ceil_div(extent, ceil_div(extent, kLongestSide)), kVector) * kVector);
}

// An input's elements, in its own dtype.
struct Elements {
  DType dtype;
  const std::byte* bytes;
};

// Gives one thread the tiles of an input in the dtype of the product.
class Tiles {
 public:
  Tiles(Elements input, MatrixStrides strides, DType dtype)
      : input_(input), strides_(strides), dtype_(dtype) {}

  // The tile that starts at element `first`. Sets `strides` to its own.
  const std::byte* read(int64_t first, int64_t rows, int64_t columns, MatrixStrides& strides) {
    const int64_t narrow = size_of(input_.dtype), wide = size_of(dtype_);
    const std::byte* from = input_.bytes + first * narrow;
    if (input_.dtype == dtype_) return from;
    if (widened_.size() < rows * columns) widened_ = Array(dtype_, {rows * columns});
    // A vector may have a stride, and is then many lines of one element.
    const bool by_rows = strides_.column == 1 || (columns == 1 && strides_.row != 1);
    strides = by_rows ? MatrixStrides{columns, 1} : MatrixStrides{1, rows};
    const int64_t pitch = by_rows ? strides_.row : strides_.column, line = by_rows ? columns : rows;
    const int64_t run = pitch == line ? rows * columns : line;
    for (int64_t done = 0; done < rows * columns; done += run)
      convert(input_.dtype, from + done / line * pitch * narrow, dtype_, widened_.bytes() + done * wide, run);
    return widened_.bytes();
  }

 private:
  Elements input_;
  MatrixStrides strides_;
  DType dtype_;
  Array widened_;
};

// Strides in the two operands and the output.
using BatchLoops = LoopNest<3>;

void multiply_batch(DType dtype, const ProductShape& n, BatchLoops& nest, Elements a, Elements b,
                    std::byte* out) {
  const BatchLoops::Loop inner = nest.take_inner();
  std::vector<BatchLoops::Offsets> origins;
  nest.for_each([&](const BatchLoops::Offsets& at) { origins.push_back(at); });
  const int64_t height = tile_side(n.rows), width = tile_side(n.columns), bytes = size_of(dtype);
  const int64_t down = ceil_div(n.rows, height), across = ceil_div(n.columns, width);
  const int64_t count = std::ssize(origins) * inner.extent * across * down;
  parallel_for(count, ceil_div(kTaskSize, height * n.depth * width), [&](int64_t begin, int64_t end) {
    ProductShape tile = n;
    Tiles left(a, n.a, dtype), right(b, n.b, dtype);
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index % down * height, column = index / down % across * width,
                    product = index / down / across;
      tile.rows = std::min(height, n.rows - row);
      tile.columns = std::min(width, n.columns - column);
      BatchLoops::Offsets at = origins[product / inner.extent];
      BatchLoops::advance(at, inner, product % inner.extent);
      const std::byte* x = left.read(at[0] + row * n.a.row, tile.rows, n.depth, tile.a);
      const std::byte* y = right.read(at[1] + column * n.b.column, n.depth, tile.columns, tile.b);
      multiply(dtype, tile, x, y, out + (at[2] + row * n.out.row + column * n.out.column) * bytes);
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
  // In the order of the larger operand, which then is less likely to be copied.
  const Array& larger = a.size() < b.size() ? b : a;
  const Labels order = a.size() < b.size() ? b_labels : a_labels;
  for (size_t dim = 0; dim < order.size(); ++dim) {
    if (!contains(out_labels, order[dim])) depth.add(order[dim], larger.shape()[dim]);
  }

  const DType dtype = out.dtype() == DType::kBool ? DType::kUInt64 : compute_dtype(out.dtype());
  ProductOperand left(a, a_labels, batch, rows, depth, a.dtype()),
      right(b, b_labels, batch, depth, columns, b.dtype()),
      product(out, out_labels, batch, rows, columns, dtype);
  const Matrices &x = left.matrices(), &y = right.matrices(), &z = product.matrices();
  BatchLoops nest;
  for (size_t dim = batch.shape.size(); dim-- > 0;)
    nest.add_outer(batch.shape[dim], {x.batch_strides[dim], y.batch_strides[dim], z.batch_strides[dim]});
  multiply_batch(dtype, {rows.size(), depth.size(), columns.size(), x.strides, y.strides, z.strides}, nest,
                 {a.dtype(), left.read(a)}, {b.dtype(), right.read(b)}, product.room(out));
  product.write_back(out);
}

}  // namespace shardplan::kernels
