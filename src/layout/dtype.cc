#include "shardplan/layout/dtype.h"

#include <array>

#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr std::array<std::string_view, kDTypeCount> kDTypeNames = {
    "float64", "float32", "float16", "bfloat16", "int64", "int32", "int16",
    "int8",    "uint64",  "uint32",  "uint16",   "uint8", "bool"};
constexpr std::array<int64_t, kDTypeCount> kSizes = {8, 4, 2, 2, 8, 4, 2, 1, 8, 4, 2, 1, 1};

}  // namespace

std::string_view name_of(DType dtype) { return kDTypeNames[static_cast<size_t>(dtype)]; }

DType parse_dtype(std::string_view name) { return static_cast<DType>(find_name("dtype", name, kDTypeNames)); }

int64_t size_of(DType dtype) { return kSizes[static_cast<size_t>(dtype)]; }

}  // namespace shardplan
