// Arithmetic on one device's buffers. Every kernel fills an output that its caller has shaped, and accepts
// empty arrays and scalars. Callers check shapes and dtypes; only the data can be at fault here.
#pragma once

#include <string_view>

#include "shardplan/kernels/array.h"
#include "shardplan/layout/merge.h"

namespace shardplan::kernels {

// Data movement, which never converts a value.

// Copies a box of elements. Strides count elements; those of the source may be 0 or negative.
void copy_box(const std::byte* from, std::span<const int64_t> from_strides, std::byte* to,
              std::span<const int64_t> to_strides, std::span<const int64_t> shape, int64_t element_bytes);
// Equal ranks; each extent of `out` is a multiple of that of `in`.
void tile(const Array& in, Array& out);
// Dimension d of `out` is dimension order[d] of `in`.
void transpose(const Array& in, std::span<const int64_t> order, Array& out);

// Gather, GatherElements and GatherND as one look-up.
struct Lookup {
  // A dimension of the table that indices address, and the part of it that this table holds.
  struct Addressed {
    int dim;
    int64_t full_extent;
    int64_t first;
  };
  std::vector<Addressed> addressed;
  // Whether the last dimension of the indices lists one index per addressed dimension, as in GatherND.
  bool tuples = false;
  // For each dimension of the output, the dimension of the table and of the indices that moves with it, or
  // -1.
  std::vector<int> table_dim;
  std::vector<int> index_dim;
};
// Negative indices count from `full_extent`. Elements that this table does not hold get zero bits.
// Throws Failure("index 5 is out of range for a dimension of size 5"), even if `out` is empty.
void gather(const Array& table, const Array& indices, const Lookup& lookup, Array& out);
// Marks in `held`, a bool array shaped like gather's output, the elements that a table of this shape holds.
void gather_mask(const Shape& table_shape, const Array& indices, const Lookup& lookup, Array& held);

// Element-wise functions, under their ONNX names.

struct Function;
std::span<const std::string_view> function_names();
// Null if there is none of that name.
const Function* find_function(std::string_view name);
int arity(const Function& function);
// Throws Error, naming the dtypes, if the function does not take them.
DType result_dtype(const Function& function, std::span<const DType> operands);
// The operands broadcast to the shape of `out`. Integers wrap; dividing one by zero throws Failure.
void apply(const Function& function, std::span<const Array* const> operands, Array& out);
// Floats round to nearest even and integers wrap. A float becomes an integer by rounding toward zero, with 0
// for NaN and the nearest limit for a value out of range.
void cast(const Array& in, Array& out);
// Element i along `axis` is first + i.
void iota(int axis, int64_t first, Array& out);

// Reductions, by any Merge but kBest. Max and min return NaN if they meet one.

void fill_identity(Merge merge, Array& out);
void merge_into(Merge merge, DType dtype, const std::byte* from, std::byte* into, int64_t count);
// `out` has the rank of `in`, and is reduced wherever its extent is 1 and that of `in` is not.
void reduce(Merge merge, const Array& in, Array& out);
// `carry`, if given, has extent 1 along `axis` and is the sum of all that came before.
void cumsum(const Array& in, int axis, bool exclusive, bool reverse, const Array* carry, Array& out);
// Labels are small numbers, one per dimension, none repeated within an operand. A label has one extent
// everywhere. Those that `out` lacks are summed; each of those is in both operands.
void contract(const Array& a, std::span<const int64_t> a_labels, const Array& b,
              std::span<const int64_t> b_labels, std::span<const int64_t> out_labels, Array& out);

// Ordering. -0.0 ties with 0.0, and NaNs tie with each other.

// Which `count` elements along an axis are the best. ArgMin, ArgMax and TopK are all cases of it.
struct Ranking {
  DType dtype = DType::kFloat32;
  int64_t count = 1;
  bool largest = false;
  bool last_index_wins = false;  // Otherwise ties go to the lowest index.
  bool nan_wins = false;         // Otherwise NaN ranks as larger than every number.

  // The size of one ranked list of (value, global index) pairs. Lists live in uint8 arrays.
  int64_t list_bytes() const { return count * (size_of(dtype) + 8); }
  bool operator==(const Ranking&) const = default;
};
// One list for each position off `axis`, in row-major order. Indices start at `first`. If the axis is
// shorter than the list, or empty, the list ends in blanks that lose to everything.
void rank(const Ranking& ranking, const Array& in, int axis, int64_t first, std::byte* lists);
void fill_blank_lists(const Ranking& ranking, std::byte* lists, int64_t count);
void merge_lists(const Ranking& ranking, const std::byte* from, std::byte* into, int64_t count);
// Spreads the lists along `axis` of the outputs, either of which may be null. Indices may have any integer
// dtype, and that of a blank is -1.
void unpack_lists(const Ranking& ranking, const std::byte* lists, int axis, Array* values, Array* indices);
// Stable in both directions, with NaN as the largest value. Outputs as for unpack_lists.
void sort(const Array& in, int axis, bool descending, Array* values, Array* indices);

}  // namespace shardplan::kernels
