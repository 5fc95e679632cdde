#include "frontend/assembler.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "shardplan/graph/external.h"
#include "shardplan/layout/names.h"

namespace shardplan::frontend {
namespace {

const OpDefinition& checked_definition(const WrittenOp& written) {
  const OpDefinition* definition = find_op(written.type);
  if (definition == nullptr) throw Error(unknown_op(written.type));
  std::vector<std::string_view> known = definition->attributes;
  known.insert(known.end(), definition->shape_operands.begin(), definition->shape_operands.end());
  std::erase(known, "");
  for (const auto& [name, value] : written.attributes.all()) {
    if (std::ranges::count(known, name) == 0) throw Error(unknown_attribute(name, known));
  }
  const int64_t count = std::ssize(written.inputs), least = definition->min_inputs,
                most = definition->max_inputs;
  if (count < least || count > most + std::ssize(definition->shape_operands)) {
    fail("it takes {}{} input{}, not {}", least,
         most == least        ? ""
         : most == kAnyNumber ? " or more"
                              : fmt::format(" to {}", most),
         most == 1 ? "" : "s", count);
  }
  if (written.outputs.empty()) fail("it has no outputs");
  return *definition;
}

}  // namespace

void require_few_nodes(int64_t count) {
  constexpr int64_t kMostNodes = 1 << 21;
  if (count > kMostNodes)
    fail("it has over {} nodes once functions are inlined and loops unrolled", kMostNodes);
}

void Assembler::learn_dims(const std::string& tensor, const std::vector<WrittenDim>& shape) {
  const Shape* given = options_.shape_of(tensor);
  const bool has_value = given != nullptr && given->size() == shape.size();
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const auto* name = std::get_if<std::string>(&shape[dim]);
    if (name == nullptr) continue;
    named_dims_.insert(*name);
    if (has_value) dims_.try_emplace(*name, (*given)[dim]);
  }
}

int64_t Assembler::size_of_dim(const std::string& name) {
  named_dims_.insert(name);
  if (const auto found = dims_.find(name); found != dims_.end()) return found->second;
  std::set<std::string> missing = named_dims_;
  std::erase_if(missing, [&](const std::string& other) { return dims_.contains(other); });
  if (missing.size() == 1) fail("dimension '{0}' has no size; give it one with --dim {0}=SIZE", name);
  fail("dimensions '{}' have no size; give them sizes with --dim {}=SIZE", fmt::join(missing, "', '"),
       fmt::join(missing, "=SIZE --dim "));
}

Shape Assembler::bind(const std::string& tensor, const std::vector<WrittenDim>& shape) {
  Shape sizes;
  for (const WrittenDim& dim : shape) {
    if (const auto* size = std::get_if<int64_t>(&dim)) {
      sizes.push_back(*size);
    } else if (const auto* name = std::get_if<std::string>(&dim)) {
      sizes.push_back(size_of_dim(*name));
    } else {
      const Shape* given = options_.shape_of(tensor);
      if (given == nullptr || given->size() != shape.size()) {
        fail("dimension {} has neither a size nor a name; give a value of rank {} with --input", sizes.size(),
             shape.size());
      }
      sizes.push_back((*given)[sizes.size()]);
    }
  }
  return sizes;
}

void Assembler::add_source(Tensor tensor) {
  if (tensor.name.empty()) fail("a tensor needs a name");
  if (!bindings_.try_emplace(tensor.name, static_cast<TensorId>(graph_.tensors().size())).second)
    fail("'{}' is defined twice", tensor.name);
  graph_.add_source(std::move(tensor));
}

const Binding& Assembler::binding_of(const std::string& name) const {
  const auto found = bindings_.find(name);
  if (found != bindings_.end()) return found->second;
  std::vector<std::string_view> known;
  for (const Tensor& tensor : graph_.tensors()) {
    if (!tensor.internal) known.push_back(tensor.name);
  }
  throw Error(unknown_name("tensor", name, known));
}

TensorId Assembler::id_of(const std::string& name) const {
  const auto* id = std::get_if<TensorId>(&binding_of(name));
  if (id == nullptr) fail("'{}' is a sequence, where a tensor is needed", name);
  return *id;
}

Binding Assembler::define(const std::string& name, Binding value, TensorId first_new) {
  if (name.empty()) return value;
  // The tensors of a loop's body stay nameless, since each pass has its own.
  if (!loop_names_.empty()) {
    loop_names_.back().push_back(name);
  } else if (auto* id = std::get_if<TensorId>(&value)) {
    if (*id < first_new || !graph_[*id].internal) *id = Builder(graph_).identity(*id);
    graph_.set_name(*id, name);
  }
  return bindings_[name] = std::move(value);
}

// Keeps the written order wherever it can.
std::vector<size_t> Assembler::in_order(const std::vector<WrittenOp>& ops) const {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t index = 0; index < ops.size(); ++index) {
    for (const std::string& name : ops[index].outputs) {
      if (!name.empty() && (bindings_.contains(name) || !producers.try_emplace(name, index).second)) {
        fail("{}: '{}' is defined twice", ops[index].label(), name);
      }
    }
  }
  enum State : uint8_t { kNew, kOpen, kDone };
  std::vector<State> states(ops.size(), kNew);
  std::vector<size_t> order, path, next_input(ops.size());
  for (size_t root = 0; root < ops.size(); ++root) {
    if (states[root] == kNew) path.push_back(root);
    while (!path.empty()) {
      const size_t index = path.back();
      states[index] = kOpen;
      if (next_input[index] == ops[index].inputs.size()) {
        states[index] = kDone;
        order.push_back(index);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(ops[index].inputs[next_input[index]++]);
      if (producer == producers.end() || states[producer->second] == kDone) continue;
      if (states[producer->second] == kOpen) {
        std::string cycle;
        for (auto at = std::ranges::find(path, producer->second); at != path.end(); ++at) {
          cycle += fmt::format("'{}' needs ", ops[*at].own_name());
        }
        fail("the nodes form a cycle: {}'{}'", cycle, ops[producer->second].own_name());
      }
      path.push_back(producer->second);
    }
  }
  return order;
}

void Assembler::add_ops(const std::vector<WrittenOp>& ops) {
  for (const size_t index : in_order(ops)) {
    within(ops[index].label(), [&] { add_any(ops[index]); });
    require_few_nodes(std::max(std::ssize(graph_.nodes()), std::ssize(graph_.ops())));
  }
}

void Assembler::add_any(const WrittenOp& written) {
  if (!written.subgraphs.empty()) return written.type == "If" ? add_branch(written) : add_loop(written);
  const bool copies_sequence = written.type == "Identity" && written.inputs.size() == 1 &&
                               std::holds_alternative<Tensors>(binding_of(written.inputs[0]));
  if (!copies_sequence && !is_sequence_op(written.type)) return add_op(written);
  if (written.outputs.size() != 1) fail("it has 1 output, not {}", written.outputs.size());
  graph_.begin_op(written.own_name(), written.type);
  define(written.outputs[0], copies_sequence ? binding_of(written.inputs[0]) : sequence_op(written));
}

// Its value is built into the graph from now on, so it can neither be trained nor be given another.
void Assembler::fix_source(TensorId id, std::string_view operand) {
  const Tensor& source = graph_[id];
  Value value = source.value;
  if (source.role != Role::kConstant && options_.shape_of(source.name) != nullptr) {
    value = options_.value_of(source.name);
  } else if (source.external) {
    value = within(fmt::format("'{}' fixes a shape", operand), [&] { return read_external(source); });
  }
  if (!value) {
    fail("'{}' fixes a shape, but depends on the value of '{}'; make it a constant, or give it with --input",
         operand, source.name);
  }
  graph_.fix(id, std::move(value));
}

Value Assembler::constant_value(const std::string& name, std::string_view operand) {
  constexpr int64_t kMostElements = 1 << 16, kMostBytes = 1 << 30, kFewElements = 64;
  const TensorId id = id_of(name);
  if (element_count(graph_[id].shape) > kMostElements)
    fail("'{}' may have at most {} elements, but is {}", operand, kMostElements, type_of(graph_[id]));
  // Small values are kept, since each offset or counter tends to be worked out from the one before.
  Tensors wanted = {id};
  int64_t bytes = 0;
  for (const TensorId needed : graph_.needed_for({&id, 1}, folded_)) {
    const Tensor& tensor = graph_[needed];
    if (tensor.role != Role::kComputed) {
      fix_source(needed, operand);
    } else if (!folded_.contains(needed)) {
      if (element_count(tensor.shape) <= kFewElements) wanted.push_back(needed);
      bytes += element_count(tensor.shape) * tensor.element.bytes();
      if (bytes > kMostBytes)
        fail("{} is needed on import, but takes over 1 GiB to work out", graph_.describe(id));
    }
  }
  const std::vector<Value> values = evaluate(graph_, wanted, folded_);
  for (size_t i = 1; i < wanted.size(); ++i) folded_[wanted[i]] = values[i];
  return values.front();
}

void Assembler::add_inputs(const WrittenOp& written, const OpDefinition& definition, OpCall& call) {
  size_t place = 0;
  for (const std::string& name : written.inputs) {
    if (name.empty() &&
        (std::ssize(call.inputs) < definition.min_inputs || definition.max_inputs == kAnyNumber))
      fail("input {} cannot be left out", place);
    // A shape operand that is written as an attribute gives up its place to the ordinary input behind it.
    const bool ordinary_follows = place + 1 - definition.max_inputs < definition.shape_operands.size() &&
                                  definition.shape_operand(place + 1).empty();
    if (!name.empty() && ordinary_follows && call.attributes.has(definition.shape_operand(place))) ++place;
    const std::string operand(definition.shape_operand(place++));
    if (operand.empty()) {
      const TensorId id = name.empty() ? kAbsent : id_of(name);
      // A strategy may want one tensor in two layouts.
      const bool twin = id != kAbsent && !written.strategy.empty() && std::ranges::count(call.inputs, id) > 0;
      call.inputs.push_back(twin ? call.identity(id) : id);
    } else if (!name.empty()) {
      if (call.attributes.has(operand)) fail("'{}' is both an input and an attribute", operand);
      call.attributes.set(operand, constant_value(name, operand));
    }
  }
  if (place > definition.max_inputs + definition.shape_operands.size()) fail("it has too many inputs");
}

void Assembler::add_op(const WrittenOp& written) {
  const OpDefinition& definition = checked_definition(written);
  const auto first_new = static_cast<TensorId>(graph_.tensors().size());
  graph_.begin_op(written.own_name(), written.type);
  OpCall call{Builder(graph_), {}, written.attributes, written.outputs.size(), opset_};
  add_inputs(written, definition, call);

  Tensors outputs = definition.build(call);
  if (written.outputs.size() > outputs.size()) {
    fail("it has {} output{}, not {}", outputs.size(), outputs.size() == 1 ? "" : "s",
         written.outputs.size());
  }
  outputs.resize(written.outputs.size());
  for (size_t index = 0; index < outputs.size(); ++index)
    outputs[index] = std::get<TensorId>(define(written.outputs[index], outputs[index], first_new));
  add_strategies(written, call, outputs, graph_.current_op());
}

Graph Assembler::finish(const std::vector<std::string>& outputs) {
  if (outputs.empty()) fail("the graph has no outputs");
  within("outputs", [&] {
    for (const std::string& name : outputs) graph_.add_output(id_of(name));
  });
  for (const auto& [name, size] : options_.dims) {
    if (!named_dims_.contains(name))
      graph_.assumptions.push_back(
          fmt::format("no use for '{}', which is no dimension of this graph (--dim)", name));
  }
  return std::move(graph_);
}

}  // namespace shardplan::frontend
