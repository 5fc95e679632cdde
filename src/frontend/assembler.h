#pragma once

#include <unordered_map>

#include "frontend/ops/ops.h"
#include "shardplan/frontend/frontend.h"

namespace shardplan::frontend {

// For one operand: how many slices each dimension has, or a layout.
using StrategyEntry = std::variant<Shape, std::string>;

struct WrittenOp;

// A branch of an If, or the body of a Loop. Its ops may also read the tensors around it.
struct Subgraph {
  std::vector<std::string> inputs;
  std::vector<WrittenOp> ops;
  std::vector<std::string> outputs;
};

// What a name stands for: a tensor, or a sequence of them.
using Binding = std::variant<TensorId, Tensors>;

// An op as a file has it. An empty name stands for an operand that is left out.
struct WrittenOp {
  std::string type;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
  std::vector<StrategyEntry> strategy;
  std::vector<StrategyEntry> out_strategy;
  std::vector<Subgraph> subgraphs;  // An If's two branches, or a Loop's body.

  // "node 'scores' (MatMul)". A node without a name goes by its first output.
  std::string label() const { return Op{own_name(), type}.label(); }
  std::string own_name() const { return !name.empty() || outputs.empty() ? name : outputs.front(); }
};

// A size, a name for one, or neither.
using WrittenDim = std::variant<int64_t, std::string, std::monostate>;

// Makes a Graph of named tensors and ops, whatever format they were read from.
class Assembler {
 public:
  Assembler(const LoadOptions& options, int64_t opset)
      : options_(options), dims_(options.dims), opset_(opset) {}

  // Takes the sizes of named dimensions from the value given for a tensor, if there is one.
  void learn_dims(const std::string& tensor, const std::vector<WrittenDim>& shape);
  bool has_dim(const std::string& name) const { return dims_.contains(name); }
  int64_t size_of_dim(const std::string& name);
  Shape bind(const std::string& tensor, const std::vector<WrittenDim>& shape);

  void add_source(Tensor tensor);
  // The ops may come in any order.
  void add_ops(const std::vector<WrittenOp>& ops);
  Graph finish(const std::vector<std::string>& outputs);

 private:
  const Binding& binding_of(const std::string& name) const;
  TensorId id_of(const std::string& name) const;
  // Returns what it bound the name to. A tensor that came before `first_new` gets a copy to bear the name.
  Binding define(const std::string& name, Binding value, TensorId first_new = INT_MAX);
  void fix_source(TensorId id, std::string_view operand);
  Value constant_value(const std::string& name, std::string_view operand);
  int64_t constant_integer(const std::string& name, std::string_view operand);

  std::vector<size_t> in_order(const std::vector<WrittenOp>& ops) const;
  void add_any(const WrittenOp& written);
  void add_op(const WrittenOp& written);
  void add_inputs(const WrittenOp& written, const OpDefinition& definition, OpCall& call);
  void add_branch(const WrittenOp& written);
  void add_loop(const WrittenOp& written);
  Binding sequence_op(const WrittenOp& written);

  const LoadOptions& options_;
  std::map<std::string, int64_t, std::less<>> dims_;
  std::set<std::string> named_dims_;
  int64_t opset_;
  Graph graph_;
  Values folded_;
  std::unordered_map<std::string, Binding> bindings_;
  // For each loop that is being unrolled, the names that its present pass has defined.
  std::vector<std::vector<std::string>> loop_names_;
  int64_t passes_ = 0;
};

// Throws Error past the limit on what is imported.
void require_few_nodes(int64_t count);

bool is_sequence_op(std::string_view type);

// Throws one Error that lists every op which we lack or whose shape depends on data, with its nodes. The ops
// must be in order.
void require_supported(const std::vector<WrittenOp>& ops,
                       const std::vector<std::string>& unknown_inputs = {});

// Turns an op's strategies into pins on its operands.
void add_strategies(const WrittenOp& written, const OpCall& call, const Tensors& outputs, Op& op);

// "unknown op 'BatchMatMul'; ..."
std::string unknown_op(std::string_view type);
std::string unknown_attribute(std::string_view name, std::span<const std::string_view> known);

}  // namespace shardplan::frontend
