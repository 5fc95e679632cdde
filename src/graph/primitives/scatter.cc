// The reverse of a Gather with the same attributes: updates go where it would have read them. They replace
// the data there, or else combine with it by the attribute "merge".
//
// A device sees every update for its part of the table, in their order, so no split changes the result.
#include <algorithm>

#include "graph/primitives/all.h"
#include "graph/primitives/lookup.h"
#include "shardplan/kernels/scatter.h"

namespace shardplan::primitives {
namespace {

std::optional<Merge> merge_of(const NodeView& view) {
  if (!view.attributes().has("merge")) return std::nullopt;
  const Merge merge = parse_merge(view.attributes().text("merge"));
  if (merge > Merge::kMin) fail("it cannot scatter by {}", name_of(merge));
  return merge;
}

std::vector<Signature> signature_of(const NodeView& view) {
  const Tensor &table = view.input(0), &updates = view.input(2);
  require_same_dtype(table, updates);
  if (merge_of(view).value_or(Merge::kMax) < Merge::kMax) require_numbers(table);
  Signature signature = kGather.signatures(view).front();
  if (const Shape wanted = signature.shape_of(signature.outputs[0]); updates.shape != wanted) {
    fail("indices {} into {} need updates of shape {}, not {}", to_string(view.input(1).shape),
         to_string(table.shape), to_string(wanted), to_string(updates.shape));
  }
  signature.merge = Merge::kSum;
  signature.inputs.push_back(std::exchange(signature.outputs[0], signature.inputs[0]));
  for (Factor& factor : signature.factors) factor.kind = FactorKind::kWhole;
  for (const std::vector<int>& dim : signature.outputs[0])
    signature.factors[dim[0]].kind = FactorKind::kParallel;
  return {signature};
}

void kernel(const Call& call) {
  std::copy_n(call.in[0]->bytes(), call.in[0]->byte_size(), call.out[0]->bytes());
  kernels::scatter(*call.in[2], *call.in[1], lookup_at(call, call.position), merge_of(call), *call.out[0]);
}

}  // namespace

const Primitive kScatter = {
    .name = "Scatter", .min_inputs = 3, .max_inputs = 3, .signatures = signature_of, .kernel = kernel};

}  // namespace shardplan::primitives
