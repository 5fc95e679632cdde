// At least one small use of every op.
#pragma once

#include <cstring>

#include "graphs.h"

namespace shardplan {

struct OpCase {
  std::string op;
  std::string inputs;
  std::string attrs;
  std::string outputs = "y";
  std::string constants;
};

// Sizes such as 3, 5 and 7 leave shards uneven, and some empty.
inline std::vector<OpCase> op_cases() {
  std::vector<OpCase> all = {
      {"Add", "a:5,1,3 b:7,3"},
      {"Add", "a:int8:5 b:int8:"},
      {"Sub", "a:bfloat16:3,5 b:bfloat16:3,5"},
      {"Mul", "a:3,5", "", "y", R"("c": {"value": [0.25, -1, 0.5, 1, -0.75]})"},
      {"Div", "a:3,5", "", "y", R"("c": {"value": -4})"},
      {"Div", "a:int32:3,5", "", "y", R"("c": {"dtype": "int32", "value": 2})"},
      {"Pow", "a:3,5 b:int32:5"},
      {"Mod", "a:int16:3,5 b:int16:5"},
      {"BitShift", "a:uint16:3,5 b:uint16:3,1", R"("direction": "LEFT")"},
      {"Where", "a:bool:5,1,1 b:1,3,1 c:6"},
      {"Max", "a:3,5 b:5 c:3,1"},
      {"Sum", "a:3,5 b:5 c:3,1"},
      {"Mean", "a:3,5 b:5 c:3,1"},
      {"Clip", "a:3,5", R"("min": -0.5, "max": 0.5)"},
      {"Cast", "a:3,5", R"("to": "int8")"},
      {"CastLike", "a:int64:3,5 b:float16:1"},
      {"Identity", "a:bool:3,5"},
      {"Reshape", "a:6,10", R"("shape": [2, 3, -1])"},
      {"Reshape", "a:3,5,4", R"("shape": [15, 2, 2])"},
      {"Reshape", "a:7,5", R"("shape": [5, 7])"},
      {"Reshape", "a:0,5", R"("shape": [5, 0, 2], "allowzero": 1)"},
      {"Flatten", "a:3,5,2", R"("axis": 2)"},
      {"Squeeze", "a:3,1,5"},
      {"Unsqueeze", "a:3,5", R"("axes": [1, -1])"},
      {"Transpose", "a:uint8:3,5,2", R"("perm": [2, 0, 1])"},
      {"Expand", "a:3,1", R"("shape": [2, 1, 5])"},
      {"Tile", "a:int64:3,5", R"("repeats": [3, 2])"},
      {"Tile", "a:1,4", R"("repeats": [5, 1])"},
      {"Tile", "a:3,4", R"("repeats": [0, 2])"},
      {"Slice", "a:11,7", R"("starts": [2, 1], "ends": [10, 7], "steps": [1, 2])"},
      {"Slice", "a:11,3", R"("starts": [-2], "ends": [-99], "steps": [-3])"},
      {"Slice", "a:3,15", R"("starts": [5], "ends": [10], "axes": [1])"},
      {"Split", "a:3,15", R"("axis": 1)", "x y z"},
      {"Split", "a:11,3", R"("split": [1, 7, 3])", "x y z"},
      {"Split", "a:5,3", R"("split": [5, 0])", "x y"},
      {"Concat", "a:3,5 b:3,5", R"("axis": 1)"},
      {"Concat", "a:1,3 b:7,3 c:0,3 d:2,3", R"("axis": 0)"},
      {"Iota", "", R"("shape": [3, 7, 2], "axis": 1, "dtype": "int32")"},
      {"Iota", "", R"("shape": [0, 3], "axis": 0)"},
      {"Range", "", R"("start": 9, "limit": -3, "delta": -2)"},
      {"ConstantOfShape", "", R"("shape": [3, 5], "value": 2.5)"},
      {"Constant", "", R"("value_ints": [1, 2])"},
      {"Shape", "a:3,5"},
      {"Size", "a:3,5"},
      {"ReduceSum", "a:int32:3,5,2", R"("axes": [0, 2], "keepdims": 0)"},
      {"ReduceSum", "a:0,5", R"("axes": [0])"},
      {"ReduceMax", "a:bool:3,5", R"("axes": [1])"},
      {"ReduceMin", "a:uint8:3,5"},
      {"ReduceMean", "a:float16:3,5", R"("axes": [0])"},
      {"Softmax", "a:3,5"},
      {"LogSoftmax", "a:float64:3,5", R"("axis": 0)"},
      {"LayerNormalization", "a:3,2,5 b:2,5 c:5", R"("axis": 1)", "x y z"},
      {"CumSum", "a:3,7", R"("axis": 1)"},
      {"CumSum", "a:int32:5,3", R"("axis": 0, "reverse": 1, "exclusive": 1)"},
      {"MatMul", "a:2,1,3,5 b:3,5,2"},
      {"MatMul", "a:int32:5 b:int32:5,3"},
      {"Gemm", "a:5,3 b:7,5 c:7", R"("transA": 1, "transB": 1, "alpha": 0.5, "beta": 2)"},
      {"Einsum", "a:3,3,5 b:5,2 c:2,7", R"("equation": "iij,jk,kl->li")"},
      {"Gather", "a:7,3 b:int64:5,2"},
      {"Gather", "a:bfloat16:3,5,2 b:int32:3", R"("axis": 1)"},
      {"Gather", "a:bool:5,3 b:int64:"},
      {"GatherElements", "a:5,7 b:int64:3,6", R"("axis": 1)"},
      {"GatherND", "a:5,3,2 b:int64:7,2"},
      {"GatherND", "a:3,5,2 b:int64:3,7,1", R"("batch_dims": 1)"},
      {"ScatterND", "a:5,3,2 b:int64:7,2 c:7,2"},
      {"ScatterND", "a:int32:5,3 b:int32:2,4,1 c:int32:2,4,3", R"("reduction": "mul")"},
      {"ScatterElements", "a:5,3 b:int64:3,7 c:3,7", R"("axis": 1, "reduction": "add")"},
      {"Scatter", "a:bool:5,3 b:int64:7,3 c:bool:7,3"},
      {"Conv", "a:2,3,7,5 b:5,3,3,2 c:5", R"("pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2])"},
      {"Conv", "a:3,6,11 b:9,2,4", R"("group": 3, "auto_pad": "SAME_LOWER", "strides": [3])"},
      {"Conv", "a:float16:1,5,3,4,5 b:float16:5,1,3,1,2", R"("group": 5, "pads": [1, 0, 0, 1, 0, 3])"},
      {"Conv", "a:1,2,3,9 b:2,2,3,1", R"("strides": [1, 4])"},
      {"Conv", "a:0,2,5 b:3,2,2"},
      {"Conv", "a:2,2,1,5 b:3,2,1,5", R"("pads": [3, 0, 2, 0])"},
      {"ConvTranspose", "a:1,3,3,5 b:3,2,3,2 c:2",
       R"("strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 2])"},
      {"ConvTranspose", "a:2,4,5 b:4,3,3", R"("group": 2, "dilations": [3], "strides": [2])"},
      {"MaxPool", "a:int8:2,3,7,5",
       R"("kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 0], "ceil_mode": 1)"},
      {"MaxPool", "a:3,5,7", R"("kernel_shape": [3], "strides": [2])"},
      {"MaxPool", "a:1,2,7", R"("kernel_shape": [2], "pads": [1, 0])", "x y"},
      {"AveragePool", "a:1,3,5,7",
       R"("kernel_shape": [2, 3], "dilations": [2, 1], "auto_pad": "SAME_UPPER")"},
      {"LpPool", "a:3,2,9", R"("kernel_shape": [7], "p": 3)"},
      {"GlobalMaxPool", "a:2,3,5"},
      {"GlobalAveragePool", "a:1,3,5,3"},
      {"GlobalLpPool", "a:2,3,5"},
      {"BatchNormalization", "a:2,3,5 b:3 c:3 d:3 e:3", R"("epsilon": 2)"},
      {"InstanceNormalization", "a:2,3,5 b:3 c:3"},
      {"GroupNormalization", "a:1,6,5 b:6 c:6", R"("num_groups": 3)"},
      {"MeanVarianceNormalization", "a:2,3,1,5"},
      {"LRN", "a:1,7,3", R"("size": 4, "alpha": 0.5)"},
      {"Pad", "a:3,7 b:", R"("pads": [1, -2, 0, 3])"},
      {"Pad", "a:int8:3,5", R"("pads": [7, 2], "axes": [-1], "mode": "reflect")"},
      {"Resize", "a:2,3,5", R"("scales": [1, 2, 1.5])"},
      {"Resize", "a:3,7", R"("sizes": [5, 3], "mode": "cubic", "antialias": 1)"},
      {"Upsample", "a:3,5", R"("scales": [1, 2], "mode": "linear")"},
      {"DepthToSpace", "a:1,12,3,1", R"("blocksize": 2, "mode": "CRD")"},
      {"SpaceToDepth", "a:1,1,6,2", R"("blocksize": 2)"},
      {"Trilu", "a:2,3,5", R"("upper": 0, "k": 1)"},
      {"OneHot", "a:int32:3,2 b:2", R"("depth": 5, "axis": 1)"},
      {"Attention", "a:1,3,8 b:1,5,4 c:1,5,2", R"("q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1)"},
      {"RotaryEmbedding", "a:1,3,2,6 b:5,2 c:5,2 d:int64:1,2", R"("rotary_embedding_dim": 4)"},
      {"RNN", "a:2,3,2 b:2,3,2 c:2,3,3", R"("direction": "bidirectional")", "x y"},
      {"GRU", "a:1,3,2 b:1,9,2 c:1,9,3 d:1,18 e:int32:3"},
      {"LSTM", "a:3,1,2 b:1,12,2 c:1,12,3", R"("layout": 1)", "x y z"},
      {"ArgMin", "a:3,7", R"("axis": 1)"},
      {"ArgMax", "a:int8:7,3", R"("select_last_index": 1, "keepdims": 0, "index_dtype": "uint32")"},
      {"ArgMinWithValue", "a:float16:2,5,3", R"("axis": 1, "index_dtype": "int32")", "x y"},
      {"ArgMaxWithValue", "a:5", "", "x y"},
      {"TopK", "a:3,9", R"("k": 4)", "x y"},
      {"TopK", "a:int64:7,3", R"("k": 7, "axis": 0, "largest": 0)", "x y"},
      {"TopK", "a:3,5", R"("k": 0)", "x y"},
      {"Sort", "a:5,7,3", R"("axis": 1, "descending": 1)", "x y"},
  };
  // Every other op takes the first of these that suits it.
  for (const std::string_view op : op_names()) {
    if (std::ranges::count(all, op, &OpCase::op) > 0) continue;
    all.push_back({std::string(op)});
    for (const char* inputs : {"a:3,5", "a:3,5 b:5", "a:int32:3,5", "a:int32:3,5 b:int32:5", "a:bool:3,5",
                               "a:bool:3,5 b:bool:5"}) {
      all.back().inputs = inputs;
      const auto parses = [&] {
        parse_spec(spec(inputs, {node(op, std::strchr(inputs, ' ') ? "a b" : "a", "y")}));
      };
      if (error_of(parses) == "(no error)") break;
    }
  }
  return all;
}

inline std::string spec_of(const OpCase& test) {
  std::string names;
  for (size_t i = 0; i < test.inputs.size(); ++i) {
    if (i == 0 || test.inputs[i - 1] == ' ') names += (i == 0 ? "" : " ") + test.inputs.substr(i, 1);
  }
  if (!test.constants.empty()) names += " c";
  return spec(test.inputs, {node(test.op, names, test.outputs, "\"attrs\": {" + test.attrs + "}")},
              "\"constants\": {" + test.constants + "}");
}

inline Graph graph_of(const OpCase& test) { return parse_spec(spec_of(test)); }

}  // namespace shardplan
