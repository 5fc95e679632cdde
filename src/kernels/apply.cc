// Runs an element-wise function a chunk at a time: broadcast, widen, compute, narrow.
#include "kernels/convert.h"
#include "kernels/function.h"
#include "kernels/loops.h"
#include "kernels/sink.h"
#include "kernels/vectorised.h"

namespace shardplan::kernels {
namespace {

// One stride for each operand, in elements. The output is dense.
using ApplyLoops = LoopNest<kMaxArity>;
using Pair = std::array<int64_t, 2>;

constexpr int64_t kVectorBytes = 32;

// Fills each row with one element of the column, by whole vectors. The next row overwrites what spills over.
template <class Bits>
void spread_column(const Bits* column, int64_t stride, Pair shape, Bits* to) {
  const auto shuffle = [&]<int64_t Width>() {
    vectorised([=] {
      for (int64_t row = 0; row < shape[0]; ++row) {
        const Bits element = column[row];
        for (int64_t i = 0; i < Width; ++i) to[row * Width + i] = element;
      }
    });
  };
  if (stride == 1 && with_tiny_width(shape[1], shuffle)) return;
  constexpr int64_t kLanes = kVectorBytes / sizeof(Bits);
  vectorised([=] {
    const auto put = [=](Bits element, Bits* at) {
#pragma GCC unroll 1
      for (int64_t lane = 0; lane < kLanes; ++lane) at[lane] = element;
    };
    for (int64_t row = 0; row < shape[0]; ++row) {
      const Bits element = column[row * stride];
      put(element, to + row * shape[1]);
      for (int64_t i = kLanes; i < shape[1]; i += kLanes) put(element, to + row * shape[1] + i);
    }
  });
}

// Presents rectangles of an operand as dense elements of the dtype that a loop takes.
class Stage {
 public:
  const void* view(const Array& array, int64_t start, Pair strides, Pair shape, DType dtype) {
    // A scalar or a bias is asked for again and again.
    if (view_ != nullptr && start == start_ && shape[0] <= shape_[0] && shape[1] <= shape_[1]) return view_;
    if (view_ == nullptr) element_bytes_ = size_of(array.dtype());
    const std::byte* elements = array.bytes() + start * element_bytes_;
    if (!is_dense(strides, shape)) {
      broadcast(array.dtype(), elements, strides, shape);
      elements = broadcast_;
    }
    start_ = start;
    shape_ = shape;
    view_ = widened_.view_as(dtype, array.dtype(), elements, shape[0] * shape[1]);
    return view_;
  }

 private:
  static bool is_dense(Pair strides, Pair shape) {
    return (shape[0] == 1 || strides[0] == shape[1]) && (shape[1] == 1 || strides[1] == 1);
  }

  void broadcast(DType dtype, const std::byte* elements, Pair strides, Pair shape) {
    if (strides[1] != 0)
      return copy_box(elements, strides, broadcast_, Pair{shape[1], 1}, shape, element_bytes_);
    with_bits_type(dtype, [&]<class Bits>() {
      spread_column(reinterpret_cast<const Bits*>(elements), strides[0], shape,
                    reinterpret_cast<Bits*>(broadcast_));
    });
  }

  alignas(ChunkBuffer) std::byte broadcast_[sizeof(ChunkBuffer) + kVectorBytes];
  ChunkBuffer widened_;
  const void* view_ = nullptr;
  int64_t element_bytes_ = 0;
  int64_t start_ = 0;
  Pair shape_ = {0, 0};
};

void add_broadcast_loops(std::span<const Array* const> operands, const Shape& shape, ApplyLoops& loops) {
  ApplyLoops::Offsets sizes = {1, 1, 1};
  for (size_t from_end = 1; from_end <= shape.size(); ++from_end) {
    ApplyLoops::Offsets strides{};
    for (size_t i = 0; i < operands.size(); ++i) {
      const Shape& own = operands[i]->shape();
      const int64_t extent = from_end <= own.size() ? own[own.size() - from_end] : 1;
      strides[i] = extent == 1 ? 0 : sizes[i];
      sizes[i] *= extent;
    }
    loops.add_outer(shape[shape.size() - from_end], strides);
  }
}

void compute_chunk(const Recipe& recipe, const void* const* operands, std::byte* out, int64_t count) {
  if (recipe.gives == recipe.result) return recipe.loop(operands, out, count);
  ChunkBuffer wide;
  recipe.loop(operands, wide.bytes, count);
  convert(recipe.gives, wide.bytes, recipe.result, out, count);
}

std::string_view function_name(Merge merge, DType dtype) {
  if (dtype == DType::kBool) return merge == Merge::kProduct || merge == Merge::kMin ? "And" : "Or";
  if (merge == Merge::kSum) return "Add";
  if (merge == Merge::kProduct) return "Mul";
  return merge == Merge::kMax ? "Max" : "Min";
}

}  // namespace

void apply(const Function& function, std::span<const Array* const> operands, Array& out) {
  if (out.size() == 0) return;
  std::array<DType, kMaxArity> dtypes;
  std::ranges::transform(operands, dtypes.begin(), &Array::dtype);
  const Recipe recipe = recipe_for(function, std::span(dtypes).first(operands.size()));

  ApplyLoops loops;
  add_broadcast_loops(operands, out.shape(), loops);
  const ApplyLoops::Loop columns = loops.take_inner();
  const ApplyLoops::Loop rows = loops.take_inner();
  // Norms and softmax apply one number to each row, which need not be spread out.
  const auto is_column = [&](size_t operand, int64_t row_width) {
    return operand == 1 && recipe.row_loop != nullptr && columns.strides[1] == 0 && row_width >= kShortestRow;
  };
  Sink sink(out.byte_size());
  bool is_staged = sink.streams() || recipe.gives != recipe.result;
  for (size_t i = 0; i < operands.size(); ++i)
    is_staged |= (columns.strides[i] == 0 && !is_column(i, columns.extent)) || recipe.takes[i] != dtypes[i];
  int64_t widest = size_of(recipe.gives);
  for (size_t i = 0; i < operands.size(); ++i) widest = std::max(widest, size_of(recipe.takes[i]));
  const int64_t chunk = static_cast<int64_t>(sizeof(ChunkBuffer)) / widest;
  // Short rows share a chunk, so that they do not each pay for staging.
  const int64_t width = is_staged ? std::min(columns.extent, chunk) : columns.extent;
  const int64_t height = std::max<int64_t>(chunk / width, 1);
  const int64_t result_bytes = size_of(recipe.result);

  std::array<Stage, kMaxArity> stages;
  std::byte* to = out.bytes();
  loops.for_each([&](const auto& origin) {
    for_each_patch(origin, rows, height, columns, width, [&](const auto& at, int64_t tall, int64_t wide) {
      std::array<const void*, kMaxArity> staged{};
      for (size_t i = 0; i < operands.size(); ++i) {
        staged[i] = stages[i].view(*operands[i], at[i], {rows.strides[i], columns.strides[i]},
                                   {tall, is_column(i, wide) ? 1 : wide}, recipe.takes[i]);
      }
      sink.fill(to, tall * wide * result_bytes, [&](std::byte* place) {
        if (is_column(1, wide)) return recipe.row_loop(staged.data(), place, tall, wide);
        compute_chunk(recipe, staged.data(), place, tall * wide);
      });
      to += tall * wide * result_bytes;
    });
  });
}

void merge_into(Merge merge, DType dtype, const std::byte* from, std::byte* into, int64_t count) {
  const int64_t element_bytes = size_of(dtype);
  if (merge == Merge::kBits) {
    return vectorised([=] {
      for (int64_t i = 0; i < count * element_bytes; ++i) into[i] |= from[i];
    });
  }
  const Recipe recipe = recipe_for(*find_function(function_name(merge, dtype)), std::array{dtype, dtype});
  std::array<ChunkBuffer, 2> widened;
  for (int64_t done = 0; done < count; done += kChunk) {
    const int64_t size = std::min(kChunk, count - done);
    const int64_t start = done * element_bytes;
    const std::array operands = {widened[0].view_as(recipe.takes[0], dtype, into + start, size),
                                 widened[1].view_as(recipe.takes[1], dtype, from + start, size)};
    compute_chunk(recipe, operands.data(), into + start, size);
  }
}

}  // namespace shardplan::kernels
