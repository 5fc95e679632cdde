// RNN, GRU and LSTM, unrolled over the sequence. Inside, tensors are [time, batch, features].
#include <algorithm>
#include <sstream>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

constexpr int64_t kMostSteps = 1 << 14;
enum RecurrentInput : uint8_t { kX, kWeights, kRecurrence, kBias, kLengths, kHidden, kCell, kPeepholes };

// One direction's weights and activations.
struct Direction {
  OpCall& op;
  int64_t index;
  int64_t size;
  std::span<const std::string> activations;

  // An input that has an entry for each direction, as [1, ...].
  TensorId own(size_t input) const { return op.slice(op.inputs[input], 0, index, 1); }
  TensorId gates(TensorId x, int64_t first, int64_t count = 1) const {
    return op.slice(x, static_cast<int>(op.rank(x)) - 1, first * size, count * size);
  }
  TensorId add(TensorId a, TensorId b) const { return op.apply("Add", {a, b}); }
  TensorId multiply(TensorId a, TensorId b) const { return op.apply("Mul", {a, b}); }
  TensorId activate(size_t which, TensorId x) const {
    if (op.attributes.has("clip")) {
      const double limit = op.attributes.real("clip");
      x = op.apply("Max", op.apply("Min", x, limit), -limit);
    }
    return op.apply(activations[which], {x});
  }
};

// x W' + b, for some of the gates.
class Projection {
 public:
  Projection(const Direction& d, size_t input, int64_t first, int64_t count) : op_(d.op) {
    const Shape all = op_.shape(op_.inputs[input]);
    weights_ = op_.slice(op_.reshape(d.own(input), {all[1], all[2]}), 0, first * d.size, count * d.size);
    if (op_.has_input(kBias))
      bias_ = d.gates(d.own(kBias), first + (input == kRecurrence ? all[1] / d.size : 0), count);
  }

  TensorId operator()(TensorId x) const {
    const TensorId product = op_.einsum({x, weights_}, {{0, 1, 2}, {3, 2}}, {0, 1, 3});
    return bias_ == kAbsent ? product : op_.apply("Add", {product, bias_});
  }

 private:
  OpCall& op_;
  TensorId weights_;
  TensorId bias_ = kAbsent;
};

// From the projected input and the states, hidden first, to the next states.
using Step = std::function<Tensors(TensorId, const Tensors&)>;

Step plain_step(const Direction& d) {
  return [d, recur = Projection(d, kRecurrence, 0, 1)](TensorId x, const Tensors& states) -> Tensors {
    return {d.activate(0, d.add(x, recur(states[0])))};
  };
}

Step gru_step(const Direction& d) {
  const Projection to_gates(d, kRecurrence, 0, 2), to_candidate(d, kRecurrence, 2, 1);
  return [=](TensorId x, const Tensors& states) -> Tensors {
    const TensorId hidden = states[0], recurred = to_gates(hidden);
    const TensorId gates = d.activate(0, d.add(d.gates(x, 0, 2), recurred));
    const TensorId update = d.gates(gates, 0), reset = d.gates(gates, 1);
    const TensorId memory = d.op.attributes.flag("linear_before_reset")
                                ? d.multiply(reset, to_candidate(hidden))
                                : to_candidate(d.multiply(reset, hidden));
    const TensorId candidate = d.activate(1, d.add(d.gates(x, 2), memory));
    return {d.add(candidate, d.multiply(update, d.op.apply("Sub", {hidden, candidate})))};
  };
}

Step lstm_step(const Direction& d) {
  if (d.op.attributes.flag("input_forget")) fail("input_forget=1 is not supported");
  return [d, recur = Projection(d, kRecurrence, 0, 4)](TensorId x, const Tensors& states) -> Tensors {
    const TensorId all = d.add(x, recur(states[0]));
    const auto gate = [&](int64_t which, TensorId cell) {
      const TensorId own = d.gates(all, which);
      if (!d.op.has_input(kPeepholes)) return d.activate(0, own);
      return d.activate(0, d.add(own, d.multiply(d.gates(d.own(kPeepholes), which), cell)));
    };
    const TensorId input = gate(0, states[1]), kept = d.multiply(gate(2, states[1]), states[1]);
    const TensorId cell = d.add(kept, d.multiply(input, d.activate(1, d.gates(all, 3))));
    const TensorId output = gate(1, cell);
    return {d.multiply(output, d.op.apply(d.activations[2], {cell})), cell};
  };
}

struct Cell {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  Step (*step)(const Direction&);
};

std::vector<std::string> activations_of(const OpCall& op, const Cell& cell, int64_t directions) {
  std::vector<std::string> names;
  std::istringstream list(op.attributes.text("activations", ""));
  for (std::string name; std::getline(list, name, ',');) {
    if (name != "Sigmoid" && name != "Tanh" && name != "Relu")
      fail("the activation '{}' is not supported, only Sigmoid, Tanh and Relu", name);
    names.push_back(name);
  }
  for (int64_t i = 0; i < directions && !op.attributes.has("activations"); ++i)
    names.insert(names.end(), cell.activations.begin(), cell.activations.end());
  if (names.size() < directions * cell.activations.size())
    fail("it needs {} activations for each direction", cell.activations.size());
  return names;
}

// Returns the size of the hidden state.
int64_t check_shapes(const OpCall& op, const Cell& cell, int64_t directions) {
  const Shape x = op.shape(op.inputs[kX]), recurrence = op.shape(op.inputs[kRecurrence]);
  const int64_t size = op.attributes.integer("hidden_size", recurrence.empty() ? 0 : recurrence.back());
  if (size < 1 || size > INT_MAX) fail("hidden_size cannot be {}", size);
  if (x[0] < 1 || x[0] > kMostSteps) fail("it unrolls sequences of 1 to {} steps, not {}", kMostSteps, x[0]);
  const int64_t rows = cell.gates * size;
  const Shape state = {directions, x[1], size};
  const std::vector<Shape> wanted = {
      x,     {directions, rows, x[2]}, {directions, rows, size}, {directions, 2 * rows}, {x[1]}, state,
      state, {directions, 3 * size}};
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (op.has_input(i) && op.shape(op.inputs[i]) != wanted[i])
      fail("input {} must have the shape {}, not {}", i, to_string(wanted[i]),
           to_string(op.shape(op.inputs[i])));
  }
  return size;
}

// The hidden state at every step, and then the last states.
Tensors unroll(const Direction& d, const Cell& cell, bool backward) {
  OpCall& op = d.op;
  const TensorId x = Projection(d, kWeights, 0, cell.gates)(op.inputs[kX]), zero = op.scalar(0, x);
  const int64_t steps = op.shape(x)[0], batch = op.shape(x)[1];
  Tensors states, history(steps);
  for (size_t input = kHidden; input < kHidden + cell.states; ++input)
    states.push_back(op.has_input(input) ? d.own(input) : op.expand(zero, {1, batch, d.size}));
  const TensorId lengths = op.has_input(kLengths) ? op.reshape(op.inputs[kLengths], {batch, 1}) : kAbsent;
  const Step step = cell.step(d);
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t time = backward ? steps - 1 - done : done;
    const Tensors before = std::exchange(states, step(op.slice(x, 0, time, 1), states));
    history[time] = states[0];
    if (lengths == kAbsent) continue;
    // Past its length, a sequence keeps its states and gives zeros.
    const TensorId running = op.apply("Greater", lengths, static_cast<double>(time));
    history[time] = op.apply("Where", {running, states[0], zero});
    for (size_t i = 0; i < states.size(); ++i) states[i] = op.apply("Where", {running, states[i], before[i]});
  }
  states.insert(states.begin(), op.reshape(op.concat(history, 0), {steps, 1, batch, d.size}));
  return states;
}

Tensors recur(OpCall& given, const Cell& cell) {
  OpCall op = given;
  const bool batch_first = op.attributes.flag("layout");
  const auto swapped = [&](TensorId x) {
    if (op.rank(x) != 3) fail("{} must have 3 dimensions", to_string(op.shape(x)));
    return batch_first ? op.einsum({x}, {{0, 1, 2}}, {1, 0, 2}) : x;
  };
  for (const size_t input : {kX, kHidden, kCell}) {
    if (op.has_input(input)) op.inputs[input] = swapped(op.inputs[input]);
  }
  const std::string direction = op.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1, size = check_shapes(op, cell, directions);
  const std::vector<std::string> activations = activations_of(op, cell, directions);

  Tensors outputs = unroll({op, 0, size, activations}, cell, direction == "reverse");
  if (directions == 2) {
    const Tensors back =
        unroll({op, 1, size, std::span(activations).subspan(cell.activations.size())}, cell, true);
    for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = op.concat({outputs[i], back[i]}, i == 0 ? 1 : 0);
  }
  if (batch_first) outputs[0] = op.einsum({outputs[0]}, {{0, 1, 2, 3}}, {2, 0, 1, 3});
  std::transform(outputs.begin() + 1, outputs.end(), outputs.begin() + 1, swapped);
  return outputs;
}

OpDefinition recurrent(std::string_view name, int inputs, std::vector<std::string_view> attributes,
                       const Cell& cell) {
  attributes.insert(attributes.end(), {"activations", "clip", "direction", "hidden_size", "layout"});
  return {name, 3, inputs, {}, attributes, [cell](OpCall& op) { return recur(op, cell); }};
}

}  // namespace

OpDefinitions recurrent_ops() {
  return {
      recurrent("RNN", 6, {}, {1, 1, {"Tanh"}, plain_step}),
      recurrent("GRU", 6, {"linear_before_reset"}, {3, 1, {"Sigmoid", "Tanh"}, gru_step}),
      recurrent("LSTM", 8, {"input_forget"}, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}),
  };
}

}  // namespace shardplan::frontend
