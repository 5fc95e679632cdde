// Past each limit on what is read, the command refuses within little memory and time. docs/limits.md lists
// them.
#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

#include "cli/fixture.h"
#include "common/sanitizers.h"

namespace shardplan {
namespace {

std::string times(int count, std::string_view text) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

class ReadLimits : public Cli {
 protected:
  void SetUp() override {
    Cli::SetUp();
    if (!kSanitized) launcher = "ulimit -v 655360 && ulimit -t 5 &&";
  }

  void expect_refusal(const std::string& arguments, const std::string& cause) {
    EXPECT_EQ(run(arguments), 2) << arguments.substr(0, 80);
    EXPECT_THAT(err, HasSubstr(cause));
  }

  void write_spec(const std::string& shape) const {
    write("s.json", R"({"inputs": {"x": {"shape": [)" + shape + R"(]}}, "nodes": [], "outputs": ["x"]})");
  }

  // m.onnx, with the input x and the output y.
  void write_model(const std::string& graph, const std::string& rest = "") const {
    onnx::ModelProto model;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
        "opset_import {version: 20} graph {input {name: 'x' type {tensor_type {elem_type: 1 shape {}}}} "
        "output {name: 'y'} initializer {name: 'yes' data_type: 9 int32_data: 1} " +
            graph + "} " + rest,
        &model));
    write("m.onnx", model.SerializeAsString());
  }

  void write_loop(int64_t passes, const std::string& condition, int nodes) const {
    std::string body;
    for (int i = 0; i < nodes; ++i)
      body += fmt::format("node {{op_type: 'Neg' input: 'a{}' output: 'a{}'}}", i, i + 1);
    write_model(fmt::format(R"(initializer {{name: 'n' data_type: 7 int64_data: {}}}
        node {{op_type: 'Loop' input: ['n', '{}', 'x'] output: 'y' attribute {{name: 'body' type: GRAPH g {{
          input [{{name: 'i'}}, {{name: 'c'}}, {{name: 'a0'}}] {} output [{{name: 'c'}}, {{name: 'a{}'}}]}}}}}})",
                            passes, condition, body, nodes));
  }
};

TEST_F(ReadLimits, NestingOfJson) {
  write("deep.json", times(100'000, "{\"a\":"));
  for (const char* command : {"plan", "plan kmeans.json --cluster", "plan kmeans.json --strategy",
                              "redistribute --problems", "reshard . out --to"})
    expect_refusal(std::string(command) + " deep.json", "nested more than 64 deep");
  expect_refusal("solve deep.json", "less nesting");
  expect_refusal("layout --shape 2 '{\"a\":" + times(10'000, "[") + "'", "nested more than 64 deep");
}

TEST_F(ReadLimits, ManyKeysAreNoLimit) {
  std::string inputs;
  for (int i = 0; i < 100'000; ++i) inputs += fmt::format(R"("input{}": {{}},)", i);
  write("s.json", "{\"inputs\": {" + inputs + R"("last": {}}, "nodes": [)" + times(100'000, "{},") + "{}]}");
  expect_refusal("plan s.json", "\"outputs\" is missing");
}

TEST_F(ReadLimits, RankAndSizeOfATensor) {
  write_spec(times(31, "1,") + "2");
  EXPECT_EQ(run("plan s.json --devices 2"), 0) << err;
  write_spec(times(100'000, "1,") + "2");
  expect_refusal("plan s.json --devices 2", "rank 100001 is above the limit of 32");
  write_spec("1e9,1e9");
  expect_refusal("plan s.json --devices 2", "above the limit of 16 PiB");
}

TEST_F(ReadLimits, DevicesAndAxesOfAMesh) {
  expect_refusal("plan kmeans.json --mesh x=1024,y=1025", "at most 1048576 devices");
  expect_refusal("plan kmeans.json --mesh x=2@0-99999999999", "more than 1048576 ranks");
  expect_refusal("plan kmeans.json --mesh " + times(10'000, "x=1,") + "y=2", "at most 64 axes");
}

TEST_F(ReadLimits, UnpackedSizeOfGzip) {
  write("spaces", std::string(1 << 20, ' '));
  ASSERT_EQ(std::system(fmt::format("gzip '{}/spaces'", folder.string()).c_str()), 0);
  std::ifstream packed(folder / "spaces.gz", std::ios::binary);
  write("huge.json.gz", times(8192, std::string(std::istreambuf_iterator<char>(packed), {})));
  for (const char* command : {"plan ", "solve ", "run kmeans.json --input points="})
    expect_refusal(std::string(command) + "huge.json.gz", "over 256 times its size; unpack it first");
}

TEST_F(ReadLimits, SizeOfAFile) {
  write("huge.onnx", "");
  fs::resize_file(folder / "huge.onnx", int64_t{2} << 30);
  expect_refusal("plan huge.onnx", "above the limit of 2 GiB");
  expect_refusal("plan kmeans.json --cluster huge.onnx", "above the limit of 1 MiB");
}

TEST_F(ReadLimits, SizesThatHeadersDeclare) {
  std::string header = npy_header(Array(DType::kFloat32, {0}));
  write("x.npy", header.replace(header.find("(0,), }"), 19, "(1000000000000,), }"));
  expect_refusal("run kmeans.json --input points=x.npy", "takes 4000000000000 bytes, but 0 follow");
  write("w.safetensors", std::string("\xFF\xFF\xFF\x04\0\0\0\0{}", 10));
  expect_refusal("reshard w.safetensors out", "truncated within its header");
  write_model("initializer {name: 'y' data_type: 1 dims: 1000000000000 float_data: 1}");
  expect_refusal("plan m.onnx", "has data for 1 elements");
}

TEST_F(ReadLimits, NestingOfSubgraphs) {
  const auto write_nested = [&](int depth) {
    write_model(times(depth, R"(node {op_type: 'If' input: 'yes' output: 'y'
                                  attribute {name: 'else_branch' g {}} attribute {name: 'then_branch' g {)") +
                "node {op_type: 'Neg' input: 'x' output: 'y'}" + times(depth, "output {name: 'y'}}}}"));
  };
  write_nested(64);
  EXPECT_EQ(run("plan m.onnx --devices 2"), 0) << err;
  write_nested(65);
  expect_refusal("plan m.onnx", "nest over 64 deep");
  write_nested(200);
  expect_refusal("plan m.onnx", "nested too deeply");
}

TEST_F(ReadLimits, NodesOfInlinedFunctions) {
  std::string functions;
  for (int i = 0; i < 50; ++i) {
    functions += fmt::format(R"(functions {{name: 'F{0}' input: 'a' output: 'c'
        node {{op_type: 'F{1}' input: 'a' output: 'b'}} node {{op_type: 'F{1}' input: 'b' output: 'c'}}}})",
                             i, i + 1);
  }
  write_model("node {op_type: 'F0' input: 'x' output: 'y'}", functions);
  expect_refusal("plan m.onnx", "over 2097152 nodes");
}

TEST_F(ReadLimits, PassesAndNodesOfLoops) {
  for (const char* condition : {"", "yes"}) {
    write_loop(INT64_MAX, condition, 0);
    expect_refusal("plan m.onnx", "at most 65536 passes");
  }
  write_loop(60'000, "", 100);
  expect_refusal("plan m.onnx", "over 2097152 nodes");
}

TEST_F(ReadLimits, ConstantsThatFixAShape) {
  const std::string ones = R"(initializer {name: 'n' data_type: 7 dims: 1 int64_data: 1000000000}
      node {op_type: 'ConstantOfShape' input: 'n' output: 'ones'
            attribute {name: 'value' type: TENSOR t {data_type: 7 int64_data: 1}}})";
  write_model(ones + "node {op_type: 'Reshape' input: ['x', 'ones'] output: 'y'}");
  expect_refusal("plan m.onnx", "'shape' may have at most 65536 elements");
  write_model(ones + R"(node {op_type: 'ReduceMax' input: 'ones' output: 'one'}
                        node {op_type: 'Reshape' input: ['x', 'one'] output: 'y'})");
  expect_refusal("plan m.onnx", "'one' is needed on import, but takes over 1 GiB");
}

}  // namespace
}  // namespace shardplan
