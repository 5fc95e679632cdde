#include <thread>

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

using enum Merge;
constexpr std::array kMerges = {kSum, kProduct, kMax, kMin, kBits};

Array reduced(Merge merge, const Array& in, const Shape& shape) {
  Array out(in.dtype(), shape);
  reduce(merge, in, out);
  return out;
}

double combine(Merge merge, double a, double b) {
  return merge == kSum ? a + b : merge == kProduct ? a * b : merge == kMax ? std::max(a, b) : std::min(a, b);
}

TEST(Reduce, MatchesAPlainLoopOverAnyDimensions) {
  for (const Shape& shape : std::vector<Shape>{{}, {3, 1100}, {401, 3}, {7, 13}, {5, 95}, {2, 3, 1, 4, 5}}) {
    for_each_position(Shape(shape.size(), 2), [&](Shape out_shape) {
      for (size_t dim = 0; dim < shape.size(); ++dim) out_shape[dim] = out_shape[dim] == 0 ? 1 : shape[dim];
      for (const auto& [merge, identity] :
           {std::pair{kSum, 0.0}, {kProduct, 1}, {kMax, -kInf}, {kMin, kInf}}) {
        Doubles values = random_integers(kInt8, shape, -9, 9).to_doubles();
        if (merge == kProduct) std::ranges::for_each(values, [](double& x) { x = x < 0 ? -1 : 1; });
        Doubles expected(element_count(out_shape), identity);
        for_each_position(shape, [&, how = merge](const Shape& at) {
          double& into = expected[offset_of(at, out_shape)];
          into = combine(how, into, values[offset_of(at, shape)]);
        });
        for (const DType dtype : {kFloat64, kFloat32, kFloat16, kInt64, kInt16}) {
          EXPECT_EQ(reduced(merge, Array::of(dtype, shape, values), out_shape).to_doubles(), expected);
        }
      }
    });
  }
}

TEST(Reduce, MeetsEveryElementOfARowOnEveryTarget) {
  for_each_target([] {
    for (const DType dtype : kNumericDTypes) {
      for (const int64_t width : {15, 16, 17, 32, 75, 131, 271}) {
        // Each row has its 2 in another place.
        const Array in =
            Array::of(dtype, {width, width},
                      tabulate({width, width}, [](const Shape& at) { return at[0] == at[1] ? 2.0 : 1; }));
        EXPECT_EQ(reduced(kMax, in, {width, 1}).to_doubles(), Doubles(width, 2));
        EXPECT_EQ(reduced(kMin, call("Sub", floats(dtype, {3}), in), {width, 1}).to_doubles(),
                  Doubles(width, 1));
        EXPECT_EQ(reduced(kSum, in, {width, 1}).to_integers(),
                  integers(dtype, Integers(width, width + 1)).to_integers());
      }
    }
  });
}

TEST(Reduce, AgreesWithMergingRowsIntoTheIdentity) {
  for (const DType dtype : kAllDTypes) {
    for (const Merge merge : kMerges) {
      for (const int64_t rows : {0, 3}) {
        const Array in = random_integers(dtype, {rows, 600}, is_float(dtype) ? 1 : -5, 5);
        Array merged(dtype, {1, 600});
        fill_identity(merge, merged);
        for (int64_t row = 0; row < rows; ++row)
          merge_into(merge, dtype, slice(in, 0, row, 1).bytes(), merged.bytes(), 600);
        EXPECT_EQ(bits_of(reduced(merge, in, {1, 600})), bits_of(merged)) << name_of(merge) << name_of(dtype);
      }
    }
  }
}

TEST(Reduce, NothingGivesTheIdentity) {
  const auto identities = [](DType dtype) {
    Doubles values;
    for (const Merge merge : kMerges)
      values.push_back(reduced(merge, Array(dtype, {0}), {1}).to_doubles()[0]);
    return values;
  };
  EXPECT_THAT(identities(kBFloat16), ElementsAre(0, 1, -kInf, kInf, 0));
  EXPECT_THAT(identities(kInt8), ElementsAre(0, 1, -128, 127, 0));
  EXPECT_THAT(identities(kUInt32), ElementsAre(0, 1, 0, UINT32_MAX, 0));
  EXPECT_THAT(identities(kBool), ElementsAre(0, 1, 0, 1, 0));
}

TEST(Reduce, KeepsNaNAndLargeIntegers) {
  for (int64_t at = 0; at < 70; ++at) {
    Doubles values(70, 1);
    values[at] = kNaN;
    for_each_target([&] {
      for (const DType dtype : kFloatDTypes) {
        for (const Merge merge : {kMax, kMin, kSum})
          EXPECT_THAT(reduced(merge, floats(dtype, values), {1}).to_doubles()[0], IsNan());
      }
    });
  }
  EXPECT_THAT(reduced(kSum, integers(kInt64, {kHighest, kOdd, -kHighest}), {1}).to_integers(),
              ElementsAre(kOdd));
  EXPECT_THAT(reduced(kMax, integers(kUInt64, {kOdd, -1}), {1}).to_integers(), ElementsAre(-1));
  EXPECT_THAT(reduced(kSum, integers(kBool, Integers(256, 1)), {1}).to_integers(), ElementsAre(1));
  EXPECT_THAT(bits_of(reduced(kBits, floats(kFloat16, {0, -0.0, 0}), {1})), ElementsAre(0x8000));
}

TEST(Reduce, SumsKeepWhatCancellationWouldLose) {
  for_each_target([] {
    for (const auto& [dtype, large] :
         {std::pair{kFloat32, 0x1p30}, {kBFloat16, 0x1p30}, {kFloat64, 0x1p70}}) {
      for (const int64_t count : {3, 13, 100, 1001}) {
        if (dtype == kBFloat16 && count > 256) continue;  // It cannot hold the sum.
        Doubles values(count, 1);
        values[count / 3] = large;
        values.back() = -large;
        EXPECT_THAT(reduced(kSum, floats(dtype, values), {1}).to_doubles(), ElementsAre(count - 2));
        Array columns(dtype, {count, 9});
        tile(Array::of(dtype, {count, 1}, values), columns);
        EXPECT_EQ(reduced(kSum, columns, {1, 9}).to_doubles(), Doubles(9, count - 2));
        values[0] = kInf;
        EXPECT_THAT(reduced(kSum, floats(dtype, values), {1}).to_doubles(), ElementsAre(kInf));
      }
    }
  });
}

TEST(Reduce, LongSumsAreAccurate) {
  constexpr int64_t kCount = 1 << 20;
  for (const auto& [dtype, tolerance] : {std::pair{kFloat32, 1e-7}, {kFloat64, 1e-13}, {kBFloat16, 1e-7}}) {
    const Array term = Array::of(dtype, {1, 1}, {0.1});
    const double sum = term.to_doubles()[0] * kCount;
    Array in(dtype, {kCount, 2});
    tile(term, in);
    EXPECT_NEAR(reduced(kSum, in, {1, 1}).to_doubles()[0], 2 * sum, 2 * sum * tolerance);
    EXPECT_NEAR(reduced(kSum, in, {1, 2}).to_doubles()[1], sum, sum * tolerance);
    Array sums(dtype, in.shape());
    cumsum(in, 0, false, true, nullptr, sums);
    EXPECT_NEAR(slice(sums, 0, 0, 1).to_doubles()[0], sum, sum * tolerance);
  }
}

TEST(CumSum, GivesWorkedValuesInEveryMode) {
  for (const DType dtype : kNumericDTypes) {
    const auto sums = [in = Array::of(dtype, {2, 3}, {1, 2, 3, 4, 5, 6})](int axis, bool exclusive,
                                                                          bool reverse, const Array* carry) {
      Array out(in.dtype(), in.shape());
      cumsum(in, axis, exclusive, reverse, carry, out);
      return out.to_integers();
    };
    const Array row_carry = Array::of(dtype, {2, 1}, {10, 20});
    const Array column_carry = Array::of(dtype, {1, 3}, {10, 20, 30});
    EXPECT_THAT(sums(1, false, false, nullptr), ElementsAre(1, 3, 6, 4, 9, 15));
    EXPECT_THAT(sums(1, true, true, &row_carry), ElementsAre(15, 13, 10, 31, 26, 20));
    EXPECT_THAT(sums(0, false, true, nullptr), ElementsAre(5, 7, 9, 4, 5, 6));
    EXPECT_THAT(sums(0, true, false, &column_carry), ElementsAre(10, 20, 30, 11, 22, 33));
  }
  Array out(kInt64, {3});
  cumsum(integers(kInt64, {kHighest, 1, kOdd}), 0, false, false, nullptr, out);
  EXPECT_THAT(out.to_integers(), ElementsAre(kHighest, kLowest, kLowest + kOdd));
}

Shape pick(const Shape& by_label, const Integers& labels) {
  Shape picked;
  for (const int64_t label : labels) picked.push_back(by_label[label]);
  return picked;
}

void expect_contraction(const Shape& extents, const std::array<Integers, 3>& labels, DType dtype) {
  const Array a = random_integers(dtype, pick(extents, labels[0]), -3, 3);
  const Array b = random_integers(dtype, pick(extents, labels[1]), -3, 3);
  Array out = random_bits(dtype, pick(extents, labels[2]));
  contract(a, labels[0], b, labels[1], labels[2], out);
  std::vector<uint64_t> sums(out.size(), 0);
  for_each_position(extents, [&, x = a.to_integers(), y = b.to_integers()](const Shape& at) {
    sums[offset_of(pick(at, labels[2]), out.shape())] +=
        static_cast<uint64_t>(x[offset_of(pick(at, labels[0]), a.shape())]) *
        y[offset_of(pick(at, labels[1]), b.shape())];
  });
  EXPECT_EQ(out.to_doubles(), Array::of_integers(dtype, out.shape(), {sums.begin(), sums.end()}).to_doubles())
      << to_string(extents) << name_of(dtype);
}

TEST(Contract, MatchesAPlainLoop) {
  for (const DType dtype : kNumericDTypes) {
    expect_contraction({17, 23, 9}, {{{0, 1}, {1, 2}, {0, 2}}}, dtype);
    expect_contraction({2, 0, 3}, {{{0, 1}, {1, 2}, {0, 2}}}, dtype);
    expect_contraction({2, 3, 4, 5, 2}, {{{4, 1, 0, 2}, {3, 2, 4, 0}, {3, 0, 1}}}, dtype);
    expect_contraction({30}, {{{0}, {0}, {}}}, dtype);
    expect_contraction({30, 20}, {{{0, 1}, {0}, {1}}}, dtype);
    expect_contraction({3, 4}, {{{0}, {1}, {1, 0}}}, dtype);
    expect_contraction({}, {}, dtype);
  }
}

TEST(Contract, TakesOperandsInEveryOrder) {
  // Labels 0 to 3 are a batch, rows, depth and columns.
  for (const Shape& extents :
       {Shape{2, 5, 6, 7}, {2, 1, 9, 11}, {2, 11, 9, 1}, {2, 9, 1, 11}, {2, 1, 70, 1}}) {
    std::array<Integers, 3> labels = {{{0, 1, 2}, {0, 2, 3}, {0, 1, 3}}};
    do {
      expect_contraction(extents, labels, kFloat32);
      expect_contraction(extents, labels, kFloat16);
    } while (
        std::ranges::any_of(labels, [](Integers& own) { return std::ranges::next_permutation(own).found; }));
  }
}

TEST(Contract, CutsLargeProductsIntoTiles) {
  for (const DType dtype : {kFloat32, kFloat64, kInt64, kFloat16, kInt8}) {
    expect_contraction({513, 2, 530}, {{{0, 1}, {2, 1}, {0, 2}}}, dtype);
    expect_contraction({1025, 3, 2, 2}, {{{3, 1, 0}, {1, 3, 2}, {2, 3, 0}}}, dtype);
  }
}

TEST(Contract, RunsOnSeveralThreadsAtOnce) {
  const auto product = [](const Array& a) {
    Array out(kFloat32, a.shape());
    contract(a, Integers{0, 1}, a, Integers{2, 1}, Integers{0, 2}, out);
    return out.to_doubles();
  };
  std::vector<std::jthread> threads;
  for (const int64_t side : {120, 121, 122, 123}) {
    const Array a = random_integers(kFloat32, {side, side}, -3, 3);
    threads.emplace_back([product, expected = product(a), a = a.clone()] {
      for (int round = 0; round < 300; ++round) ASSERT_TRUE(product(a) == expected);
    });
  }
}

TEST(Contract, KeepsLargeIntegers) {
  Array out(kInt64, {});
  contract(integers(kInt64, {kOdd, 2}), Integers{0}, integers(kInt64, {3, -1}), Integers{0}, {}, out);
  EXPECT_THAT(out.to_integers(), ElementsAre(3 * kOdd - 2));
}

}  // namespace
}  // namespace shardplan::kernels
