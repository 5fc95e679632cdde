// Checks what src/kernels/matrix_product.cc assumes of OpenBLAS, and prints the first thing that is not so.
#include <cblas.h>
#include <sys/types.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "../src/kernels/blas_workspace.h"

extern "C" void* blas_memory_alloc(int position);

void* real_mmap(void*, size_t, int, int, int, off_t) asm("__real_mmap");
void* noting_mmap(void*, size_t, int, int, int, off_t) asm("__wrap_mmap");

// The linker can divert only the calls of a static library.
size_t largest_mapping = 0;

void* noting_mmap(void* address, size_t bytes, int protection, int flags, int file, off_t offset) {
  largest_mapping = std::max(largest_mapping, bytes);
  return real_mmap(address, bytes, protection, flags, file, offset);
}

const char* fault() {
  // The serial build is not safe to call from several threads, and the pthread one starts threads of its own.
  if (openblas_get_parallel() != OPENBLAS_OPENMP) return "it was not built for OpenMP";
  if ((std::strstr(openblas_get_config(), "USE64BITINT") != nullptr) != (sizeof(blasint) == 8))
    return "its integers are not as wide as cblas.h says";
  blas_memory_alloc(0);
  if (largest_mapping == 0) return "it is a shared library, or does not map its workspaces";
  if (largest_mapping > shardplan::kernels::kWorkspaceBytes) return "its workspaces are over 128 MiB";
  return nullptr;
}

int main() {
  const char* found = fault();
  if (found != nullptr) std::fputs(found, stdout);
  return found != nullptr;
}
