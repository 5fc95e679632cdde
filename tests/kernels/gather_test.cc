#include <optional>

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

struct Case {
  Shape table;
  Shape indices;
  Shape out;
  Lookup lookup;
};

std::vector<Case> cases() {
  return {
      // Gather: scalars, rows, one scalar index, a middle axis, the last axis, nothing.
      {{9}, {1300}, {1300}, {{{0, 9, 0}}, false, {-1}, {0}}},
      {{6, 19}, {2, 30}, {2, 30, 19}, {{{0, 6, 0}}, false, {-1, -1, 1}, {0, 1, -1}}},
      {{4, 3}, {}, {4}, {{{1, 3, 0}}, false, {0}, {-1}}},
      {{2, 5, 3}, {600}, {2, 600, 3}, {{{1, 5, 0}}, false, {0, -1, 2}, {-1, 0, -1}}},
      {{7, 4}, {3}, {7, 3}, {{{1, 4, 0}}, false, {0, -1}, {-1, 0}}},
      {{4, 2}, {0}, {0, 2}, {{{0, 4, 0}}, false, {-1, 1}, {0, -1}}},
      // GatherElements, whose indices may be smaller than the table.
      {{4, 700}, {3, 600}, {3, 600}, {{{0, 4, 0}}, false, {-1, 1}, {0, 1}}},
      {{4, 5}, {3, 8}, {3, 8}, {{{1, 5, 0}}, false, {0, -1}, {0, 1}}},
      // GatherND, without and with a batch.
      {{4, 5, 2}, {530, 2}, {530, 2}, {{{0, 4, 0}, {1, 5, 0}}, true, {-1, 2}, {0, -1}}},
      {{2, 4, 5}, {2, 6, 2}, {2, 6}, {{{1, 4, 0}, {2, 5, 0}}, true, {0, -1}, {0, 1}}},
  };
}

// The element's place in the table, or nothing if the table does not hold it.
std::optional<Shape> look_up(const Case& c, const Integers& indices, const Shape& at) {
  Shape in_table(c.table.size(), 0);
  Shape in_indices(c.indices.size(), 0);
  for (size_t dim = 0; dim < at.size(); ++dim) {
    if (c.lookup.table_dim[dim] >= 0) in_table[c.lookup.table_dim[dim]] = at[dim];
    if (c.lookup.index_dim[dim] >= 0) in_indices[c.lookup.index_dim[dim]] = at[dim];
  }
  int64_t next = offset_of(in_indices, c.indices);
  for (const auto& [dim, full_extent, first] : c.lookup.addressed) {
    in_table[dim] = (indices[next++] + full_extent) % full_extent - first;
    if (in_table[dim] < 0 || in_table[dim] >= c.table[dim]) return std::nullopt;
  }
  return in_table;
}

void expect_as_reference(const Case& c, DType dtype, DType index_dtype) {
  SCOPED_TRACE(to_string(c.table) + " to " + to_string(c.out));
  const Array table = random_bits(dtype, c.table);
  const int64_t extent = c.lookup.addressed[0].full_extent;
  const Array indices =
      random_integers(index_dtype, c.indices, is_signed(index_dtype) ? -extent : 0, extent - 1);
  const Integers values = indices.to_integers();
  Array out = random_bits(dtype, c.out);
  Array held = random_bits(kBool, c.out);
  gather(table, indices, c.lookup, out);
  gather_mask(c.table, indices, c.lookup, held);
  int64_t i = 0;
  for_each_position(c.out, [&](const Shape& at) {
    const std::optional<Shape> source = look_up(c, values, at);
    EXPECT_EQ(bits_at(out, i), source ? bits_at(table, *source) : 0);
    EXPECT_EQ(bits_at(held, i++), source.has_value());
  });
}

TEST(Gather, TakesEveryIndexDType) {
  for (const Case& c : cases()) {
    for (const DType index_dtype : kIntegerDTypes) expect_as_reference(c, kFloat32, index_dtype);
  }
}

TEST(Gather, GivesZeroBitsForWhatAShardLacks) {
  for (const DType dtype : kOneOfEachSize) {
    for (const int64_t held : {0, 1, 2}) {
      for (Case c : cases()) {
        for (Lookup::Addressed& addressed : c.lookup.addressed) {
          addressed.first = 1;
          c.table[addressed.dim] = held;
        }
        expect_as_reference(c, dtype, kInt64);
      }
    }
  }
}

TEST(Gather, NamesAnIndexOutOfRange) {
  const auto complaint = [](const Array& index, int64_t columns) {
    Array out(kFloat32, {1, columns});
    const Lookup lookup = {{{0, 5, 2}}, false, {-1, 1}, {0, -1}};
    EXPECT_THROW(gather(Array(kFloat32, {1, columns}), index, lookup, out), Failure);
    Array held(kBool, out.shape());
    return error_of([&] { gather_mask({1, columns}, index, lookup, held); });
  };
  for (const int64_t columns : {0, 2}) {
    for (const int64_t index : Integers{5, -6, kLowest, kHighest}) {
      EXPECT_EQ(complaint(integers(kInt64, {index}), columns),
                "index " + std::to_string(index) + " is out of range for a dimension of size 5");
    }
  }
  EXPECT_THAT(complaint(integers(kUInt64, {-1}), 1), testing::StartsWith("index 18446744073709551615 "));
  EXPECT_THAT(complaint(integers(kInt8, {65}), 1), testing::StartsWith("index 65 "));
}

TEST(Gather, AddressesBeyond32Bits) {
  Array out(kInt64, {3});
  gather(integers(kInt64, {7, kOdd}), integers(kInt64, {-1, kOdd - 2, 0}),
         {{{0, kOdd, kOdd - 2}}, false, {-1}, {0}}, out);
  EXPECT_THAT(out.to_integers(), ElementsAre(kOdd, 7, 0));
}

}  // namespace
}  // namespace shardplan::kernels
