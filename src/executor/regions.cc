#include "executor/regions.h"

#include <algorithm>
#include <cstring>

namespace shardplan {
namespace {

// Calls visit(offset in a, offset in b, length) on each contiguous row of two regions of one shape.
template <class Visit>
void visit_rows(const Region& a, const Region& b, const Visit& visit, size_t dim = 0, int64_t a_offset = 0,
                int64_t b_offset = 0) {
  if (dim + 1 == a.shape.size()) return visit(a.offset + a_offset, b.offset + b_offset, a.shape[dim]);
  for (int64_t i = 0; i < a.shape[dim]; ++i) {
    visit_rows(a, b, visit, dim + 1, a_offset + i * a.strides[dim], b_offset + i * b.strides[dim]);
  }
}

template <class Visit>
void visit_rows(const Message& message, Range part, const Visit& visit) {
  int64_t at = 0;
  for (const Region& region : message.regions) {
    visit_rows(region, region, [&](int64_t offset, int64_t, int64_t length) {
      const int64_t begin = std::max(at, part.begin), end = std::min(at + length, part.end);
      if (begin < end) visit(offset + begin - at, begin - part.begin, end - begin);
      at += length;
    });
  }
}

auto row_copier(const std::byte* from, std::byte* to, int64_t element_bytes) {
  return [=](int64_t from_offset, int64_t to_offset, int64_t length) {
    std::memcpy(to + to_offset * element_bytes, from + from_offset * element_bytes, length * element_bytes);
  };
}

}  // namespace

int64_t size_of(const Message& message) {
  int64_t size = 0;
  for (const Region& region : message.regions) size += element_count(region.shape);
  return size;
}

int64_t size_of(std::span<const Copy> copies) {
  int64_t size = 0;
  for (const Copy& copy : copies) size += element_count(copy.to.shape);
  return size;
}

void copy_regions(std::span<const Copy> copies, int64_t element_bytes, const std::byte* from, std::byte* to) {
  for (const Copy& copy : copies) visit_rows(copy.from, copy.to, row_copier(from, to, element_bytes));
}

void for_each_row(const Message& message, Range part,
                  const std::function<void(int64_t, int64_t, int64_t)>& visit) {
  visit_rows(message, part, visit);
}

void pack(const Message& message, Range part, int64_t element_bytes, const std::byte* buffer,
          std::byte* packed) {
  visit_rows(message, part, row_copier(buffer, packed, element_bytes));
}

void unpack(const Message& message, Range part, int64_t element_bytes, const std::byte* packed,
            std::byte* buffer) {
  const auto copy = row_copier(packed, buffer, element_bytes);
  visit_rows(message, part, [&](int64_t offset, int64_t at, int64_t length) { copy(at, offset, length); });
}

std::optional<int64_t> contiguous_start(const Message& message) {
  const int64_t start = message.regions.empty() ? 0 : message.regions[0].offset;
  int64_t next = start;
  for (const Region& region : message.regions) {
    if (region.offset != next || region.strides != row_major_strides(region.shape)) return std::nullopt;
    next += element_count(region.shape);
  }
  return start;
}

}  // namespace shardplan
