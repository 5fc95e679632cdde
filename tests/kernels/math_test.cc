// The vectorised functions, against the standard library in long double.
#include <cmath>
#include <numbers>
#include <numeric>

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

using Exact = long double;

struct Reference {
  std::string_view name;
  Exact (*exact)(Exact);
  double ulps;
};

const std::vector<Reference> kReferences = {
    {"Exp", std::exp, 1.5},
    {"Log", std::log, 1.5},
    {"Tanh", std::tanh, 3},
    {"Erf", std::erf, 3},
    {"Sin", std::sin, 3},
    {"Cos", std::cos, 3},
    {"Sigmoid", [](Exact x) { return 1 / (1 + std::exp(-x)); }, 3},
    {"Softplus", [](Exact x) { return std::max<Exact>(x, 0) + std::log1p(std::exp(-std::abs(x))); }, 3},
};

// Every magnitude, a dense cover of where the functions bend or overflow, and the edges.
template <class T>
Array sweep(DType dtype) {
  using Limits = std::numeric_limits<T>;
  Doubles values = random_bits(dtype, {4000}).to_doubles();
  for (const double reach : {1, 7, 110, 760, 10'000, 1'200'000}) {
    for (int i = 0; i < 4000; ++i) values.push_back(reach * (random_below(kOdd) * 0x1p-52 - 1));
  }
  for (int i = 1; i < 6000; ++i) values.push_back(i * std::numbers::pi / 2);
  for (const double edge :
       Doubles{0, 1, kInf, kNaN, Limits::max(), Limits::min(), Limits::denorm_min(), Limits::min() / 3,
               std::log(Limits::max()), std::log(Limits::min()), std::log(Limits::denorm_min())}) {
    for (const T near : {T(edge), std::nextafter(T(edge), T(0)), std::nextafter(T(edge), T(kInf))})
      values.insert(values.end(), {near, -near});
  }
  return floats(dtype, values);
}

// Infinite unless NaNs, infinities and the sign of zero are just right.
template <class T>
double ulps_between(T got, Exact exact) {
  const auto rounded = static_cast<T>(exact);
  if (std::isnan(rounded) || std::isnan(got)) return std::isnan(rounded) && std::isnan(got) ? 0 : kInf;
  if (std::signbit(got) != std::signbit(rounded)) return kInf;
  if (std::isinf(rounded) || exact == 0) return got == rounded ? 0 : kInf;
  const T magnitude = std::abs(rounded);
  return static_cast<double>(std::abs(got - exact) / (std::nextafter(magnitude, T(kInf)) - magnitude));
}

template <class T>
void expect_accurate(DType dtype) {
  const Array in = sweep<T>(dtype);
  for (const Reference& reference : kReferences) {
    std::vector<Exact> exact(in.size());
    std::transform(in.data<T>(), in.data<T>() + in.size(), exact.begin(), reference.exact);
    for_each_target([&] {
      const Array out = call(reference.name, in);
      std::pair<double, T> worst;
      for (int64_t i = 0; i < in.size(); ++i)
        worst = std::max(worst, {ulps_between(out.data<T>()[i], exact[i]), in.data<T>()[i]});
      EXPECT_LE(worst.first, reference.ulps) << reference.name << " at " << worst.second;
    });
  }
}

TEST(Math, Float32IsWithinAFewUlps) { expect_accurate<float>(kFloat32); }

TEST(Math, Float64IsWithinAFewUlps) { expect_accurate<double>(kFloat64); }

TEST(Math, LimitsAreExact) {
  for (const DType dtype : kFloatDTypes) {
    const Array in = floats(dtype, {-kInf, -1000, 0, 1000, kInf});
    EXPECT_THAT(call("Exp", in).to_doubles(), ElementsAre(0, 0, 1, kInf, kInf));
    EXPECT_THAT(call("Tanh", in).to_doubles(), ElementsAre(-1, -1, 0, 1, 1));
    EXPECT_THAT(call("Erf", in).to_doubles(), ElementsAre(-1, -1, 0, 1, 1));
    EXPECT_THAT(call("Sigmoid", in).to_doubles(), ElementsAre(0, 0, 0.5, 1, 1));
    EXPECT_EQ(call("Cos", in).to_doubles()[2], 1);
  }
}

TEST(Math, EveryHalfFloatRoundsTheFloat32Result) {
  for (const DType dtype : {kFloat16, kBFloat16}) {
    Array all(dtype, {65536});
    std::iota(all.data<uint16_t>(), all.data<uint16_t>() + all.size(), 0);
    for (const Reference& reference : kReferences) {
      const Doubles got = call(reference.name, all).to_doubles();
      const Doubles expected = cast_to(dtype, call(reference.name, cast_to(kFloat32, all))).to_doubles();
      for (int64_t i = 0; i < all.size(); ++i)
        ASSERT_TRUE(got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i])))
            << reference.name << i;
    }
  }
}

// A rare value sends its whole vector down a slower path.
TEST(Math, NeighboursChangeNothing) {
  for (const Array& in : {sweep<float>(kFloat32), sweep<double>(kFloat64)}) {
    const Array replaced = random_bits(kBool, in.shape());
    const Array rare = floats(in.dtype(), {-kInf});
    for (const Reference& reference : kReferences) {
      const Array among_rare = call(reference.name, call("Where", replaced, rare, in));
      const Array plain = call(reference.name, in);
      const Array kept = call("Or", replaced, call("IsNaN", plain));
      EXPECT_EQ(bits_of(call("Where", kept, rare, among_rare)), bits_of(call("Where", kept, rare, plain)))
          << reference.name;
    }
  }
}

}  // namespace
}  // namespace shardplan::kernels
