#pragma once

#include "shardplan/graph/primitive.h"
#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

using BufferId = int;

// A tensor in one layout. Every device has its own part of it.
struct Buffer {
  TensorId tensor;
  TensorLayout layout;
};

struct Compute {
  int node;
  Sharding sharding;
  // The output takes over the input's memory, and nothing runs.
  bool in_place = false;
  // The output shares the input's memory, and nothing runs. The buffer that owns it is freed no sooner.
  bool is_view = false;
};

struct Move {
  Step step;
  // It belongs to the same redistribution as the instruction before it.
  bool continues = false;
  // Later instructions go on beside it, up to the first kernel that reads what it leads to, or the first
  // free of its input.
  bool overlaps = false;
  // Steps that have the same number go as one collective, once the last of them is reached.
  int bucket = -1;
};

// Allocates its outputs, fills them, and then frees what is no longer needed.
struct Instruction {
  std::variant<Compute, Move> action;
  std::vector<BufferId> inputs;
  std::vector<BufferId> outputs;
  std::vector<BufferId> frees;

  const Compute* compute() const { return std::get_if<Compute>(&action); }
  const Move* move() const { return std::get_if<Move>(&action); }
  bool in_place() const { return compute() != nullptr && compute()->in_place; }
  bool is_view() const { return compute() != nullptr && compute()->is_view; }
};

// What every device runs. Its size does not depend on how many there are.
struct Program {
  Mesh mesh;
  std::vector<Buffer> buffers;
  std::vector<Instruction> instructions;
  // The buffers that hold the graph's sources at the start, and its outputs at the end, in the graph's order.
  std::vector<BufferId> sources;
  std::vector<BufferId> results;
  // For each tensor: its pin, the layout in which it leaves, or else that in which it is made or stored.
  std::vector<BufferId> homes;
};

// Frees each buffer after its last use, or hands it on in place or as a view. Stored values and results stay.
void place_frees(const Graph& graph, Program& program);

// Whether a reshape that makes this tensor may be a view. What a training step hands on needs its own memory.
inline bool may_be_view(const Tensor& tensor) { return tensor.parameter < 0 && tensor.replaces < 0; }

// The buffers whose memory is set aside before the first instruction, though they are written later. These
// hold the finished gradients, for which frameworks keep room through the whole step.
std::vector<BufferId> reserved_buffers(const Graph& graph, const Program& program);

// How many instructions run once for each microbatch. They come first.
size_t repeated_count(const Graph& graph, const Program& program);

// Throws Error unless the program computes the graph, and uses each buffer only while it is live.
void check_program(const Graph& graph, const Program& program);

}  // namespace shardplan
