// Primitives that rearrange or repeat one tensor's elements.
#include <algorithm>

#include "graph/backward.h"
#include "graph/primitives/all.h"

namespace shardplan::primitives {
namespace {

using Operand = Signature::Operand;

std::vector<Signature> moving(Signature signature, Operand input, Operand output, const NodeView& view) {
  signature.inputs = {std::move(input)};
  signature.add_output(std::move(output), view.input(0).element);
  signature.linear_groups = {{0}};
  signature.passes_any_merge = true;
  return {std::move(signature)};
}

// Deals factors 0, 1, 2... to the dimensions that they make up.
Operand deal(const Arrangement& factors, const Shape& shape) {
  Operand operand(shape.size());
  int next = 0;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    for (int64_t left = shape[dim]; left > 1; left /= factors[next++]) operand[dim].push_back(next);
  }
  return operand;
}

// The two shapes must have a common refinement. Any reshape is two of these, by way of a flatter shape.
std::vector<Signature> reshape_signature(const NodeView& view) {
  const Shape& from = view.input(0).shape;
  const Shape to = view.attributes().integers("shape");
  if (element_count(from) != element_count(to)) {
    fail("shape {} cannot be reshaped to {}", to_string(from), to_string(to));
  }
  Signature signature;
  if (element_count(from) == 0) {
    const Operand input = signature.add_factors(from, FactorKind::kWhole);
    const Operand output = signature.add_factors(to, FactorKind::kWhole);
    return moving(signature, input, output, view);
  }
  const Arrangement factors = unify(Arrangement(from).squeezed(), Arrangement(to).squeezed());
  signature.add_factors(factors.entries());
  return moving(signature, deal(factors, from), deal(factors, to), view);
}

void reshape_kernel(const Call& call) {
  std::copy_n(call.in[0]->bytes(), call.out[0]->byte_size(), call.out[0]->bytes());
}

// "to" names the output dimension of each input dimension. Two that go to the same one give their diagonal.
std::vector<Signature> transpose_signature(const NodeView& view) {
  const Shape& shape = view.input(0).shape;
  const std::vector<int64_t> to = view.attributes().integers("to");
  if (to.size() != shape.size())
    fail("{} does not order the dimensions of {}", to_string(to), to_string(shape));
  Signature signature;
  Operand input(shape.size()), output;
  for (int64_t placed = 0; placed < std::ssize(to);) {
    const int64_t target = std::ssize(output), count = std::ranges::count(to, target);
    if (count == 0) fail("{} skips dimension {}", to_string(to), target);
    const int64_t size = shape[std::ranges::find(to, target) - to.begin()];
    output.push_back({signature.add_factor(size, count == 1 ? FactorKind::kParallel : FactorKind::kWhole)});
    for (size_t dim = 0; dim < to.size(); ++dim) {
      if (to[dim] != target) continue;
      if (shape[dim] != size) fail("shape {} has no such diagonal", to_string(shape));
      input[dim] = output.back();
    }
    placed += count;
  }
  return moving(signature, input, output, view);
}

void transpose_kernel(const Call& call) {
  const Array& in = *call.in[0];
  Array& out = *call.out[0];
  const std::vector<int64_t> to = call.attributes().integers("to");
  const Shape own = row_major_strides(in.shape());
  Shape strides(out.shape().size());
  for (size_t dim = 0; dim < to.size(); ++dim) strides[to[dim]] += own[dim];
  kernels::copy_box(in.bytes(), strides, out.bytes(), row_major_strides(out.shape()), out.shape(),
                    size_of(in.dtype()));
}

std::vector<Signature> tile_signature(const NodeView& view) {
  const Shape& shape = view.input(0).shape;
  const Shape repeats = view.attributes().integers("repeats");
  if (repeats.size() != shape.size() || std::ranges::any_of(repeats, [](int64_t n) { return n < 0; })) {
    fail("repeats {} must have a count of 0 or more for each dimension of {}", to_string(repeats),
         to_string(shape));
  }
  Signature signature;
  Operand input(shape.size()), output(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (repeats[dim] != 1) output[dim].push_back(signature.add_factor(repeats[dim]));
    if (repeats[dim] != 1 && shape[dim] == 1) continue;
    input[dim] = {signature.add_factor(shape[dim])};
    output[dim].push_back(input[dim][0]);
  }
  return moving(signature, input, output, view);
}

Tensors reshape_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  return {backward.reshape(pullback.gradients[0], backward.shape(pullback.node.inputs[0]))};
}

Tensors transpose_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const Shape to = pullback.node.attributes.integers("to"), shape = backward.shape(pullback.node.inputs[0]);
  const auto first_like = [&](int64_t dim) { return std::ranges::find(to, to[dim]) - to.begin(); };
  // A diagonal comes back along the first of its dimensions, and a mask spreads it over the others.
  Shape back(backward.rank(pullback.gradients[0])), narrow(shape.size(), 1);
  for (int64_t dim = 0, next = 0; dim < std::ssize(to); ++dim) {
    if (first_like(dim) != dim) continue;
    back[to[dim]] = next++;
    narrow[dim] = shape[dim];
  }
  TensorId gradient = pullback.gradients[0];
  if (!std::ranges::is_sorted(back)) gradient = backward.node("Transpose", {gradient}, {{"to", back}});
  gradient = backward.reshape(gradient, narrow);
  const auto indices = [&](int64_t dim) {
    Shape line(shape.size(), 1);
    line[dim] = shape[dim];
    return backward.iota(line, dim);
  };
  for (int64_t dim = 0; dim < std::ssize(to); ++dim) {
    if (first_like(dim) != dim)
      gradient =
          backward.only_where(backward.apply("Equal", {indices(first_like(dim)), indices(dim)}), gradient);
  }
  return {gradient};
}

Tensors tile_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const Shape shape = backward.shape(pullback.node.inputs[0]),
              repeats = pullback.node.attributes.integers("repeats");
  Shape apart, copies;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (repeats[dim] != 1) {
      copies.push_back(std::ssize(apart));
      apart.push_back(repeats[dim]);
    }
    if (repeats[dim] == 1 || shape[dim] != 1) apart.push_back(shape[dim]);
  }
  const TensorId sum = backward.reduce(Merge::kSum, backward.reshape(pullback.gradients[0], apart), copies,
                                       apart.size() == shape.size());
  return {backward.reshape(sum, shape)};
}

}  // namespace

const Primitive kReshape = {.name = "Reshape",
                            .signatures = reshape_signature,
                            .kernel = reshape_kernel,
                            .gradient = reshape_gradient,
                            .reinterprets = true};

const Primitive kTranspose = {.name = "Transpose",
                              .signatures = transpose_signature,
                              .kernel = transpose_kernel,
                              .gradient = transpose_gradient};

const Primitive kTile = {.name = "Tile",
                         .signatures = tile_signature,
                         .kernel = [](const Call& call) { kernels::tile(*call.in[0], *call.out[0]); },
                         .gradient = tile_gradient};

}  // namespace shardplan::primitives
