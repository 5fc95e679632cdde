// A sequence exists only on import, as the list of the tensors in it.
#include <algorithm>

#include "frontend/assembler.h"

namespace shardplan::frontend {
namespace {

// Negative positions count from the end.
int64_t place_in(const Tensors& sequence, int64_t position, int64_t last) {
  const int64_t place = position < 0 ? position + std::ssize(sequence) : position;
  if (place < 0 || place > last) fail("position {} is outside a sequence of {}", position, sequence.size());
  return place;
}

// `split` is one length for all the parts, a list of lengths, or null for single planes.
Tensors split_to_sequence(OpCall& op, const Value& split) {
  constexpr int64_t kMostParts = 1 << 16;
  const int axis = op.axis(0);
  const int64_t extent = op.shape(op.inputs[0])[axis];
  Shape lengths = split ? split->to_integers() : Shape{1};
  if (!split || split->shape().empty()) {
    const int64_t length = lengths[0];
    if (length < 1 || extent / length > kMostParts)
      fail("it cannot split {} elements into parts of {}", extent, length);
    lengths.assign(extent / length, length);
    if (extent % length != 0) lengths.push_back(extent % length);
  }
  if (lengths.empty()) return {};
  op.attributes.set("split", lengths);
  op.output_count = lengths.size();
  Tensors parts = find_op("Split")->build(op);
  if (split || op.attributes.flag("keepdims", true)) return parts;
  for (TensorId& part : parts) part = op.invoke("Squeeze", {part}, {{"axes", Shape{axis}}});
  return parts;
}

Binding concat_from_sequence(OpCall& op, const Tensors& parts) {
  if (parts.empty()) fail("its sequence is empty");
  const bool stacks = op.attributes.flag("new_axis");
  const int axis = normalize_axis(op.attributes.integer("axis"), op.rank(parts[0]) + (stacks ? 1 : 0));
  return stacks ? op.stack(parts, axis) : op.concat(parts, axis);
}

}  // namespace

bool is_sequence_op(std::string_view type) {
  static const std::set<std::string_view> types = {
      "ConcatFromSequence", "SequenceAt",     "SequenceConstruct", "SequenceEmpty",
      "SequenceInsert",     "SequenceLength", "SplitToSequence"};
  return types.contains(type);
}

Binding Assembler::sequence_op(const WrittenOp& written) {
  const std::string& type = written.type;
  const auto has = [&](size_t index) {
    return index < written.inputs.size() && !written.inputs[index].empty();
  };
  const auto input = [&](size_t index) {
    if (!has(index)) fail("input {} cannot be left out", index);
    return written.inputs[index];
  };
  OpCall op{Builder(graph_), {}, written.attributes};
  if (type == "SequenceEmpty" || type == "SequenceConstruct") {
    for (const std::string& name : written.inputs) op.inputs.push_back(id_of(name));
    return op.inputs;
  }
  if (type == "SplitToSequence") {
    op.inputs = {id_of(input(0))};
    return split_to_sequence(op, has(1) ? constant_value(input(1), "split") : nullptr);
  }

  const auto* given = std::get_if<Tensors>(&binding_of(input(0)));
  if (given == nullptr) fail("'{}' is not a sequence", input(0));
  Tensors sequence = *given;
  const int64_t length = std::ssize(sequence);
  if (type == "ConcatFromSequence") return concat_from_sequence(op, sequence);
  if (type == "SequenceLength") return op.integer(length);
  if (type == "SequenceAt")
    return sequence[place_in(sequence, constant_integer(input(1), "position"), length - 1)];
  const int64_t place = has(2) ? place_in(sequence, constant_integer(input(2), "position"), length) : length;
  sequence.insert(sequence.begin() + place, id_of(input(1)));
  return sequence;
}

}  // namespace shardplan::frontend
