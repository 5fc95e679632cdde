#include "executor/simulation.h"

#include <glog/logging.h>
#include <unistd.h>

#include "common/fail.h"
#include "common/units.h"
#include "executor/microbatches.h"

namespace shardplan {

std::vector<Shards> run_node(const NodeView& view, const Sharding& sharding,
                             const std::vector<const Shards*>& inputs, Transport& transport) {
  const Mesh& mesh = sharding.outputs[0].mesh();
  const auto call_at = [&](int64_t position) {
    Call call{view, sharding, position};
    for (const Shards* input : inputs) call.in.push_back(&(*input)[position]);
    return call;
  };
  const bool talks = work_of(view, sharding).received_bytes > 0;
  for (int64_t position = 0; talks && position < mesh.size(); ++position) {
    for (Letter& letter : write_letters(call_at(position))) {
      transport.send(mesh.rank_at(position), mesh.rank_at(letter.peer), std::move(letter.bytes));
    }
  }

  std::vector<Shards> outputs(sharding.outputs.size());
  for (int64_t position = 0; position < mesh.size(); ++position) {
    Call call = call_at(position);
    for (size_t i = 0; i < outputs.size(); ++i) {
      call.out.push_back(
          &outputs[i].emplace_back(allocate(view.output(i).element, sharding.outputs[i].shape_at(position))));
    }
    for (const int64_t peer : talks ? group_of(position, sharding.peers) : std::vector<int64_t>()) {
      if (peer != position)
        call.inbox.push_back({peer, transport.receive(mesh.rank_at(peer), mesh.rank_at(position))});
    }
    run_kernel(call);
  }
  transport.end_step();
  return outputs;
}

Simulation::Simulation(const Plan& plan, const Values& sources)
    : plan_(plan),
      sources_(sources),
      graph_(plan.graph),
      program_(plan.program),
      buffers_(program_.buffers.size()),
      live_bytes_(program_.mesh.size()) {
  const Values first = microbatch_of(plan.imported, sources, 0);
  for (const BufferId id : program_.sources) load(id, first);
  for (const BufferId id : reserved_buffers(graph_, program_)) {
    const auto& [tensor, layout] = program_.buffers[id];
    Shards room;
    for (int64_t position = 0; position < program_.mesh.size(); ++position)
      room.push_back(allocate(graph_[tensor].element, layout.shape_at(position)));
    store(id, std::move(room));
  }
}

void Simulation::load(BufferId source, const Values& values) {
  const auto& [tensor, layout] = program_.buffers[source];
  const auto value = values.find(plan_.origins[tensor]);
  if (value == values.end()) fail("{} has no value", graph_.describe(tensor));
  require_suits(graph_[tensor], *value->second);
  store(source, scatter(*value->second, layout, graph_[tensor].element));
}

// Each device keeps what is stored and its own parts of the sums, and gets new inputs.
void Simulation::start_microbatch(int64_t index) {
  std::map<TensorId, Shards> sums;
  std::vector<BufferId> inputs;
  for (TensorId id = 0; id < std::ssize(graph_.tensors()); ++id) {
    const TensorId source = graph_[id].replaces;
    if (source >= 0 && graph_[source].role == Role::kSum) sums[source] = take(program_.homes[id]);
  }
  std::vector<std::pair<BufferId, Shards>> stored;
  for (const BufferId id : program_.sources) {
    const TensorId tensor = program_.buffers[id].tensor;
    if (graph_[tensor].role == Role::kInput) {
      inputs.push_back(id);
    } else {
      stored.emplace_back(id, sums.contains(tensor) ? std::move(sums[tensor]) : take(id));
    }
  }
  for (BufferId id = 0; id < std::ssize(buffers_); ++id) {
    if (!buffers_[id].empty()) take(id);
  }
  for (auto& [id, shards] : stored) store(id, std::move(shards));
  const Values values = microbatch_of(plan_.imported, sources_, index);
  for (const BufferId id : inputs) load(id, values);
}

void Simulation::play(const std::function<void(const Instruction&)>& runner) {
  const std::span<const Instruction> all = program_.instructions;
  const size_t repeated = repeated_count(graph_, program_);
  for (int64_t index = 0; index < graph_.microbatches; ++index) {
    if (index > 0) start_microbatch(index);
    for (const Instruction& instruction : index + 1 < graph_.microbatches ? all.first(repeated) : all) {
      runner(instruction);
      for (const BufferId id : instruction.frees) take(id);
    }
  }
}

void Simulation::store(BufferId buffer, Shards shards) {
  CHECK_EQ(shards.size(), live_bytes_.size());
  if (!buffers_[buffer].empty()) take(buffer);
  for (size_t position = 0; position < shards.size(); ++position) {
    live_bytes_[position] += shards[position].byte_size();
    peak_bytes_ = std::max(peak_bytes_, live_bytes_[position]);
  }
  buffers_[buffer] = std::move(shards);
}

Shards Simulation::take(BufferId buffer) {
  Shards shards = std::exchange(buffers_[buffer], {});
  CHECK_EQ(shards.size(), live_bytes_.size()) << "buffer " << buffer << " is not live";
  for (size_t position = 0; position < shards.size(); ++position)
    live_bytes_[position] -= shards[position].byte_size();
  return shards;
}

Shards Simulation::move(const Step& step, BufferId input) {
  const ElementType& type = graph_[program_.buffers[input].tensor].element;
  Shards output;
  std::vector<const std::byte*> from;
  std::vector<std::byte*> to;
  for (const Array& shard : buffers_[input]) {
    from.push_back(shard.bytes());
    to.push_back(output.emplace_back(allocate(type, step.to.shape_at(std::ssize(to)))).bytes());
  }
  run_step(step, elements_of(type), from, to, transport_);
  return output;
}

void Simulation::run(const Instruction& instruction) {
  if (const Move* action = instruction.move())
    return store(instruction.outputs[0], move(action->step, instruction.inputs[0]));
  const Compute& compute = *instruction.compute();
  if (compute.in_place) {
    Shards shards = take(instruction.inputs[0]);
    for (int64_t position = 0; position < std::ssize(shards); ++position) {
      shards[position].reshape(compute.sharding.outputs[0].shape_at(position));
    }
    return store(instruction.outputs[0], std::move(shards));
  }
  std::vector<const Shards*> inputs;
  for (const BufferId id : instruction.inputs) inputs.push_back(&buffers_[id]);
  std::vector<Shards> outputs =
      run_node({graph_, graph_.nodes()[compute.node]}, compute.sharding, inputs, transport_);
  for (size_t i = 0; i < outputs.size(); ++i) store(instruction.outputs[i], std::move(outputs[i]));
}

Array Simulation::value(BufferId buffer) const {
  const Buffer& held = program_.buffers[buffer];
  return within(graph_.describe(held.tensor),
                [&] { return collect(buffers_[buffer], held.layout, graph_[held.tensor].element); });
}

RunResult execute(const Plan& plan, const Values& sources) {
  const Program& program = plan.program;
  check_program(plan.graph, program);
  Simulation simulation(plan, sources);
  simulation.play([&](const Instruction& instruction) { simulation.run(instruction); });
  RunResult result{{}, simulation.peak_bytes(), simulation.received_bytes()};
  for (const BufferId id : program.results)
    result.outputs.push_back(std::make_shared<Array>(simulation.value(id)));
  return result;
}

void require_room(const Graph& graph, int64_t devices, int64_t peak_bytes) {
  double needed = static_cast<double>(devices) * static_cast<double>(peak_bytes);
  for (const auto& whole : {graph.sources(), graph.outputs()}) {
    for (const TensorId id : whole)
      needed += static_cast<double>(element_count(as_given(graph, id).shape)) *
                static_cast<double>(graph[id].element.bytes());
  }
  const int64_t available = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (needed > static_cast<double>(available)) {
    throw Failure(
        fmt::format("simulating {} takes about {}, and this machine has {}", count_of(devices, "device"),
                    format_bytes(static_cast<int64_t>(std::min(needed, 0x1p62))), format_bytes(available)));
  }
}

}  // namespace shardplan
