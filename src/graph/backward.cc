#include "graph/backward.h"

#include <algorithm>

namespace shardplan {

TensorId Backward::number(double value, DType dtype) {
  const std::string name = fmt::format("%{}:{}", name_of(dtype), value);
  const auto is_it = [&](TensorId id) {
    return graph[id].role == Role::kConstant && graph[id].internal && graph[id].name == name;
  };
  // It may have been made long ago, but its last reader is seldom far back.
  for (auto id = static_cast<TensorId>(graph.tensors().size()); id-- > 0;) {
    if (is_it(id)) return id;
    if (graph[id].producer < 0) continue;
    const Node& node = graph.nodes()[graph[id].producer];
    if (id != node.outputs.front()) continue;
    if (const auto found = std::ranges::find_if(node.inputs, is_it); found != node.inputs.end())
      return *found;
  }
  return graph.add_source({.name = name,
                           .role = Role::kConstant,
                           .element = {dtype},
                           .value = std::make_shared<const Array>(Array::of(dtype, {}, {value})),
                           .internal = true});
}

TensorId Backward::gather(TensorId table, TensorId indices, const Attributes& lookup) {
  return node("Gather", {table, indices}, {{"form", lookup.text("form")}, {"axis", lookup.integer("axis")}});
}

TensorId Backward::scatter_add(TensorId updates, TensorId indices, const Shape& table,
                               const Attributes& lookup) {
  return node("ScatterAdd", {updates, indices},
              {{"form", lookup.text("form")}, {"axis", lookup.integer("axis")}, {"shape", table}});
}

Tensors pull_back(Backward& backward, const Meeting& meeting, TensorId result, TensorId gradient) {
  const DType dtype = backward.dtype(result);
  const auto for_each = [&](bool wanted_only, const std::function<TensorId(size_t)>& make) {
    Tensors made(meeting.operands.size(), -1);
    for (size_t i = 0; i < made.size(); ++i) {
      if (!wanted_only || meeting.wanted[i]) made[i] = make(i);
    }
    return made;
  };
  if (meeting.merge == Merge::kSum)
    return for_each(true, [&](size_t i) { return meeting.spread(gradient, i); });

  // A product singles out its zeros, and the others their winners.
  const bool multiplies = meeting.merge == Merge::kProduct;
  const Tensors marked = for_each(false, [&](size_t i) {
    return backward.apply(
        "Equal", {meeting.operands[i], multiplies ? backward.number(0, dtype) : meeting.spread(result, i)});
  });
  const Tensors ones = for_each(false, [&](size_t i) { return backward.cast(marked[i], DType::kInt32); });
  const TensorId count = meeting.combine(Merge::kSum, ones);
  if (!multiplies) {
    const TensorId wide = backward.widened(gradient);
    const TensorId share =
        backward.cast(backward.apply("Div", {wide, backward.cast(count, backward.dtype(wide))}), dtype);
    return for_each(true, [&](size_t i) { return backward.only_where(marked[i], meeting.spread(share, i)); });
  }

  const Tensors factors = for_each(false, [&](size_t i) {
    return backward.apply("Where", {marked[i], backward.number(1, dtype), meeting.operands[i]});
  });
  const TensorId scaled = backward.apply("Mul", {gradient, meeting.combine(Merge::kProduct, factors)});
  return for_each(true, [&](size_t i) {
    const TensorId no_other_zero = backward.apply("Equal", {meeting.spread(count, i), ones[i]});
    return backward.only_where(no_other_zero, backward.apply("Div", {meeting.spread(scaled, i), factors[i]}));
  });
}

}  // namespace shardplan
