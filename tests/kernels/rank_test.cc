#include <cmath>
#include <numeric>

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

struct Ranked {
  std::vector<uint64_t> bits;
  Integers indices;
  bool operator==(const Ranked&) const = default;
};

Array lists_of(const Ranking& ranking, const Array& in, int axis, int64_t first = 0) {
  Array lists = random_bits(kUInt8, {element_count(with(in.shape(), axis, 1)), ranking.list_bytes()});
  rank(ranking, in, axis, first, lists.bytes());
  return lists;
}

Ranked unpacked(const Ranking& ranking, const Array& lists, const Shape& in_shape, int axis) {
  Array values(ranking.dtype, with(in_shape, axis, ranking.count));
  Array indices(kInt64, values.shape());
  unpack_lists(ranking, lists.bytes(), axis, &values, &indices);
  return {bits_of(values), indices.to_integers()};
}

Ranked ranked(const Ranking& ranking, const Array& in, int axis = 0, int64_t first = 0) {
  return unpacked(ranking, lists_of(ranking, in, axis, first), in.shape(), axis);
}

// Compares numbers, where the kernels compare bits.
Ranked reference(const Ranking& ranking, const Array& in, int axis) {
  const Doubles doubles = in.to_doubles();
  const Integers exact = in.to_integers();
  const auto standing = [&](int64_t offset) {
    long double value = doubles[offset];
    if (in.dtype() == kInt64) value = exact[offset];
    if (in.dtype() == kUInt64) value = bits_at(in, offset);
    if (std::isnan(value)) return std::pair(ranking.nan_wins || ranking.largest ? -1 : 1, 0.0L);
    return std::pair(0, ranking.largest ? -value : value);
  };
  const Shape out_shape = with(in.shape(), axis, ranking.count);
  const int64_t stride = row_major_strides(in.shape())[axis];
  Ranked result = {std::vector<uint64_t>(element_count(out_shape)), Integers(element_count(out_shape))};
  for_each_position(with(in.shape(), axis, 1), [&](const Shape& at) {
    const int64_t start = offset_of(at, in.shape());
    Integers order(in.shape()[axis]);
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(order.begin(), order.begin() + ranking.count, order.end(), [&](int64_t a, int64_t b) {
      return std::pair(standing(start + a * stride), ranking.last_index_wins ? -a : a) <
             std::pair(standing(start + b * stride), ranking.last_index_wins ? -b : b);
    });
    for (int64_t i = 0; i < ranking.count; ++i) {
      const int64_t to = offset_of(at, out_shape) + i * stride;
      result.bits[to] = bits_at(in, start + order[i] * stride);
      result.indices[to] = order[i];
    }
  });
  return result;
}

// Random bits with repeats, so that the best value tends to occur a few times, anywhere.
Array with_ties(DType dtype, const Shape& shape) {
  Array array = random_bits(dtype, shape);
  const int64_t size = size_of(dtype);
  for (int64_t i = 0; i < array.size(); ++i) {
    std::memmove(array.bytes() + i * size, array.bytes() + random_below(array.size()) * size, size);
  }
  return array;
}

Array with_special_values(DType dtype, const Shape& shape) {
  const Doubles special = {0.0, -0.0, kInf, -kInf, kNaN, -kNaN, 1, -1};
  const int64_t kinds = 2 * (1 + random_below(4));
  return Array::of(dtype, shape, tabulate(shape, [&](const Shape&) { return special[random_below(kinds)]; }));
}

template <class Body>
void for_each_ranking(int64_t count, const Body& body) {
  for (const DType dtype : kAllDTypes) {
    for_each_position({2, 2, is_float(dtype) ? 2 : 1}, [&](const Shape& flags) {
      SCOPED_TRACE(std::string(name_of(dtype)) + to_string(flags));
      body(Ranking{dtype, count, flags[0] == 1, flags[1] == 1, flags[2] == 1});
    });
  }
}

TEST(Rank, GivesWorkedIndices) {
  const Ranking argmin = {.nan_wins = true};
  EXPECT_THAT(ranked(argmin, floats(kFloat32, {3, 4, kNaN, 1, kNaN})).indices, ElementsAre(2));
  EXPECT_THAT(ranked(argmin, floats(kFloat32, {4, 1, 1, 9}), 0, kOdd).indices, ElementsAre(kOdd + 1));
  EXPECT_EQ(ranked(argmin, floats(kFloat32, {0.0, -0.0})), (Ranked{{0}, {0}}));
  EXPECT_EQ(ranked({.dtype = kFloat16, .largest = true}, floats(kFloat16, {-0.0, 0.0})),
            (Ranked{{0x8000}, {0}}));
  EXPECT_EQ(ranked({.dtype = kInt64}, integers(kInt64, {kOdd, kOdd - 1})), (Ranked{{kOdd - 1}, {1}}));
  EXPECT_THAT(ranked({.count = 3}, floats(kFloat32, {kNaN, kInf, 2, kNaN})).indices, ElementsAre(2, 1, 0));
  EXPECT_THAT(ranked({.count = 3}, floats(kFloat32, {5})).indices, ElementsAre(0, -1, -1));
  EXPECT_THAT(ranked({.count = 0}, floats(kFloat32, {5})).indices, ElementsAre());
  EXPECT_THAT(ranked(argmin, Array(kFloat32, {0, 2})).indices, ElementsAre(-1, -1));
}

TEST(Rank, FindsTheBestOnEveryInstructionSet) {
  const std::vector<Shape> shapes = {{2, 1, 1},    {2, 3, 2},    {5, 8, 1},     {4, 17, 1},   {3, 33, 1},
                                     {9, 70, 1},   {4, 1100, 1}, {1, 17000, 1}, {2, 30, 3},   {1, 300, 35},
                                     {1, 2, 2051}, {1, 1, 70},   {300, 3, 1},   {129, 15, 1}, {3, 120, 1},
                                     {530, 2, 1},  {131, 4, 1}};
  for_each_ranking(1, [&](const Ranking& ranking) {
    for (const Shape& shape : shapes) {
      // Long rows of random bits nearly always hold a NaN, so plain numbers are a case of their own.
      for (const Array& in : {with_ties(ranking.dtype, shape), with_special_values(ranking.dtype, shape),
                              random_integers(ranking.dtype, shape, -shape[1] / 4, shape[1] / 4)}) {
        const Ranked expected = reference(ranking, in, 1);
        for_each_target([&] { EXPECT_EQ(ranked(ranking, in, 1), expected) << to_string(shape); });
      }
    }
  });
}

TEST(Rank, CountsShortRowsFromAnyFirstIndex) {
  for_each_ranking(1, [](const Ranking& ranking) {
    const Array in = with_ties(ranking.dtype, {130, 3});
    for (const int64_t first : Integers{5, INT32_MAX - 1, UINT32_MAX, kOdd}) {
      Ranked expected = reference(ranking, in, 1);
      for (int64_t& index : expected.indices) index += first;
      for_each_target([&] { EXPECT_EQ(ranked(ranking, in, 1, first), expected) << first; });
    }
  });
}

TEST(Rank, CountsMoreRowsThanANarrowLaneHolds) {
  for (const auto& [dtype, shape] : {std::pair{kInt16, Shape{33000, 32}},
                                     {kUInt8, Shape{70000, 2}},
                                     {kUInt8, Shape{70000, 1}},
                                     {kUInt8, Shape{2, 8200}}}) {
    Array in(dtype, shape);
    tile(Array::of(dtype, {1, 1}, {1}), in);
    std::fill_n(in.bytes() + in.byte_size() - size_of(dtype), size_of(dtype), std::byte{0});
    EXPECT_EQ(ranked({.dtype = dtype}, in).indices, with(Shape(shape[1], 0), shape[1] - 1, shape[0] - 1));
  }
}

TEST(Rank, FindsTheTopK) {
  for (const int64_t count : {2, 7, 40}) {
    for_each_ranking(count, [](const Ranking& ranking) {
      for (const Array& in :
           {with_ties(ranking.dtype, {2, 40, 3}), with_ties(ranking.dtype, {2, 95}),
            with_ties(ranking.dtype, {2, 1001}), with_special_values(ranking.dtype, {1, 300})}) {
        const Ranked expected = reference(ranking, in, 1);
        for_each_target([&] { EXPECT_EQ(ranked(ranking, in, 1), expected); });
      }
    });
  }
}

// Rising values raise the bar at every step, and falling ones never do.
TEST(Rank, FindsALargeTopKInAnyOrderOfArrival) {
  for (const int64_t count : {97, 333, 334}) {
    for_each_ranking(count, [](const Ranking& ranking) {
      Array ramp(ranking.dtype, {2, 1000});
      iota(1, 0, ramp);
      for (const Array& in : {ramp.clone(), with_ties(ranking.dtype, {1, 2500}),
                              with_special_values(ranking.dtype, {1, 1001})}) {
        const Ranked expected = reference(ranking, in, 1);
        for_each_target([&] { EXPECT_EQ(ranked(ranking, in, 1), expected); });
      }
    });
  }
}

TEST(Rank, AnyChunkingMergedInAnyOrderGivesOneAnswer) {
  const Shape shape = {2, 9, 3};
  for (const int64_t count : {1, 4, 9}) {
    for_each_ranking(count, [&](const Ranking& ranking) {
      for (int trial = 0; trial < 10; ++trial) {
        const Array in =
            trial < 5 ? with_ties(ranking.dtype, shape) : with_special_values(ranking.dtype, shape);
        std::vector<Array> parts;
        parts.emplace_back(kUInt8, Shape{6, ranking.list_bytes()});
        fill_blank_lists(ranking, parts[0].bytes(), 6);
        for (int64_t first = 0, size = 0; first < shape[1]; first += size) {
          size = std::min(random_below(6), shape[1] - first);
          parts.push_back(lists_of(ranking, slice(in, 1, first, size), 1, first));
        }
        while (parts.size() > 1) {
          std::swap(parts[random_below(std::ssize(parts))], parts.back());
          merge_lists(ranking, parts.back().bytes(), parts[random_below(std::ssize(parts) - 1)].bytes(), 6);
          parts.pop_back();
        }
        EXPECT_EQ(unpacked(ranking, parts[0], shape, 1), reference(ranking, in, 1));
      }
    });
  }
}

TEST(Sort, IsStableInBothDirections) {
  for (const DType dtype : kAllDTypes) {
    for (const bool descending : {false, true}) {
      for (const Array& in :
           {with_ties(dtype, {2, 20, 3}), with_ties(dtype, {1, 1500, 2}),
            with_special_values(dtype, {2, 750}), with_ties(dtype, {3, 1}), with_ties(dtype, {0, 3})}) {
        Array values(dtype, in.shape());
        Array indices(kUInt32, in.shape());
        sort(in, 1, descending, &values, nullptr);
        sort(in, 1, descending, nullptr, &indices);
        const Ranked expected = reference({dtype, in.shape()[1], descending}, in, 1);
        EXPECT_EQ((Ranked{bits_of(values), indices.to_integers()}), expected);
        // Adjacent int64 indices are sorted where they lie.
        values = random_bits(dtype, in.shape());
        indices = random_bits(kInt64, in.shape());
        sort(in, 1, descending, &values, &indices);
        EXPECT_EQ((Ranked{bits_of(values), indices.to_integers()}), expected);
      }
    }
  }
}

}  // namespace
}  // namespace shardplan::kernels
