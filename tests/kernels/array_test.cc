#include <cmath>
#include <numeric>

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

Array cast_to(DType dtype, const Array& in) {
  Array out(dtype, in.shape());
  cast(in, out);
  return out;
}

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
