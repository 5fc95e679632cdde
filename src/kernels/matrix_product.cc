#include "kernels/matrix_product.h"

#include <cblas.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>
#include <utility>

#include "common/fail.h"
#include "kernels/blas_workspace.h"

// Only GCC's own include path has omp.h.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int count);

namespace shardplan::kernels {

// OpenBLAS takes a workspace for each core as the program loads and one for each call, and retries for ever
// if there is no room. The linker sends those requests here instead.
void* take_workspace(int position) asm("__wrap_blas_memory_alloc");
void return_workspace(void* memory) asm("__wrap_blas_memory_free");
int skip_thread_workspaces() asm("__wrap_blas_thread_init");
void* blas_take_workspace(int position) asm("__real_blas_memory_alloc");
void blas_return_workspace(void* memory) asm("__real_blas_memory_free");

namespace {

thread_local std::unique_ptr<void, decltype(&std::free)> workspace(nullptr, std::free);
thread_local bool is_lent = false;

// Before a call to OpenBLAS, since there is no way to fail inside one.
void reserve_workspace() {
  if (!workspace) workspace.reset(std::aligned_alloc(kPage, kWorkspaceBytes));
  if (!workspace)
    throw Failure("out of memory for the 128 MiB that each thread reserves to multiply matrices");
}

// Up to so many multiplications take less time than a call to BLAS.
constexpr int64_t kTiny = 64;

// OpenBLAS uses as many threads as OpenMP allows its caller. Ours are already on every core.
class OneThread {
 public:
  OneThread() : before_(omp_get_max_threads()) { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  int before_;
};

// How BLAS reads a matrix: by rows or by columns, which lie `pitch` apart.
struct Storage {
  CBLAS_TRANSPOSE order;
  int64_t pitch;

  Storage(int64_t rows, int64_t columns, MatrixStrides strides) {
    const bool by_rows = columns == 1 || strides.column == 1;
    order = by_rows ? CblasNoTrans : CblasTrans;
    pitch = by_rows ? std::max(strides.row, columns) : std::max(strides.column, rows);
  }
};

MatrixStrides flipped(MatrixStrides strides) { return {strides.column, strides.row}; }

// The transposed product, whose operands swap places.
ProductShape flipped(const ProductShape& n) {
  return {n.columns, n.depth, n.rows, flipped(n.b), flipped(n.a), flipped(n.out)};
}

bool suits_blas(const ProductShape& n) {
  return n.rows * n.depth * n.columns > kTiny &&
         std::max({n.rows, n.depth, n.columns, n.a.row, n.a.column, n.b.row, n.b.column, n.out.row,
                   n.out.column}) <= std::numeric_limits<blasint>::max();
}

template <class T>
void multiply_plainly(const ProductShape& shape, const T* a, const T* b, T* out) {
  const ProductShape n = shape;  // A copy, which the stores cannot alias.
  for (int64_t row = 0; row < n.rows; ++row, a += n.a.row, out += n.out.row) {
    for (int64_t column = 0; column < n.columns; ++column) out[column * n.out.column] = 0;
    for (int64_t k = 0; k < n.depth; ++k) {
      const T factor = a[k * n.a.column];
      for (int64_t column = 0; column < n.columns; ++column)
        out[column * n.out.column] += factor * b[k * n.b.row + column * n.b.column];
    }
  }
}

template <class T, auto gemm, auto gemv>
void multiply_floats(const ProductShape& n, const T* a, const T* b, T* out) {
  if (!suits_blas(n)) return multiply_plainly(n, a, b, out);
  // BLAS writes by rows, and takes a vector on the right.
  if (n.columns > 1 && (n.rows == 1 || n.out.column != 1))
    return multiply_floats<T, gemm, gemv>(flipped(n), b, a, out);
  reserve_workspace();
  const OneThread alone;
  const Storage left(n.rows, n.depth, n.a), right(n.depth, n.columns, n.b);
  if (n.columns > 1) {
    return gemm(CblasRowMajor, left.order, right.order, n.rows, n.columns, n.depth, 1, a, left.pitch, b,
                right.pitch, 0, out, n.out.row);
  }
  gemv(left.order == CblasNoTrans ? CblasRowMajor : CblasColMajor, CblasNoTrans, n.rows, n.depth, 1, a,
       left.pitch, b, std::max<int64_t>(1, n.b.row), 0, out, std::max<int64_t>(1, n.out.row));
}

}  // namespace

// A program that links this library may also call OpenBLAS itself.
void* take_workspace(int position) {
  return workspace && !std::exchange(is_lent, true) ? workspace.get() : blas_take_workspace(position);
}

void return_workspace(void* memory) {
  if (memory != workspace.get()) return blas_return_workspace(memory);
  is_lent = false;
}

// OpenBLAS still makes them if it is ever asked to use several threads.
int skip_thread_workspaces() { return 0; }

void multiply(DType dtype, const ProductShape& shape, const void* a, const void* b, void* out) {
  const auto run = [&]<class T>(void (*product)(const ProductShape&, const T*, const T*, T*)) {
    product(shape, static_cast<const T*>(a), static_cast<const T*>(b), static_cast<T*>(out));
  };
  if (dtype == DType::kFloat32) return run(multiply_floats<float, cblas_sgemm, cblas_sgemv>);
  if (dtype == DType::kFloat64) return run(multiply_floats<double, cblas_dgemm, cblas_dgemv>);
  // Signed integers wrap to the same bits as unsigned ones.
  run(multiply_plainly<uint64_t>);
}

}  // namespace shardplan::kernels
