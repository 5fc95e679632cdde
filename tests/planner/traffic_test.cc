// How little the ops move when their working axis is split, and that it arrives unharmed.
#include <cstring>

#include "graphs.h"

namespace shardplan {
namespace {

int64_t received_bytes(const std::string& json, const PlanOptions& options) {
  return plan_spec(json, options).forecast().received_bytes;
}

TEST(Traffic, GatherRoutesRowsToTheDevicesThatWantThem) {
  const auto look_up = [](const char* inputs) {
    return plan_spec(spec(inputs, {node("Gather", "t i", "y")}),
                     on("x=8", {{"[ti]", "[x,-]"}, {"y", "[x,-,-]"}}));
  };
  const Forecast full = look_up("t:128256,4096 i:int64:8,2048").forecast();
  constexpr int64_t kIndexBytes = 7 * 2048 * 8, kRowBytes = 2048 * 4096 * 4;
  EXPECT_EQ(full.received_bytes, kIndexBytes + kRowBytes);
  EXPECT_EQ(full.expected_bytes, kIndexBytes + kRowBytes / 8 * 7);

  const Plan narrow = look_up("t:16384,256 i:int64:8,2048");
  const auto expected = static_cast<double>(narrow.forecast().expected_bytes);
  EXPECT_NEAR(static_cast<double>(run_checked(narrow).received_bytes), expected, 0.03 * expected);
  // All the rows in one place is the worst case.
  const Value last_row = integers({8, 2048}, std::vector<int64_t>(8 * 2048, -1));
  EXPECT_EQ(run_checked(narrow, {{"i", last_row}}).received_bytes, narrow.forecast().received_bytes);
}

TEST(Traffic, OrderingOpsMoveOnlyTheirWinners) {
  const auto along_rows = [](const std::string& op, const char* outputs, const std::string& attrs,
                             const char* layout) {
    return received_bytes(
        spec("a:64,131072", {node(op, "a", outputs, R"("attrs": {"axis": 1)" + attrs + "}")}),
        on("x=8", {{"*", layout}, {"a", "[-,x]"}}));
  };
  // A value and its index are two elements, and 12 bytes.
  EXPECT_LE(along_rows("ArgMin", "i", "", "[-,-]"), 224 / 2 * 12);
  EXPECT_LE(along_rows("TopK", "v i", R"(, "k": 50)", "[-,-]"), 11'200 / 2 * 12);
  EXPECT_EQ(along_rows("CumSum", "y", "", "[-,x]"), 448 * 4);
  EXPECT_EQ(along_rows("Sort", "v i", "", "[x,-]"), 917'504 * 4);
}

TEST(Traffic, TileNeedsNoneOnItsExtentItsRepeatsOrBoth) {
  const std::string json = spec("a:6,8", {node("Tile", "a", "y", R"("attrs": {"repeats": [4, 1]})")});
  for (const auto& [from, to] : {std::pair("[-,p]", "[-,p]"),
                                 {"[p,-]", "[4.p,-]"},
                                 {"[-,-]", "[q,-]"},
                                 {"[p,-]", "[q.p,-]"},
                                 {"[-,p]", "[q,p]"}}) {
    const Plan planned = plan_spec(json, on("p=2,q=4", {{"a", from}, {"y", to}}));
    EXPECT_EQ(planned.program.instructions.size(), 1) << from << " to " << to;
    EXPECT_EQ(run_checked(planned).received_bytes, 0);
  }
}

TEST(Traffic, ASliceFetchesOnlyTheMissingRange) {
  const std::string json =
      spec("a:4096,1024", {node("Slice", "a", "y", R"("attrs": {"starts": [4], "ends": [4096]})")});
  EXPECT_EQ(received_bytes(json, on("x=4", {{"*", "[x,-]"}})), 3 * 1024 * 4);
}

TEST(Traffic, AReshapeWithNoCommonFactorsGathersNothing) {
  const Plan planned =
      plan_spec(spec("a:701,499", {node("Reshape", "a", "y", R"("attrs": {"shape": [499, 701]})")}),
                on("x=4", {{"*", "[x,-]"}}));
  EXPECT_LT(run_checked(planned).received_bytes, 701 * 4);
}

TEST(Traffic, OddBlocksFlowFromAPinThroughFusedHeads) {
  const Plan planned =
      plan_spec(spec("h:16,32 w:32,4800",
                     {node("MatMul", "h w", "qkv"), node("Split", "qkv", "q k v", R"("attrs": {"axis": 1})"),
                      node("Mul", "q k", "y")}),
                on("dp=2,tp=8", {{"h", "[dp,-]"}, {"w", "[-,3.tp:256]"}}));
  EXPECT_EQ(run_checked(planned).received_bytes, 0);
  EXPECT_EQ(to_string(home(planned, "y")), "[dp,tp:256]");
}

TEST(Traffic, ReadersShareOneAllGather) {
  const char* whole = R"("strategy": [[1]])";
  const Plan planned = plan_spec(
      spec("a:4096", {node("Neg", "a", "b", whole), node("Abs", "a", "c", whole), node("Add", "b c", "y")}),
      on("x=4", {{"a", "[x]"}}));
  EXPECT_EQ(run_checked(planned).received_bytes, 3 * 1024 * 4);
}

TEST(Traffic, PortablePlansHaveNoExchange) {
  const std::string json =
      spec("a:61,32 i:int64:8",
           {node("Slice", "a", "t", R"("attrs": {"starts": [3], "ends": [60]}, "strategy": ["[x,-]"])"),
            node("Gather", "t i", "y")});
  PlanOptions options = on("x=4", {{"[aty]", "[x,-]"}});
  options.portable = true;
  const Plan planned = plan_spec(json, options);
  run_checked(planned);
  for (const Cost& cost : planned.forecast().costs) EXPECT_NE(cost.collective, StepKind::kExchange);
}

TEST(Values, GatheredRowsArriveBitForBit) {
  const std::vector<uint32_t> bits = {0x80000000, 0x7F800000, 0x7FC12345, 0xFF800000, 0x7F812345, 0x3F800000};
  auto table = std::make_shared<Array>(DType::kFloat32, Shape{6});
  std::memcpy(table->bytes(), bits.data(), table->byte_size());
  for (uint64_t seed = 0; seed < 30; ++seed) {
    const Plan planned =
        plan_spec(spec("t:6 i:int64:4", {node("Gather", "t i", "y")}), at_random(on("x=2,y=3"), seed));
    const Value rows = run_checked(planned, {{"t", table}, {"i", integers({4}, {0, 5, 2, 4})}}).outputs[0];
    EXPECT_THAT(std::vector(rows->data<uint32_t>(), rows->data<uint32_t>() + 4),
                testing::ElementsAre(bits[0], bits[5], bits[2], bits[4]));
  }
}

TEST(Values, TheFirstNanWinsAndSignedZerosTieOnAnySplit) {
  const auto least = [](const char* attrs) {
    return spec("a:4", {node("ArgMinWithValue", "a", "i v", attrs)});
  };
  const PlanOptions options = on("x=2,y=2");
  expect_outputs(least(""), options, {{"a", array({4}, {3, 4, NAN, 1})}},
                 {integers({}, {2}), array({}, {NAN})});
  expect_outputs(least(""), options, {{"a", array({4}, {1, 0.0, 2, -0.0})}},
                 {integers({}, {1}), array({}, {0})});
  expect_outputs(least(R"("attrs": {"select_last_index": 1, "index_dtype": "uint32"})"), options,
                 {{"a", array({4}, {1, 0, 2, 0})}}, {integers({}, {3}, DType::kUInt32), array({}, {0})});
}

TEST(Values, LargeIntegersAreMovedExactly) {
  constexpr int64_t kOdd = (int64_t{1} << 62) + 1;
  expect_outputs(spec("a:int64:2", {node("Tile", "a", "y", R"("attrs": {"repeats": [2]})")}), on("x=3"),
                 {{"a", integers({2}, {kOdd, -kOdd})}}, {integers({4}, {kOdd, -kOdd, kOdd, -kOdd})});
}

TEST(Values, SortIsStableAndIotaCountsGlobally) {
  expect_outputs(spec("a:5", {node("Sort", "a", "v i", R"("attrs": {"descending": 1})")}), on("x=2"),
                 {{"a", array({5}, {1, 2, 1, 2, 0})}},
                 {array({5}, {2, 2, 1, 1, 0}), integers({5}, {1, 3, 0, 2, 4})});
  expect_outputs(spec("", {node("Iota", "", "y", R"("attrs": {"shape": [3, 2], "axis": 0})")}), on("x=2,y=2"),
                 {}, {integers({3, 2}, {0, 0, 1, 1, 2, 2})});
}

TEST(Values, APendingSumIsNotScaledIntoOverflow) {
  expect_outputs(
      spec("a:float16:2 b:float16:2",
           {node("MatMul", "a b", "s", R"("strategy": [[2], [2]])"), node("Mul", "s c", "y")},
           R"("constants": {"c": {"dtype": "float16", "value": 100}})"),
      on("x=2", {{"s", "[]+x"}}),
      {{"a", array({2}, {1000, -999}, DType::kFloat16)}, {"b", array({2}, {1, 1}, DType::kFloat16)}},
      {array({}, {100}, DType::kFloat16)});
}

TEST(Values, PartialSumsDoNotOverflowFloat16) {
  expect_outputs(spec("a:float16:4", {node("ReduceSum", "a", "y")}), on("x=2", {{"a", "[x]"}}),
                 {{"a", array({4}, {60000, 60000, -60000, -60000}, DType::kFloat16)}},
                 {array({1}, {0}, DType::kFloat16)});
}

TEST(Values, ASumOverManyDevicesKeepsGrowing) {
  const auto of = [](const Shape& shape, double value) {
    return array(shape, Numbers(element_count(shape), value), DType::kBFloat16);
  };
  for (const char* layout : {"[-]", "[-]+x"}) {
    const Plan planned =
        plan_spec(spec("a:bfloat16:1024", {node("ReduceSum", "a", "y", R"("strategy": [[1024]])")}),
                  on("x=1024", {{"y", layout}}));
    EXPECT_TRUE(close(*run_checked(planned, {{"a", of({1024}, 1)}}).outputs[0], *of({1}, 1024), 0, 0))
        << layout;
  }
}

TEST(Values, PartialProductsDoNotUnderflowOrOverflow) {
  for (const DType dtype : {DType::kFloat32, DType::kBFloat16}) {
    expect_outputs(spec(fmt::format("a:{}:4", name_of(dtype)), {node("ReduceProd", "a", "y")}),
                   on("x=2", {{"a", "[x]"}}),
                   {{"a", array({4}, {0x1p-100, 0x1p-100, 0x1p100, 0x3p100}, dtype)}},
                   {array({1}, {3}, dtype)});
  }
}

TEST(Values, AnInfiniteWeightSpoilsTheSameOutputsUnderAnySplit) {
  const Value input = array({1, 1, 2}, {1, 2}), weights = array({1, 1, 2}, {INFINITY, 3});
  for (const char* mesh : {"x=1", "x=2", "x=3", "x=6"}) {
    // Only the outputs that its tap reaches.
    expect_outputs(
        spec("a:1,1,2 w:1,1,2",
             {node(
                 "ConvTranspose", "a w", "y",
                 R"("attrs": {"strides": [3], "output_padding": [1]}, "strategy": ["[-,-,x]", "[-,-,-]"])")}),
        on(mesh), {{"a", input}, {"w", weights}}, {array({1, 1, 6}, {INFINITY, 3, 0, INFINITY, 6, 0})});
    // Padding is zeros, also on a device that has nothing else.
    expect_outputs(
        spec("a:1,1,2 w:1,1,2",
             {node("Conv", "a w", "y", R"("attrs": {"pads": [0, 5]}, "strategy": ["[-,-,x]", "[-,-,-]"])")}),
        on(mesh), {{"a", input}, {"w", weights}},
        {array({1, 1, 6}, {INFINITY, INFINITY, NAN, NAN, NAN, NAN})});
  }
}

TEST(Values, APendingSumIsNotScaledByInfinity) {
  expect_outputs(
      spec("a:2 b:", {node("ReduceSum", "a", "s", R"("attrs": {"keepdims": 0}, "strategy": [[2]])"),
                      node("Mul", "s b", "y")}),
      on("x=2", {{"s", "[]+x"}}), {{"a", array({2}, {3, -1})}, {"b", array({}, {INFINITY})}},
      {array({}, {INFINITY})});
}

}  // namespace
}  // namespace shardplan
