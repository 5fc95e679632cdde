// A product in which each token picks its matrix from a table of experts. The inputs are the table, the
// tokens and their choices. The table's one label that nothing else has counts the experts.
//
// With the experts split, a device multiplies the tokens that chose one of its own and leaves zeros for the
// rest, so the result is a pending sum.
//
// ExpertsGradient has the same equation. It takes the output's gradient in place of the table, and gives the
// table's: for each expert, the sum of outer products over the tokens that chose it.
#include <algorithm>
#include <bit>
#include <cstring>

#include "graph/primitives/labelled.h"

namespace shardplan::primitives {
namespace {

struct Roles {
  explicit Roles(const Equation& equation) {
    if (equation.inputs.size() != 3) fail("its equation has {} inputs", equation.inputs.size());
    const LabelSet table = Equation::labels_in(equation.inputs[0]),
                   data = Equation::labels_in(equation.inputs[1]);
    const LabelSet out = Equation::labels_in(equation.output);
    tokens = Equation::labels_in(equation.inputs[2]);
    expert = table & ~data & ~out;
    rows = data & ~table & ~tokens;
    columns = table & out;
    inner = table & data;
    const auto own_dim = std::ranges::find(equation.inputs[0], std::vector{std::countr_zero(expert)});
    expert_dim = static_cast<size_t>(own_dim - equation.inputs[0].begin());
    if (!std::has_single_bit(expert) || own_dim == equation.inputs[0].end() || (tokens & table) != 0 ||
        (inner & out) != 0 || out != (tokens | rows | columns)) {
      fail("its equation is not a product by expert");
    }
  }

  LabelSet expert, tokens, rows, columns, inner;
  size_t expert_dim;
};

Shape in_order(std::initializer_list<LabelSet> groups) {
  Shape labels;
  for (const LabelSet group : groups) std::ranges::copy(list_of(group), std::back_inserter(labels));
  return labels;
}

// The node's own operands: those of the equation, with table and output swapped for the gradient.
Equation operands_of(const NodeView& view, Equation equation) {
  if (view.node.primitive == &kExpertsGradient) std::swap(equation.inputs[0], equation.output);
  return equation;
}

std::vector<Signature> experts_signatures(const NodeView& view) {
  require_numbers(view.input(0));
  require_same_dtype(view.input(0), view.input(1));
  if (!is_integer(view.input(2).dtype())) fail("its indices must be integers");
  const Equation equation = Equation::from(view.attributes());
  const Roles roles(equation);
  Signature signature =
      labelled_signature(view, operands_of(view, equation), FactorKind::kReduced, view.input(0).dtype());
  signature.factors[std::countr_zero(roles.expert)].contiguous = true;
  return {std::move(signature)};
}

// One device's part of either node.
struct Share {
  Share(const NodeView& view, const Sharding& sharding, int64_t position)
      : Share(view, Equation::from(view.attributes()), sharding, position) {}

  Share(const NodeView& view, const Equation& equation, const Sharding& sharding, int64_t position)
      : roles(equation),
        operands(operands_of(view, equation)),
        sizes(operands, sharding, position),
        experts((view.node.primitive == &kExperts ? sharding.inputs : sharding.outputs)[0]
                    .dims()[roles.expert_dim]) {
    sizes[std::countr_zero(roles.expert)] = experts.local_extent(position);
  }

  Array arranged(const Call& call, size_t input, std::initializer_list<LabelSet> order) const {
    return sizes.arrange(*call.in[input], list_of(operands.inputs[input]), in_order(order));
  }

  // For each of the device's experts, the tokens that chose it.
  std::vector<Shape> tokens_by_expert(const Call& call) const {
    // Looking the choices up in 0, 1, 2... wraps and checks them as the Gather would have.
    Array numbers(DType::kInt64, {experts.extent()}), choices(DType::kInt64, {sizes.count(roles.tokens)});
    kernels::iota(0, 0, numbers);
    kernels::gather(numbers, arranged(call, 2, {roles.tokens}).view(choices.shape()),
                    {{{0, experts.extent(), 0}}, false, {-1}, {0}}, choices);
    const Range own = experts.range(call.position);
    std::vector<Shape> tokens(own.size());
    for (int64_t token = 0; token < choices.size(); ++token) {
      const int64_t choice = choices.data<int64_t>()[token];
      if (choice >= own.begin && choice < own.end) tokens[choice - own.begin].push_back(token);
    }
    return tokens;
  }

  // A matrix of these tokens' rows, from an array laid out as [tokens, rows, width].
  Array rows_of(const Array& all, const Shape& tokens, LabelSet width) const {
    Array matrix(all.dtype(), {std::ssize(tokens) * sizes.count(roles.rows), sizes.count(width)});
    const int64_t bytes = all.byte_size() / sizes.count(roles.tokens);
    for (int64_t i = 0; i < std::ssize(tokens); ++i)
      std::memcpy(matrix.bytes() + i * bytes, all.bytes() + tokens[i] * bytes, bytes);
    return matrix;
  }

  Roles roles;
  Equation operands;
  LocalSizes sizes;
  const Split& experts;
};

void experts_kernel(const Call& call) {
  if (zero_if_idle(call)) return;
  const Share share(call, call.sharding, call.position);
  const Roles& roles = share.roles;
  const Array table = share.arranged(call, 0, {roles.expert, roles.columns, roles.inner});
  const Array data = share.arranged(call, 1, {roles.tokens, roles.rows, roles.inner});
  const std::vector<Shape> tokens_of = share.tokens_by_expert(call);

  const Shape result_labels = in_order({roles.tokens, roles.rows, roles.columns});
  Array result(data.dtype(), share.sizes.of(result_labels));
  std::memset(result.bytes(), 0, result.byte_size());
  const int64_t columns = share.sizes.count(roles.columns), inner = share.sizes.count(roles.inner);
  const int64_t bytes = result.byte_size() / share.sizes.count(roles.tokens);
  for (int64_t expert = 0; expert < std::ssize(tokens_of); ++expert) {
    const Shape& tokens = tokens_of[expert];
    const Array batch = share.rows_of(data, tokens, roles.inner);
    Array product(data.dtype(), {batch.shape()[0], columns});
    kernels::contract(batch, Shape{0, 1}, table.view({columns, inner}, expert * columns * inner), Shape{2, 1},
                      Shape{0, 2}, product);
    for (int64_t i = 0; i < std::ssize(tokens); ++i)
      std::memcpy(result.bytes() + tokens[i] * bytes, product.bytes() + i * bytes, bytes);
  }
  share.sizes.restore(result, result_labels, *call.out[0], list_of(share.operands.output));
}

void gradient_kernel(const Call& call) {
  if (zero_if_idle(call)) return;
  const Share share(call, call.sharding, call.position);
  const Roles& roles = share.roles;
  const Array gradient = share.arranged(call, 0, {roles.tokens, roles.rows, roles.columns});
  const Array data = share.arranged(call, 1, {roles.tokens, roles.rows, roles.inner});

  const Shape table_labels = in_order({roles.expert, roles.columns, roles.inner});
  Array table(data.dtype(), share.sizes.of(table_labels));
  Array matrix(data.dtype(), {share.sizes.count(roles.columns), share.sizes.count(roles.inner)});
  std::byte* next = table.bytes();
  for (const Shape& tokens : share.tokens_by_expert(call)) {
    kernels::contract(share.rows_of(gradient, tokens, roles.columns), Shape{0, 1},
                      share.rows_of(data, tokens, roles.inner), Shape{0, 2}, Shape{1, 2}, matrix);
    next = std::copy_n(matrix.bytes(), matrix.byte_size(), next);
  }
  share.sizes.restore(table, table_labels, *call.out[0], list_of(share.operands.output));
}

// Tokens are taken to spread evenly over the experts.
void price_experts(const NodeView& view, const Sharding& sharding, Work& work) {
  const Share share(view, sharding, 0);
  const Roles& roles = share.roles;
  const LocalSizes& sizes = share.sizes;
  const int64_t all = std::max<int64_t>(1, share.experts.extent()), held = sizes.count(roles.expert);
  const int64_t tokens = sizes.count(roles.tokens), busy = std::min(held, ceil_div(tokens * held, all));
  const int64_t rows = ceil_div(tokens, all) * sizes.count(roles.rows), columns = sizes.count(roles.columns),
                inner = sizes.count(roles.inner);
  if (view.node.primitive == &kExpertsGradient) {
    work.products = {{busy, columns, inner, rows}};
    return;
  }
  work.products = {{busy, rows, columns, inner}};
  work.bytes -= (held - busy) * columns * inner * view.input(0).element.bytes();
}

// The same product with the table read the other way. Data that serves several choices gets their sum.
TensorId data_gradient(const Pullback& back) {
  Equation equation = Equation::from(back.node.attributes);
  const Roles roles(equation);
  std::swap(equation.inputs[1], equation.output);
  equation.steps = {{"Contract", {0, 1}, roles.columns}};
  Shape axes;
  for (const int64_t label : list_of(roles.tokens & ~Equation::labels_in(equation.output))) {
    axes.push_back(std::ssize(equation.output));
    equation.output.push_back({static_cast<int>(label)});
  }
  const TensorId each = back.graph.add_node(
      kExperts.name, {back.node.inputs[0], back.gradients[0], back.node.inputs[2]}, equation.attributes())[0];
  if (axes.empty()) return each;
  return back.graph.add_node(kReduce.name, {each}, {{"merge", "sum"}, {"axes", axes}})[0];
}

std::vector<TensorId> experts_gradient(const Pullback& back) {
  std::vector<TensorId> found(3, -1);
  if (back.wanted[1]) found[1] = data_gradient(back);
  if (back.wanted[0]) {
    found[0] = back.graph.add_node(kExpertsGradient.name,
                                   {back.gradients[0], back.node.inputs[1], back.node.inputs[2]},
                                   back.node.attributes)[0];
  }
  return found;
}

}  // namespace

const Primitive kExperts = {.name = "Experts",
                            .min_inputs = 3,
                            .max_inputs = 3,
                            .signatures = experts_signatures,
                            .kernel = experts_kernel,
                            .gradient = experts_gradient,
                            .price = price_experts};

const Primitive kExpertsGradient = {.name = "ExpertsGradient",
                                    .min_inputs = 3,
                                    .max_inputs = 3,
                                    .signatures = experts_signatures,
                                    .kernel = gradient_kernel,
                                    .price = price_experts};

}  // namespace shardplan::primitives
