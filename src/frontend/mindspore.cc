// What MindSpore's users write: its strategies, and its spellings of ops and attributes.
#include <algorithm>

#include "frontend/assembler.h"
#include "shardplan/layout/names.h"

namespace shardplan::frontend {
namespace {

using Spellings = std::map<std::string_view, std::string_view>;

const Shape* counts_of(const StrategyEntry& entry, const Tensor& tensor) {
  const auto* counts = std::get_if<Shape>(&entry);
  if (counts != nullptr && (counts->size() != tensor.shape.size() ||
                            std::ranges::any_of(*counts, [](int64_t n) { return n < 1; }))) {
    fail("strategy {} needs a count of 1 or more for each dimension of '{}', which is {}", to_string(*counts),
         tensor.name, to_string(tensor.shape));
  }
  return counts;
}

// A tensor that has a device matrix to itself.
OperandPin own_matrix(const StrategyEntry& entry, const Tensor& tensor) {
  const Shape* counts = counts_of(entry, tensor);
  if (counts == nullptr) return std::get<std::string>(entry);
  const Shape dims = count_up(0, std::ssize(*counts));
  return MatrixPin{*counts, {dims.begin(), dims.end()}};
}

// Where Tile repeats a dimension, its count slices the repeats.
void pin_tile(const StrategyEntry& entry, const Graph& graph, TensorId input, TensorId output, Op& op) {
  OperandPin pin = own_matrix(entry, graph[input]);
  if (auto* matrix = std::get_if<MatrixPin>(&pin)) {
    op.strategy.emplace_back(output, pin);
    for (size_t dim = 0; dim < matrix->matrix.size(); ++dim) {
      if (graph[output].shape[dim] != graph[input].shape[dim]) matrix->axis_of_dim[dim] = -1;
    }
  }
  op.strategy.emplace_back(input, pin);
}

struct Operand {
  TensorId tensor;
  const StrategyEntry* entry;
  Labels labels;
};

std::vector<Operand> operands_of(const WrittenOp& written, const OpCall& call) {
  std::vector<Operand> operands;
  for (size_t index = 0; index < call.inputs.size(); ++index) {
    if (!call.has_input(index)) continue;
    const TensorId tensor = call.inputs[index];
    const auto rank = static_cast<int64_t>(call.rank(tensor));
    operands.push_back({tensor, nullptr, call.frame.empty() ? count_up(-rank, 0) : call.frame[index]});
  }
  const size_t all = operands.size();
  if (written.strategy.size() < all)
    std::erase_if(operands, [](const Operand& scalar) { return scalar.labels.empty(); });
  if (written.strategy.size() != operands.size()) {
    fail("its strategy has {} entries for {} inputs", written.strategy.size(), all);
  }
  for (size_t index = 0; index < operands.size(); ++index) operands[index].entry = &written.strategy[index];
  return operands;
}

// Gather has two exceptions. Returns the number of slices of its table.
int64_t arrange_gather(const OpCall& call, std::vector<Operand>& operands) {
  const Shape* table = counts_of(*operands[0].entry, call.graph[operands[0].tensor]);
  if (table == nullptr) return 1;
  // With both the looked-up rows and the indices split, the indices come first.
  if (call.axis(0) == 0 && table->front() > 1 && operands.size() > 1) {
    operands[1].labels = count_up(-std::ssize(operands[1].labels), 0);
  }
  return element_count(*table);
}

void pin_inputs(const WrittenOp& written, const OpCall& call, Op& op) {
  std::vector<Operand> operands = operands_of(written, call);
  const int64_t table_slices = written.type == "Gather" ? arrange_gather(call, operands) : 1;
  const auto broadcasts = [&](const Operand& operand, size_t dim, const Shape& counts) {
    return call.graph[operand.tensor].shape[dim] == 1 && counts[dim] == 1;
  };

  std::map<int64_t, std::pair<int64_t, const Operand*>> slices;
  for (const Operand& operand : operands) {
    const Shape* counts = counts_of(*operand.entry, call.graph[operand.tensor]);
    for (size_t dim = 0; counts != nullptr && dim < counts->size(); ++dim) {
      if (broadcasts(operand, dim, *counts)) continue;
      const auto [count, first] =
          slices.try_emplace(operand.labels[dim], (*counts)[dim], &operand).first->second;
      if (count != (*counts)[dim]) {
        fail("strategies {} for '{}' and {} for '{}' conflict: they cut a shared dimension {} and {} ways",
             to_string(std::get<Shape>(*first->entry)), call.graph[first->tensor].name, to_string(*counts),
             call.graph[operand.tensor].name, count, (*counts)[dim]);
      }
    }
  }
  for (const Operand& operand : operands) {
    OperandPin pin = own_matrix(*operand.entry, call.graph[operand.tensor]);
    if (auto* own = std::get_if<MatrixPin>(&pin)) {
      const Shape counts = std::exchange(own->matrix, {});
      for (const auto& axis : slices) own->matrix.push_back(axis.second.first);
      for (size_t dim = 0; dim < counts.size(); ++dim) {
        own->axis_of_dim[dim] = broadcasts(operand, dim, counts)
                                    ? -1
                                    : std::distance(slices.begin(), slices.find(operand.labels[dim]));
      }
      own->table_slices = table_slices;
    }
    op.strategy.emplace_back(operand.tensor, pin);
  }
}

}  // namespace

void add_strategies(const WrittenOp& written, const OpCall& call, const Tensors& outputs, Op& op) {
  if (written.type == "Tile" && written.strategy.size() == 1) {
    pin_tile(written.strategy[0], call.graph, call.inputs[0], outputs[0], op);
  } else if (call.inputs.empty() && written.strategy.size() == 1) {
    // With no inputs to describe, a strategy is for the output.
    op.strategy.emplace_back(outputs[0], own_matrix(written.strategy[0], call.graph[outputs[0]]));
  } else if (!written.strategy.empty()) {
    pin_inputs(written, call, op);
  }
  if (written.out_strategy.empty()) return;
  if (written.out_strategy.size() != outputs.size()) {
    fail("its out_strategy has {} entries for {} outputs", written.out_strategy.size(), outputs.size());
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    op.out_strategy.emplace_back(outputs[index],
                                 own_matrix(written.out_strategy[index], call.graph[outputs[index]]));
  }
}

std::string unknown_op(std::string_view type) {
  static const Spellings ours = {{"AddN", "Sum"},
                                 {"BatchMatMul", "MatMul"},
                                 {"BiasAdd", "Add"},
                                 {"BroadcastTo", "Expand"},
                                 {"ExpandDims", "Unsqueeze"},
                                 {"GatherD", "GatherElements"},
                                 {"GatherV2", "Gather"},
                                 {"LayerNorm", "LayerNormalization"},
                                 {"LessEqual", "LessOrEqual"},
                                 {"GreaterEqual", "GreaterOrEqual"},
                                 {"LogicalAnd", "And"},
                                 {"LogicalNot", "Not"},
                                 {"LogicalOr", "Or"},
                                 {"Maximum", "Max"},
                                 {"Minimum", "Min"},
                                 {"RealDiv", "Div"},
                                 {"Select", "Where"},
                                 {"StridedSlice", "Slice"},
                                 {"TensorAdd", "Add"}};
  const auto found = ours.find(type);
  if (found == ours.end()) return unknown_name("op", type, op_names());
  return fmt::format("unknown op '{}'; that is MindSpore's name for '{}'", type, found->second);
}

std::string unknown_attribute(std::string_view name, std::span<const std::string_view> known) {
  static const Spellings ours = {{"begin_norm_axis", "'axis'"},     {"dst_type", "'to'"},
                                 {"input_perm", "'perm'"},          {"keep_dims", "'keepdims'"},
                                 {"multiples", "'repeats'"},        {"output_num", "'num_outputs'"},
                                 {"output_type", "'index_dtype'"},  {"transpose_a", "Gemm's 'transA'"},
                                 {"transpose_b", "Gemm's 'transB'"}};
  const auto found = ours.find(name);
  if (found == ours.end()) return unknown_name("attribute", name, known);
  return fmt::format("unknown attribute '{}'; that is MindSpore's name for {}", name, found->second);
}

}  // namespace shardplan::frontend
