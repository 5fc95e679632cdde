#include "program/schedule.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

namespace shardplan {

Schedule schedule_of(const Graph& graph, const Program& program) {
  Schedule schedule{
      {}, std::vector(program.buffers.size(), kNever), static_cast<int>(repeated_count(graph, program))};
  schedule.slots.reserve(program.instructions.size());
  for (int index = 0; index < std::ssize(program.instructions); ++index) {
    const Instruction& instruction = program.instructions[index];
    const Move* move = instruction.move();
    schedule.slots.push_back(move != nullptr ? Slot{index, move->overlaps, move->bucket} : Slot{index});
    if (instruction.in_place()) schedule.freed_at[instruction.inputs[0]] = index;
    for (const BufferId id : instruction.frees) schedule.freed_at[id] = index;
  }
  return schedule;
}

void impose(const Schedule& schedule, Program& program) {
  std::vector<Instruction> ordered;
  ordered.reserve(schedule.slots.size());
  for (const Slot& slot : schedule.slots) {
    Instruction& instruction = ordered.emplace_back(std::move(program.instructions[slot.instruction]));
    instruction.frees.clear();
    if (auto* move = std::get_if<Move>(&instruction.action)) {
      move->overlaps = slot.overlaps;
      move->bucket = slot.bucket;
    }
  }
  for (BufferId id = 0; id < std::ssize(program.buffers); ++id) {
    if (schedule.freed_at[id] == kNever) continue;
    Instruction& last = ordered[schedule.freed_at[id]];
    if (!last.in_place() || last.inputs[0] != id) last.frees.push_back(id);
  }
  program.instructions = std::move(ordered);
}

std::vector<int> launches_of(const std::vector<Slot>& slots) {
  std::vector<int> launches(slots.size());
  std::unordered_map<int, int> last_of;
  for (int position = static_cast<int>(slots.size()); position-- > 0;) {
    const int bucket = slots[position].bucket;
    launches[position] = bucket < 0 ? position : last_of.try_emplace(bucket, position).first->second;
  }
  return launches;
}

std::vector<BufferId> owners_of(const Program& program) {
  std::vector<BufferId> owners(program.buffers.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const Instruction& instruction : program.instructions) {
    if (instruction.is_view()) owners[instruction.outputs[0]] = owners[instruction.inputs[0]];
  }
  return owners;
}

std::vector<Replacement> replacements_of(const Graph& graph, const Program& program) {
  std::vector<BufferId> stored_in(graph.tensors().size());
  for (const BufferId id : program.sources) stored_in[program.buffers[id].tensor] = id;
  std::vector<Replacement> replacements;
  for (TensorId id = 0; id < std::ssize(graph.tensors()); ++id) {
    const TensorId source = graph[id].replaces;
    if (source >= 0)
      replacements.push_back({stored_in[source], program.homes[id], graph[source].role == Role::kSum});
  }
  return replacements;
}

Lifetimes::Lifetimes(const Graph& graph, const Program& program)
    : program_(program), replacements_(replacements_of(graph, program)), owners_(owners_of(program)) {
  std::vector<bool> replaced(program.buffers.size());
  for (const Replacement& replacement : replacements_) replaced[replacement.source] = true;
  stored_ = program.results;
  for (const BufferId id : program.sources) {
    if (graph[program.buffers[id].tensor].role != Role::kInput && !replaced[id]) stored_.push_back(id);
  }
}

std::vector<int> Lifetimes::last_uses(const std::vector<Slot>& slots, int repeated) const {
  const std::vector<int> launches = launches_of(slots);
  std::vector<int> last(program_.buffers.size(), -1), written(last.size(), kNever);
  const auto keep = [&](BufferId id, int until) { last[id] = std::max(last[id], until); };
  for (size_t position = 0; position < slots.size(); ++position) {
    const Instruction& instruction = program_.instructions[slots[position].instruction];
    for (const BufferId id : instruction.inputs) keep(id, launches[position]);
    for (const BufferId id : instruction.outputs) last[id] = written[id] = launches[position];
  }
  for (const auto& [source, home, is_sum] : replacements_) {
    keep(source, written[home]);
    // The next microbatch starts from the new sums, and from the old values of all else.
    keep(is_sum ? home : source, repeated);
  }
  for (const BufferId id : stored_) keep(id, kNever);
  for (int& position : last) {
    if (position < 0 || position >= std::ssize(slots)) position = kNever;
  }
  outlive_views(last);
  return last;
}

void Lifetimes::outlive_views(std::vector<int>& freed_at) const {
  for (size_t id = 0; id < owners_.size(); ++id)
    freed_at[owners_[id]] = std::max(freed_at[owners_[id]], freed_at[id]);
}

}  // namespace shardplan
