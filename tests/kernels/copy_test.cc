#include <numeric>

#include "kernels/arrays.h"
#include "kernels/loops.h"

namespace shardplan::kernels {
namespace {

TEST(CopyBox, ReadsBackwardsRepeatsAndLeavesGapsAlone) {
  const Array in = integers(kInt16, {1, 2, 3});
  Array out = integers(kInt16, Integers(8, 9));
  copy_box(in.bytes() + 4, Shape{0, kHighest, -1}, out.bytes(), Shape{4, 4, 1}, Shape{2, 1, 3}, 2);
  EXPECT_THAT(out.to_integers(), ElementsAre(3, 2, 1, 9, 3, 2, 1, 9));
  copy_box(in.bytes(), Shape{1, 1}, out.bytes(), Shape{1, 1}, Shape{0, 3}, 2);
  copy_box(in.bytes(), {}, out.bytes() + 6, {}, {}, 2);
  EXPECT_THAT(out.to_integers(), ElementsAre(3, 2, 1, 1, 3, 2, 1, 9));
}

TEST(CopyBox, MovesElementsOfAnySize) {
  for (int64_t size = 1; size < 140; ++size) {
    const Array in = random_bits(kUInt8, {3, size});
    Array out = integers(kUInt8, Integers(6 * size, 0));
    copy_box(in.bytes(), Shape{1}, out.bytes(), Shape{2}, Shape{3}, size);
    const auto expected = [&](const Shape& at) { return at[1] == 0 ? bits_at(in, at[0] * size + at[2]) : 0; };
    EXPECT_EQ(bits_of(out), tabulate({3, 2, size}, expected)) << size;
  }
}

TEST(Tile, RepeatsBitForBit) {
  const std::vector<std::pair<Shape, Shape>> cases = {{{}, {}},
                                                      {{1}, {70}},
                                                      {{3}, {3}},
                                                      {{3}, {3003}},
                                                      {{2, 3}, {4, 9}},
                                                      {{50, 4}, {50, 16}},
                                                      {{5, 1}, {10, 7}},
                                                      {{2, 33}, {6, 33}},
                                                      {{0, 3}, {0, 6}},
                                                      {{2, 3}, {0, 6}},
                                                      {{2, 1, 3, 2}, {4, 3, 3, 6}},
                                                      {{3, 5}, {3, 1500}},
                                                      {{2, 700}, {6, 2100}}};
  for (const DType dtype : kOneOfEachSize) {
    for (const auto& [from, to] : cases) {
      const Array in = random_bits(dtype, from);
      Array out(dtype, to);
      tile(in, out);
      EXPECT_EQ(bits_of(out), tabulate(to, [&](const Shape& at) { return bits_at(in, at); }))
          << to_string(to);
    }
  }
}

// Tile is a loop nest, so this shows that it counts in 64 bits without filling gigabytes.
TEST(LoopNest, MergesContiguousLoopsAndCountsBeyond32Bits) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  LoopNest<2> loops;
  loops.add_outer(2, {1, 1});
  loops.add_outer(1, {5, 7});
  loops.add_outer(kHuge, {2, 2});
  loops.add_outer(3, {0, 2 * kHuge});
  EXPECT_EQ(loops.take_run({1, 1}), 2 * kHuge);
  Integers starts;
  loops.for_each([&](const auto& at) { starts.push_back(at[1]); });
  EXPECT_THAT(starts, ElementsAre(0, 2 * kHuge, 4 * kHuge));
}

TEST(Transpose, MatchesIndexingForEveryOrder) {
  for (const DType dtype : kOneOfEachSize) {
    for (const Shape& shape : std::vector<Shape>{{},
                                                 {67, 70},
                                                 {2, 0, 3},
                                                 {3, 1, 35, 18},
                                                 {3001, 3},
                                                 {270, 135},
                                                 {40, 30, 2},
                                                 {256, 135},
                                                 {401, 403},
                                                 {3, 9, 256}}) {
      const Array in = random_bits(dtype, shape);
      Integers order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      do {
        Array out(dtype,
                  tabulate({std::ssize(order)}, [&](const Shape& dim) { return shape[order[dim[0]]]; }));
        transpose(in, order, out);
        Shape source = shape;
        EXPECT_EQ(bits_of(out), tabulate(out.shape(), [&](const Shape& at) {
                    for (size_t dim = 0; dim < at.size(); ++dim) source[order[dim]] = at[dim];
                    return bits_at(in, source);
                  }));
      } while (std::ranges::next_permutation(order).found);
    }
  }
}

TEST(Transpose, PartsAndInterleavesAnyFewChannels) {
  for (const DType dtype : kOneOfEachSize) {
    for_each_position({16, 3}, [&](const Shape& trial) {
      const int64_t channels = 2 + trial[0], pixels = std::array{16, 77, 2051}[trial[1]];
      const Array image = random_bits(dtype, {2, pixels, channels});
      const auto expected = tabulate({2, channels, pixels}, [&](const Shape& at) {
        return bits_at(image, (at[0] * pixels + at[2]) * channels + at[1]);
      });
      for_each_target([&] {
        Array planes = random_bits(dtype, {2, channels, pixels}), back = random_bits(dtype, image.shape());
        transpose(image, Integers{0, 2, 1}, planes);
        EXPECT_EQ(bits_of(planes), expected) << to_string(image.shape());
        transpose(planes, Integers{0, 2, 1}, back);
        EXPECT_EQ(bits_of(back), bits_of(image)) << to_string(image.shape());
      });
    });
  }
}

TEST(Iota, CountsFromTheShardsOffsetAlongAnyAxis) {
  for (const Shape& shape : std::vector<Shape>{{1300}, {2, 3, 4}, {3, 0}, {1, 600, 2}}) {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      for (const auto& [dtype, first] :
           {std::pair{kInt64, kOdd}, {kFloat16, 5}, {kInt16, -3}, {kFloat64, INT32_MAX - 700}, {kInt32, 7}}) {
        Array out(dtype, shape);
        iota(axis, first, out);
        EXPECT_EQ(out.to_integers(),
                  tabulate(shape, [axis, start = first](const Shape& at) { return start + at[axis]; }));
      }
    }
  }
}

}  // namespace
}  // namespace shardplan::kernels
