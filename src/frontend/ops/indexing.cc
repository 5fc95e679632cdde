// Ops that take indices, or find them.
#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

Tensors look_up(OpCall& op, TensorId table, const char* form, int64_t axis) {
  return {op.node("Gather", {table, op.inputs[1]}, {{"form", form}, {"axis", axis}})};
}

// MindSpore's device matrix lists the table's slices and then the indices'.
void frame_table_first(OpCall& op, int64_t batch_dims) {
  const int64_t table_rank = op.rank(op.inputs[0]), index_rank = op.rank(op.inputs[1]);
  op.frame = {count_up(0, table_rank), count_up(table_rank, table_rank + index_rank)};
  for (int64_t dim = 0; dim < std::min(batch_dims, index_rank); ++dim) op.frame[1][dim] = dim;
}

Tensors gather(OpCall& op) {
  frame_table_first(op, 0);
  return look_up(op, op.inputs[0], "slices", op.axis(0));
}

Tensors gather_nd(OpCall& op) {
  const int64_t batch_dims = op.attributes.integer("batch_dims", 0);
  if (batch_dims < 0) fail("batch_dims cannot be negative");
  frame_table_first(op, batch_dims);
  return look_up(op, op.inputs[0], "tuples", batch_dims);
}

Tensors gather_elements(OpCall& op) {
  const int axis = op.axis(0);
  TensorId table = op.inputs[0];
  const Shape indices = op.shape(op.inputs[1]);
  // Off the axis, the indices may cover just a corner of the data.
  for (int dim = 0; dim < std::ssize(indices) && indices.size() == op.rank(table); ++dim) {
    if (dim != axis && indices[dim] < op.shape(table)[dim]) table = op.slice(table, dim, 0, indices[dim]);
  }
  return look_up(op, table, "elements", axis);
}

Attributes scatter_attributes(const OpCall& op, const char* form, int64_t axis) {
  static const std::map<std::string, Merge> merges = {
      {"add", Merge::kSum}, {"mul", Merge::kProduct}, {"max", Merge::kMax}, {"min", Merge::kMin}};
  Attributes attributes = {{"form", form}, {"axis", axis}};
  const std::string reduction = op.choice("reduction", {"none", "add", "mul", "max", "min"});
  if (reduction != "none") attributes.set("merge", std::string(name_of(merges.at(reduction))));
  return attributes;
}

Tensors scatter_nd(OpCall& op) {
  return {op.node("Scatter", op.inputs, scatter_attributes(op, "tuples", 0))};
}

// Off the axis, the indices may cover just a corner of the table. The rest of it passes through.
TensorId scatter_elements_into(OpCall& op, TensorId table) {
  const int axis = op.axis(0);
  const Shape indices = op.shape(op.inputs[1]), shape = op.shape(table);
  for (int dim = 0; dim < std::ssize(indices) && indices.size() == shape.size(); ++dim) {
    if (dim == axis || indices[dim] >= shape[dim]) continue;
    const TensorId corner = scatter_elements_into(op, op.slice(table, dim, 0, indices[dim]));
    return op.concat({corner, op.slice(table, dim, indices[dim], shape[dim] - indices[dim])}, dim);
  }
  return op.node("Scatter", {table, op.inputs[1], op.inputs[2]}, scatter_attributes(op, "elements", axis));
}

Tensors scatter_elements(OpCall& op) { return {scatter_elements_into(op, op.inputs[0])}; }

std::string index_dtype(const OpCall& op) {
  return std::string(name_of(op.dtype_attribute("index_dtype", "int64")));
}

// The indices, and then perhaps the values, of the best elements along an axis.
Tensors best(OpCall& op, int64_t axis, Attributes ranking, bool keepdims, bool values) {
  ranking.set("axis", axis);
  ranking.set("index_dtype", index_dtype(op));
  const TensorId lists = op.node("Rank", op.inputs, std::move(ranking));
  return op.graph.add_node("Unpack", {lists},
                           {{"axis", axis},
                            {"keepdims", int64_t{keepdims}},
                            {"values", int64_t{values}},
                            {"index_dtype", index_dtype(op)}});
}

OpDefinition arg_extreme(std::string_view name, bool largest, bool with_value) {
  return {name, 1, 1, {}, {"axis", "keepdims", "select_last_index", "index_dtype"}, [=](OpCall& op) {
            const Attributes ranking = {{"count", int64_t{1}},
                                        {"largest", int64_t{largest}},
                                        {"last_index_wins", int64_t{op.attributes.flag("select_last_index")}},
                                        {"nan_wins", int64_t{1}}};
            return best(op, op.axis(0), ranking, op.attributes.flag("keepdims", !with_value), with_value);
          }};
}

Tensors sort(OpCall& op, TensorId x) {
  return op.graph.add_node("Sort", {x},
                           {{"axis", int64_t{op.axis(-1)}},
                            {"descending", int64_t{op.attributes.flag("descending")}},
                            {"index_dtype", index_dtype(op)}});
}

Tensors top_k(OpCall& op) {
  const int64_t count = op.attributes.integer("k");
  if (count == 0) return sort(op, op.slice(op.inputs[0], op.axis(-1), 0, 0));
  const Tensors found =
      best(op, op.axis(-1), {{"count", count}, {"largest", int64_t{op.attributes.flag("largest", true)}}},
           true, true);
  return {found[1], found[0]};
}

}  // namespace

OpDefinitions indexing_ops() {
  return {
      {"Gather", 2, 2, {}, {"axis"}, gather},
      {"GatherElements", 2, 2, {}, {"axis"}, gather_elements},
      {"GatherND", 2, 2, {}, {"batch_dims"}, gather_nd},
      {"ScatterND", 3, 3, {}, {"reduction"}, scatter_nd},
      {"ScatterElements", 3, 3, {}, {"axis", "reduction"}, scatter_elements},
      {"Scatter", 3, 3, {}, {"axis"}, scatter_elements},
      arg_extreme("ArgMin", false, false),
      arg_extreme("ArgMax", true, false),
      arg_extreme("ArgMinWithValue", false, true),
      arg_extreme("ArgMaxWithValue", true, true),
      {"TopK", 1, 1, {"k"}, {"axis", "largest", "sorted", "index_dtype"}, top_k},
      {"Sort",
       1,
       1,
       {},
       {"axis", "descending", "index_dtype"},
       [](OpCall& op) { return sort(op, op.inputs[0]); }},
  };
}

}  // namespace shardplan::frontend
