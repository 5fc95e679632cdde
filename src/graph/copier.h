#pragma once

#include "shardplan/graph/rewrite.h"

namespace shardplan {

// Builds a graph out of the parts of an old one, for passes that drop, repeat or replace some of its nodes.
class Copier {
 public:
  explicit Copier(const Graph& old) : old_(old), new_ids_(old.tensors().size(), -1) {}

  // Copies the sources that are marked. Any other is copied when it is first asked for.
  void copy_sources(const std::vector<bool>& marks);

  Graph& graph() { return graph_; }
  // The tensor that stands for an old one.
  TensorId operator[](TensorId old);
  std::vector<TensorId> operator[](std::span<const TensorId> old);

  // Nodes added from now on belong to a copy of this op.
  void enter(int op) { enter(op, old_.ops()[op].type, old_.ops()[op].pass); }
  void enter(int op, const std::string& type, Pass pass);
  // Adds a node like the old one to the current op, with its share of the op's strategy. Its outputs have
  // their origins, but stand for nothing yet.
  std::vector<TensorId> repeat(const Node& node, const std::vector<TensorId>& inputs);
  // Makes a new tensor stand for an old one, with its name and its links.
  void adopt(TensorId tensor, TensorId old);
  // Those three together.
  void copy(const Node& node, const std::vector<TensorId>& inputs);
  void copy(const Node& node) { copy(node, (*this)[node.inputs]); }

  Rewritten finish(std::span<const TensorId> old_outputs);

 private:
  void set_origin(TensorId tensor, TensorId old);

  const Graph& old_;
  Graph graph_;
  std::vector<TensorId> new_ids_;
  std::vector<TensorId> origins_;
  int op_ = -1;  // The old one that was entered last.
};

// Marks the tensors whose origins are marked.
std::vector<bool> carried(const std::vector<bool>& marks, const std::vector<TensorId>& origins);
// Follows the origins of a graph on, through those of the graph that it was made from.
void trace_back(std::vector<TensorId>& origins, const std::vector<TensorId>& earlier);

}  // namespace shardplan
