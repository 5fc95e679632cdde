// A product in which each token picks its matrix from a table of experts. The inputs are the table, the
// tokens and their choices. The table's one label that nothing else has counts the experts.
//
// With the experts split, a device multiplies the tokens that chose one of its own and leaves zeros for the
// rest, so the result is a pending sum.
#include <algorithm>
#include <bit>
#include <cstring>

#include "graph/primitives/labelled.h"

namespace shardplan::primitives {
namespace {

struct Roles {
  explicit Roles(const Equation& equation) {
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

std::vector<Signature> signature_of(const NodeView& view) {
  require_numbers(view.input(0));
  require_same_dtype(view.input(0), view.input(1));
  if (!is_integer(view.input(2).dtype())) fail("its indices must be integers");
  const Equation equation = Equation::from(view.attributes());
  Signature signature = labelled_signature(view, equation, FactorKind::kReduced, view.input(0).dtype());
  signature.factors[std::countr_zero(Roles(equation).expert)].contiguous = true;
  return {std::move(signature)};
}

void kernel(const Call& call) {
  if (zero_if_idle(call)) return;
  const Equation equation = Equation::from(call.attributes());
  const Roles roles(equation);
  const LocalSizes sizes(equation, call.sharding, call.position);
  const auto arranged = [&](size_t input, std::initializer_list<LabelSet> order) {
    return sizes.arrange(*call.in[input], list_of(equation.inputs[input]), in_order(order));
  };
  const Array table = arranged(0, {roles.expert, roles.columns, roles.inner});
  const Array data = arranged(1, {roles.tokens, roles.rows, roles.inner});

  // Looking the choices up in 0, 1, 2... wraps and checks them as the Gather would have.
  const Split& experts = call.sharding.inputs[0].dims()[roles.expert_dim];
  Array numbers(DType::kInt64, {experts.extent()}), choices(DType::kInt64, {sizes.count(roles.tokens)});
  kernels::iota(0, 0, numbers);
  kernels::gather(numbers, arranged(2, {roles.tokens}).view(choices.shape()),
                  {{{0, experts.extent(), 0}}, false, {-1}, {0}}, choices);
  const Range own = experts.range(call.position);
  std::vector<Shape> tokens_of(own.size());
  for (int64_t token = 0; token < choices.size(); ++token) {
    const int64_t choice = choices.data<int64_t>()[token];
    if (choice >= own.begin && choice < own.end) tokens_of[choice - own.begin].push_back(token);
  }

  const Shape result_labels = in_order({roles.tokens, roles.rows, roles.columns});
  Array result(data.dtype(), sizes.of(result_labels));
  std::memset(result.bytes(), 0, result.byte_size());
  const int64_t rows = sizes.count(roles.rows), columns = sizes.count(roles.columns),
                inner = sizes.count(roles.inner);
  const int64_t in_bytes = data.byte_size() / choices.size(), out_bytes = result.byte_size() / choices.size();
  for (int64_t expert = 0; expert < own.size(); ++expert) {
    const Shape& tokens = tokens_of[expert];
    const int64_t count = std::ssize(tokens);
    Array batch(data.dtype(), {count * rows, inner}), product(data.dtype(), {count * rows, columns});
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(batch.bytes() + i * in_bytes, data.bytes() + tokens[i] * in_bytes, in_bytes);
    kernels::contract(batch, Shape{0, 1}, table.view({columns, inner}, expert * columns * inner), Shape{2, 1},
                      Shape{0, 2}, product);
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(result.bytes() + tokens[i] * out_bytes, product.bytes() + i * out_bytes, out_bytes);
  }
  sizes.restore(result, result_labels, *call.out[0], list_of(equation.output));
}

// Tokens are taken to spread evenly over the experts.
void price(const NodeView& view, const Sharding& sharding, Work& work) {
  const Equation equation = Equation::from(view.attributes());
  const Roles roles(equation);
  const LocalSizes sizes(equation, sharding, 0);
  const int64_t all = std::max<int64_t>(1, view.input(0).shape[roles.expert_dim]),
                held = sizes.count(roles.expert);
  const int64_t tokens = sizes.count(roles.tokens), busy = std::min(held, ceil_div(tokens * held, all));
  work.products = {{busy, ceil_div(tokens, all) * sizes.count(roles.rows), sizes.count(roles.columns),
                    sizes.count(roles.inner)}};
  work.bytes -= (held - busy) * sizes.count(roles.columns | roles.inner) * view.input(0).element.bytes();
}

}  // namespace

const Primitive kExperts = {.name = "Experts",
                            .min_inputs = 3,
                            .max_inputs = 3,
                            .signatures = signature_of,
                            .kernel = kernel,
                            .price = price};

}  // namespace shardplan::primitives
