#include "graph/primitives/lookup.h"

#include "graph/primitives/all.h"

namespace shardplan::primitives {
namespace {

bool makes_table(const NodeView& view) { return view.node.primitive == &kScatterAdd; }

Shape table_shape(const NodeView& view) {
  return makes_table(view) ? view.attributes().integers("shape") : view.input(0).shape;
}

}  // namespace

kernels::Lookup lookup_of(const NodeView& view) {
  const Shape table = table_shape(view), &indices = view.input(1).shape;
  const int table_rank = std::ssize(table), index_rank = std::ssize(indices);
  const std::string form = view.attributes().text("form");
  const auto refuse = [&](std::string_view why) {
    fail("indices {} do not suit data {}: {}", to_string(indices), to_string(table), why);
  };
  kernels::Lookup lookup;
  const auto output_dim = [&](int in_table, int in_indices) {
    if (in_table >= 0 && in_indices >= 0 && table[in_table] != indices[in_indices]) {
      refuse(fmt::format("dimension {} differs", in_table));
    }
    lookup.table_dim.push_back(in_table);
    lookup.index_dim.push_back(in_indices);
  };

  const int axis = normalize_axis(view.attributes().integer("axis"), table.size());
  int64_t addressed = 1;
  if (form == "elements") {
    if (table_rank != index_rank) refuse("their ranks differ");
    for (int dim = 0; dim < table_rank; ++dim) output_dim(dim == axis ? -1 : dim, dim);
  } else {
    lookup.tuples = form == "tuples";
    if (!lookup.tuples && form != "slices") fail("unknown form '{}'", form);
    if (lookup.tuples) {
      if (axis >= index_rank) refuse("they need a dimension after the batch dimensions");
      addressed = indices.back();
      if (addressed < 1 || addressed > table_rank - axis)
        refuse("their last size must count dimensions of the data");
    }
    for (int dim = 0; dim < axis; ++dim) output_dim(dim, lookup.tuples ? dim : -1);
    for (int dim = lookup.tuples ? axis : 0; dim < index_rank - (lookup.tuples ? 1 : 0); ++dim)
      output_dim(-1, dim);
    for (int dim = axis + addressed; dim < table_rank; ++dim) output_dim(dim, -1);
  }
  for (int dim = axis; dim < axis + addressed; ++dim) lookup.addressed.push_back({dim, table[dim], 0});
  return lookup;
}

Signature lookup_signature(const NodeView& view) {
  const Shape table = table_shape(view);
  const Tensor& indices = view.input(1);
  if (!is_integer(indices.dtype())) fail("its indices must be integers, not {}", name_of(indices.dtype()));
  const kernels::Lookup lookup = lookup_of(view);
  Signature signature;
  signature.merge = Merge::kBits;
  signature.inputs = {Signature::Operand(table.size()), Signature::Operand(indices.shape.size())};
  for (const auto& addressed : lookup.addressed) {
    signature.inputs[0][addressed.dim] = {
        signature.add_factor(addressed.full_extent, FactorKind::kLookedUp, true)};
  }
  if (lookup.tuples)
    signature.inputs[1].back() = {signature.add_factor(indices.shape.back(), FactorKind::kWhole)};
  Signature::Operand output;
  for (size_t dim = 0; dim < lookup.table_dim.size(); ++dim) {
    const int in_table = lookup.table_dim[dim], in_indices = lookup.index_dim[dim];
    output.push_back({signature.add_factor(in_table >= 0 ? table[in_table] : indices.shape[in_indices])});
    if (in_table >= 0) signature.inputs[0][in_table] = output.back();
    if (in_indices >= 0) signature.inputs[1][in_indices] = output.back();
  }
  signature.add_output(output, view.input(0).element);
  return signature;
}

kernels::Lookup lookup_at(const Call& call, int64_t owner) {
  kernels::Lookup lookup = lookup_of(call);
  const TensorLayout& table = makes_table(call) ? call.sharding.outputs[0] : call.sharding.inputs[0];
  for (auto& addressed : lookup.addressed) {
    addressed.first = table.dims()[addressed.dim].range(owner).begin;
  }
  return lookup;
}

}  // namespace shardplan::primitives
