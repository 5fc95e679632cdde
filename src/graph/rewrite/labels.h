#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan {

using LabelList = std::vector<int>;
// How a tensor is indexed: the labels of each dimension, major first. A dimension of size 1 has none.
using Index = std::vector<LabelList>;

// Labels that get cut into finer ones as reshapes are traced. A cut label stands for its parts.
class Labelling {
 public:
  LabelList fresh(int64_t size);
  int64_t size_of(int label) const { return sizes_[label]; }

  // With cut labels replaced by their parts.
  LabelList finest(const LabelList& labels) const;
  Index finest(Index index) const;
  std::set<int> set_of(const Index& index) const;

  // Deals the labels to the dimensions of a shape, cutting them where it must. Nothing if it cannot.
  std::optional<Index> regroup(const LabelList& labels, const Shape& shape);
  // The index of a view's input, given that of its output. Nothing for any other node.
  std::optional<Index> before(const Graph& graph, const Node& view, const Index& index);

 private:
  Shape sizes_;
  std::vector<LabelList> parts_;
};

}  // namespace shardplan
