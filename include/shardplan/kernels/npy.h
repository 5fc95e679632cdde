// NumPy's .npy file format. bfloat16 travels as a 2-byte void dtype, as ml_dtypes saves it.
#pragma once

#include <string>
#include <string_view>

#include "shardplan/kernels/array.h"

namespace shardplan {

// Reads format versions 1 to 3, in C or Fortran order and either byte order. Throws Error naming what is
// wrong with the file, and never allocates more for the data than the file holds.
Array parse_npy(std::string_view bytes);

// The bytes that precede the array's own in a file.
std::string npy_header(const Array& array);

}  // namespace shardplan
