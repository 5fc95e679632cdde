// If and Loop, which are decided on import: the graph gets the branch that is taken, or each pass of the
// body.
#include "frontend/assembler.h"

namespace shardplan::frontend {
namespace {

// In all the loops of a model together.
constexpr int64_t kMostPasses = 1 << 16;

}  // namespace

int64_t Assembler::constant_integer(const std::string& name, std::string_view operand) {
  const Value value = constant_value(name, operand);
  if (value->size() != 1) fail("'{}' must be one element, not {}", operand, type_of(*value));
  return value->to_integers()[0];
}

void Assembler::add_branch(const WrittenOp& written) {
  if (written.inputs.size() != 1) fail("it takes 1 input, not {}", written.inputs.size());
  const Subgraph& taken = written.subgraphs[constant_integer(written.inputs[0], "cond") != 0 ? 0 : 1];
  if (taken.outputs.size() != written.outputs.size())
    fail("its branches must have as many outputs as it has");
  require_supported(taken.ops);
  add_ops(taken.ops);
  graph_.begin_op(written.own_name(), written.type);
  for (size_t i = 0; i < taken.outputs.size(); ++i) define(written.outputs[i], binding_of(taken.outputs[i]));
}

// The loop's inputs are a count, a condition and the carried values. The body takes the number of the pass in
// place of the count, and gives a condition, the carried values and then the values to stack.
void Assembler::add_loop(const WrittenOp& written) {
  const Subgraph& body = written.subgraphs[0];
  const size_t inputs = written.inputs.size();
  if (inputs < 2 || body.inputs.size() != inputs || body.outputs.size() != written.outputs.size() + 1 ||
      body.outputs.size() + 1 < inputs) {
    fail("its body's inputs and outputs do not match its own");
  }
  require_supported(body.ops);
  const int64_t count = written.inputs[0].empty() ? INT64_MAX : constant_integer(written.inputs[0], "M");
  const bool has_condition = !written.inputs[1].empty();
  bool goes_on = !has_condition || constant_integer(written.inputs[1], "cond") != 0;
  std::vector<Binding> carried;
  for (size_t i = 2; i < inputs; ++i) carried.push_back(binding_of(written.inputs[i]));
  std::vector<Tensors> stacked(written.outputs.size() - carried.size());

  Builder builder(graph_);
  for (int64_t pass = 0; pass < count && goes_on; ++pass) {
    // Without a condition, all the passes that are left are certain.
    const int64_t certain = has_condition ? 1 : count - pass;
    if (certain > kMostPasses - passes_++)
      fail("loops are unrolled, and can make at most {} passes", kMostPasses);
    require_few_nodes(certain * std::ssize(body.ops));
    loop_names_.emplace_back();
    define(body.inputs[0], builder.integer(pass));
    define(body.inputs[1], builder.constant(Array::of_integers(DType::kBool, {}, {1})));
    for (size_t i = 0; i < carried.size(); ++i) define(body.inputs[i + 2], carried[i]);
    add_ops(body.ops);
    goes_on = !has_condition || constant_integer(body.outputs[0], "cond") != 0;
    for (size_t i = 0; i < carried.size(); ++i) carried[i] = binding_of(body.outputs[i + 1]);
    for (size_t i = 0; i < stacked.size(); ++i)
      stacked[i].push_back(id_of(body.outputs[carried.size() + i + 1]));
    for (const std::string& name : loop_names_.back()) bindings_.erase(name);
    loop_names_.pop_back();
  }

  graph_.begin_op(written.own_name(), written.type);
  for (Tensors& parts : stacked) {
    if (parts.empty()) fail("it makes no pass, so its outputs have no shape");
    carried.emplace_back(builder.stack(std::move(parts), 0));
  }
  for (size_t i = 0; i < carried.size(); ++i) define(written.outputs[i], carried[i]);
}

}  // namespace shardplan::frontend
