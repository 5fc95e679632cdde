#pragma once

#include "shardplan/graph/graph.h"
#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// One way to run a node on a mesh.
struct Sharding {
  std::vector<TensorLayout> inputs;
  std::vector<TensorLayout> outputs;
  // The axes along which devices send each other messages before the kernel runs.
  std::vector<DeviceAxis> peers;

  bool operator==(const Sharding&) const = default;
};

// How the devices share a signature's factors.
struct Assignment {
  std::vector<Split> splits;  // One per factor.
  // The axes along which a reduction stays pending, through the inputs of one linear group.
  std::vector<DeviceAxis> passing;
  int linear_group = 0;
  Merge merge = Merge::kSum;
};

// The shardings that an assignment gives: none if the signature forbids it, else the plain one, followed by
// one for each output factor to which looked-up rows can be routed.
std::vector<Sharding> shardings_of(const Signature& signature, const Mesh& mesh,
                                   const Assignment& assignment);

// Layouts for some of a node's operands.
struct KnownLayouts {
  std::vector<const TensorLayout*> inputs;
  std::vector<const TensorLayout*> outputs;

  explicit KnownLayouts(const Node& node) : inputs(node.inputs.size()), outputs(node.outputs.size()) {}
  explicit KnownLayouts(const Sharding& sharding);
};

// The assignment that those layouts imply, with every other factor whole.
std::optional<Assignment> assignment_for(const Signature& signature, const KnownLayouts& known);
// The valid shardings that have these layouts and split nothing else, the plain one first.
std::vector<Sharding> match(const Node& node, const Mesh& mesh, const KnownLayouts& known);
// Whether its own layouts lead back to it. They are all that a plan file stores of it.
bool is_valid(const Node& node, const Mesh& mesh, const Sharding& sharding);

// Every device does all the work.
Sharding replicated(const Graph& graph, const Node& node, const Mesh& mesh);

}  // namespace shardplan
