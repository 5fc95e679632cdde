// The einsum of two tensors.
#include "graph/primitives/labelled.h"

namespace shardplan::primitives {
namespace {

std::vector<Signature> contract_signatures(const NodeView& view) {
  require_numbers(view.input(0));
  require_same_dtype(view.input(0), view.input(1));
  const Equation equation = Equation::from(view.attributes());
  Signature signature = labelled_signature(view, equation, FactorKind::kReduced, view.input(0).dtype());
  if (equation.steps.size() != 1 || equation.steps[0].arguments != std::vector{0, 1} ||
      !equation.label_sets()) {
    fail("its equation is not one product");
  }
  return {std::move(signature)};
}

void contract_kernel(const Call& call) {
  if (zero_if_idle(call)) return;
  const Equation equation = Equation::from(call.attributes());
  const LocalSizes sizes(equation, call.sharding, call.position);
  const Shape a = list_of(equation.inputs[0]), b = list_of(equation.inputs[1]),
              out = list_of(equation.output);
  const Reshaped result(*call.out[0], sizes.of(out));
  kernels::contract(call.in[0]->view(sizes.of(a)), a, call.in[1]->view(sizes.of(b)), b, out, *call.out[0]);
}

void price_contract(const NodeView& view, const Sharding& sharding, Work& work) {
  const Signature& signature = view.node.signatures.front();
  const LabelSet a = Equation::labels_in(signature.inputs[0]), b = Equation::labels_in(signature.inputs[1]);
  const LocalSizes sizes({view.attributes().integers("sizes"), signature.inputs}, sharding, 0);
  work.products = {sizes.product(a, b, a & ~Equation::labels_in(signature.outputs[0]))};
}

// Whether it is a parameter, perhaps cast or rearranged.
bool is_weight(const Graph& graph, TensorId id) {
  if (graph[id].producer < 0) return graph[id].role != Role::kInput;
  const std::vector<TensorId>& inputs = graph.nodes()[graph[id].producer].inputs;
  return inputs.size() == 1 && is_weight(graph, inputs[0]);
}

// Each operand's is the same product, with that operand and the output in each other's places.
std::vector<TensorId> contract_gradient(const Pullback& pullback) {
  const Node& node = pullback.node;
  std::vector<TensorId> gradients(2, -1);
  // A weight's comes last, so that it can run beside a collective on the activation's.
  const int first = is_weight(pullback.graph, node.inputs[0]) ? 1 : 0;
  for (const int side : {first, 1 - first}) {
    if (!pullback.wanted[side]) continue;
    Equation equation = Equation::from(node.attributes);
    std::swap(equation.inputs[side], equation.output);
    equation.steps[0].summed =
        Equation::labels_in(equation.inputs[side]) & ~Equation::labels_in(equation.output);
    std::vector<TensorId> operands = node.inputs;
    operands[side] = pullback.gradients[0];
    gradients[side] = pullback.graph.add_node("Contract", operands, equation.attributes())[0];
  }
  return gradients;
}

}  // namespace

const Primitive kContract = {.name = "Contract",
                             .min_inputs = 2,
                             .max_inputs = 2,
                             .signatures = contract_signatures,
                             .kernel = contract_kernel,
                             .gradient = contract_gradient,
                             .price = price_contract};

}  // namespace shardplan::primitives
