#include "shardplan/layout/tensor_layout.h"
#include "support.h"

namespace shardplan {
namespace {

using A = Arrangement;

TEST(Arrangement, CutsAndUnifies) {
  EXPECT_EQ(A({6, 10}).front(12), A({6, 2}));
  EXPECT_EQ(unify(A{12, 10}, A{3, 40}), A({3, 4, 10}));
  EXPECT_EQ(A({6, 20}).runs_of({2, 3, 4, 5}), (std::vector<A>{{2, 3}, {4, 5}}));
  EXPECT_EQ(A({6, 20}).cut_by({2, 5}), A({6, 2, 2, 5}));
  EXPECT_EQ(A({6, 20}).expand_with_remainders({{2, 7}, {}}), A({2, 3, 20}));
  EXPECT_EQ(A({6, 20}).expand_to_fronts({{3, 8}, {}}), A({3, 2, 20}));
  EXPECT_FALSE(try_unify(A{5, 7}, A{7, 5}));
}

TEST(Arrangement, DivisionNeverTruncates) {
  EXPECT_THROW(A({4, 8}).front(6), Error);
  EXPECT_THROW(A({2}).expand_with_remainders({{4, 2}}), Error);
}

TEST(Arrangement, SizesUse64BitsAndAreChecked) {
  EXPECT_EQ(A({1 << 20, 1 << 20}).product(), int64_t{1} << 40);
  EXPECT_THAT(error_of([] { A({int64_t{1} << 32, int64_t{1} << 31}); }), testing::HasSubstr("overflows"));
  EXPECT_THROW(A({3, 0}), Error);
}

TEST(Arrangement, UnequalSizesAndTrailingOnesStayInBounds) {
  EXPECT_THROW(unify(A{3}, A{3, 3}), Error);
  EXPECT_EQ(unify(A{5, 1, 1}, A{5}), A({5, 1, 1}));
  EXPECT_EQ(A({8}).runs_of({8, 1}), (std::vector<A>{{8, 1}}));
}

TEST(Arrangement, RankZeroExists) {
  EXPECT_EQ(A({1, 1}).squeezed().rank(), 0);
  EXPECT_TRUE(A().suffix_sums().empty());
  EXPECT_EQ(TensorLayout({4}, {-1}, {1}).squeezed().shape(), Shape());
}

TEST(TensorMap, CountsAxesFromTheRight) {
  EXPECT_EQ(TensorMap({0, -1, 1}).expand_axes({2, 3}), TensorMap({2, 1, 0, -1, 4, 3}));
  EXPECT_EQ(TensorMap({0, 1}).expand_dimensions({2, 1}), TensorMap({0, -1, 1}));
  EXPECT_THROW(TensorMap({1, 1}), Error);
}

TEST(Unify, KeepsBothPlacementsOnOneMatrixAndShape) {
  const TensorLayout a({6, 2}, {1, 0}, {12, 4}), b({3, 4}, {1, 0}, {12, 4});
  const auto [from, to] = unify(a, b);
  EXPECT_EQ(from.device_matrix(), to.device_matrix());
  EXPECT_EQ(from.shape(), to.shape());
  EXPECT_EQ(from.reshaped(a.shape()), a);
  EXPECT_EQ(to.reshaped(b.shape()), b);
}

}  // namespace
}  // namespace shardplan
