#include "shardplan/program/program.h"

#include <algorithm>

#include "common/fail.h"
#include "program/schedule.h"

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
    const Schedule schedule = schedule_of(graph_, program_);
    const std::vector<int> launches = launches_of(schedule.slots);
    std::vector<int> written_at(program_.buffers.size(), -1);
    for (size_t index = 0; index < launches.size(); ++index) {
      for (const BufferId id : program_.instructions[index].outputs) written_at[id] = launches[index];
    }
    check_buckets(schedule, launches, written_at);
    check_replacements(schedule, written_at);
    check_views(schedule);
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
    require(!compute.is_view ||
                (node.primitive->reinterprets && !compute.in_place && may_be_view(graph_[node.outputs[0]])),
            "its node cannot be a view");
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

  void check_views(const Schedule& schedule) const {
    const std::vector<BufferId> owners = owners_of(program_);
    std::vector<bool> is_shared(owners.size());
    for (BufferId id = 0; id < std::ssize(owners); ++id) {
      if (owners[id] == id) continue;
      is_shared[id] = is_shared[owners[id]] = true;
      require(schedule.freed_at[id] <= schedule.freed_at[owners[id]],
              "it frees a buffer before a view of it");
    }
    for (const Instruction& instruction : program_.instructions)
      require(!instruction.in_place() || !is_shared[instruction.inputs[0]], "it takes over shared memory");
  }

  void check_buckets(const Schedule& schedule, const std::vector<int>& launches,
                     const std::vector<int>& written_at) const {
    for (int index = 0; index < std::ssize(launches); ++index) {
      const Instruction& instruction = program_.instructions[index];
      const int launch = launches[index];
      for (const BufferId id : instruction.inputs)
        require(written_at[id] < launch, "it reads from a bucket before that is complete");
      if (schedule.slots[index].bucket < 0) continue;
      const Move &move = *instruction.move(), &last = *program_.instructions[launch].move();
      require(move.step.kind == last.step.kind && move.step.axes == last.step.axes &&
                  move.overlaps == last.overlaps,
              "the steps of a bucket cannot go as one");
      require((index < schedule.repeated) == (launch < schedule.repeated),
              "a bucket reaches beyond the microbatch");
      require(std::min(schedule.freed_at[instruction.inputs[0]], schedule.freed_at[instruction.outputs[0]]) >=
                  launch,
              "it frees a buffer of a bucket before that is complete");
    }
  }

  void check_replacements(const Schedule& schedule, const std::vector<int>& written_at) const {
    const auto require_of = [&](BufferId id, bool condition, std::string_view complaint) {
      if (!condition) fail("{} {}", graph_.describe(buffer(id).tensor), complaint);
    };
    const auto require_carried = [&](BufferId id) {
      require_of(id, schedule.freed_at[id] >= schedule.repeated, "is freed before the next microbatch");
    };
    std::vector<bool> is_summed(program_.buffers.size());
    for (const auto& [source, home, is_sum] : replacements_of(graph_, program_)) {
      require_of(home, states_[home] != kUnborn, "is never written");
      require_of(home, buffer(home).layout == buffer(source).layout,
                 "does not end in the layout of what it replaces");
      require_of(source, schedule.freed_at[source] >= written_at[home], "is freed before it is replaced");
      if (!is_sum) continue;
      require_carried(home);
      require_of(home, home != source && !is_summed[home] && !is_summed[source],
                 "is not the one next value of a sum");
      is_summed[source] = is_summed[home] = true;
    }
    for (const BufferId id : program_.sources) {
      const Role role = graph_[buffer(id).tensor].role;
      if (role != Role::kInput && !is_summed[id]) require_carried(id);
    }
  }

  const Graph& graph_;
  const Program& program_;
  std::vector<State> states_;
};

}  // namespace

void place_frees(const Graph& graph, Program& program) {
  Schedule schedule = schedule_of(graph, program);
  const auto last_uses = [&] {
    return Lifetimes(graph, program).last_uses(schedule.slots, schedule.repeated);
  };
  const std::vector<int> last = last_uses();
  // Memory that is shared stays with its owner.
  std::vector<bool> is_shared(program.buffers.size());
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    Instruction& instruction = program.instructions[index];
    auto* compute = std::get_if<Compute>(&instruction.action);
    if (compute == nullptr || !graph.nodes()[compute->node].primitive->reinterprets) continue;
    const BufferId input = instruction.inputs[0], output = instruction.outputs[0];
    const Role role = graph[program.buffers[input].tensor].role;
    const bool is_stored = role != Role::kInput && role != Role::kComputed &&
                           std::ranges::find(program.sources, input) != program.sources.end();
    compute->in_place = last[input] == index && !is_stored && !is_shared[input];
    compute->is_view = !compute->in_place && may_be_view(graph[program.buffers[output].tensor]);
    if (compute->is_view) is_shared[input] = is_shared[output] = true;
  }
  schedule.freed_at = last_uses();
  impose(schedule, program);
}

std::vector<BufferId> reserved_buffers(const Graph& graph, const Program& program) {
  std::vector<BufferId> reserved;
  // With microbatches, their sums are that room.
  if (graph.microbatches > 1 || !graph.is_training_step()) return reserved;
  std::vector<BufferId> owners(program.buffers.size(), -1);
  for (const Instruction& instruction : program.instructions) {
    for (const BufferId id : instruction.outputs)
      owners[id] = instruction.in_place() ? owners[instruction.inputs[0]] : id;
  }
  for (const BufferId id : program.results) {
    const Tensor& tensor = graph[program.buffers[id].tensor];
    if (tensor.parameter >= 0 && tensor.replaces < 0 && owners[id] >= 0) reserved.push_back(owners[id]);
  }
  return reserved;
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
