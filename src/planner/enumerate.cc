#include "planner/enumerate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shardplan {
namespace {

// An edge's table grows with the square of this.
constexpr double kMostAssignments = 800;
constexpr size_t kMostAxes = 5;
constexpr int kMostWithParts = 100;
constexpr int kMostWithLastCut = 1600;
constexpr int kAllOfIt = -1;

// Something that axes can split.
struct Opening {
  int factor;
  int piece;
  int64_t size;
  std::vector<DeviceAxis> axes;
};

class Enumerator {
 public:
  Enumerator(const Signature& signature, const Mesh& mesh, Freedom freedom)
      : signature_(signature), mesh_(mesh), freedom_(std::move(freedom)), assignment_(freedom_.start) {
    add_slots();
    // On many axes, give up the pieces first, and then treat adjacent axes as one.
    if (too_many()) std::erase_if(slots_, [](const Opening& slot) { return slot.piece != kAllOfIt; });
    for (auto& axes = freedom_.axes; too_many();) {
      const auto major =
          std::ranges::adjacent_find(axes, [](auto a, auto b) { return a.stride == b.span(); });
      if (major == axes.end()) break;
      *major = {major[1].stride, major->count * major[1].count};
      axes.erase(major + 1);
    }
  }

  std::vector<Sharding> run() {
    // Parts of axes multiply the candidates. Where they get too many, only the last axis is cut, or none.
    if (counts_over(kMostWithParts)) cuts_ = Cuts::kLastAxis;
    if (cuts_ == Cuts::kLastAxis && counts_over(kMostWithLastCut)) cuts_ = Cuts::kNone;
    place_from(0);
    return std::move(found_);
  }

 private:
  enum class Cuts : uint8_t { kAny, kLastAxis, kNone };

  bool counts_over(int most) {
    uncounted_ = most;
    place_from(0);
    return *std::exchange(uncounted_, std::nullopt) < 0;
  }

  void add_slots() {
    std::map<int, int> longest_offsets;
    for (int index = 0; index < std::ssize(signature_.factors); ++index) {
      const Factor& factor = signature_.factors[index];
      const Arrangement& pieces = freedom_.pieces[index];
      if (factor.kind == FactorKind::kWhole || pieces.rank() == 0) continue;
      if (factor.kind == FactorKind::kOffset) {
        int& longest = longest_offsets.try_emplace(factor.offset_group, index).first->second;
        if (factor.size > signature_.factors[longest].size) longest = index;
        continue;
      }
      slots_.push_back({index, kAllOfIt, factor.size});
      const int usable = pieces.rank() < 2 ? 0 : factor.contiguous ? 1 : static_cast<int>(pieces.rank());
      for (int piece = 0; piece < usable; ++piece) slots_.push_back({index, piece, pieces[piece]});
    }
    for (const auto& [group, index] : longest_offsets)
      slots_.push_back({index, kAllOfIt, signature_.factors[index].size});
  }

  bool too_many() const {
    const size_t axes = freedom_.axes.size();
    return std::pow(slots_.size() + 1, axes) > kMostAssignments || (axes > kMostAxes && slots_.size() > 1);
  }

  // A factor is split as a whole or by its pieces, not both. A piece keeps over half its devices busy.
  bool takes(const Opening& slot, DeviceAxis axis) const {
    const auto clashes = [&](const Opening& other) {
      return other.factor == slot.factor && !other.axes.empty() &&
             (other.piece == kAllOfIt) != (slot.piece == kAllOfIt);
    };
    const bool half_idle = slot.piece != kAllOfIt && group_size(slot.axes) * axis.count >= 2 * slot.size;
    return !half_idle && std::ranges::none_of(slots_, clashes);
  }

  void place_from(size_t next) {
    if (next == freedom_.axes.size()) return finish();
    place(freedom_.axes[next], next + 1);
  }

  void place(DeviceAxis axis, size_t next, int64_t cut_from = 0) {
    if (uncounted_ && *uncounted_ < 0) return;
    place_from(next);
    const bool may_cut =
        cuts_ == Cuts::kAny || (cuts_ == Cuts::kLastAxis && cut_from == 0 && next == freedom_.axes.size());
    for (Opening& slot : slots_) {
      // The rest of that one axis then goes only to another small piece, as from key heads to their groups.
      if (cuts_ != Cuts::kAny && cut_from > 0 && slot.size >= cut_from) continue;
      const int64_t room = ceil_div(slot.size, group_size(slot.axes)), part = std::gcd(room, axis.count);
      if (takes(slot, axis)) {
        slot.axes.push_back(axis);
        place_from(next);
        slot.axes.pop_back();
      }
      const DeviceAxis minor = {axis.stride, axis.count / part}, major = {minor.span(), part};
      if (may_cut && slot.size < axis.count && part > 1 && takes(slot, major)) {
        slot.axes.push_back(major);
        place(minor, next, axis.count);
        slot.axes.pop_back();
      }
    }
    for (int group = 0; group < std::ssize(freedom_.passable); ++group) {
      if (!freedom_.passable[group] || (!assignment_.passing.empty() && assignment_.linear_group != group))
        continue;
      assignment_.linear_group = group;
      assignment_.merge = *freedom_.passable[group];
      assignment_.passing.push_back(axis);
      place_from(next);
      assignment_.passing.pop_back();
    }
  }

  // Axes that share a slot go in the mesh's order, and in its reverse.
  void finish() {
    if (uncounted_) return void(--*uncounted_);
    emit();
    if (std::ranges::none_of(slots_, [](const Opening& slot) { return slot.axes.size() > 1; })) return;
    const auto reverse = [&] {
      for (Opening& slot : slots_) std::ranges::reverse(slot.axes);
    };
    reverse();
    emit();
    reverse();
  }

  // False if the major axis would leave all but its first device empty.
  static bool uses_every_axis(const Opening& slot) {
    const int64_t ways = group_size(slot.axes);
    return ceil_div(slot.size, ways) * (ways / slot.axes.front().count) < slot.size;
  }

  void emit() {
    assignment_.splits = freedom_.start.splits;
    for (size_t index = 0; index < slots_.size(); ++index) {
      const Opening& slot = slots_[index];
      if (slot.axes.empty()) continue;
      if (!uses_every_axis(slot)) return;
      Split& split = assignment_.splits[slot.factor];
      if (slot.piece == kAllOfIt) {
        split = Split::over(slot.size, slot.axes);
        if (signature_.factors[slot.factor].kind == FactorKind::kOffset) split_offsets(slot);
        continue;
      }
      if (!split.is_whole()) continue;
      const Arrangement& sizes = freedom_.pieces[slot.factor];
      split = Split();
      for (int piece = 0; piece < static_cast<int>(sizes.rank()); ++piece) {
        const size_t own = index + piece - slot.piece;
        const bool has_slot = own < slots_.size() && slots_[own].factor == slot.factor;
        split =
            Split::join(split, has_slot ? Split::over(sizes[piece], slots_[own].axes) : Split(sizes[piece]));
      }
    }
    std::ranges::move(shardings_of(signature_, mesh_, assignment_), std::back_inserter(found_));
  }

  void split_offsets(const Opening& slot) {
    const int group = signature_.factors[slot.factor].offset_group;
    for (size_t index = 0; index < signature_.factors.size(); ++index) {
      const Factor& factor = signature_.factors[index];
      if (factor.kind == FactorKind::kOffset && factor.offset_group == group)
        assignment_.splits[index] = Split::over(factor.size, slot.axes);
    }
  }

  const Signature& signature_;
  const Mesh& mesh_;
  Freedom freedom_;
  Assignment assignment_;
  std::vector<Opening> slots_;
  std::vector<Sharding> found_;
  Cuts cuts_ = Cuts::kAny;
  std::optional<int> uncounted_;  // While only counting, how many more assignments are allowed.
};

}  // namespace

Assignment whole_assignment(const Signature& signature) {
  Assignment assignment;
  for (const Factor& factor : signature.factors) assignment.splits.emplace_back(factor.size);
  return assignment;
}

std::vector<Sharding> enumerate(const Signature& signature, const Mesh& mesh, Freedom freedom) {
  return Enumerator(signature, mesh, std::move(freedom)).run();
}

}  // namespace shardplan
