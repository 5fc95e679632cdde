#include "graph/builder.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "shardplan/graph/equation.h"
#include "shardplan/layout/arrangement.h"

namespace shardplan {
namespace {

bool contains(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) != labels.end();
}

// The labels that pass the test, each once.
template <class Test>
Labels distinct(const Labels& labels, const Test& test) {
  Labels kept;
  for (const int64_t label : labels) {
    if (test(label) && !contains(kept, label)) kept.push_back(label);
  }
  return kept;
}

// Each label's size, and the first operand to have it.
using LabelSizes = std::map<int64_t, std::pair<int64_t, TensorId>>;

// The two operands, from `first` on, whose product is the smallest. Of very many, it tries the first few.
std::pair<size_t, size_t> cheapest_pair(const std::vector<Labels>& labels, size_t first, const Labels& result,
                                        const LabelSizes& sizes) {
  constexpr size_t kMostTried = 16;
  std::map<int64_t, int> holders;
  for (const Labels& own : std::span(labels).subspan(first)) {
    for (const int64_t label : distinct(own, [](int64_t) { return true; })) ++holders[label];
  }
  std::pair best(first, first + 1);
  double least = INFINITY;
  for (size_t b = first + 1; b < std::min(labels.size(), first + kMostTried); ++b) {
    for (size_t a = first; a < b; ++a) {
      double size = 1;
      for (const auto& [label, count] : holders) {
        const int own = int{contains(labels[a], label)} + int{contains(labels[b], label)};
        if (own > 0 && (own < count || contains(result, label)))
          size *= static_cast<double>(sizes.at(label).first);
      }
      if (size < least) std::tie(least, best) = std::pair(size, std::pair(a, b));
    }
  }
  return best;
}

}  // namespace

Shape count_up(int64_t first, int64_t end) {
  Shape numbers(std::max<int64_t>(0, end - first));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

TensorId Builder::node(std::string_view primitive, Tensors inputs, Attributes attributes) {
  return graph.add_node(primitive, std::move(inputs), std::move(attributes)).front();
}

TensorId Builder::constant(const std::shared_ptr<const Array>& value) {
  return graph.add_source({.name = fmt::format("%{}", graph.tensors().size()),
                           .role = Role::kConstant,
                           .element = {value->dtype()},
                           .shape = value->shape(),
                           .value = value,
                           .internal = true});
}

TensorId Builder::scalar(double value, TensorId like) {
  Array array = Array::of(dtype(like), {}, {value});
  if (!is_float(array.dtype()) && array.to_doubles()[0] != value)
    fail("{} cannot hold {}", name_of(dtype(like)), value);
  return constant(std::move(array));
}

TensorId Builder::iota(const Shape& shape, int64_t axis, DType dtype) {
  return node("Iota", {}, {{"shape", shape}, {"axis", axis}, {"dtype", std::string(name_of(dtype))}});
}

TensorId Builder::apply(std::string function, Tensors operands) {
  return node("Apply", std::move(operands), {{"function", std::move(function)}});
}

TensorId Builder::apply(std::string function, TensorId x, double constant) {
  if (constant == 1 && function == "Mul") return x;
  return apply(std::move(function), {x, scalar(constant, x)});
}

TensorId Builder::cast(TensorId x, DType to) {
  return dtype(x) == to ? x : node("Cast", {x}, {{"dtype", std::string(name_of(to))}});
}

TensorId Builder::widened(TensorId x) {
  return is_float(dtype(x)) && size_of(dtype(x)) == 2 ? cast(x, DType::kFloat32) : x;
}

TensorId Builder::identity(TensorId x) { return node("Reshape", {x}, {{"shape", shape(x)}}); }

TensorId Builder::reshape(TensorId x, const Shape& to) {
  const Shape from = shape(x);
  if (from == to) return x;
  if (element_count(from) == element_count(to) && element_count(to) > 0) {
    const Arrangement before = Arrangement(from).squeezed(), after = Arrangement(to).squeezed();
    if (!try_unify(before, after)) {
      // Merge the dimensions that clash, then cut them anew. A change of layout in between moves only what it
      // must.
      Shape shared;
      std::ranges::set_intersection(before.prefix_products(), after.prefix_products(),
                                    std::back_inserter(shared));
      x = node("Reshape", {x}, {{"shape", Arrangement::from_prefix_products(shared).entries()}});
    }
  }
  return node("Reshape", {x}, {{"shape", to}});
}

TensorId Builder::tile(TensorId x, const Shape& repeats) {
  return repeats == Shape(rank(x), 1) ? x : node("Tile", {x}, {{"repeats", repeats}});
}

TensorId Builder::repeat_each(TensorId x, int axis, int64_t count) {
  if (count == 1) return x;
  Shape spread = shape(x), merged = spread, repeats(spread.size() + 1, 1);
  spread.insert(spread.begin() + axis + 1, 1);
  repeats[axis + 1] = count;
  merged[axis] = checked_multiply(merged[axis], count);
  return reshape(tile(reshape(x, spread), repeats), merged);
}

TensorId Builder::expand(TensorId x, const Shape& to) {
  Shape own = shape(x);
  Shape repeats = broadcast({own, to});
  own.insert(own.begin(), repeats.size() - own.size(), 1);
  for (size_t dim = 0; dim < own.size(); ++dim) {
    if (own[dim] != 1) repeats[dim] = 1;
  }
  return tile(reshape(x, own), repeats);
}

TensorId Builder::slice(TensorId x, int axis, int64_t start, int64_t length, int64_t step) {
  if (length <= 1) step = 1;
  if (step == 1 && length == shape(x)[axis]) return x;
  return node(
      "Slice", {x},
      {{"axis", int64_t{axis}}, {"starts", Shape{start}}, {"lengths", Shape{length}}, {"step", step}});
}

TensorId Builder::concat(Tensors parts, int axis) {
  // An empty part, such as a cache that has yet to fill, would keep the others from being split.
  const TensorId longest = std::ranges::max(parts, {}, [&](TensorId x) { return element_count(shape(x)); });
  Shape nothing = shape(longest);
  if (axis < std::ssize(nothing) && std::exchange(nothing[axis], 0) > 0)
    std::erase_if(parts, [&](TensorId x) { return shape(x) == nothing && dtype(x) == dtype(longest); });
  return parts.size() == 1 ? parts[0] : node("Concat", parts, {{"axis", int64_t{axis}}});
}

TensorId Builder::stack(Tensors parts, int axis) {
  Shape plane = shape(parts.front());
  for (const TensorId part : parts) {
    if (shape(part) != plane)
      fail("shapes {} and {} cannot be stacked", to_string(plane), to_string(shape(part)));
  }
  plane.insert(plane.begin() + axis, 1);
  for (TensorId& part : parts) part = reshape(part, plane);
  return concat(parts, axis);
}

TensorId Builder::pad(TensorId x, int axis, int64_t before, int64_t after, TensorId value) {
  const auto margin = [&](int64_t width) {
    Shape own = shape(x);
    own[axis] = width;
    return expand(value, own);
  };
  Tensors parts = {x};
  if (before > 0) parts.insert(parts.begin(), margin(before));
  if (after > 0) parts.push_back(margin(after));
  return concat(parts, axis);
}

TensorId Builder::per_channel(TensorId values, TensorId x) {
  if (rank(x) < 2 || shape(values) != Shape{shape(x)[1]})
    fail("{} does not have one entry for each channel of {}", to_string(shape(values)), to_string(shape(x)));
  Shape column(rank(x) - 1, 1);
  column[0] = shape(x)[1];
  return reshape(values, column);
}

TensorId Builder::reduce(Merge merge, TensorId x, const Shape& axes, bool keepdims) {
  if (axes.empty()) return x;
  // A device's share can leave the dtype's range although the whole does not.
  const DType own = dtype(x);
  const DType wide = merge == Merge::kProduct && is_float(own)        ? DType::kFloat64
                     : merge == Merge::kSum && own == DType::kFloat16 ? DType::kFloat32
                                                                      : own;
  if (wide != own) return cast(reduce(merge, cast(x, wide), axes, keepdims), own);
  return node("Reduce", {x},
              {{"merge", std::string(name_of(merge))}, {"axes", axes}, {"keepdims", int64_t{keepdims}}});
}

TensorId Builder::peak(TensorId x, const Shape& axes) {
  return node("Reduce", {x},
              {{"merge", "max"}, {"axes", axes}, {"keepdims", int64_t{1}}, {"detached", int64_t{1}}});
}

TensorId Builder::mean(TensorId x, const Shape& axes, bool keepdims) {
  int64_t count = 1;
  for (const int64_t axis : axes) count *= shape(x)[axis];
  const auto sum = [&](TensorId terms) { return reduce(Merge::kSum, terms, axes, keepdims); };
  const auto by_count = [&](const char* function, TensorId y) {
    return apply(function, y, static_cast<double>(count));
  };
  if (!is_integer(dtype(x)) || size_of(dtype(x)) < 8)
    return cast(by_count("Div", sum(is_integer(dtype(x)) ? cast(x, DType::kInt64) : widened(x))), dtype(x));
  // No integer is wide enough for the sum, so quotients and remainders are added up apart.
  const TensorId remainders = sum(by_count("FMod", x));
  const TensorId quotient = apply("Add", {sum(by_count("Div", x)), by_count("Div", remainders)});
  const TensorId lean = apply("Sign", {by_count("FMod", remainders)});
  const TensorId overshoots = apply("Less", apply("Mul", {apply("Sign", {quotient}), lean}), 0.0);
  return apply("Where", {overshoots, apply("Add", {quotient, lean}), quotient});
}

TensorId Builder::relabel(TensorId x, Labels labels, const Labels& wanted) {
  const auto transpose_to = [&](const Labels& order) {
    if (order == labels) return;
    Shape to;
    for (const int64_t label : labels) to.push_back(std::ranges::find(order, label) - order.begin());
    x = node("Transpose", {x}, {{"to", to}});
    labels = order;
  };
  transpose_to(distinct(labels, [](int64_t) { return true; }));
  Shape summed;
  for (int64_t dim = 0; dim < std::ssize(labels); ++dim) {
    if (!contains(wanted, labels[dim])) summed.push_back(dim);
  }
  x = reduce(Merge::kSum, x, summed, false);
  std::erase_if(labels, [&](int64_t label) { return !contains(wanted, label); });
  transpose_to(wanted);
  return x;
}

TensorId Builder::einsum(Tensors operands, std::vector<Labels> labels, const Labels& result) {
  LabelSizes sizes;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Shape own = shape(operands[i]);
    for (size_t dim = 0; dim < own.size(); ++dim) {
      auto& [size, source] = sizes.try_emplace(labels[i][dim], own[dim], operands[i]).first->second;
      if (size == 1) std::tie(size, source) = std::pair(own[dim], operands[i]);
      if (own[dim] != size && own[dim] != 1)
        fail("shapes {} and {} do not match", to_string(shape(source)), to_string(own));
    }
  }
  // A dimension that broadcasts takes no part.
  for (size_t i = 0; i < operands.size(); ++i) {
    Shape own = shape(operands[i]);
    for (int64_t dim = std::ssize(own) - 1; dim >= 0; --dim) {
      if (own[dim] == sizes[labels[i][dim]].first) continue;
      own.erase(own.begin() + dim);
      labels[i].erase(labels[i].begin() + dim);
    }
    operands[i] = reshape(operands[i], own);
  }

  // Each pair moves to the front, and its product takes the place of the right one.
  const auto needed_beside = [&](size_t first, size_t self) {
    return [&, first, self](int64_t label) {
      for (size_t i = first; i < labels.size(); ++i) {
        if (i != self && contains(labels[i], label)) return true;
      }
      return contains(result, label);
    };
  };
  for (size_t right = 1; right < operands.size(); ++right) {
    const size_t left = right - 1;
    const auto [a, b] = cheapest_pair(labels, left, result, sizes);
    for (const auto& [from, to] : {std::pair(a, left), std::pair(b, right)}) {
      std::swap(operands[from], operands[to]);
      std::swap(labels[from], labels[to]);
    }
    for (const size_t side : {left, right}) {
      const Labels wanted = distinct(labels[side], needed_beside(left, side));
      operands[side] = relabel(operands[side], labels[side], wanted);
      labels[side] = wanted;
    }
    Labels both = labels[left];
    both.insert(both.end(), labels[right].begin(), labels[right].end());
    const Labels out = right + 1 == operands.size() ? result : distinct(both, needed_beside(right, right));
    operands[right] = node(
        "Contract", {operands[left], operands[right]},
        Equation::product(shape(operands[left]), labels[left], shape(operands[right]), labels[right], out)
            .attributes());
    labels[right] = out;
  }
  return relabel(operands.back(), labels.back(), result);
}

}  // namespace shardplan
