// The ops that users write, each defined by the primitives that it stands for.
#pragma once

#include <climits>
#include <functional>

#include "graph/builder.h"

namespace shardplan::frontend {

inline constexpr int kNewestOpset = 23;
inline constexpr TensorId kAbsent = -1;
inline constexpr int kAnyNumber = INT_MAX;

// One op being added to a graph.
struct OpCall : Builder {
  Tensors inputs;  // An optional one that was left out is kAbsent.
  Attributes attributes;
  size_t output_count = 1;
  int64_t opset = kNewestOpset;

  // For MindSpore strategies: a label for each dimension of each input. The device matrix has an axis for
  // each label, in their order. Left empty, the dimensions line up at the right.
  std::vector<Labels> frame;

  bool has_input(size_t index) const { return index < inputs.size() && inputs[index] != kAbsent; }
  // The attribute "axis", as a dimension of the first input.
  int axis(std::optional<int64_t> fallback = std::nullopt) const {
    return normalize_axis(attributes.integer("axis", fallback), rank(inputs[0]));
  }
  // Distinct dimensions of a tensor of this rank.
  Shape axes(std::string_view name, size_t of_rank) const;
  // A dtype's name, or its number in ONNX.
  DType dtype_attribute(std::string_view name, const char* fallback = nullptr) const;
  // A string attribute that must be one of these. The first is its default.
  std::string choice(std::string_view name, const std::vector<std::string_view>& choices) const;
  // A list of numbers, which is empty if the attribute is missing.
  std::vector<double> reals(std::string_view name) const;
  TensorId float_input() const;
  // What `build` makes of the inputs. If they are float16 and `may_overflow` it on the way to a result that
  // fits, it gets them as float32.
  TensorId with_room(bool may_overflow, const std::function<TensorId(const Tensors&)>& build);
  // The first output of another op.
  TensorId invoke(std::string_view type, Tensors operands, Attributes settings = {});
};

struct OpDefinition {
  std::string_view name;
  int min_inputs;
  int max_inputs;
  // What ONNX takes as further inputs, although they fix a shape. An empty name is an ordinary input that
  // comes among them.
  std::vector<std::string_view> shape_operands;
  std::vector<std::string_view> attributes;
  // Returns every output that the op has, whether or not it is used.
  std::function<Tensors(OpCall&)> build;

  // The name of the shape operand at this place among the inputs, or else nothing.
  std::string_view shape_operand(size_t place) const {
    const size_t index = place - max_inputs;
    return index < shape_operands.size() ? shape_operands[index] : "";
  }
};
using OpDefinitions = std::vector<OpDefinition>;

OpDefinitions elementwise_ops();
OpDefinitions shape_ops();
OpDefinitions reduction_ops();
OpDefinitions indexing_ops();
OpDefinitions product_ops();
OpDefinitions window_ops();
OpDefinitions normalization_ops();
OpDefinitions image_ops();
OpDefinitions resize_ops();
OpDefinitions mask_ops();
OpDefinitions attention_ops();
OpDefinitions recurrent_ops();

// Null if there is none.
const OpDefinition* find_op(std::string_view name);
// Throws Error for the types that we do not have.
DType dtype_from_onnx(int64_t number);
[[noreturn]] void refuse_training_mode();

}  // namespace shardplan::frontend
