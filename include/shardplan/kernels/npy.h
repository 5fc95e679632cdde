// NumPy's .npy file format. bfloat16 travels as a 2-byte void dtype, as ml_dtypes saves it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "shardplan/kernels/array.h"

namespace shardplan {

// Reads format versions 1 to 3, in C or Fortran order and either byte order. Throws Error naming what is
// wrong with the file, and never allocates more for the data than the file holds.
Array parse_npy(std::string_view bytes);

// How a file stores its array, for reading a part of it.
struct NpyFormat {
  DType dtype = DType::kFloat32;
  bool big_endian = false;
  bool fortran_order = false;
  Shape shape;
  int64_t data_offset = 0;
};
// From the first bytes of a file, or nothing if they are not a whole header. Throws as parse_npy does.
std::optional<NpyFormat> peek_npy(std::string_view start, int64_t file_size);
// Turns elements as they are stored into those of an Array.
void make_native(const NpyFormat& format, std::span<std::byte> elements);
// From Fortran order to C order.
Array with_axes_reversed(const Array& array);

// The bytes that precede the array's own in a file.
std::string npy_header(const Array& array);

}  // namespace shardplan
