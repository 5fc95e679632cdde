#pragma once

#include "shardplan/graph/sharding.h"

namespace shardplan {

// A node and the tensors around it.
struct NodeView {
  const Graph& graph;
  const Node& node;

  const Tensor& input(size_t index) const { return graph[node.inputs[index]]; }
  const Tensor& output(size_t index) const { return graph[node.outputs[index]]; }
  const Attributes& attributes() const { return node.attributes; }
};

// Bytes for, or from, the device at a position.
struct Letter {
  int64_t peer;
  std::vector<std::byte> bytes;
};

// What one device has when it runs a node. The layouts give its local indices their global meaning.
struct Call : NodeView {
  const Sharding& sharding;
  int64_t position = 0;
  std::vector<const Array*> in;
  std::vector<Array*> out;
  std::vector<Letter> inbox;  // From each of its peers that had something to send.
};

// So many products of a [rows, inner] matrix and an [inner, columns] one.
struct MatrixProduct {
  int64_t count = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t inner = 1;
};

// What a node costs the busiest device.
struct Work {
  std::vector<MatrixProduct> products;

  double operations = 0;  // On single elements that never leave the kernel.
  int64_t bytes = 0;      // Read and written.
  // From its peers: at most, and on average over uniform indices. These differ only where data is routed.
  int64_t received_bytes = 0;
  int64_t expected_bytes = 0;
};

// What a primitive's gradient works with. It adds its nodes to the graph.
struct Pullback {
  Graph& graph;
  Node node;                        // A copy, since the graph grows.
  std::vector<TensorId> gradients;  // Of its outputs, or -1 for zeros. At least one is not.
  std::vector<bool> wanted;         // By input. Only floats are.
};

// One entry in the table of primitives.
struct Primitive {
  std::string_view name;
  int min_inputs = 1;
  int max_inputs = 1;
  // Checks the node's inputs and attributes.
  std::vector<Signature> (*signatures)(const NodeView&) = nullptr;
  // The unsharded run is the same kernel on one device.
  void (*kernel)(const Call&) = nullptr;
  // One for each input, of its dtype and a shape that broadcasts to its own, or -1 for zeros and for those
  // that are not wanted.
  std::vector<TensorId> (*gradient)(const Pullback&) = nullptr;
  // Corrects the usual cost, which is to read and write each operand once.
  void (*price)(const NodeView&, const Sharding&, Work&) = nullptr;
  // Fills in a letter to each peer. Needed by signatures with scanned, offset or looked-up factors.
  void (*write)(const Call&, std::span<Letter>) = nullptr;
  // Those letters are all the same, so they make an all-gather.
  bool all_gathers = false;
  // The output has the input's bytes, so it can take over its buffer.
  bool reinterprets = false;
  bool takes_lists = false;
};

const Primitive& find_primitive(std::string_view name);
std::span<const Primitive* const> all_primitives();

Work work_of(const NodeView& view, const Sharding& sharding);
// A buffer for this many elements. Ranked lists lie along an extra dimension of bytes.
Array allocate(const ElementType& element, Shape shape);
// Runs the kernel, or `write`, naming the op if its data is at fault.
void run_kernel(const Call& call);
std::vector<Letter> write_letters(const Call& call);

}  // namespace shardplan
