#include "shardplan/kernels/scatter.h"

#include <algorithm>

#include "kernels/convert.h"

namespace shardplan::kernels {

void scatter(const Array& updates, const Array& indices, const Lookup& lookup, std::optional<Merge> merge,
             Array& table) {
  // In 16 bits, a frequent element's sum would soon stop growing.
  if (merge && *merge < Merge::kMax && is_float(table.dtype()) && size_of(table.dtype()) == 2) {
    Array wide = converted(table, DType::kFloat32);
    scatter(converted(updates, DType::kFloat32), indices, lookup, merge, wide);
    return cast(wide, table);
  }
  // Gathering from the table's elements, numbered from 1, says where each update goes. 0 is another device.
  Array numbers(DType::kInt64, {table.size()}), targets(DType::kInt64, updates.shape());
  iota(0, 1, numbers);
  numbers.reshape(table.shape());
  gather(numbers, indices, lookup, targets);

  const int64_t* target = targets.data<int64_t>();
  const int64_t bytes = size_of(table.dtype());
  for (int64_t begin = 0, end = 1; begin < targets.size(); begin = end++) {
    if (target[begin] == 0) continue;
    while (end < targets.size() && target[end] == target[end - 1] + 1) ++end;
    const std::byte* from = updates.bytes() + begin * bytes;
    std::byte* to = table.bytes() + (target[begin] - 1) * bytes;
    if (merge) {
      merge_into(*merge, table.dtype(), from, to, end - begin);
    } else {
      std::copy_n(from, (end - begin) * bytes, to);
    }
  }
}

}  // namespace shardplan::kernels
