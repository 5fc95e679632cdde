// The memory that each thread lends to OpenBLAS.
#pragma once

#include <cstddef>

namespace shardplan::kernels {

constexpr size_t kPage = 4096;
// As much as OpenBLAS would take, which cmake/check_openblas.cc checks. Little of it is ever touched.
constexpr size_t kWorkspaceBytes = (size_t{128} << 20) + kPage;

}  // namespace shardplan::kernels
