#include "shardplan/program/program.h"

#include <algorithm>

#include "common/fail.h"

namespace shardplan {
namespace {

class Checker {
 public:
  Checker(const Graph& graph, const Program& program)
      : graph_(graph), program_(program), states_(program.buffers.size(), kUnborn) {}

  void run() {
    require(hold(program_.sources, graph_.sources()), "its sources are not the graph's");
    for (const BufferId id : program_.sources) advance(id, kUnborn, kLive);
    for (size_t index = 0; index < program_.instructions.size(); ++index) {
      within(fmt::format("instruction {}", index), [&] { step(program_.instructions[index]); });
    }
    require(hold(program_.results, graph_.outputs()), "its results are not the graph's outputs");
    for (const BufferId id : program_.results) advance(id, kLive, kLive);
    require(program_.homes.size() == graph_.tensors().size(), "it does not place every tensor");
    for (TensorId id = 0; id < std::ssize(program_.homes); ++id) {
      require(buffer(program_.homes[id]).tensor == id, "it places a tensor in another's buffer");
    }
  }

 private:
  enum State : uint8_t { kUnborn, kLive, kFreed };

  static void require(bool condition, std::string_view complaint) {
    if (!condition) fail("{}", complaint);
  }

  const Buffer& buffer(BufferId id) const {
    if (id < 0 || id >= std::ssize(program_.buffers)) fail("there is no buffer {}", id);
    return program_.buffers[id];
  }

  bool hold(const std::vector<BufferId>& ids, const std::vector<TensorId>& tensors) const {
    return std::ranges::equal(ids, tensors, [&](BufferId id, TensorId tensor) {
      return buffer(id).tensor == tensor && buffer(id).layout.shape() == graph_[tensor].shape;
    });
  }

  bool lie_in(const std::vector<BufferId>& ids, const std::vector<TensorLayout>& layouts) const {
    return std::ranges::equal(ids, layouts, {}, [&](BufferId id) { return buffer(id).layout; });
  }

  void advance(BufferId id, State from, State to) {
    buffer(id);
    if (states_[id] != from)
      fail("buffer {} is {}", id, from == kUnborn ? "written twice" : "used while it is not live");
    states_[id] = to;
  }

  void check(const Instruction& instruction, const Compute& compute) const {
    require(compute.node >= 0 && compute.node < std::ssize(graph_.nodes()), "it names no node");
    const Node& node = graph_.nodes()[compute.node];
    require(hold(instruction.inputs, node.inputs) && hold(instruction.outputs, node.outputs),
            "its buffers are not those of its node");
    require(lie_in(instruction.inputs, compute.sharding.inputs) &&
                lie_in(instruction.outputs, compute.sharding.outputs) &&
                is_valid(node, program_.mesh, compute.sharding),
            "its node cannot run in these layouts");
    require(!compute.in_place || node.primitive->reinterprets, "its node cannot run in place");
  }

  void check(const Instruction& instruction, const Move& move) const {
    require(lie_in(instruction.inputs, {move.step.from}) && lie_in(instruction.outputs, {move.step.to}) &&
                buffer(instruction.inputs[0]).tensor == buffer(instruction.outputs[0]).tensor,
            "its step does not lead from its input to its output");
    require(!move.continues ||
                (&instruction != program_.instructions.data() && (&instruction - 1)->move() != nullptr),
            "it continues no redistribution");
  }

  void step(const Instruction& instruction) {
    std::visit([&](const auto& action) { check(instruction, action); }, instruction.action);
    for (const BufferId id : instruction.inputs) advance(id, kLive, instruction.in_place() ? kFreed : kLive);
    for (const BufferId id : instruction.outputs) advance(id, kUnborn, kLive);
    for (const BufferId id : instruction.frees) advance(id, kLive, kFreed);
  }

  const Graph& graph_;
  const Program& program_;
  std::vector<State> states_;
};

}  // namespace

void place_frees(const Graph& graph, Program& program) {
  std::vector<bool> needed_later(program.buffers.size());
  for (const BufferId id : program.results) needed_later[id] = true;
  for (const BufferId id : program.sources) {
    if (graph[program.buffers[id].tensor].role != Role::kInput) needed_later[id] = true;
  }
  for (size_t index = program.instructions.size(); index-- > 0;) {
    Instruction& instruction = program.instructions[index];
    auto* compute = std::get_if<Compute>(&instruction.action);
    if (compute != nullptr && graph.nodes()[compute->node].primitive->reinterprets) {
      compute->in_place = !needed_later[instruction.inputs[0]];
      needed_later[instruction.inputs[0]] = true;
    }
    for (const auto* operands : {&instruction.inputs, &instruction.outputs}) {
      for (const BufferId id : *operands) {
        if (!needed_later[id]) instruction.frees.push_back(id);
        needed_later[id] = true;
      }
    }
  }
}

size_t repeated_count(const Graph& graph, const Program& program) {
  if (graph.microbatches == 1) return 0;
  std::vector<bool> ends_microbatch(program.buffers.size());
  for (TensorId id = 0; id < std::ssize(graph.tensors()); ++id) {
    if (graph[id].replaces >= 0 && graph[graph[id].replaces].role == Role::kSum)
      ends_microbatch[program.homes[id]] = true;
  }
  size_t count = program.instructions.size();
  while (count > 0 && std::ranges::none_of(program.instructions[count - 1].outputs,
                                           [&](BufferId id) { return ends_microbatch[id]; }))
    --count;
  return count;
}

void check_program(const Graph& graph, const Program& program) { Checker(graph, program).run(); }

}  // namespace shardplan
