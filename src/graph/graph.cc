#include "shardplan/graph/graph.h"

#include <algorithm>

#include "common/fail.h"
#include "common/interruption.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {
namespace {

constexpr size_t kMaxRank = 32;
// Leaves room to add up the bytes of very many tensors.
constexpr int64_t kMaxBytes = int64_t{1} << 54;

void check_size(const Tensor& tensor) {
  if (tensor.shape.size() > kMaxRank) fail("rank {} is above the limit of {}", tensor.shape.size(), kMaxRank);
  if (element_count(tensor.shape) > kMaxBytes / std::max<int64_t>(1, tensor.element.bytes())) {
    fail("{} is above the limit of 16 PiB for one tensor", type_of(tensor));
  }
}

}  // namespace

std::string Op::label() const { return fmt::format("node '{}' ({})", name, type); }

std::string type_of(const Tensor& tensor) {
  if (tensor.element.list)
    return fmt::format("best{}{}", tensor.element.list->count, to_string(tensor.shape));
  return fmt::format("{}{}", name_of(tensor.dtype()), to_string(tensor.shape));
}

std::string type_of(const Array& array) {
  return fmt::format("{}{}", name_of(array.dtype()), to_string(array.shape()));
}

void require_suits(const Tensor& tensor, const Array& value) {
  if (value.dtype() != tensor.dtype() || value.shape() != tensor.shape) {
    fail("'{}' must be {}, but its value is {}", tensor.name, type_of(tensor), type_of(value));
  }
}

void Graph::require(TensorId tensor) const {
  if (tensor < 0 || tensor >= std::ssize(tensors_)) fail("there is no tensor number {}", tensor);
}

TensorId Graph::add_source(Tensor tensor) {
  check_size(tensor);
  if (tensor.value) require_suits(tensor, *tensor.value);
  tensors_.push_back(std::move(tensor));
  return static_cast<TensorId>(tensors_.size()) - 1;
}

void Graph::begin_op(std::string name, std::string type, Pass pass, int layer) {
  ops_.push_back({.name = std::move(name), .type = std::move(type), .pass = pass, .layer = layer});
}

const std::vector<TensorId>& Graph::add_node(std::string_view primitive, std::vector<TensorId> inputs,
                                             Attributes attributes) {
  check_interruption();
  if (ops_.empty()) fail("a node must belong to an op");
  Node node{&find_primitive(primitive), std::move(attributes), std::move(inputs)};
  node.op = static_cast<int>(ops_.size()) - 1;
  if (std::ssize(node.inputs) < node.primitive->min_inputs ||
      std::ssize(node.inputs) > node.primitive->max_inputs) {
    fail("{} cannot take {} inputs", primitive, node.inputs.size());
  }
  for (const TensorId input : node.inputs) {
    require(input);
    if (tensors_[input].element.list.has_value() != node.primitive->takes_lists) {
      fail("{} cannot take {}", primitive, type_of(tensors_[input]));
    }
  }
  node.signatures = node.primitive->signatures({*this, node});

  const Signature& signature = node.signatures.front();
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    node.outputs.push_back(add_source({.name = fmt::format("%{}", tensors_.size()),
                                       .element = signature.output_elements[i],
                                       .shape = signature.shape_of(signature.outputs[i]),
                                       .internal = true,
                                       .producer = static_cast<int>(nodes_.size())}));
  }
  return nodes_.emplace_back(std::move(node)).outputs;
}

void Graph::set_name(TensorId tensor, std::string name) {
  require(tensor);
  tensors_[tensor].name = std::move(name);
  tensors_[tensor].internal = false;
}

void Graph::add_output(TensorId tensor) {
  require(tensor);
  if (std::ranges::count(outputs_, tensor) == 0) outputs_.push_back(tensor);
}

void Graph::set_replaces(TensorId tensor, TensorId source) {
  require(tensor);
  require(source);
  const Tensor &next = tensors_[tensor], &old = tensors_[source];
  if (old.role == Role::kComputed || next.element != old.element || next.shape != old.shape)
    fail("{} cannot replace {}", describe(tensor), describe(source));
  tensors_[tensor].replaces = source;
}

void Graph::set_parameter(TensorId tensor, TensorId parameter) {
  require(tensor);
  require(parameter);
  if (tensors_[parameter].role != Role::kParameter) fail("{} is not a parameter", describe(parameter));
  tensors_[tensor].parameter = parameter;
}

void Graph::fix(TensorId source, std::shared_ptr<const Array> value) {
  require_suits(tensors_[source], *value);
  tensors_[source].role = Role::kConstant;
  tensors_[source].value = std::move(value);
  tensors_[source].external.reset();
}

std::vector<TensorId> Graph::sources() const {
  std::vector<TensorId> found;
  for (TensorId id = 0; id < std::ssize(tensors_); ++id) {
    if (tensors_[id].role != Role::kComputed) found.push_back(id);
  }
  return found;
}

std::optional<TensorId> Graph::find(std::string_view name) const {
  const auto found =
      std::ranges::find_if(tensors_, [&](const Tensor& t) { return !t.internal && t.name == name; });
  if (found == tensors_.end()) return std::nullopt;
  return found - tensors_.begin();
}

std::string Graph::describe(TensorId id) const {
  const Tensor& tensor = tensors_[id];
  if (!tensor.internal) return fmt::format("'{}'", tensor.name);
  return tensor.producer < 0 ? "a constant"
                             : fmt::format("a value inside '{}'", ops_[nodes_[tensor.producer].op].name);
}

std::set<TensorId> Graph::needed_for(std::span<const TensorId> wanted, const Values& known) const {
  std::set<TensorId> needed;
  for (std::vector<TensorId> open(wanted.begin(), wanted.end()); !open.empty();) {
    const TensorId id = open.back();
    open.pop_back();
    if (!needed.insert(id).second || tensors_[id].producer < 0 || known.contains(id)) continue;
    const Node& node = nodes_[tensors_[id].producer];
    open.insert(open.end(), node.inputs.begin(), node.inputs.end());
    open.insert(open.end(), node.outputs.begin(), node.outputs.end());
  }
  return needed;
}

void Graph::prune(const std::set<std::string>& kept_sources) {
  const std::set<TensorId> needed = needed_for(outputs_);
  std::vector<TensorId> new_id(tensors_.size(), -1);
  std::vector<Tensor> tensors;
  for (size_t id = 0; id < tensors_.size(); ++id) {
    if (!needed.contains(id) && (tensors_[id].internal || !kept_sources.contains(tensors_[id].name)))
      continue;
    new_id[id] = static_cast<TensorId>(tensors.size());
    tensors.push_back(std::move(tensors_[id]));
    if (tensors.back().internal) tensors.back().name = fmt::format("%{}", new_id[id]);
  }
  tensors_ = std::move(tensors);
  const auto renumber = [&](std::vector<TensorId>& ids) {
    for (TensorId& id : ids) id = new_id[id];
  };
  std::erase_if(nodes_, [&](const Node& node) { return !needed.contains(node.outputs.front()); });
  for (int index = 0; index < std::ssize(nodes_); ++index) {
    renumber(nodes_[index].inputs);
    renumber(nodes_[index].outputs);
    for (const TensorId output : nodes_[index].outputs) tensors_[output].producer = index;
  }
  renumber(outputs_);
  for (Tensor& tensor : tensors_) {
    for (TensorId* link : {&tensor.replaces, &tensor.parameter}) *link = *link < 0 ? -1 : new_id[*link];
  }
  for (Op& op : ops_) {
    for (Op::Pins* operands : {&op.strategy, &op.out_strategy}) {
      for (auto& operand : *operands) operand.first = new_id[operand.first];
      std::erase_if(*operands, [](const auto& operand) { return operand.first < 0; });
    }
  }
}

}  // namespace shardplan
