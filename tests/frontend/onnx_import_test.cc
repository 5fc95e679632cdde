// What an ONNX file may hold beyond plain nodes: functions, branches, named dimensions and external data.
#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>
#include <unistd.h>

#include <fstream>

#include "graphs.h"

namespace shardplan {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

// A model with the float input x, of these dimensions, and the output y.
onnx::ModelProto model_of(const std::string& graph, const std::string& rest = "",
                          const std::string& dims = "dim {dim_value: 2}") {
  onnx::ModelProto model;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(
      "opset_import {version: 20} graph {input {name: 'x' type {tensor_type {elem_type: 1 shape {" + dims +
          "}}}} output {name: 'y'} " + graph + "} " + rest,
      &model));
  return model;
}

Numbers output_of(const onnx::ModelProto& model, const std::filesystem::path& folder = ".") {
  const Graph graph = parse_onnx(model.SerializeAsString(), folder);
  return run_checked(plan(graph, on("x=2")), {{"x", array({2}, {-4, 3})}}).outputs[0]->to_doubles();
}

std::string error_in(const onnx::ModelProto& model, const std::filesystem::path& folder = ".") {
  return error_of([&] { parse_onnx(model.SerializeAsString(), folder); });
}

constexpr const char* kFunctions = R"(
    functions {name: 'Leak' domain: 'my' input: 'a' output: 'b' attribute: 'slope'
      node {op_type: 'Identity' input: 'a' output: 't'}
      node {op_type: 'LeakyRelu' input: 't' output: 'b' attribute {name: 'alpha' ref_attr_name: 'slope'}}}
    functions {name: 'Twice' domain: 'my' input: 'a' output: 'b' attribute: 's'
      node {op_type: 'Leak' domain: 'my' input: 'a' output: 't' attribute {name: 'slope' ref_attr_name: 's'}}
      node {op_type: 'Leak' domain: 'my' input: 't' output: 'b' attribute {name: 'slope' ref_attr_name: 's'}}})";

TEST(OnnxImport, NestedFunctionsTakeTheirCallersAttributes) {
  const auto model = model_of(R"(
      node {op_type: 'Twice' domain: 'my' input: 'x' output: 't' attribute {name: 's' type: FLOAT f: 0.5}}
      node {op_type: 'Twice' domain: 'my' input: 't' output: 'y' attribute {name: 's' type: FLOAT f: 3}})",
                              kFunctions);
  EXPECT_EQ(output_of(model), (Numbers{-9, 3}));
}

TEST(OnnxImport, AnAttributeLeftOutTakesTheFunctionsDefaultOrElseTheOps) {
  auto model = model_of("node {op_type: 'Leak' domain: 'my' input: 'x' output: 'y'}", kFunctions);
  EXPECT_EQ(output_of(model), (Numbers{-4 * 0.01F, 3}));
  onnx::AttributeProto slope;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString("name: 'slope' type: FLOAT f: 2", &slope));
  model.mutable_functions(0)->mutable_unknown_fields()->AddLengthDelimited(11, slope.SerializeAsString());
  EXPECT_EQ(output_of(model), (Numbers{-8, 3}));
}

TEST(OnnxImport, ARecursiveFunctionIsRefused) {
  const std::string call = "node {op_type: 'F' domain: 'my' input: 'x' output: 'y'}";
  EXPECT_THAT(
      error_in(model_of(call, "functions {name: 'F' domain: 'my' input: 'x' output: 'y' " + call + "}")),
      HasSubstr("functions call themselves"));
}

onnx::ModelProto branching_on(const std::string& condition) {
  return model_of(condition + R"(
      node {op_type: 'If' input: 'c' output: 'y'
        attribute {name: 'then_branch' type: GRAPH g {
          initializer {name: 'k' data_type: 1 float_data: 10}
          node {op_type: 'Mul' input: ['x', 'k'] output: 'r'} output {name: 'r'}}}
        attribute {name: 'else_branch' type: GRAPH g {
          node {op_type: 'Det' input: 'x' output: 'r'} output {name: 'r'}}}})");
}

TEST(OnnxImport, OnlyTheBranchThatIsTakenCounts) {
  const auto size_of_x = [](const char* comparison) {
    return branching_on(fmt::format(R"(initializer {{name: 'two' data_type: 7 int64_data: 2}}
        node {{op_type: 'Size' input: 'x' output: 'n'}} node {{op_type: '{}' input: ['n', 'two'] output: 'c'}})",
                                    comparison));
  };
  EXPECT_EQ(output_of(size_of_x("Equal")), (Numbers{-40, 30}));
  EXPECT_THAT(error_in(size_of_x("Less")), HasSubstr("Det at 'y#1/r'"));
  EXPECT_THAT(error_in(branching_on("node {op_type: 'IsNaN' input: 'x' output: 'c'}")),
              HasSubstr("If ('cond' fixes a shape, but depends on the data in 'x'"));
}

// Doubles x in each pass, and collects the results both as a stack and in a sequence.
onnx::ModelProto doubling(const std::string& count, const std::string& rest) {
  return model_of(R"(initializer {name: 'three' data_type: 7 int64_data: 3}
      initializer {name: 'one' data_type: 7 int64_data: 1} initializer {name: 'yes' data_type: 9 int32_data: 1}
      node {op_type: 'SequenceEmpty' output: 'none'}
      node {op_type: 'Loop' input: [)" +
                  count + R"(, 'x', 'none'] output: ['last', 'list', 'stack']
        attribute {name: 'body' type: GRAPH g {
          input [{name: 'pass'}, {name: 'c'}, {name: 'a'}, {name: 's'}]
          node {op_type: 'Add' input: ['a', 'a'] output: 'b'}
          node {op_type: 'SequenceInsert' input: ['s', 'b'] output: 't'}
          node {op_type: 'Less' input: ['pass', 'one'] output: 'again'}
          output [{name: 'again'}, {name: 'b'}, {name: 't'}, {name: 'a'}]}}})" +
                  rest);
}

TEST(OnnxImport, ALoopIsUnrolledByItsCountOrItsCondition) {
  const auto copy = [](const std::string& name) {
    return "node {op_type: 'Identity' input: '" + name + "' output: 'y'}";
  };
  EXPECT_EQ(output_of(doubling("'three', ''", copy("last"))), (Numbers{-32, 24}));
  EXPECT_EQ(output_of(doubling("'three', 'yes'", copy("stack"))), (Numbers{-4, 3, -8, 6}));
  EXPECT_THAT(error_in(doubling("'x', ''", copy("last"))), HasSubstr("Loop ('M' fixes a shape"));
  EXPECT_THAT(error_in(doubling("'three', ''", copy("list"))), HasSubstr("'y' is a sequence"));
  EXPECT_EQ(output_of(doubling("'', 'yes'", R"(node {op_type: 'ConcatFromSequence' input: 'list' output: 'y'
      attribute [{name: 'axis' type: INT i: -1}, {name: 'new_axis' type: INT i: 1}]})")),
            (Numbers{-8, -16, 6, 12}));
}

TEST(OnnxImport, ASequenceIsAListOfTensors) {
  const auto part = [](const char* position) {
    return model_of(fmt::format(R"(initializer {{name: 'at' data_type: 7 int64_data: {}}}
        node {{op_type: 'SplitToSequence' input: 'x' output: 'parts'}}
        node {{op_type: 'SequenceAt' input: ['parts', 'at'] output: 'y'}})",
                                position));
  };
  EXPECT_EQ(output_of(part("-1")), Numbers{3});
  EXPECT_THAT(error_in(part("2")), HasSubstr("position 2 is outside a sequence of 2"));
}

TEST(OnnxImport, OneListNamesEveryNodeThatCannotBeImported) {
  const auto model = model_of(R"(
      node {op_type: 'NonZero' input: 'x' output: 'where'}
      node {op_type: 'Det' input: 'x' output: 'det'}
      node {op_type: 'Cast' input: 'x' output: 'n' attribute {name: 'to' type: INT i: 7}}
      node {op_type: 'Shape' input: 'x' output: 's'}
      node {op_type: 'Reshape' input: ['x', 's'] output: 'fine'}
      node {op_type: 'Tile' input: ['x', 'n'] output: 'y'})");
  EXPECT_THAT(error_in(model),
              AllOf(HasSubstr("NonZero (its shape depends on the data) at 'where'"),
                    HasSubstr("Det at 'det'"), Not(HasSubstr("'fine'")),
                    HasSubstr("Tile ('repeats' fixes a shape, but depends on the data in 'x'")));
}

TEST(OnnxImport, ADefaultThatFixedAShapeCannotBeReplacedLater) {
  for (const char* repeats : {"n", "copy"}) {
    const auto model = model_of(fmt::format(R"(input {{name: 'n' type {{tensor_type {{elem_type: 7}}}}}}
        initializer {{name: 'n' data_type: 7 dims: 1 int64_data: 2}}
        node {{op_type: 'Abs' input: 'n' output: 'copy'}} node {{op_type: 'Tile' input: ['x', '{}'] output: 'y'}})",
                                            repeats));
    const std::string bytes = model.SerializeAsString();
    const Graph graph = parse_onnx(bytes, ".");
    EXPECT_EQ(graph[graph.outputs()[0]].shape, Shape{4});
    EXPECT_THAT(error_of([&] {
                  gather_sources(graph, {{"n", integers({1}, {3})}});
                }),
                HasSubstr("'n' is a constant of this graph"));
    const Graph given = parse_onnx(bytes, ".", {.values = {{"n", integers({1}, {3})}}});
    EXPECT_EQ(given[given.outputs()[0]].shape, Shape{6});
  }
}

TEST(OnnxImport, ASavedModulesNotesReachItsPlan) {
  const auto model = model_of(R"(initializer [{name: 'w' data_type: 1 dims: 2 float_data: [1, 2]},
                                              {name: 'b' data_type: 1 dims: 2 float_data: [3, 4]}]
      node {op_type: 'Mul' input: ['x', 'w'] output: 'h'} node {op_type: 'Add' input: ['h', 'b'] output: 'y'})",
                              R"(metadata_props [{key: 'shardplan:frozen:0' value: 'w'},
                                                 {key: 'shardplan:assumes:0' value: 'no dropout'}])");
  PlanOptions options = on("x=2");
  options.training = {.step = {.loss = Loss::kMse}};
  const Plan planned = plan(parse_onnx(model.SerializeAsString(), "."), options);
  EXPECT_TRUE(planned.graph.find("b:grad"));
  EXPECT_FALSE(planned.graph.find("w:grad"));
  EXPECT_THAT(planned.findings.assumptions, testing::Contains("no dropout"));
}

TEST(OnnxImport, AllMissingDimensionsAreNamedAtOnce) {
  const auto model = model_of("node {op_type: 'Relu' input: 'x' output: 'y'}", "",
                              "dim {dim_param: 'batch'} dim {dim_param: 'time'}");
  EXPECT_THAT(error_in(model), HasSubstr("--dim batch=SIZE --dim time=SIZE"));
}

TEST(OnnxImport, ExternalDataThatFixesAShapeComesFromTheModelsFolder) {
  const auto repeats_in = [](const std::string& file) {
    return model_of(
        "node {op_type: 'Tile' input: ['x', 'n'] output: 'y'} initializer {name: 'n' data_type: 7 "
        "dims: 1 data_location: EXTERNAL external_data {key: 'location' value: '" +
        file + "'}}");
  };
  const auto folder = std::filesystem::path(testing::TempDir()) / fmt::format("external{}", getpid());
  std::filesystem::create_directories(folder / "inner");
  std::ofstream(folder / "n.bin", std::ios::binary).write("\2\0\0\0\0\0\0\0", 8);
  EXPECT_EQ(output_of(repeats_in("n.bin"), folder), (Numbers{-4, 3, -4, 3}));
  EXPECT_THAT(error_in(repeats_in("../n.bin"), folder / "inner"), HasSubstr("outside the model's folder"));
  EXPECT_THAT(error_in(repeats_in("gone.bin"), folder),
              AllOf(HasSubstr("'repeats' fixes a shape"), HasSubstr("gone.bin")));
  std::filesystem::create_symlink("../n.bin", folder / "inner/link.bin");
  for (const std::string& file : {std::string("link.bin"), (folder / "n.bin").string()})
    EXPECT_THAT(error_in(repeats_in(file), folder / "inner"), HasSubstr("outside the model's folder"));
  EXPECT_THAT(error_in(repeats_in("n.bin'} external_data {key: 'offset' value: '0x8"), folder),
              HasSubstr("has the offset '0x8'"));
  EXPECT_THAT(error_in(repeats_in("n.bin'} external_data {key: 'length' value: '4"), folder),
              HasSubstr("has 4 bytes, but int64[1] takes 8"));
  std::filesystem::remove_all(folder);
}

TEST(OnnxImport, AnInitializerMarkedAsABufferIsAConstant) {
  const auto model = model_of(R"(
      node {op_type: 'Sum' input: ['x', 'weight', 'table', 'stored'] output: 'y'}
      initializer {name: 'weight' data_type: 1 dims: 2 float_data: [1, 2] doc_string: 'not a buffer'}
      initializer {name: 'table' data_type: 1 dims: 2 float_data: [1, 2] doc_string: 'shardplan:buffer'}
      initializer {name: 'stored' data_type: 1 dims: 2 doc_string: 'shardplan:buffer'
                   data_location: EXTERNAL external_data {key: 'location' value: 'gone.bin'}})");
  const Graph graph = parse_onnx(model.SerializeAsString(), ".");
  EXPECT_EQ(graph[graph.find("weight").value()].role, Role::kParameter);
  EXPECT_EQ(graph[graph.find("table").value()].role, Role::kConstant);
  EXPECT_EQ(graph[graph.find("stored").value()].role, Role::kConstant);
}

}  // namespace
}  // namespace shardplan
