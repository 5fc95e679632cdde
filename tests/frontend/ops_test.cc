// The corners of ops that ONNX's node tests leave out.
#include "graphs.h"

namespace shardplan {
namespace {

using testing::HasSubstr;

std::string one(const char* op, const char* inputs, const char* names, const std::string& attrs) {
  return spec(inputs, {node(op, names, "y", "\"attrs\": {" + attrs + "}")});
}

TEST(Ops, PadContinuesPastTheFarEdgeAndCropsFirst) {
  const auto expect = [](const std::string& attrs, const Numbers& padded) {
    expect_outputs(one("Pad", "a:3", "a", attrs), on("x=2"), {{"a", iota({3})}},
                   {array({std::ssize(padded)}, padded)});
  };
  expect(R"("pads": [5, 3], "mode": "reflect")", {1, 0, 1, 2, 1, 0, 1, 2, 1, 0, 1});
  expect(R"("pads": [4, 1], "mode": "wrap")", {2, 0, 1, 2, 0, 1, 2, 0});
  expect(R"("pads": [2, -1], "mode": "wrap")", {0, 1, 0, 1});
  expect(R"("pads": [-1, 2], "mode": "edge")", {1, 2, 2, 2});
  expect(R"("pads": [1, -2], "constant_value": 7)", {7, 0});
  EXPECT_THAT(error_of([] { parse_spec(one("Pad", "a:3", "a", R"("pads": [-2, -2])")); }),
              HasSubstr("crop more"));
}

TEST(Ops, BatchNormalizationRoundsOnlyItsResult) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const auto of = [&](const Shape& shape, const Numbers& values) { return array(shape, values, dtype); };
    // In 16 bits, the first channel's x * scale would lose its last digits, and the second's overflow.
    expect_outputs(one("BatchNormalization",
                       fmt::format("x:{0}:2,2 s:{0}:2 b:{0}:2 m:{0}:2 v:{0}:2", name_of(dtype)).c_str(),
                       "x s b m v", R"("epsilon": 0)"),
                   on("x=2"),
                   {{"x", of({2, 2}, {201, 1024, 199, 1024})},
                    {"s", of({2}, {25, 128})},
                    {"b", of({2}, {0, 1})},
                    {"m", of({2}, {200, 1024})},
                    {"v", of({2}, {1, 1})}},
                   {of({2, 2}, {25, 1, -25, 1})});
  }
}

TEST(Ops, TheStepsOfAnOpDoNotOverflowFloat16) {
  const auto half = [](const Shape& shape, const Numbers& values) {
    return array(shape, values, DType::kFloat16);
  };
  const NamedValues given = {
      {"a", half({1, 2}, {49152, 49152})}, {"b", half({1, 2}, {2, 2})}, {"c", half({1, 2}, {0.125, 0.125})}};
  const auto expect = [&](const char* op, const char* names, const char* attrs, const Value& result) {
    expect_outputs(one(op, "a:float16:1,2 b:float16:1,2 c:float16:1,2", names, attrs), on("x=2"), given,
                   {result});
  };
  expect("Gemm", "a b", R"("alpha": 0.125, "transB": 1)", half({1, 1}, {24576}));
  expect("Einsum", "a b c", R"("equation": "ij,ij,ij->i")", half({1}, {24576}));
  expect("Einsum", "a c", R"("equation": "ij,ik->k")", half({2}, {12288, 12288}));
  expect_outputs(one("Sum", "a:float16:2 b:float16:2", "a a b", ""), on("x=2"),
                 {{"a", half({2}, {49152, 1})}, {"b", half({2}, {-49152, 1})}}, {half({2}, {49152, 3})});
}

TEST(Ops, ManyUpdatesAddUpIn16Bits) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    const std::string inputs = fmt::format("a:{0}:2 i:int64:4096 u:{0}:4096", name_of(dtype));
    expect_outputs(one("ScatterElements", inputs.c_str(), "a i u", R"("reduction": "add")"), on("x=2"),
                   {{"a", array({2}, {0, 7}, dtype)},
                    {"i", integers({4096}, Shape(4096, 0))},
                    {"u", array({4096}, Numbers(4096, 1), dtype)}},
                   {array({2}, {4096, 7}, dtype)});
  }
}

TEST(Ops, TheMeanOfLargeIntegersIsExactAndRoundsTowardZero) {
  constexpr int64_t kLarge = INT64_MAX - 5;
  expect_outputs(one("ReduceMean", "a:int64:5,3", "a", R"("axes": [1], "keepdims": 0)"), on("x=2"),
                 {{"a", integers({5, 3}, {kLarge, kLarge + 1, kLarge + 4, -kLarge, -kLarge, -kLarge - 4, 9,
                                          -1, -1, -9, 1, 1, 2, 2, 2})}},
                 {integers({5}, {kLarge + 1, -kLarge - 1, 2, -2, 2})});
}

TEST(Ops, AlignedCornersMeetAtAnyScale) {
  const auto expect = [](const char* scale, const Numbers& from, const Numbers& to) {
    const std::string attrs = fmt::format(
        R"("scales": [{}], "mode": "linear", "coordinate_transformation_mode": "align_corners")", scale);
    const RunResult result =
        run_checked(plan_spec(one("Resize", fmt::format("a:{}", from.size()).c_str(), "a", attrs), on("x=2")),
                    {{"a", array({std::ssize(from)}, from)}});
    EXPECT_TRUE(close(*result.outputs[0], *array({std::ssize(to)}, to), 1e-6, 0));
  };
  expect("1.5", {0, 30, 60}, {0, 20, 40, 60});
  expect("0.6", {1, 2, 3, 4}, {1, 4});
}

TEST(Ops, AMaskHidesNoNanButThatOfAQueryWithoutKeys) {
  expect_outputs(one("Attention", "q:1,1,3,1 k:1,1,2,1 v:1,1,2,1 m:bool:3,2", "q k v m", ""), on("x=2"),
                 {{"q", array({1, 1, 3, 1}, {0, NAN, 0})},
                  {"k", array({1, 1, 2, 1}, {1, 1})},
                  {"v", array({1, 1, 2, 1}, {2, 4})},
                  {"m", integers({3, 2}, {1, 1, 1, 0, 0, 0}, DType::kBool)}},
                 {array({1, 1, 3, 1}, {3, NAN, 0})});
}

TEST(Ops, EinsumTakesItsSmallestProductFirst) {
  const std::string json =
      one("Einsum", "a:3,2 b:3,2 c:3,3 d:2", "a b c d", R"("equation": "ik,jl,ij,l->k")");
  const Graph chain = parse_spec(json);
  for (const Tensor& tensor : chain.tensors()) EXPECT_LE(element_count(tensor.shape), 9);
  expect_outputs(json, on("x=2"),
                 {{"a", iota({3, 2})}, {"b", iota({3, 2})}, {"c", iota({3, 3})}, {"d", iota({2})}},
                 {array({2}, {348, 468})});
}

TEST(Ops, TheLastOfEqualScatterIndicesWinsUnderAnySplit) {
  expect_outputs(
      one("ScatterND", "a:5 i:int64:4,1 u:4", "a i u", ""), on("x=2,y=2"),
      {{"a", iota({5})}, {"i", integers({4, 1}, {4, 1, -1, 1})}, {"u", array({4}, {10, 20, 30, 40})}},
      {array({5}, {0, 40, 2, 3, 30})});
}

TEST(Ops, ScatterElementsMayCoverJustACorner) {
  expect_outputs(
      one("ScatterElements", "a:2,3 i:int64:2,2 u:2,2", "a i u", R"("reduction": "add")"), on("x=2,y=2"),
      {{"a", iota({2, 3})}, {"i", integers({2, 2}, {1, 0, 1, 1})}, {"u", array({2, 2}, {10, 20, 30, 40})}},
      {array({2, 3}, {0, 21, 2, 43, 44, 5})});
}

TEST(Ops, AScatterIndexOutOfRangeIsAnError) {
  const Plan planned =
      plan_spec(one("ScatterND", "a:5 i:int64:1,1 u:1", "a i u", ""), on("x=2", {{"a", "[x]"}}));
  EXPECT_THAT(error_of([&] {
                run_checked(planned, {{"i", integers({1, 1}, {5})}});
              }),
              HasSubstr("(ScatterND): index 5 is out of range for a dimension of size 5"));
}

TEST(Ops, SeededIndicesSuitScatterAndOneHot) {
  const auto indices_of = [](const std::string& json) {
    const Graph graph = parse_spec(json);
    const std::vector<int64_t> all =
        gather_sources(graph, {}).values.at(graph.find("i").value())->to_integers();
    return std::set(all.begin(), all.end());
  };
  const std::set<int64_t> valid = {0, 1, 2};
  EXPECT_EQ(indices_of(one("ScatterElements", "a:3 i:int32:64 u:64", "a i u", "")), valid);
  EXPECT_EQ(indices_of(one("OneHot", "i:int32:64 v:2", "i v", R"("depth": 3)")), valid);
}

TEST(Ops, NearestUpsamplingByAWholeFactorMovesNothing) {
  const Plan planned = plan_spec(one("Resize", "a:1,2,8,8", "a", R"("scales": [1, 1, 2, 3])"),
                                 on("x=2,y=4", {{"[ay]", "[-,-,x,y]"}}));
  EXPECT_EQ(run_checked(planned).received_bytes, 0);
}

TEST(Ops, NeighbouringQueryHeadsShareAKeyHead) {
  expect_outputs(one("Attention", "q:1,4,1,1 k:1,2,1,1 v:1,2,1,1", "q k v", ""), on("x=2"),
                 {{"v", array({1, 2, 1, 1}, {5, 7})}}, {array({1, 4, 1, 1}, {5, 5, 7, 7})});
}

TEST(Ops, ACausalQuerySeesTheWholeCache) {
  // With queries of 0, each output is the mean of the values that it sees.
  expect_outputs(one("Attention", "q:1,1,3,1 k:1,1,3,1 v:1,1,3,1 pk:1,1,1,1 pv:1,1,1,1", "q k v  pk pv",
                     R"("is_causal": 1)"),
                 on("x=2"),
                 {{"q", array({1, 1, 3, 1}, {0, 0, 0})},
                  {"pv", array({1, 1, 1, 1}, {6})},
                  {"v", array({1, 1, 3, 1}, {0, -6, 8})}},
                 {array({1, 1, 3, 1}, {3, 0, 2})});
}

TEST(Ops, HardmaxTakesAnEmptyAxis) {
  expect_outputs(one("Hardmax", "a:2,0", "a", ""), on("x=2"), {}, {array({2, 0}, {})});
}

TEST(Ops, AVectorOfZerosNormalisesToZeros) {
  expect_outputs(one("LpNormalization", "a:2,2", "a", ""), on("x=2"), {{"a", array({2, 2}, {0, 0, 0, -3})}},
                 {array({2, 2}, {0, 0, 0, -1})});
}

TEST(Ops, ARecurrenceRunsBothWaysWithinEachLength) {
  // With weights of 1 and no negative numbers, the state is a running sum.
  const Value ones = array({2, 1, 1}, {1, 1});
  expect_outputs(
      spec("a:3,2,1 w:2,1,1 r:2,1,1 n:int32:2",
           {node("RNN", "a w r  n", "y h",
                 R"("attrs": {"direction": "bidirectional", "activations": "Relu,Relu"})")}),
      on("x=2"),
      {{"a", array({3, 2, 1}, {1, 10, 2, 20, 3, 30})},
       {"w", ones},
       {"r", ones},
       {"n", integers({2}, {3, 2}, DType::kInt32)}},
      {array({3, 2, 2, 1}, {1, 10, 6, 30, 3, 30, 5, 20, 6, 0, 3, 0}), array({2, 2, 1}, {6, 30, 6, 30})});
}

}  // namespace
}  // namespace shardplan
