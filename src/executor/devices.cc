#include "executor/devices.h"

#include <glog/logging.h>

#include <algorithm>

#include "common/fail.h"
#include "common/parallel.h"
#include "common/units.h"
#include "executor/grain.h"

namespace shardplan {
namespace {

// As the bytes that take as long to move.
double effort_of(const Work& work) {
  constexpr double kProductsPerByte = 2;
  auto bytes = static_cast<double>(work.bytes);
  for (const MatrixProduct& product : work.products)
    bytes += static_cast<double>(product.count) * product.rows * product.columns * product.inner /
             kProductsPerByte;
  return bytes;
}

std::unique_ptr<Transport> connect(const Program& program, World& world) {
  require_processes(program.mesh, world);
  std::unique_ptr<Transport> transport = world.connect(program.mesh);
  for (const Instruction& instruction : program.instructions) {
    if (const Move* move = instruction.move()) transport->prepare(move->step);
  }
  return transport;
}

}  // namespace

void require_processes(const Mesh& mesh, const World& world) {
  if (world.simulates() || mesh.size() == world.size()) return;
  fail("the plan is for {}, so it needs mpirun -n {}, not {}", count_of(mesh.size(), "device"), mesh.size(),
       world.size());
}

std::vector<Shards> run_node(const NodeView& view, const Sharding& sharding,
                             const std::vector<const Shards*>& inputs, Transport& transport,
                             Timesheet* timesheet) {
  const Range held = transport.held();
  const Work work = work_of(view, sharding);
  const auto on_each_device = [&](const std::function<void(int64_t, Call&)>& action) {
    parallel_for(held.size(), devices_per_piece(effort_of(work)), [&](int64_t begin, int64_t end) {
      for (int64_t device = begin; device < end; ++device) {
        Call call{view, sharding, held.begin + device};
        for (const Shards* input : inputs) call.in.push_back(&(*input)[device]);
        action(device, call);
      }
    });
  };

  const bool talks = work.received_bytes > 0, is_timed = timesheet != nullptr && !talks;
  std::vector<std::vector<Letter>> letters(held.size());
  if (talks) {
    on_each_device([&](int64_t device, const Call& call) { letters[device] = write_letters(call); });
    transport.swap_letters(sharding.peers, letters);
  }

  std::vector<Shards> outputs(sharding.outputs.size());
  for (Shards& output : outputs) output.resize(held.size());
  if (is_timed) timesheet->spans.resize(held.size());
  on_each_device([&](int64_t device, Call& call) {
    const double start = is_timed ? timesheet->now() : 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i][device] = allocate(view.output(i).element, sharding.outputs[i].shape_at(call.position));
      call.out.push_back(&outputs[i][device]);
    }
    call.inbox = std::move(letters[device]);
    std::erase_if(call.inbox, [](const Letter& letter) { return letter.bytes.empty(); });
    run_kernel(call);
    if (is_timed) timesheet->spans[device] = {start, timesheet->now()};
  });
  return outputs;
}

Devices::Devices(const Plan& plan, World& world, Loader loader)
    : graph_(plan.graph),
      program_(plan.program),
      world_(world),
      loader_(std::move(loader)),
      transport_(connect(program_, world)),
      held_(transport_->held()),
      buffers_(program_.buffers.size()),
      is_view_(buffers_.size()),
      live_bytes_(held_.size()) {}

void Devices::start_step() {
  peak_bytes_ = 0;
  transport_->received.clear();
  start_microbatch(0);
  for (const BufferId id : reserved_buffers(graph_, program_)) store(id, allocate_shards(id));
}

// Sums are carried from one microbatch to the next, and updates from one step to the next. Other sources are
// loaded unless the devices still have them.
void Devices::start_microbatch(int64_t index) {
  std::map<TensorId, Shards> kept;
  for (TensorId id = 0; id < std::ssize(graph_.tensors()); ++id) {
    const TensorId source = graph_[id].replaces;
    if (source >= 0 && (graph_[source].role == Role::kSum ? index > 0 : index == 0 && has_played_))
      kept[source] = take(program_.homes[id]);
  }
  for (const BufferId id : program_.sources) {
    const TensorId source = program_.buffers[id].tensor;
    const Role role = graph_[source].role;
    const bool is_stale = role == Role::kSum || (role == Role::kInput && graph_.microbatches > 1);
    if (!is_stale && !buffers_[id].empty()) kept.try_emplace(source, take(id));
  }
  for (BufferId id = 0; id < std::ssize(buffers_); ++id) {
    if (!buffers_[id].empty()) take(id);
  }
  for (const BufferId id : program_.sources) {
    const auto found = kept.find(program_.buffers[id].tensor);
    store(id, found != kept.end() ? std::move(found->second) : loader_(program_.buffers[id], index));
  }
}

void Devices::play(const std::function<void(const Instruction&)>& runner) {
  const std::span<const Instruction> all = program_.instructions;
  const size_t repeated = repeated_count(graph_, program_);
  for (int64_t index = 0; index < graph_.microbatches; ++index) {
    if (index > 0) start_microbatch(index);
    for (const Instruction& instruction : index + 1 < graph_.microbatches ? all.first(repeated) : all) {
      runner(instruction);
      for (const BufferId id : instruction.frees) take(id);
    }
  }
  has_played_ = true;
}

void Devices::store(BufferId buffer, Shards shards) {
  CHECK_EQ(shards.size(), live_bytes_.size());
  if (!buffers_[buffer].empty()) take(buffer);
  for (size_t device = 0; device < shards.size(); ++device) {
    live_bytes_[device] += is_view_[buffer] ? 0 : shards[device].byte_size();
    peak_bytes_ = std::max(peak_bytes_, live_bytes_[device]);
  }
  buffers_[buffer] = std::move(shards);
}

Shards Devices::take(BufferId buffer) {
  Shards shards = std::exchange(buffers_[buffer], {});
  CHECK_EQ(shards.size(), live_bytes_.size()) << "buffer " << buffer << " is not live";
  for (size_t device = 0; device < shards.size(); ++device)
    live_bytes_[device] -= is_view_[buffer] ? 0 : shards[device].byte_size();
  return shards;
}

Shards Devices::allocate_shards(BufferId buffer) const {
  const auto& [tensor, layout] = program_.buffers[buffer];
  Shards shards;
  shards.reserve(held_.size());
  for (int64_t position = held_.begin; position < held_.end; ++position)
    shards.push_back(allocate(graph_[tensor].element, layout.shape_at(position)));
  return shards;
}

void Devices::move(const Instruction& instruction) {
  const BufferId input = instruction.inputs[0], output = instruction.outputs[0];
  Shards shards = allocate_shards(output);
  std::vector<const std::byte*> from(shards.size());
  std::vector<std::byte*> to(shards.size());
  for (size_t device = 0; device < shards.size(); ++device) {
    from[device] = buffers_[input][device].bytes();
    to[device] = shards[device].bytes();
  }
  transport_->move(instruction.move()->step, elements_of(graph_[program_.buffers[input].tensor].element),
                   from, to);
  store(output, std::move(shards));
}

void Devices::compute(const Instruction& instruction, Timesheet* timesheet) {
  const Compute& compute = *instruction.compute();
  if (compute.in_place) {
    Shards shards = take(instruction.inputs[0]);
    for (int64_t device = 0; device < held_.size(); ++device)
      shards[device].reshape(compute.sharding.outputs[0].shape_at(held_.begin + device));
    return store(instruction.outputs[0], std::move(shards));
  }
  if (compute.is_view) {
    Shards shards(held_.size());
    for (int64_t device = 0; device < held_.size(); ++device) {
      shards[device] = borrowed(buffers_[instruction.inputs[0]][device]);
      shards[device].reshape(compute.sharding.outputs[0].shape_at(held_.begin + device));
    }
    is_view_[instruction.outputs[0]] = true;
    return store(instruction.outputs[0], std::move(shards));
  }
  std::vector<const Shards*> inputs;
  inputs.reserve(instruction.inputs.size());
  for (const BufferId id : instruction.inputs) inputs.push_back(&buffers_[id]);
  std::vector<Shards> outputs =
      run_node({graph_, graph_.nodes()[compute.node]}, compute.sharding, inputs, *transport_, timesheet);
  for (size_t i = 0; i < outputs.size(); ++i) store(instruction.outputs[i], std::move(outputs[i]));
}

void Devices::run(const Instruction& instruction, Timesheet* timesheet) {
  const double start = timesheet != nullptr ? timesheet->now() : 0;
  if (timesheet != nullptr) timesheet->spans.clear();
  instruction.move() != nullptr ? move(instruction) : compute(instruction, timesheet);
  if (timesheet != nullptr) timesheet->spans.resize(held_.size(), {start, timesheet->now()});
}

Value Devices::release(BufferId result) {
  // Any other may be needed again, or lie in the memory of a source.
  const int producer = graph_[program_.buffers[result].tensor].producer;
  const bool is_whole_and_own = program_.mesh.size() == 1 && !graph_.is_training_step() && producer >= 0 &&
                                !graph_.nodes()[producer].primitive->reinterprets &&
                                std::ranges::count(program_.results, result) == 1;
  return is_whole_and_own ? std::make_shared<Array>(std::move(take(result)[0])) : value(result);
}

Value Devices::value(BufferId buffer, const std::function<void(const Array&)>& inspect) const {
  const Shards& own = buffers_[buffer];
  if (!world_.leads()) {
    world_.send(0, std::span(own[0].bytes(), own[0].byte_size()));
    return nullptr;
  }
  const Buffer& wanted = program_.buffers[buffer];
  const ElementType& type = graph_[wanted.tensor].element;
  const auto fetch = [&](int64_t position) -> Array {
    const int process = transport_->process_at(position);
    if (process == 0) return borrowed(own[position - held_.begin]);
    Array shard = allocate(type, wanted.layout.shape_at(position));
    world_.receive(process, std::span(shard.bytes(), shard.byte_size()));
    return shard;
  };
  const auto shard_at = [&](int64_t position) {
    Array shard = fetch(position);
    if (inspect) inspect(shard);
    return shard;
  };
  return within(graph_.describe(wanted.tensor),
                [&] { return std::make_shared<Array>(collect(shard_at, wanted.layout, type)); });
}

}  // namespace shardplan
