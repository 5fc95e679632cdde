#pragma once

#include <set>

#include "shardplan/graph/attributes.h"
#include "shardplan/graph/signature.h"

namespace shardplan {

using TensorId = int;
struct Primitive;

using Value = std::shared_ptr<const Array>;
// Values by tensor id.
using Values = std::map<TensorId, Value>;

enum class Role : uint8_t {
  kInput,
  kParameter,
  kConstant,
  kComputed,
  // The sources that training adds.
  kOptimizerState,  // Starts as zeros.
  kMasterWeights,   // Starts as its parameter, widened.
  kSum,             // Adds up over the microbatches, from zeros at each step.
};

// The parts of a training step, in their order. Recomputation belongs to the backward pass.
enum class Pass : uint8_t { kForward, kBackward, kUpdate };

// Where a parameter's bytes are, when they are not in the model's own file.
struct ExternalData {
  std::string folder;
  std::string file;  // Within that folder.
  int64_t offset = 0;
};

struct Tensor {
  std::string name;
  Role role = Role::kComputed;
  ElementType element;
  Shape shape;
  // The stored value of a parameter or constant. A spec's parameters have neither.
  std::shared_ptr<const Array> value;
  std::optional<ExternalData> external;
  // Made up inside an op, so users cannot name it.
  bool internal = false;
  int producer = -1;
  // The source that takes this value: a sum after each microbatch, any other after the step.
  TensorId replaces = -1;
  // The parameter of which this is the gradient, a sum of gradients, or optimizer state.
  TensorId parameter = -1;

  DType dtype() const { return element.dtype; }
};

// One use of a primitive.
struct Node {
  const Primitive* primitive = nullptr;
  Attributes attributes;
  std::vector<TensorId> inputs;
  std::vector<TensorId> outputs;
  // Any of these describes it. Most primitives have one.
  std::vector<Signature> signatures;
  int op = -1;
};

// A MindSpore strategy for one operand. The matrix is padded with copies to the number of devices.
struct MatrixPin {
  Shape matrix;
  std::vector<int> axis_of_dim;  // Counted from the left; -1 is whole.
  // MindSpore puts the copies first if this many slices fill neither one device nor all of them.
  int64_t table_slices = 1;
};
// That, or a layout as text.
using OperandPin = std::variant<std::string, MatrixPin>;

// An op as the user wrote it, which stands for one or more nodes.
struct Op {
  std::string name;
  std::string type;
  // Pairs each operand with the layout in which the op takes or leaves it.
  using Pins = std::vector<std::pair<TensorId, OperandPin>>;
  Pins strategy;
  Pins out_strategy;
  // In a training step. The layers of the model are numbered from 0, and an op that is in none has -1.
  Pass pass = Pass::kForward;
  int layer = -1;

  // "node 'attention' (Softmax)"
  std::string label() const;
};

// Pins each tensor whose name matches. Later pins override earlier ones.
struct Pin {
  std::string glob;
  std::string layout;
};

// Tensors and primitives, each node after those that it reads from.
class Graph {
 public:
  TensorId add_source(Tensor tensor);
  // Nodes added from now on belong to this op.
  void begin_op(std::string name, std::string type, Pass pass = Pass::kForward, int layer = -1);
  Op& current_op() { return ops_.back(); }
  // Throws Error if the inputs or attributes do not suit the primitive.
  const std::vector<TensorId>& add_node(std::string_view primitive, std::vector<TensorId> inputs,
                                        Attributes attributes = {});
  void set_name(TensorId tensor, std::string name);
  void add_output(TensorId tensor);
  void set_layer(int op, int layer) { ops_[op].layer = layer; }
  // Throws Error unless `source` is a source of the same type.
  void set_replaces(TensorId tensor, TensorId source);
  void set_parameter(TensorId tensor, TensorId parameter);
  // Makes a source a constant.
  void fix(TensorId source, std::shared_ptr<const Array> value);
  // Drops what no output depends on, except the named sources. Tensors get new ids.
  void prune(const std::set<std::string>& kept_sources);

  const std::vector<Tensor>& tensors() const { return tensors_; }
  const Tensor& operator[](TensorId tensor) const { return tensors_[tensor]; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Op>& ops() const { return ops_; }
  const std::vector<TensorId>& outputs() const { return outputs_; }
  std::vector<TensorId> sources() const;
  bool is_training_step() const { return !ops_.empty() && ops_.back().pass == Pass::kUpdate; }
  Pass pass_of(const Node& node) const { return ops_[node.op].pass; }
  std::optional<TensorId> find(std::string_view name) const;
  // Its name in quotes, or else where it comes from.
  std::string describe(TensorId tensor) const;
  // These tensors, and all that it takes to compute those whose values are not known.
  std::set<TensorId> needed_for(std::span<const TensorId> wanted, const Values& known = {}) const;

  // What a spec says about sharding.
  std::string mesh;
  std::vector<Pin> pins;
  // The file that it was read from, for messages.
  std::string origin;
  // What was taken for granted in making or reading it, for a plan to repeat.
  std::vector<std::string> assumptions;
  // The parameters that its own file says not to train.
  std::set<std::string> frozen;
  // A step runs all but its update so many times, each on inputs of its own.
  int64_t microbatches = 1;

 private:
  void require(TensorId tensor) const;

  std::vector<Tensor> tensors_;
  std::vector<Node> nodes_;
  std::vector<Op> ops_;
  std::vector<TensorId> outputs_;
};

// "float32[2,3]"
std::string type_of(const Tensor& tensor);
std::string type_of(const Array& array);
// Throws Error unless the value has the tensor's dtype and shape.
void require_suits(const Tensor& tensor, const Array& value);

}  // namespace shardplan
