#include <cmath>
#include <numeric>
#include <thread>

#include "common/sanitizers.h"
#include "kernels/arrays.h"
#include "kernels/memory.h"

namespace shardplan::kernels {
namespace {

TEST(Array, ClonesAndReshapes) {
  Array array = Array::of(kInt16, {2, 2}, {1, -2, 3, 4});
  const Array copy = array.clone();
  array.data<int16_t>()[0] = 9;
  array.reshape({4});
  EXPECT_THAT(array.shape(), ElementsAre(4));
  EXPECT_THAT(copy.to_integers(), ElementsAre(1, -2, 3, 4));
  EXPECT_EQ(Array().clone().size(), 0);
  EXPECT_EQ(Array(kFloat64, {}).byte_size(), 8);
}

TEST(Array, RefusesImpossibleShapes) {
  EXPECT_EQ(error_of([] { Array(kBool, {2, 2}).reshape({3}); }), "cannot reshape [2,2] to [3]");
  EXPECT_EQ(error_of([] { Array::of(kBool, {3}, {1, 0}); }), "2 values do not fill shape [3]");
  EXPECT_THROW(Array(kFloat64, {int64_t{1} << 61}), Error);
}

TEST(Array, IsAligned) {
  for (const int64_t size : {0, 1, 1000, 100'000})
    EXPECT_EQ(reinterpret_cast<uintptr_t>(Array(kInt8, {size}).bytes()) % kAlignment, 0);
}

TEST(Array, ReusesMemoryWithinABound) {
  if (kAddressSanitizer) GTEST_SKIP() << "nothing is reused under AddressSanitizer";
  const std::byte* freed = Array(kInt8, {1'000'000}).bytes();
  const size_t idle = idle_bytes();
  const Array similar(kFloat32, {250'001});
  EXPECT_EQ(similar.bytes(), freed);
  EXPECT_LE(idle_bytes() + similar.byte_size(), idle);

  std::vector<Array> large(6);
  for (Array& array : large) array = Array(kInt8, {kMostIdleBytes / 4});
  large.clear();
  EXPECT_EQ(idle_bytes(), kMostIdleBytes);
}

TEST(Array, ThreadsNeverShareMemory) {
  std::array<std::jthread, 4> threads;
  for (int mark = 0; mark < 4; ++mark) {
    threads[mark] = std::jthread([mark] {
      for (int turn = 0; turn < 2000; ++turn) {
        Array array(kInt32, {20'000 + turn % 3 * 10'000});
        *array.data<int32_t>() = mark;
        if (turn % 200 == 0) std::this_thread::yield();
        const Array other(kInt32, array.shape());
        ASSERT_NE(other.bytes(), array.bytes());
        ASSERT_EQ(*array.data<int32_t>(), mark);
      }
    });
  }
}

TEST(Cast, GivesTheSameAloneAsInALongArrayOnEveryTarget) {
  for (const DType from : kAllDTypes) {
    for (const DType to : kAllDTypes) {
      for (const Array& in : {random_bits(from, {1100}), random_integers(from, {70}, -300, 300)}) {
        const auto alone = tabulate(
            in.shape(), [&](const Shape& at) { return cast_to(to, slice(in, 0, at[0], 1)).to_doubles()[0]; });
        for_each_target([&] {
          EXPECT_THAT(cast_to(to, in).to_doubles(),
                      testing::Pointwise(testing::NanSensitiveDoubleEq(), alone))
              << name_of(from) << " to " << name_of(to);
        });
      }
    }
  }
}

TEST(Cast, KeepsSmallValuesBetweenAllDTypes) {
  for (const DType from : kNumericDTypes) {
    const Array in = floats(from, {0, 1, 100});
    for (const DType to : kNumericDTypes) EXPECT_THAT(cast_to(to, in).to_doubles(), ElementsAre(0, 1, 100));
    EXPECT_THAT(bits_of(cast_to(kBool, in)), ElementsAre(0, 1, 1));
    EXPECT_THAT(cast_to(from, floats(kBool, {0, 1})).to_doubles(), ElementsAre(0, 1));
  }
}

TEST(Cast, FloatsSaturateAndNaNIsZero) {
  for (const DType dtype : kFloatDTypes) {
    const Array in = floats(dtype, {kNaN, kInf, -kInf, 300, -2.75, -0.0});
    EXPECT_THAT(cast_to(kInt8, in).to_integers(), ElementsAre(0, 127, -128, 127, -2, 0));
    EXPECT_THAT(cast_to(kInt64, in).to_integers(), ElementsAre(0, kHighest, kLowest, 300, -2, 0));
    EXPECT_THAT(bits_of(cast_to(kUInt64, in)), ElementsAre(0, UINT64_MAX, 0, 300, 0, 0));
    EXPECT_THAT(bits_of(cast_to(kBool, in)), ElementsAre(1, 1, 1, 1, 1, 0));
  }
  EXPECT_THAT(floats(kInt64, {0x1p63, -0x1p63}).to_integers(), ElementsAre(kHighest, kLowest));
}

TEST(Cast, IntegersWrapAndStayExact) {
  EXPECT_THAT(integers(kInt8, {200, -129, kOdd}).to_integers(), ElementsAre(-56, 127, 1));
  EXPECT_THAT(bits_of(integers(kUInt64, {kOdd, -1})), ElementsAre(kOdd, UINT64_MAX));
  EXPECT_THAT(bits_of(integers(kBool, {256, kLowest})), ElementsAre(1, 1));
}

TEST(Cast, HalfFloatsRoundOnceToNearestEven) {
  // The third value is above a tie by less than a float32 can see.
  EXPECT_THAT(
      floats(kFloat16, {2049, 2051, 2049 + 1e-9, 65519, 65520, 1e300, 0x1p-24, 1e-300, kNaN}).to_doubles(),
      ElementsAre(2048, 2052, 2050, 65504, kInf, kInf, 0x1p-24, 0, IsNan()));
  EXPECT_THAT(floats(kBFloat16, {257, 259, 257 + 1e-9, -1e300, 0x1p-133, kNaN}).to_doubles(),
              ElementsAre(256, 260, 258, -kInf, 0x1p-133, IsNan()));
  const int64_t tie = int64_t{257} << 54;
  EXPECT_THAT(integers(kBFloat16, {tie, tie + 1}).to_doubles(), ElementsAre(0x1p62, 258 * 0x1p54));
}

TEST(Cast, EveryTieBetweenHalfFloatsGoesToEvenOnEveryTarget) {
  for (const auto& [dtype, count] : {std::pair{kFloat16, 0x7c00}, {kBFloat16, 0x7f80}}) {
    Array all(dtype, {count});
    std::iota(all.data<uint16_t>(), all.data<uint16_t>() + count, 0);
    for_each_target([&] {
      const Doubles exact = all.to_doubles();
      Doubles values;
      std::vector<uint64_t> expected;
      for (uint64_t i = 0; i + 1 < exact.size(); ++i) {
        const double tie = (exact[i] + exact[i + 1]) / 2;
        values.insert(values.end(), {std::nextafter(tie, 0), -tie, std::nextafter(tie, kInf)});
        expected.insert(expected.end(), {i, (i + i % 2) | 0x8000, i + 1});
      }
      EXPECT_EQ(bits_of(floats(all.dtype(), values)), expected);
    });
  }
}

TEST(Cast, EveryHalfFloatSurvivesWidening) {
  for (const DType dtype : {kFloat16, kBFloat16}) {
    Array all(dtype, {65536});
    std::iota(all.data<uint16_t>(), all.data<uint16_t>() + all.size(), 0);
    const Doubles wide = all.to_doubles();
    const Array back = floats(dtype, wide);
    const Doubles back_wide = back.to_doubles();
    for (int64_t i = 0; i < all.size(); ++i) {
      ASSERT_TRUE(std::isnan(wide[i]) ? std::isnan(back_wide[i]) : bits_at(back, i) == i) << i;
    }
  }
}

}  // namespace
}  // namespace shardplan::kernels
