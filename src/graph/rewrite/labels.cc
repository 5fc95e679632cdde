#include "graph/rewrite/labels.h"

#include "graph/primitives/all.h"

namespace shardplan {

LabelList Labelling::fresh(int64_t size) {
  if (size == 1) return {};
  sizes_.push_back(size);
  parts_.emplace_back();
  return {static_cast<int>(sizes_.size()) - 1};
}

LabelList Labelling::finest(const LabelList& labels) const {
  LabelList leaves;
  for (const int label : labels) {
    const LabelList own = parts_[label].empty() ? LabelList{label} : finest(parts_[label]);
    leaves.insert(leaves.end(), own.begin(), own.end());
  }
  return leaves;
}

Index Labelling::finest(Index index) const {
  for (LabelList& dim : index) dim = finest(dim);
  return index;
}

std::set<int> Labelling::set_of(const Index& index) const {
  std::set<int> all;
  for (const LabelList& dim : finest(index)) all.insert(dim.begin(), dim.end());
  return all;
}

std::optional<Index> Labelling::regroup(const LabelList& labels, const Shape& shape) {
  LabelList left = finest(labels);
  auto next = left.begin();
  Index index(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    for (int64_t room = shape[dim]; room > 1; room /= sizes_[index[dim].back()]) {
      const int64_t size = sizes_[*next];
      if (room % size == 0) {
        index[dim].push_back(*next++);
        continue;
      }
      if (size % room != 0) return std::nullopt;
      const int major = fresh(room)[0], minor = fresh(size / room)[0];
      parts_[std::exchange(*next, minor)] = {major, minor};
      index[dim].push_back(major);
    }
  }
  return index;
}

std::optional<Index> Labelling::before(const Graph& graph, const Node& view, const Index& index) {
  if (view.inputs.empty() || view.attributes.flag("detached")) return std::nullopt;
  const Shape& shape = graph[view.inputs[0]].shape;
  Index input;
  if (view.primitive == &primitives::kReshape) {
    LabelList flat;
    for (const LabelList& dim : index) flat.insert(flat.end(), dim.begin(), dim.end());
    return regroup(flat, shape);
  }
  if (view.primitive == &primitives::kTranspose && shape.size() == index.size()) {
    for (const int64_t to : view.attributes.integers("to")) input.push_back(index[to]);
    return input;
  }
  if (view.primitive != &primitives::kTile) return std::nullopt;
  const Shape repeats = view.attributes.integers("repeats");
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    const auto halves = regroup(index[dim], {repeats[dim], shape[dim]});
    if (!halves) return std::nullopt;
    input.push_back(halves->back());
  }
  return input;
}

}  // namespace shardplan
