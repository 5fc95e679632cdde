#include "redistribute/senders.h"

#include "redistribute/axes.h"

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
  // Those who need one tile differ along the atoms whose pieces the source leaves local, so these come last.
  for (const bool picks_tile : {true, false}) {
    for (int atom = grid.atom_count(kTarget) - 1; atom >= 0 && !dealt_.empty(); --atom) {
      if (has(crossed, atom) && to[atom] != kKept && grid.occupies(from, to[atom]) == picks_tile) {
        ticket_.push_back(grid.atoms(kTarget)[atom]);
      }
    }
  }
}

int64_t Senders::tile_at(int64_t from_position) const { return part_along(from_position, split_); }

Senders::Choice Senders::choice_of(int64_t to_position) const {
  const auto own = from_mesh_.position_of(to_mesh_.rank_at(to_position));
  return {part_along(to_position, own_) + position_in_group(index_in_group(to_position, ticket_), dealt_),
          own ? tile_at(*own) : -1};
}

}  // namespace shardplan
