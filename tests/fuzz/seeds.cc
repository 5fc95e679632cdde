#include "fuzz/seeds.h"

#include <google/protobuf/text_format.h>
#include <onnx/onnx_pb.h>

#include "checkpoint/safetensors.h"
#include "common/json.h"
#include "common/read_file.h"
#include "op_cases.h"
#include "shardplan/export/export.h"
#include "shardplan/kernels/npy.h"

namespace shardplan::fuzz {
namespace {

std::string source_file(const std::string& path) { return read_file(SHARDPLAN_SOURCE "/" + path); }

// Each has one of the primitives that only rewrites or gradients make.
Inputs trainable_specs() {
  const auto with = [](std::string_view inputs, std::string_view shape,
                       const std::vector<std::string>& nodes) {
    return spec(inputs, nodes, fmt::format(R"("parameters": {{"w": {{"shape": [{}]}}}})", shape));
  };
  return {
      with("t:3,4,1 i:int64:3,1", "5,2,4", {node("GatherND", "w i", "own"), node("MatMul", "own t", "y")}),
      with("q:1,2,3,2", "1,2,3,2", {node("Attention", "q w w", "y")}),
      with("x:2,1,7", "2,1,3",
           {node("Conv", "x w", "c"), node("MaxPool", "c", "y", attrs(R"("kernel_shape": [2])"))})};
}

void add_onnx_attribute(const std::string& name, const Json& value, onnx::NodeProto& node) {
  onnx::AttributeProto& attribute = *node.add_attribute();
  attribute.set_name(name);
  if (value.is_string()) {
    attribute.set_type(onnx::AttributeProto::STRING);
    attribute.set_s(value.get<std::string>());
  } else if (value.is_number_float()) {
    attribute.set_type(onnx::AttributeProto::FLOAT);
    attribute.set_f(value.get<float>());
  } else if (value.is_number()) {
    attribute.set_type(onnx::AttributeProto::INT);
    attribute.set_i(value.get<int64_t>());
  } else {
    attribute.set_type(onnx::AttributeProto::INTS);
    for (const Json& entry : value) attribute.add_ints(entry.get<int64_t>());
  }
}

std::string onnx_model_of(const OpCase& test) {
  constexpr std::array<int, kDTypeCount> kOnnxTypes = {11, 1, 10, 16, 7, 6, 5, 3, 13, 12, 4, 2, 9};
  onnx::ModelProto model;
  model.add_opset_import()->set_version(23);
  onnx::GraphProto& proto = *model.mutable_graph();
  onnx::NodeProto& node = *proto.add_node();
  node.set_op_type(test.op);
  const Graph graph = graph_of(test);
  for (const Tensor& tensor : graph.tensors()) {
    if (tensor.internal) continue;
    const bool is_output = tensor.role == Role::kComputed;
    *(is_output ? node.add_output() : node.add_input()) = tensor.name;
    onnx::ValueInfoProto& info = is_output ? *proto.add_output() : *proto.add_input();
    info.set_name(tensor.name);
    auto& type = *info.mutable_type()->mutable_tensor_type();
    type.set_elem_type(kOnnxTypes[static_cast<int>(tensor.dtype())]);
    onnx::TensorShapeProto& shape = *type.mutable_shape();
    for (const int64_t size : tensor.shape) shape.add_dim()->set_dim_value(size);
  }
  const Json attributes = parse_json("{" + test.attrs + "}");
  for (const auto& item : attributes.items()) add_onnx_attribute(item.key(), item.value(), node);
  return model.SerializeAsString();
}

constexpr std::array kOnnxTexts = {
    R"(node {op_type: 'F' domain: 'my' input: 'x' output: 'y' attribute {name: 's' type: FLOAT f: 0.5}}}
       functions {name: 'F' domain: 'my' input: 'a' output: 'b' attribute: 's'
         node {op_type: 'G' domain: 'my' input: 'a' output: 't'}
         node {op_type: 'Elu' input: 't' output: 'b' attribute {name: 'alpha' ref_attr_name: 's'}}}
       functions {name: 'G' domain: 'my' input: 'a' output: 'a'})",
    R"(initializer {name: 'c' data_type: 9 int32_data: 1}
       node {op_type: 'If' input: 'c' output: 'y'
         attribute {name: 'then_branch' type: GRAPH g {
           initializer {name: 'k' data_type: 1 float_data: 10}
           node {op_type: 'Mul' input: ['x', 'k'] output: 'r'} output {name: 'r'}}}
         attribute {name: 'else_branch' type: GRAPH g {output {name: 'x'}}}}})",
    R"(initializer {name: 'n' data_type: 7 int64_data: 3} initializer {name: 'yes' data_type: 9 raw_data: '\1'}
       node {op_type: 'SequenceEmpty' output: 'none'}
       node {op_type: 'Loop' input: ['n', 'yes', 'x', 'none'] output: ['last', 'list', 'stack']
         attribute {name: 'body' type: GRAPH g {
           input [{name: 'pass'}, {name: 'c'}, {name: 'a'}, {name: 's'}]
           node {op_type: 'Add' input: ['a', 'a'] output: 'b'}
           node {op_type: 'SequenceInsert' input: ['s', 'b'] output: 't'}
           output [{name: 'c'}, {name: 'b'}, {name: 't'}, {name: 'a'}]}}}
       node {op_type: 'ConcatFromSequence' input: 'list' output: 'y' attribute {name: 'axis' type: INT i: 0}}})",
    R"(initializer {name: 'at' data_type: 6 int32_data: 1}
       node {op_type: 'SplitToSequence' input: ['x', 'at'] output: 'parts'}
       node {op_type: 'SequenceAt' input: ['parts', 'at'] output: 'y'}})",
    R"(node {op_type: 'Constant' output: 'n' attribute {name: 'value' type: TENSOR t {data_type: 7 dims: 2 int64_data: [2, 1]}}}
       node {op_type: 'Shape' input: 'x' output: 's'} node {op_type: 'Mul' input: ['s', 'n'] output: 'm'}
       node {op_type: 'Tile' input: ['x', 'm'] output: 'y'}})",
    R"(initializer {name: 'scales' data_type: 1 dims: 2 float_data: [1, 2]}
       node {op_type: 'Resize' input: ['x', '', 'scales'] output: 'y'}})",
    R"(initializer {name: 'w' data_type: 1 dims: 3 data_location: EXTERNAL external_data [
         {key: 'location' value: 'mlp.json'}, {key: 'offset' value: '4'}, {key: 'length' value: '12'}]}
       node {op_type: 'Add' input: ['x', 'w'] output: 'y'}})"};

}  // namespace

Inputs notation_seeds() {
  return {"dp=2,tp=4\n6 8\n[dp,tp]",
          "dp=2, tp=4\n48 5 0\n[3.tp:4.dp, -, -]",
          "x=4,y=6@8-19,31,20-30\n7 9\n[x/2.y%3,x%2:5]+y/3",
          "a=2,b=3,c=2\n\n[]+max(a,b)+max(c)",
          "x=12\n24 2\n[2:12.rank/4,rank%2]",
          R"(x=2,y=4
8 8
{"device_matrix": [2,4], "tensor_map": [1,-1]})"};
}

Inputs spec_seeds() {
  Inputs seeds = trainable_specs();
  seeds.push_back(spec("a:4,6 b:6,2",
                       {node("MatMul", "a b", "p", R"("strategy": [[2,2],[2,1]], "out_strategy": [[4,1]])"),
                        node("Add", "p c", "y", R"("name": "bias", "strategy": ["[x,-]", [1]])")},
                       R"("mesh": "x=2,y=2", "constants": {"c": {"value": ["inf", 1.5]}},
                          "layouts": {"[ab]": "[-,y]", "y": {"device_matrix": [4], "tensor_map": [0,-1]}})"));
  seeds.push_back(spec("a:5,4 i:int64:3", {node("Gather", "a i", "y", R"("strategy": [[2,1],[3]])")}));
  for (const OpCase& test : op_cases()) seeds.push_back(spec_of(test));
  return seeds;
}

Inputs onnx_seeds() {
  Inputs seeds;
  for (const OpCase& test : op_cases()) {
    if (test.attrs.empty()) continue;
    // In a few, the inputs are not in the places that ONNX has for them.
    const std::string model = onnx_model_of(test);
    if (error_of([&] { parse_onnx(model, "."); }) == "(no error)") seeds.push_back(model);
  }
  for (const std::string rest : kOnnxTexts) {
    onnx::ModelProto model;
    google::protobuf::TextFormat::ParseFromString(
        R"(opset_import {version: 20} graph {output {name: 'y'}
           input {name: 'x' type {tensor_type {elem_type: 1 shape {dim {dim_param: 'n'} dim {dim_value: 3}}}}})" +
            rest,
        &model);
    // These matter most here, since specs reach the ops too.
    seeds.insert(seeds.end(), 10, model.SerializeAsString());
  }
  return seeds;
}

Inputs plan_seeds() {
  Inputs seeds;
  for (const char* version : {"1", "2", "3"})
    seeds.push_back(source_file(fmt::format("tests/program/version{}.plan", version)));
  PlanOptions training = at_random(on("x=2"), 1);
  training.training = {.step = {.loss = Loss::kMse, .optimizer = Optimizer::kSgd},
                       .recompute = Recompute::kNone};
  for (const std::string& json : trainable_specs())
    seeds.push_back(serialize_plan(plan_spec(json, training)));
  // A few small plans for each primitive.
  std::map<const Primitive*, int> uses;
  for (const OpCase& test : op_cases()) {
    const Graph graph = graph_of(test);
    if (graph.nodes().empty() || graph.nodes().size() > 4 || ++uses[graph.nodes().back().primitive] > 3)
      continue;
    seeds.push_back(serialize_plan(plan(graph, at_random(on("x=2,y=3"), seeds.size()))));
  }
  return seeds;
}

Inputs npy_seeds() {
  Inputs seeds;
  for (const Value& value :
       {iota({2, 3}), iota({}), iota({3, 0, 1}), array({1, 2, 2}, {1, 0, 0, 1}, DType::kBool),
        array({4}, {1, 2, 3, 4}, DType::kBFloat16)}) {
    std::string bytes = npy_header(*value) + std::string(value->data<char>(), value->byte_size());
    seeds.push_back(bytes);
    bytes[bytes.find("descr") + 9] = '>';
    seeds.push_back(bytes.replace(bytes.find("False"), 5, "True "));
  }
  return seeds;
}

Inputs safetensors_seeds() {
  const std::string tensors = tensor_member({"w", {"F32", {2, 3}}, 0}) +
                              tensor_member({"none", {"I64", {0, 4}}, 24}) +
                              tensor_member({"packed", {"F4", {4}}, 24});
  return {
      header_bytes(metadata_members({{"format", "pt"}}), tensors) + std::string(26, 'x'),
      header_bytes("", R"("s":{"dtype":"U8","shape":[],"data_offsets":[0,1],"more":{"a":[null]}},)") + "x"};
}

Inputs iopddl_seeds() {
  return {R"({"problem": {"name": "three", "usage_limit": 7,
    "nodes": {"intervals": [[0,2],[1,3],[3,3]], "costs": [[6,1],[4,1],[7]], "usages": [[1,6],[1,6],[9]]},
    "edges": {"nodes": [[0,1],[1,2],[1,0]], "costs": [[0,2,2,0],[0,1000000000000000000],[0,2,2,0]]}}})"};
}

Inputs cluster_seeds() {
  return {
      Cluster::load("h100").to_json(), Cluster::load("tpu-v5e").to_json(),
      R"({"base": "a100", "memory_bytes": "80 GiB", "overlaps": false, "cache_bytes": 1e6, "cache_bandwidth": 1e12,
              "packing_bandwidth": 1e9, "operation_rate": 1e9, "levels": [
                {"devices": 2, "bandwidth": 2e9, "latency": 0, "reduce_scatter_gain": 1.5, "all_to_all_gain": 0.5},
                {"devices": 4, "bandwidth": 1e9, "latency": 1e-6}]})"};
}

Inputs strategy_seeds() {
  const std::string json =
      spec("x:8,24", {node("MatMul", "x w", "y")}, R"("parameters": {"w": {"shape": [24,8]}})");
  Inputs seeds = {R"({"parallel_strategy_item": {"op": {"stage": 0}}, "parallel_layout_item": {
    "0-w": {"dev_matrix": [2,2], "tensor_map": [0,-1], "opt_weight_shard_step": 2, "opt_weight_shard_size": -1},
    "1-w": {"dev_matrix": [2,2], "tensor_map": [0,-1], "opt_weight_shard_step": 2, "opt_weight_shard_size": -1},
    "1-v": {"dev_matrix": [4], "tensor_map": [0,-1], "param_split_shape": [7,7,7,3]},
    "0-u": {"dev_matrix": [4], "tensor_map": [0,-1], "field": 3},
    "0-t": {"dev_matrix": [2,2], "tensor_map": [1,0,-1], "tensor_shape": [2,12,8]}}})"};
  for (const char* layout : {"[a,b]", "[a.b,-]"}) {
    const Plan planned = plan_spec(json, on("a=2,b=4", {{"w", layout}}));
    for (const char* name : {"strategy.ckpt", "strategy.json"})
      seeds.push_back(export_plan(planned, Target::kMindSpore, name).bytes);
  }
  return seeds;
}

Inputs layout_list_seeds() {
  return {R"({"mesh": "tp=4", "even": true, "layouts": {"w": "[-,2.tp]",
    "q*": {"dim": 0, "parts": [{"name": "q", "size": 16, "layout": "[tp,-]"}, {"size": 8, "layout": "[tp/2,-]"}]},
    "v": {"layout": "[tp,-]", "mesh": "tp=2@2-3", "shape": [24, 8]}}})",
          R"({"layouts": {"*": {"device_matrix": [2,4], "tensor_map": [1,0]}}})",
          R"({"version": 1, "mesh": "tp=4", "tensors": [
    {"dtype": "F32", "shape": [24,8], "mesh": "x=2@1,3", "layout": "[x,-]", "names": ["w", "v"]},
    {"dtype": "F16", "shape": [6], "dim": 0, "names": ["b"],
     "parts": [{"size": 4, "layout": "[tp]"}, {"size": 2, "layout": "[tp/2]"}]}]})"};
}

}  // namespace shardplan::fuzz
