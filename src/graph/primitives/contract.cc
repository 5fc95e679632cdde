// The einsum of two tensors. Attributes "a", "b" and "out" label the dimensions with numbers.
#include <algorithm>

#include "graph/primitives/all.h"

namespace shardplan::primitives {
namespace {

std::vector<Signature> signature_of(const NodeView& view) {
  const Tensor &a = view.input(0), &b = view.input(1);
  require_numbers(a);
  require_same_dtype(a, b);
  const Attributes& labels = view.attributes();
  const std::vector<int64_t> kept = labels.integers("out");
  Signature signature;
  std::map<int64_t, int> factor_of;
  std::map<int64_t, int> uses;
  const auto operand = [&](const std::vector<int64_t>& own, const Shape* shape) {
    if (shape != nullptr && own.size() != shape->size())
      fail("{} does not label {}", to_string(own), to_string(*shape));
    Signature::Operand dims;
    for (size_t dim = 0; dim < own.size(); ++dim) {
      const int64_t label = own[dim];
      if (label < 0 || std::ranges::count(own, label) > 1) fail("labels {} are not distinct", to_string(own));
      if (uses[label]++ == 0 && shape != nullptr) {
        const bool summed = std::ranges::count(kept, label) == 0;
        factor_of[label] =
            signature.add_factor((*shape)[dim], summed ? FactorKind::kReduced : FactorKind::kParallel);
      }
      dims.push_back({factor_of[label]});
      if (shape != nullptr && signature.factors[factor_of[label]].size != (*shape)[dim]) {
        fail("shapes {} and {} do not match", to_string(a.shape), to_string(b.shape));
      }
    }
    return dims;
  };
  signature.inputs = {operand(labels.integers("a"), &a.shape), operand(labels.integers("b"), &b.shape)};
  signature.add_output(operand(kept, nullptr), a.element);
  for (const auto& [label, count] : uses) {
    if (count == 1) fail("label {} appears only once", label);
  }
  return {signature};
}

void kernel(const Call& call) {
  const Attributes& labels = call.attributes();
  kernels::contract(*call.in[0], labels.integers("a"), *call.in[1], labels.integers("b"),
                    labels.integers("out"), *call.out[0]);
}

void price(const NodeView& view, const Sharding& sharding, Work& work) {
  const Signature& signature = view.node.signatures.front();
  work.flops = 2 * static_cast<double>(sharding.outputs[0].tile_size());
  for (size_t dim = 0; dim < signature.inputs[0].size(); ++dim) {
    if (signature.factors[signature.inputs[0][dim][0]].kind == FactorKind::kReduced) {
      work.flops *= static_cast<double>(sharding.inputs[0].dims()[dim].local_extent(0));
    }
  }
}

}  // namespace

const Primitive kContract = {.name = "Contract",
                             .min_inputs = 2,
                             .max_inputs = 2,
                             .signatures = signature_of,
                             .kernel = kernel,
                             .price = price};

}  // namespace shardplan::primitives
