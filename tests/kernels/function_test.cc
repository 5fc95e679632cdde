#include <cmath>
#include <set>

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

Integers on_integers(std::string_view name, DType dtype, const Integers& a, const Integers& b) {
  return call(name, integers(dtype, a), integers(dtype, b)).to_integers();
}

struct Worked {
  std::string_view name;
  Doubles operands;
  double result;
};

// Values to seven places.
const std::vector<Worked> kOnFloats = {
    {"Abs", {-1.5}, 1.5},
    {"Neg", {1.5}, -1.5},
    {"Sign", {-0.5}, -1},
    {"Exp", {1}, 2.7182818},
    {"Log", {2}, 0.6931472},
    {"Sqrt", {2}, 1.4142136},
    {"Reciprocal", {4}, 0.25},
    {"Sin", {1}, 0.8414710},
    {"Cos", {1}, 0.5403023},
    {"Tan", {1}, 1.5574077},
    {"Asin", {0.5}, 0.5235988},
    {"Acos", {0.5}, 1.0471976},
    {"Atan", {1}, 0.7853982},
    {"Sinh", {1}, 1.1752012},
    {"Cosh", {1}, 1.5430806},
    {"Tanh", {1}, 0.7615942},
    {"Asinh", {1}, 0.8813736},
    {"Acosh", {2}, 1.3169579},
    {"Atanh", {0.5}, 0.5493061},
    {"Sigmoid", {1}, 0.7310586},
    {"Sigmoid", {-1024}, 0},
    {"Erf", {1}, 0.8427008},
    {"Floor", {-1.5}, -2},
    {"Ceil", {-1.5}, -1},
    {"Round", {2.5}, 2},
    {"Round", {-3.5}, -4},
    {"Relu", {-2}, 0},
    {"Relu", {2}, 2},
    {"Softplus", {1}, 1.3132617},
    {"Softplus", {1024}, 1024},
    {"Softsign", {-3}, -0.75},
    {"IsNaN", {kNaN}, 1},
    {"IsNaN", {kInf}, 0},
    {"IsInf", {-kInf}, 1},
    {"IsInf", {kNaN}, 0},
    {"Div", {1, 4}, 0.25},
    {"Pow", {2, 0.5}, 1.4142136},
    {"Mod", {-5.5, 2}, 0.5},
    {"FMod", {-5.5, 2}, -1.5},
    {"Equal", {0.0, -0.0}, 1},
    {"Equal", {kNaN, kNaN}, 0},
    {"LessOrEqual", {kNaN, 1}, 0},
};
const std::vector<Worked> kOnNumbers = {
    {"Abs", {3}, 3},
    {"Sign", {3}, 1},
    {"Sign", {0}, 0},
    {"Add", {7, 2}, 9},
    {"Sub", {7, 2}, 5},
    {"Mul", {7, 2}, 14},
    {"Div", {8, 2}, 4},
    {"Mod", {7, 4}, 3},
    {"FMod", {7, 4}, 3},
    {"Max", {2, 7}, 7},
    {"Min", {7, 2}, 2},
    {"ClipBelow", {2, 7}, 7},
    {"ClipAbove", {7, 2}, 2},
    {"Equal", {2, 2}, 1},
    {"Less", {2, 2}, 0},
    {"Less", {1, 2}, 1},
    {"LessOrEqual", {2, 2}, 1},
    {"LessOrEqual", {3, 2}, 0},
    {"Greater", {2, 2}, 0},
    {"Greater", {3, 2}, 1},
    {"GreaterOrEqual", {2, 2}, 1},
    {"GreaterOrEqual", {1, 2}, 0},
};
const std::vector<Worked> kOnBytes = {
    {"BitwiseNot", {5}, 250},    {"BitwiseAnd", {12, 10}, 8}, {"BitwiseOr", {12, 10}, 14},
    {"BitwiseXor", {12, 10}, 6}, {"ShiftLeft", {129, 1}, 2},  {"ShiftRight", {129, 7}, 1},
    {"ShiftLeft", {1, 8}, 0},
};
const std::vector<Worked> kOnBools = {
    {"Not", {1}, 0},   {"Not", {0}, 1},    {"And", {1, 0}, 0}, {"And", {1, 1}, 1},   {"Or", {1, 0}, 1},
    {"Or", {0, 0}, 0}, {"Xor", {1, 1}, 0}, {"Xor", {0, 1}, 1}, {"Equal", {0, 0}, 1},
};

void expect_worked(const std::vector<Worked>& table, DType dtype) {
  for (const auto& [name, operands, result] : table) {
    const Array a = floats(dtype, {operands[0]});
    const Array out = operands.size() == 1 ? call(name, a) : call(name, a, floats(dtype, {operands[1]}));
    EXPECT_NEAR(out.to_doubles()[0], floats(out.dtype(), {result}).to_doubles()[0], 3e-7)
        << name << " on " << name_of(dtype);
  }
}

TEST(Functions, GiveWorkedValues) {
  for (const DType dtype : kFloatDTypes) expect_worked(kOnFloats, dtype);
  for (const DType dtype : kNumericDTypes) expect_worked(kOnNumbers, dtype);
  expect_worked(kOnBytes, kUInt8);
  expect_worked(kOnBools, kBool);

  std::set<std::string_view> covered = {"Where"};
  for (const auto* table : {&kOnFloats, &kOnNumbers, &kOnBytes, &kOnBools}) {
    for (const Worked& worked : *table) covered.insert(worked.name);
  }
  EXPECT_THAT(function_names(), testing::UnorderedElementsAreArray(covered));
}

TEST(Functions, NameTheDTypesTheyRefuse) {
  const auto complaint = [](std::string_view name, const std::vector<DType>& dtypes) {
    return error_of([&] { result_dtype(*find_function(name), dtypes); });
  };
  EXPECT_EQ(complaint("Add", {kFloat32, kFloat16}), "Add does not take float32 and float16");
  EXPECT_EQ(complaint("Exp", {kInt32}), "Exp does not take int32");
  EXPECT_EQ(complaint("Neg", {kUInt8}), "Neg does not take uint8");
  EXPECT_EQ(complaint("Where", {kInt8, kInt8, kInt8}), "Where does not take int8 and int8 and int8");
  EXPECT_EQ(complaint("Add", {kInt8}), "Add takes 2 operands, not 1");
  EXPECT_EQ(result_dtype(*find_function("Less"), std::array{kInt8, kInt8}), kBool);
  EXPECT_EQ(arity(*find_function("Where")), 3);
  EXPECT_EQ(find_function("Plus"), nullptr);
}

TEST(Functions, IntegersWrapAndStayExact) {
  EXPECT_THAT(on_integers("Add", kInt64, {kHighest, kOdd}, {1, 2}), ElementsAre(kLowest, kOdd + 2));
  EXPECT_THAT(on_integers("Mul", kInt8, {100, -128}, {3, -1}), ElementsAre(44, -128));
  EXPECT_THAT(on_integers("Sub", kUInt16, {0}, {1}), ElementsAre(65535));
  EXPECT_THAT(on_integers("Div", kInt64, {kLowest, -7, 3 * kOdd}, {-1, 2, 3}),
              ElementsAre(kLowest, -3, kOdd));
  EXPECT_THAT(on_integers("Div", kInt32, {INT32_MIN}, {-1}), ElementsAre(INT32_MIN));
  EXPECT_THAT(on_integers("Div", kUInt64, {5}, {-1}), ElementsAre(0));
  EXPECT_THAT(on_integers("Mod", kInt64, {kLowest, -7, 7, -6}, {-1, 3, -3, 3}), ElementsAre(0, 2, -2, 0));
  EXPECT_THAT(on_integers("FMod", kInt64, {kLowest, -7, 7}, {-1, 3, -3}), ElementsAre(0, -1, 1));
  EXPECT_THAT(on_integers("Greater", kUInt64, {-1, kOdd}, {1, kOdd - 1}), ElementsAre(1, 1));
  EXPECT_THAT(on_integers("ShiftLeft", kUInt64, {1, 1, 1}, {63, 64, -1}), ElementsAre(kLowest, 0, 0));
  EXPECT_THAT(on_integers("ShiftRight", kUInt64, {-1, -1}, {63, 64}), ElementsAre(1, 0));
  EXPECT_THAT(on_integers("ShiftLeft", kInt8, {65, -1, 1}, {1, 8, -1}), ElementsAre(-126, 0, 0));
  EXPECT_THAT(on_integers("ShiftRight", kInt8, {-8, -8, 8, -8}, {1, 100, 100, -1}),
              ElementsAre(-4, -1, 0, -1));
  EXPECT_THAT(call("Abs", integers(kInt64, {kLowest, -kOdd})).to_integers(), ElementsAre(kLowest, kOdd));
  for (const std::string_view name : {"Div", "Mod", "FMod"}) {
    EXPECT_THROW(on_integers(name, kUInt8, {1, 1}, {1, 0}), Failure);
  }
}

TEST(Functions, PowMixesDTypes) {
  EXPECT_THAT(on_integers("Pow", kInt64, {3, 2, -1, -1, 2, 0}, {39, 64, -3, kLowest, -1, 0}),
              ElementsAre(4052555153018976267, 0, -1, 1, 0, 1));
  EXPECT_THROW(on_integers("Pow", kInt32, {0}, {-1}), Failure);
  EXPECT_THAT(call("Pow", integers(kInt64, {kOdd, 9, -4}), floats(kFloat32, {1, 0.5, 0.5})).to_integers(),
              ElementsAre(kOdd, 3, 0));
  const Array power = call("Pow", floats(kFloat16, {-1, -2, 3}), integers(kInt64, {kOdd, -2, 2}));
  EXPECT_EQ(power.dtype(), kFloat16);
  EXPECT_THAT(power.to_doubles(), ElementsAre(-1, 0.25, 9));
}

TEST(Functions, RespectNaNAndSignedZero) {
  const Array a = floats(kFloat32, {kNaN, 1});
  const Array b = floats(kFloat32, {1, kNaN});
  for (const std::string_view name : {"Max", "Min"})
    EXPECT_THAT(call(name, a, b).to_doubles(), testing::Each(IsNan()));
  for (const std::string_view name : {"Relu", "Sign", "Abs"}) {
    EXPECT_THAT(call(name, a).to_doubles(), ElementsAre(IsNan(), 1));
  }
  const Array zeros = floats(kFloat16, {0.0, -0.0});
  EXPECT_THAT(bits_of(call("Abs", zeros)), ElementsAre(0, 0));
  EXPECT_THAT(bits_of(call("Neg", zeros)), ElementsAre(0x8000, 0));
  EXPECT_THAT(call("Reciprocal", zeros).to_doubles(), ElementsAre(kInf, -kInf));
}

// Vectors and the remainder after them must agree, or splitting an array would change its results.
TEST(Functions, GiveTheSameAloneAsInALongArray) {
  for_each_target([] {
    for (const std::string_view name : function_names()) {
      for (const DType dtype : kAllDTypes) {
        const int count = arity(*find_function(name));
        const Array a = random_bits(dtype, {101}), b = random_integers(dtype, {101}, 1, 3);
        const auto on = [&](int64_t first, int64_t size) {
          const Array x = slice(a, 0, first, size), y = slice(b, 0, first, size);
          return bits_of(count == 1 ? call(name, x) : call(name, x, y));
        };
        try {
          result_dtype(*find_function(name), std::vector(std::min(count, 2), dtype));
        } catch (const Error&) {
          continue;
        }
        EXPECT_EQ(on(0, 101), tabulate({101}, [&](const Shape& at) { return on(at[0], 1)[0]; }))
            << name << " " << name_of(dtype);
      }
    }
  });
}

TEST(Functions, NarrowIntegersAgreeWithWideOnes) {
  for (const DType dtype : kIntegerDTypes) {
    const Array a = random_bits(dtype, {300}), b = random_bits(dtype, {300});
    const DType wide = is_signed(dtype) ? kInt64 : kUInt64;
    for (const std::string_view name :
         {"Add", "Sub", "Mul", "Max", "Min", "Less", "GreaterOrEqual", "BitwiseXor"}) {
      const Array out = call(name, a, b);
      EXPECT_EQ(bits_of(out), bits_of(cast_to(out.dtype(), call(name, cast_to(wide, a), cast_to(wide, b)))))
          << name;
    }
  }
}

const std::vector<std::array<Shape, 3>> kBroadcasts = {{{{}, {}, {}}},
                                                       {{{1300}, {}, {1300}}},
                                                       {{{3000, 3}, {3}, {3000, 1}}},
                                                       {{{300, 41}, {300, 1}, {41}}},
                                                       {{{3, 1}, {600}, {1}}},
                                                       {{{5, 301}, {5, 1}, {301}}},
                                                       {{{3, 8300}, {8300}, {3, 1}}},
                                                       {{{3, 1}, {3, 1100}, {}}},
                                                       {{{2, 1, 5, 1}, {3, 1, 4}, {5, 4}}},
                                                       {{{0, 1}, {3}, {}}},
                                                       {{{2, 200, 1}, {2, 1, 7}, {2, 200, 7}}}};

TEST(Apply, Broadcasts) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt16}) {
    for (const auto& shapes : kBroadcasts) {
      const Array a = random_integers(dtype, shapes[0], -99, 99);
      const Array b = random_integers(dtype, shapes[1], -99, 99);
      const Array out = call("Sub", a, b);
      EXPECT_EQ(out.to_doubles(),
                tabulate(out.shape(), [&, x = a.to_doubles(), y = b.to_doubles()](const Shape& at) {
                  return x[offset_of(at, a.shape())] - y[offset_of(at, b.shape())];
                }));
    }
  }
}

TEST(Apply, TakesOneNumberForEachRowOfAnyWidthEvenInPlace) {
  for (const DType dtype : kNumericDTypes) {
    for (const int64_t width : {2, 3, 4, 5, 31, 32, 33, 131, 1030}) {
      for (const Shape& shape : {Shape{2, 37, 1}, {37, 1}, {2, 1, 1}, {}}) {
        const Array a = random_integers(dtype, {2, width > 1000 ? 1 : 37, width}, -99, 99);
        if (broadcast({a.shape(), shape}) != a.shape()) continue;
        const Array column = random_integers(dtype, shape, 1, 99);
        Array spread(dtype, a.shape());
        Shape padded = shape;
        padded.insert(padded.begin(), 3 - shape.size(), 1);
        tile(column.view(padded), spread);
        for (const std::string_view name : {"Add", "Sub", "Mul", "Div"}) {
          const auto expected = bits_of(call(name, a, spread));
          for_each_target([&] {
            Array out = a.clone();
            kernels::apply(*find_function(name), std::array<const Array*, 2>{&out, &column}, out);
            EXPECT_EQ(bits_of(out), expected) << name << name_of(dtype) << width << to_string(shape);
          });
        }
      }
    }
  }
}

TEST(Apply, WhereBroadcastsThreeWaysBitForBit) {
  for (const DType dtype : kAllDTypes) {
    for (const auto& shapes : kBroadcasts) {
      const Array condition = random_bits(kBool, shapes[0]);
      const Array a = random_bits(dtype, shapes[1]);
      const Array b = random_bits(dtype, shapes[2]);
      const Array out = call("Where", condition, a, b);
      EXPECT_EQ(bits_of(out), tabulate(out.shape(), [&](const Shape& at) {
                  return bits_at(bits_at(condition, at) != 0 ? a : b, at);
                }));
    }
  }
}

}  // namespace
}  // namespace shardplan::kernels
