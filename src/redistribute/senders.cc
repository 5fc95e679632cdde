#include "redistribute/senders.h"

#include <algorithm>

#include "redistribute/axes.h"
#include "redistribute/overlap.h"

namespace shardplan {
namespace {

int64_t part_along(int64_t position, std::span<const DeviceAxis> axes) {
  int64_t part = 0;
  for (const DeviceAxis& axis : axes) part += axis.coordinate(position) * axis.stride;
  return part;
}

}  // namespace

Senders::Senders(const Grid& grid)
    : from_mesh_(grid.end(kSource).mesh()),
      to_mesh_(grid.end(kTarget).mesh()),
      split_(split_axes(grid.end(kSource))) {
  const State &from = grid.state(kSource), &to = grid.state(kTarget);
  const AtomSet crossed = grid.common_atoms() ? grid.crossed(from, to) : ~AtomSet{0};
  for (int atom = grid.atom_count(kSource) - 1; atom >= 0; --atom) {
    if (splits(from[atom])) continue;
    (from[atom] == kCopy && has(crossed, atom) ? dealt_ : own_).push_back(grid.atoms(kSource)[atom]);
  }
  own_ = join_adjacent(std::move(own_));
  for (int atom = 0; atom < grid.atom_count(kTarget); ++atom) {
    if (to[atom] == kKept || (!has(crossed, atom) && !splits(from[atom]))) deciding_ |= 1U << atom;
  }
  // Those who need one tile differ along the atoms whose pieces the source leaves local, so these vary
  // fastest.
  const int64_t copies = group_size(dealt_);
  for (const bool picks_tile : {false, true}) {
    for (int atom = 0; atom < grid.atom_count(kTarget) && group_size(ticket_) % copies != 0; ++atom) {
      if (!has(crossed, atom) || to[atom] == kKept || grid.occupies(from, to[atom]) != picks_tile) continue;
      ticket_.insert(ticket_.begin(), grid.atoms(kTarget)[atom]);
      deciding_ |= 1U << atom;
    }
  }
}

int64_t Senders::tile_at(int64_t from_position) const { return part_along(from_position, split_); }

Senders::Choice Senders::choice_of(int64_t to_position) const {
  const auto own = from_mesh_.position_of(to_mesh_.rank_at(to_position));
  return {part_along(to_position, own_) + position_in_group(index_in_group(to_position, ticket_), dealt_),
          own ? tile_at(*own) : -1};
}

// Receivers that agree on the deciding atoms choose alike, so they count as one with the union of their
// tiles. That takes time in proportion to the devices, not to the messages.
int64_t Senders::most_sent(const Grid& grid) const {
  State united = grid.state(kTarget);
  int64_t repeats = 1;
  for (int atom = 0; atom < grid.atom_count(kTarget); ++atom) {
    if (has(deciding_, atom)) continue;
    if (united[atom] == kCopy) repeats *= grid.atoms(kTarget)[atom].count;
    united[atom] = kCopy;
  }
  std::vector<DeviceAxis> deciding;
  grid.axes_of(deciding_, kTarget, deciding);
  std::vector<int64_t> sent(from_mesh_.size());
  Overlaps needed(grid.end(kSource), grid.layout_of(united));
  for (const int64_t position : group_of(0, deciding)) {
    const int64_t copy = choice_of(position).copy;
    for (const auto& [tile, count] : needed.shares_of(position)) {
      sent[tile + copy] = checked_add(sent[tile + copy], checked_multiply(repeats, count));
    }
  }
  for (int64_t position = 0; position < to_mesh_.size(); ++position) {
    const auto [copy, own_tile] = choice_of(position);
    if (own_tile >= 0) sent[own_tile + copy] -= grid.shared(own_tile, position);
  }
  return std::ranges::max(sent);
}

}  // namespace shardplan
