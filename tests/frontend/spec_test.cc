#include "graphs.h"

namespace shardplan {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string error_in(const std::string& json) {
  return error_of([&] { parse_graph(json, "net.json"); });
}

std::string error_in(const char* inputs, const std::string& one) { return error_in(spec(inputs, {one})); }

Value value_of(const std::string& json, const LoadOptions& options = {}) {
  const Graph graph = parse_spec(json, options);
  return evaluate(graph, graph.outputs(), gather_sources(graph, options.values).values).front();
}

TEST(Spec, UnknownNamesGetTheNearestValidOne) {
  EXPECT_THAT(error_in("a:2", node("Tiel", "a", "y")),
              AllOf(HasSubstr("net.json: node 'y'"), HasSubstr("did you mean 'Tile'")));
  EXPECT_THAT(error_in("a:2", node("ArgMin", "a", "y", R"("attrs": {"axsi": 0})")),
              HasSubstr("did you mean 'axis'"));
  EXPECT_THAT(error_in("a:2", node("Relu", "a", "y", R"("atrs": {})")),
              AllOf(HasSubstr("node 'y'"), HasSubstr("did you mean 'attrs'")));
  EXPECT_THAT(error_in("points:2", node("Relu", "pionts", "y")), HasSubstr("did you mean 'points'"));
  EXPECT_THAT(error_in("a:flaot32:2", node("Relu", "a", "y")),
              AllOf(HasSubstr("input 'a'"), HasSubstr("did you mean 'float32'")));
  EXPECT_THAT(error_in(spec("a:2", {node("Relu", "a", "y")}, R"("layout": {})")),
              HasSubstr("did you mean 'layouts'"));
}

TEST(Spec, MindSporeSpellingsGetOurs) {
  EXPECT_THAT(error_in("a:2,2", node("BatchMatMul", "a a", "y")), HasSubstr("'MatMul'"));
  EXPECT_THAT(error_in("a:2,2", node("MatMul", "a a", "y", R"("attrs": {"transpose_b": true})")),
              HasSubstr("'transB'"));
  EXPECT_THAT(error_in("a:2", node("Tile", "a", "y", R"("attrs": {"multiples": [2]})")),
              HasSubstr("'repeats'"));
  EXPECT_THAT(error_in("a:2", node("ReduceSum", "a", "y", R"("attrs": {"keep_dims": false})")),
              HasSubstr("'keepdims'"));
}

TEST(Spec, MismatchesNameBothShapes) {
  for (const char* op : {"Add", "MatMul", "Gemm"}) {
    EXPECT_THAT(error_in("a:2,3 b:4,5", node(op, "a b", "y")),
                AllOf(HasSubstr(op), HasSubstr("[2,3]"), HasSubstr("[4,5]")));
  }
  EXPECT_THAT(error_in("a:2,3 b:4,5", node("Concat", "a b", "y", R"("attrs": {"axis": 0})")),
              HasSubstr("[2,3] and [4,5]"));
  EXPECT_THAT(error_in("a:2,3", node("Reshape", "a", "y", R"("attrs": {"shape": [4, -1]})")),
              HasSubstr("[2,3] cannot be reshaped to [4,-1]"));
  EXPECT_THAT(error_in("a:2 b:int32:2", node("Add", "a b", "y")),
              AllOf(HasSubstr("float32"), HasSubstr("int32")));
}

TEST(Spec, DegenerateOpsAreRefused) {
  EXPECT_THAT(error_in("a:2,3", node("Tile", "a", "y", R"("attrs": {"repeats": [2]})")),
              HasSubstr("repeats [2]"));
  EXPECT_THAT(error_in("a:4294967296", node("Tile", "a", "y", R"("attrs": {"repeats": [4294967296]})")),
              HasSubstr("overflows"));
  EXPECT_THAT(error_in("a:0", node("ArgMin", "a", "y")), HasSubstr("1 of the 0 elements"));
  EXPECT_THAT(error_in("a:2147483649", node("ArgMin", "a", "y", R"("attrs": {"index_dtype": "int32"})")),
              HasSubstr("int32 cannot hold"));
  EXPECT_THAT(error_in("", node("Iota", "", "y", R"("attrs": {"shape": []})")),
              HasSubstr("axis 0 is out of range for rank 0"));
  EXPECT_THAT(error_in("", node("Iota", "", "y", R"("attrs": {"shape": [3], "axis": 1})")),
              HasSubstr("axis 1 is out of range"));
}

TEST(Spec, CountsBeyond32BitsAndRankZeroTilesWork) {
  const Plan huge = plan_spec(
      spec("a:int8:2", {node("Tile", "a", "y", R"("attrs": {"repeats": [4294967296]})")}), on("x=2"));
  EXPECT_EQ(huge.graph[huge.graph.outputs()[0]].shape, Shape{int64_t{1} << 33});
  EXPECT_EQ(huge.program.instructions.size(), 1);
  expect_outputs(spec("a:", {node("Tile", "a", "y", R"("attrs": {"repeats": []})")}), on("x=2"),
                 {{"a", array({}, {7})}}, {array({}, {7})});
}

TEST(Spec, ACycleIsSpelledOut) {
  EXPECT_THAT(error_in(spec("a:2", {node("Add", "a c", "b"), node("Relu", "b", "c")})),
              HasSubstr("cycle: 'b' needs 'c' needs 'b'"));
}

TEST(Spec, NothingMayBeDefinedTwice) {
  EXPECT_THAT(error_in("a:2", node("Relu", "a", "a")), HasSubstr("'a' is defined twice"));
  EXPECT_THAT(error_in("a:2 a:3", node("Relu", "a", "y")), HasSubstr("\"a\" appears twice"));
}

TEST(Spec, NodesComeInAnyOrder) {
  const std::string json =
      spec("a:2", {node("Neg", "b", "y"), node("Add", "a a", "b")}, R"("outputs": ["y"])");
  EXPECT_TRUE(close(*value_of(json, {.values = {{"a", iota({2})}}}), *array({2}, {0, -2}), 0, 0));
}

TEST(Spec, ReadsFilesAsPeopleSaveThem) {
  const Graph graph =
      parse_spec("\xEF\xBB\xBF// note\r\n" + spec("größe:1e3,8.0", {node("Relu", "größe", "y")}) + "\r\n");
  EXPECT_EQ(graph[graph.find("größe").value()].shape, (Shape{1000, 8}));
  EXPECT_THAT(error_in("{\n\"inputs\": ,}"), HasSubstr("line 2"));
}

TEST(Spec, NamedDimensionsTakeTheirSizeFromFlagsOrValues) {
  const std::string json =
      spec(R"(a:"batch",2)", {node("Reshape", "a", "y", R"("attrs": {"shape": [-1, "batch"]})")});
  EXPECT_EQ(value_of(json, {.dims = {{"batch", 3}}})->shape(), (Shape{2, 3}));
  EXPECT_EQ(value_of(json, {.values = {{"a", iota({5, 2})}}})->shape(), (Shape{2, 5}));
  EXPECT_THAT(error_in(json), HasSubstr("--dim batch=SIZE"));
}

TEST(Spec, AnInputThatFixesAShapeNeedsItsValue) {
  const std::string json = spec("a:2 n:int64:1", {node("Tile", "a n", "y")});
  EXPECT_EQ(value_of(json, {.values = {{"n", integers({1}, {3})}}})->shape(), Shape{6});
  EXPECT_THAT(error_in(json), AllOf(HasSubstr("'repeats' fixes a shape"), HasSubstr("'n'")));
}

TEST(Spec, AttributesKeepTheirKindOfNumber) {
  const auto made_by = [](const char* op, const std::string& attrs) {
    return value_of(spec("", {node(op, "", "y", "\"attrs\": {" + attrs + "}")}), {.dims = {{"n", 2}}});
  };
  EXPECT_TRUE(
      close(*made_by("Range", R"("start": 0.0, "limit": 2.0, "delta": 1.0)"), *array({2}, {0, 1}), 0, 0));
  EXPECT_TRUE(
      close(*made_by("Range", R"("start": 0, "limit": "n", "delta": 1)"), *integers({2}, {0, 1}), 0, 0));
  EXPECT_TRUE(close(*made_by("Constant", R"("value_floats": [1.5, 2])"), *array({2}, {1.5, 2}), 0, 0));
  EXPECT_TRUE(close(*made_by("Iota", R"("shape": [2.0], "axis": 0.0)"), *integers({2}, {0, 1}), 0, 0));
}

TEST(Spec, ConstantsAreExactOrRefused) {
  const auto constant = [](const std::string& body) {
    return spec("", {node("Identity", "c", "y")}, R"("constants": {"c": )" + body + "}");
  };
  EXPECT_TRUE(close(*value_of(constant(R"({"dtype": "int64", "value": [[9007199254740993], [-1]]})")),
                    *integers({2, 1}, {9007199254740993, -1}), 0, 0));
  EXPECT_TRUE(close(*value_of(constant(R"({"value": ["-inf", 0.5]})")), *array({2}, {-INFINITY, 0.5}), 0, 0));
  EXPECT_THAT(error_in(constant(R"({"dtype": "uint8", "value": 256})")), HasSubstr("uint8 cannot hold 256"));
  EXPECT_THAT(error_in(constant(R"({"dtype": "float16", "value": 1e6})")), HasSubstr("float16 cannot hold"));
  EXPECT_THAT(error_in(constant(R"({"dtype": "int32", "value": 1.5})")), HasSubstr("expected an integer"));
  EXPECT_THAT(error_in(constant(R"({"value": [[1], [2, 3]]})")), HasSubstr("differ in length"));
}

}  // namespace
}  // namespace shardplan
