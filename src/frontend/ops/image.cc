// Ops that pad an image, or trade its space for channels.
#include <algorithm>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

// What `x` would hold at `count` positions from `first`, which lie beyond its edge.
TensorId continuation(OpCall& op, TensorId x, int axis, const std::string& mode, int64_t first,
                      int64_t count) {
  const int64_t last = op.shape(x)[axis] - 1;
  if (last < 0) fail("mode {} cannot continue the empty dimension {}", mode, axis);
  TensorId places = op.apply("Add", {op.iota({count}, 0), op.integer(first)});
  if (mode == "edge" || last == 0) {
    places = op.expand(op.integer(first < 0 ? 0 : last), {count});
  } else if (mode == "wrap") {
    places = op.apply("Mod", {places, op.integer(last + 1)});
  } else {
    places = op.apply("Mod", {places, op.integer(2 * last)});
    places = op.apply("Min", {places, op.apply("Sub", {op.integer(2 * last), places})});
  }
  return op.invoke("Gather", {x, places}, {{"axis", int64_t{axis}}});
}

TensorId padding_value(OpCall& op) {
  const TensorId x = op.inputs[0];
  if (op.has_input(1)) return op.reshape(op.inputs[1], {});
  return op.scalar(op.attributes.real("constant_value", op.attributes.real("value", 0)), x);
}

Tensors pad(OpCall& op) {
  TensorId x = op.inputs[0];
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Shape axes = op.attributes.has("axes") ? op.axes("axes", op.rank(x)) : count_up(0, op.rank(x));
  const Shape pads = op.attributes.integers("pads");
  if (pads.size() != 2 * axes.size())
    fail("pads {} must have two entries for each of {} axes", to_string(pads), axes.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const auto axis = static_cast<int>(axes[i]);
    const int64_t before = pads[i], after = pads[axes.size() + i];
    // Negative pads crop, and do so first.
    const int64_t kept =
        checked_add(op.shape(x)[axis] + std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
    if (kept < 0)
      fail("pads {} crop more than there is of {}", to_string(pads), to_string(op.shape(op.inputs[0])));
    x = op.slice(x, axis, -std::min<int64_t>(before, 0), kept);
    if (before <= 0 && after <= 0) continue;
    if (mode == "constant") {
      x = op.pad(x, axis, before, after, padding_value(op));
      continue;
    }
    Tensors parts = {x};
    if (before > 0) parts.insert(parts.begin(), continuation(op, x, axis, mode, -before, before));
    if (after > 0) parts.push_back(continuation(op, x, axis, mode, kept, after));
    x = op.concat(parts, axis);
  }
  return {x};
}

Tensors move_blocks(OpCall& op, bool to_space) {
  const Shape in = op.shape(op.inputs[0]);
  const int64_t block = op.attributes.integer("blocksize"), area = checked_multiply(block, block);
  if (in.size() != 4 || block < 1 || (to_space ? in[1] % area : in[2] % block + in[3] % block) != 0)
    fail("{} is not an image of whole blocks of size {}", to_string(in), block);
  enum Label : int64_t { kBatch, kChannel, kRow, kColumn, kDown, kAcross };
  const Shape sizes = to_space ? Shape{in[0], in[1] / area, in[2], in[3], block, block}
                               : Shape{in[0], in[1], in[2] / block, in[3] / block, block, block};
  const Labels wide = {kBatch, kChannel, kRow, kDown, kColumn, kAcross};
  const Labels deep = op.choice("mode", {"DCR", "CRD"}) == "DCR"
                          ? Labels{kBatch, kDown, kAcross, kChannel, kRow, kColumn}
                          : Labels{kBatch, kChannel, kDown, kAcross, kRow, kColumn};
  const Labels& from = to_space ? deep : wide;
  Shape cut;
  for (const int64_t label : from) cut.push_back(sizes[label]);
  const TensorId moved = op.einsum({op.reshape(op.inputs[0], cut)}, {from}, to_space ? wide : deep);
  return {op.reshape(moved, to_space ? Shape{in[0], sizes[kChannel], in[2] * block, in[3] * block}
                                     : Shape{in[0], in[1] * area, sizes[kRow], sizes[kColumn]})};
}

}  // namespace

OpDefinitions image_ops() {
  return {
      {"Pad", 1, 1, {"pads", "", "axes"}, {"mode", "value", "constant_value"}, pad},
      {"DepthToSpace", 1, 1, {}, {"blocksize", "mode"}, [](OpCall& op) { return move_blocks(op, true); }},
      {"SpaceToDepth", 1, 1, {}, {"blocksize", "mode"}, [](OpCall& op) { return move_blocks(op, false); }},
  };
}

}  // namespace shardplan::frontend
