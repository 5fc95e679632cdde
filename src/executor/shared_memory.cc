#include "executor/shared_memory.h"

#include <algorithm>
#include <cstring>

#include "common/parallel.h"
#include "executor/grain.h"
#include "executor/total.h"
#include "redistribute/axes.h"

namespace shardplan {
namespace {

// One step on all the devices.
class Mover {
 public:
  // In elements.
  struct Arrived {
    int64_t largest_part = 0;
    int64_t from_others = 0;
  };

  Mover(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
        std::span<std::byte* const> to)
      : step_(step), elements_(elements), from_(from), to_(to), arrived_(to.size()) {}

  std::vector<Arrived> run() && {
    const bool merges = step_.kind == StepKind::kAllReduce || step_.kind == StepKind::kReduceScatter;
    const bool is_alike = step_.kind == StepKind::kAllReduce || step_.kind == StepKind::kAllGather;
    // Those that do the work of their group.
    std::vector<int64_t> leaders;
    for (int64_t position = 0; position < std::ssize(to_); ++position) {
      if (!(merges || is_alike) || index_in_group(position, step_.axes) == 0) leaders.push_back(position);
    }
    const int64_t bytes =
        (merges ? step_.group * step_.from.tile_size() : step_.to.tile_size()) * elements_.bytes;
    parallel_for(std::ssize(leaders), devices_per_piece(bytes), [&](int64_t begin, int64_t end) {
      const std::span some = std::span(leaders).subspan(begin, end - begin);
      if (!merges) return pull(some, nullptr);
      for (const int64_t leader : some) reduce(leader);
    });
    if (is_alike) hand_round();
    return std::move(arrived_);
  }

 private:
  int64_t size_at(int64_t position) const { return element_count(step_.to.shape_at(position)); }

  // From the devices' inputs, or else from the total of these devices' inputs.
  void pull(std::span<const int64_t> positions, const std::byte* total) {
    for_each_pull(step_, positions, [&](int64_t position, const Pull& pull) {
      if (pull.fills_identity) elements_.fill_identity(step_.to.merge(), to_[position], size_at(position));
      Arrived& arrived = arrived_[position];
      for (const auto& [source, copies] : pull.fetches) {
        copy_regions(copies, elements_.bytes, total != nullptr ? total : from_[source], to_[position]);
        const int64_t size = size_of(copies);
        arrived.largest_part = std::max(arrived.largest_part, size);
        if (source != position) arrived.from_others += size;
      }
    });
  }

  void reduce(int64_t leader) {
    const std::vector<int64_t> members = group_of(leader, step_.axes);
    const int64_t size = element_count(step_.from.shape_at(leader));
    if (step_.kind == StepKind::kAllReduce) {
      arrived_[leader].largest_part = size;
      return merge(members, size, to_[leader]);
    }
    Array total(DType::kUInt8, {size, elements_.bytes});
    merge(members, size, total.bytes());
    pull(members, total.bytes());
  }

  // A piece at a time, so that the total stays in the cache.
  void merge(std::span<const int64_t> members, int64_t size, std::byte* total) const {
    constexpr int64_t kPieceBytes = 1 << 18;
    parallel_for(size, ceil_div(kPieceBytes, elements_.bytes), [&](int64_t begin, int64_t end) {
      const int64_t at = begin * elements_.bytes;
      std::memcpy(total + at, from_[members[0]] + at, (end - begin) * elements_.bytes);
      Total piece(elements_, step_.from.merge(), total + at, end - begin);
      for (const int64_t member : members.subspan(1)) piece.add(from_[member] + at);
      piece.finish();
    });
  }

  void hand_round() const {
    const int64_t grain = devices_per_piece(step_.to.tile_size() * elements_.bytes);
    parallel_for(std::ssize(to_), grain, [&](int64_t begin, int64_t end) {
      for (int64_t position = begin; position < end; ++position) {
        const int64_t leader = position - position_in_group(index_in_group(position, step_.axes), step_.axes);
        if (leader != position) std::copy_n(to_[leader], size_at(position) * elements_.bytes, to_[position]);
      }
    });
  }

  const Step& step_;
  const Elements& elements_;
  std::span<const std::byte* const> from_;
  std::span<std::byte* const> to_;
  std::vector<Arrived> arrived_;
};

}  // namespace

void SharedMemory::move(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
                        std::span<std::byte* const> to) {
  int64_t& most = received.emplace_back();
  if (element_count(step.from.shape()) == 0) return;
  for (const auto& [largest_part, from_others] : Mover(step, elements, from, to).run())
    most = std::max(most, traffic_of(step, largest_part, from_others) * elements.bytes);
}

void SharedMemory::swap_letters(std::span<const DeviceAxis> peers, std::span<std::vector<Letter>> letters) {
  for (int64_t position = 0; position < devices_; ++position) {
    // A device's list skips the device itself, so each later member has this one at its index in the group.
    const int64_t index = index_in_group(position, peers);
    for (Letter& letter : std::span(letters[position]).subspan(index))
      letter.bytes.swap(letters[letter.peer][index].bytes);
  }
  int64_t& most = received.emplace_back();
  for (const std::vector<Letter>& inbox : letters) most = std::max(most, bytes_in(inbox));
}

}  // namespace shardplan
