#include "graph/copier.h"

#include <algorithm>
#include <utility>

#include "common/fail.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {
namespace {

void carry_pins(const Op::Pins& from, const std::vector<TensorId>& before, const std::vector<TensorId>& after,
                Op::Pins& to) {
  for (const auto& [id, pin] : from) {
    const auto operand = std::ranges::find(before, id);
    if (operand == before.end()) continue;
    const TensorId tensor = after[operand - before.begin()];
    if (std::ranges::count(to, tensor, &Op::Pins::value_type::first) == 0) to.emplace_back(tensor, pin);
  }
}

}  // namespace

void Copier::copy_sources(const std::vector<bool>& marks) {
  for (const TensorId id : old_.sources()) {
    if (marks[id]) (*this)[id];
  }
}

TensorId Copier::operator[](TensorId old) {
  if (new_ids_[old] < 0) {
    if (old_[old].role == Role::kComputed) fail("{} is read before it is made", old_.describe(old));
    adopt(graph_.add_source(old_[old]), old);
  }
  return new_ids_[old];
}

std::vector<TensorId> Copier::operator[](std::span<const TensorId> old) {
  std::vector<TensorId> ids;
  ids.reserve(old.size());
  for (const TensorId id : old) ids.push_back((*this)[id]);
  return ids;
}

void Copier::enter(int op, const std::string& type, Pass pass) {
  if (std::exchange(op_, op) != op || graph_.current_op().type != type)
    graph_.begin_op(old_.ops()[op].name, type, pass, old_.ops()[op].layer);
}

std::vector<TensorId> Copier::repeat(const Node& node, const std::vector<TensorId>& inputs) {
  std::vector<TensorId> outputs = graph_.add_node(node.primitive->name, inputs, node.attributes);
  for (size_t i = 0; i < outputs.size(); ++i) set_origin(outputs[i], node.outputs[i]);
  const Op& op = old_.ops()[node.op];
  carry_pins(op.strategy, node.inputs, inputs, graph_.current_op().strategy);
  carry_pins(op.strategy, node.outputs, outputs, graph_.current_op().strategy);
  carry_pins(op.out_strategy, node.outputs, outputs, graph_.current_op().out_strategy);
  return outputs;
}

void Copier::set_origin(TensorId tensor, TensorId old) {
  origins_.resize(graph_.tensors().size(), -1);
  origins_[tensor] = old;
}

void Copier::adopt(TensorId tensor, TensorId old) {
  new_ids_[old] = tensor;
  set_origin(tensor, old);
  const Tensor& model = old_[old];
  if (!model.internal) graph_.set_name(tensor, model.name);
  if (model.replaces >= 0) graph_.set_replaces(tensor, (*this)[model.replaces]);
  if (model.parameter >= 0) graph_.set_parameter(tensor, (*this)[model.parameter]);
}

void Copier::copy(const Node& node, const std::vector<TensorId>& inputs) {
  enter(node.op);
  const std::vector<TensorId> outputs = repeat(node, inputs);
  for (size_t i = 0; i < outputs.size(); ++i) adopt(outputs[i], node.outputs[i]);
}

Rewritten Copier::finish(std::span<const TensorId> old_outputs) {
  for (const TensorId output : old_outputs) graph_.add_output((*this)[output]);
  graph_.mesh = old_.mesh;
  graph_.pins = old_.pins;
  graph_.origin = old_.origin;
  graph_.microbatches = old_.microbatches;
  origins_.resize(graph_.tensors().size(), -1);
  return {std::move(graph_), std::move(origins_)};
}

std::vector<bool> carried(const std::vector<bool>& marks, const std::vector<TensorId>& origins) {
  std::vector<bool> found(origins.size());
  for (size_t id = 0; id < origins.size(); ++id) found[id] = origins[id] >= 0 && marks[origins[id]];
  return found;
}

void trace_back(std::vector<TensorId>& origins, const std::vector<TensorId>& earlier) {
  for (TensorId& origin : origins) origin = origin < 0 ? -1 : earlier[origin];
}

}  // namespace shardplan
