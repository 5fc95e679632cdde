#include "graph/primitives/labelled.h"

#include <algorithm>
#include <bit>

namespace shardplan::primitives {

Shape list_of(LabelSet labels) {
  Shape list;
  for (; labels != 0; labels &= labels - 1) list.push_back(std::countr_zero(labels));
  return list;
}

Shape list_of(const Equation::Operand& operand) {
  Shape list;
  for (const std::vector<int>& dim : operand) list.insert(list.end(), dim.begin(), dim.end());
  return list;
}

Signature labelled_signature(const NodeView& view, const Equation& equation, FactorKind summed,
                             DType result) {
  if (equation.inputs.size() != view.node.inputs.size())
    fail("its equation has {} inputs", equation.inputs.size());
  Signature signature;
  const LabelSet kept = Equation::labels_in(equation.output);
  for (size_t label = 0; label < equation.sizes.size(); ++label) {
    signature.add_factor(equation.sizes[label], (kept >> label & 1) != 0 ? FactorKind::kParallel : summed);
  }
  signature.inputs = equation.inputs;
  signature.add_output(equation.output, {result});
  const auto require_distinct = [](const Equation::Operand& operand) {
    if (std::popcount(Equation::labels_in(operand)) != list_of(operand).size())
      fail("an operand repeats a label");
  };
  require_distinct(equation.output);
  LabelSet used = kept;
  for (size_t i = 0; i < equation.inputs.size(); ++i) {
    require_distinct(equation.inputs[i]);
    used |= Equation::labels_in(equation.inputs[i]);
    const Shape shape = signature.shape_of(equation.inputs[i]);
    if (shape != view.input(i).shape)
      fail("shapes {} and {} do not match", to_string(view.input(i).shape), to_string(shape));
  }
  if (std::popcount(used) != equation.sizes.size()) fail("no operand has one of its labels");
  return signature;
}

LocalSizes::LocalSizes(const Equation& equation, const Sharding& sharding, int64_t position)
    : sizes_(equation.sizes) {
  for (size_t i = 0; i < equation.inputs.size(); ++i) {
    for (size_t dim = 0; dim < equation.inputs[i].size(); ++dim) {
      const std::vector<int>& labels = equation.inputs[i][dim];
      const Split& split = sharding.inputs[i].dims()[dim];
      if (split.is_whole()) continue;
      Shape whole;
      for (const int label : labels) whole.push_back(equation.sizes[label]);
      const std::vector<Split> pieces = split.cut(whole).value();
      for (size_t piece = 0; piece < labels.size(); ++piece)
        sizes_[labels[piece]] = pieces[piece].local_extent(position);
    }
  }
}

Shape LocalSizes::of(const Shape& labels) const {
  Shape shape;
  for (const int64_t label : labels) shape.push_back(sizes_[label]);
  return shape;
}

Shape LocalSizes::strides(const Shape& labels, const Shape& wanted) const {
  const Shape own = row_major_strides(of(labels));
  Shape found;
  for (const int64_t label : wanted) {
    const auto at = std::ranges::find(labels, label);
    found.push_back(at == labels.end() ? 0 : own[at - labels.begin()]);
  }
  return found;
}

MatrixProduct LocalSizes::product(LabelSet a, LabelSet b, LabelSet summed) const {
  return {count(a & b & ~summed), count(a & ~b), count(b & ~a), count(summed)};
}

Array LocalSizes::arrange(const Array& array, const Shape& labels, const Shape& wanted) const {
  Array arranged(array.dtype(), of(wanted));
  kernels::copy_box(array.bytes(), strides(labels, wanted), arranged.bytes(), strides(wanted, wanted),
                    arranged.shape(), size_of(array.dtype()));
  return arranged;
}

void LocalSizes::restore(const Array& arranged, const Shape& wanted, Array& array,
                         const Shape& labels) const {
  kernels::copy_box(arranged.bytes(), strides(wanted, labels), array.bytes(), strides(labels, labels),
                    of(labels), size_of(array.dtype()));
}

bool zero_if_idle(const Call& call) {
  const auto is_empty = [](const Array* array) { return array->size() == 0; };
  if (std::ranges::none_of(call.in, is_empty) && std::ranges::none_of(call.out, is_empty)) return false;
  for (Array* out : call.out) std::fill_n(out->bytes(), out->byte_size(), std::byte{0});
  return true;
}

}  // namespace shardplan::primitives
