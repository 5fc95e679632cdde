#pragma once

#include <map>
#include <vector>

#include "solver/model.h"

namespace shardplan::solver {

// A smaller view of a model: each old node is either fixed, or has its label set by that of one new node.
// Dropping labels, merging nodes and cutting out a neighbourhood are all this one operation.
class Mapping {
 public:
  static constexpr int kFixed = -1;

  explicit Mapping(int old_nodes) : images_(old_nodes) {}

  // Adds a new node and returns it, or kFixed if it would have just one label.
  int add_node(int labels);
  // Makes `old` take labels[the label of `node`].
  void follow(int old, int node, const std::vector<int>& labels);
  // Gives `old` a new node of its own, with just these labels.
  void keep(int old, const std::vector<int>& labels) { follow(old, add_node(labels.size()), labels); }
  void fix(int old, int label) { images_[old] = {kFixed, label}; }

  // The model over the new nodes, with at most one edge between any two. Tables that were shared and are
  // cut alike stay shared.
  Model apply(const Model& model) const;
  // At most how many table entries `apply` makes.
  int64_t copied_entries(const Model& model) const;
  Labels lift(const Labels& labels) const;

 private:
  class Builder;
  struct Image {
    int node = kFixed;
    int list = 0;  // An index into `lists_`, or the label of a fixed node.
  };

  std::vector<int> sizes_;
  std::vector<Image> images_;
  std::vector<std::vector<int>> lists_;
  std::map<std::vector<int>, int> list_index_;
};

}  // namespace shardplan::solver
