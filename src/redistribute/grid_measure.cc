// What can be read from a grid: the sizes of tiles, what they share, and the layout of a state.
#include <algorithm>

#include "redistribute/axes.h"
#include "redistribute/grid.h"
#include "redistribute/overlap.h"

namespace shardplan {

bool Grid::occupies(const State& a, Place place) const {
  if (!is_piece(place)) return false;
  const int16_t conflict = pieces_[place].conflict;
  return std::any_of(a.places.begin(), a.places.begin() + std::ssize(atoms(a.side)), [&](Place other) {
    return other == place || (conflict != 0 && is_piece(other) && pieces_[other].conflict == -conflict);
  });
}

void Grid::list_digits(const State& state, std::vector<Digit>& digits) const {
  const std::vector<DeviceAxis>& all = atoms(state.side);
  const auto last = state.places.begin() + std::ssize(all);
  digits.clear();
  for (int atom = 0; atom < std::ssize(all); ++atom) {
    if (state[atom] == kIdle) digits.push_back({elements_, all[atom]});
  }
  for (const Place place : order_) {
    const Piece& piece = pieces_[place];
    const auto on_this_run = [&](Place other) {
      return is_piece(other) && pieces_[other].conflict == piece.conflict;
    };
    if (piece.conflict != 0 && std::none_of(state.places.begin(), last, on_this_run)) continue;
    const auto atom = std::find(state.places.begin(), last, place);
    if (atom != last) {
      digits.push_back({piece.block, all[atom - state.places.begin()]});
    } else if (!digits.empty() && digits.back().is_local() && digits.back().block % piece.block == 0) {
      digits.back().block = piece.block;
    } else {
      digits.push_back({piece.block});
    }
  }
  while (!digits.empty() && digits.back().is_local()) digits.pop_back();
}

int64_t Grid::tile(const State& state) const {
  const std::vector<DeviceAxis>& all = atoms(state.side);
  int64_t ways = 1;
  bool regular = true;
  for (int atom = 0; atom < std::ssize(all); ++atom) {
    if (!is_piece(state[atom])) continue;
    ways *= all[atom].count;
    regular &= pieces_[state[atom]].regular;
  }
  if (even_ || regular) return elements_ / ways;
  list_digits(state, digits_[kSource]);
  return count_held(digits_[kSource], elements_, 0);
}

int64_t Grid::largest_part(const State& a, const State& b) const {
  // The first device holds the first block of every piece, and no block is larger than the first.
  int64_t ways = 1;
  bool regular = true;
  for (int atom = 0; atom < std::ssize(atoms(b.side)); ++atom) {
    if (!is_piece(b[atom]) || occupies(a, b[atom])) continue;
    ways *= pieces_[b[atom]].count;
    regular &= pieces_[b[atom]].regular;
  }
  if (even_ || regular) return tile(a) / ways;
  list_digits(a, digits_[kSource]);
  list_digits(b, digits_[kTarget]);
  return count_shared({digits_[kSource], 0}, {digits_[kTarget], 0}, elements_);
}

AtomSet Grid::crossed(const State& a, const State& b) const {
  AtomSet crossed = 0;
  for (int atom = 0; atom < std::ssize(atoms(a.side)); ++atom) {
    // A device reads from its own copy of the source, unless all who need a tile would then read the same
    // one.
    if (a[atom] != b[atom] && (splits(a[atom]) || occupies(a, b[atom]))) crossed |= 1U << atom;
  }
  return crossed;
}

int64_t Grid::most_missing(const State& a, const State& b) const {
  if (!is_regular()) return most_missing_by_device(a, b);
  for (int atom = 0; atom < std::ssize(atoms(a.side)); ++atom) {
    // Where two atoms deal out one piece, a device whose coordinates differ keeps nothing.
    if (a[atom] != b[atom] && occupies(a, b[atom])) return tile(b);
  }
  return tile(b) - largest_part(a, b);
}

int64_t Grid::most_missing_by_device(const State& a, const State& b) const {
  const Mesh& from_mesh = end(kSource).mesh();
  const Mesh& to_mesh = end(kTarget).mesh();
  // Only some atoms can make a difference. The likeliest to leave a device with nothing vary fastest.
  std::array<DeviceAxis, kMaxAtoms> varied;
  auto first = varied.end();
  if (common_atoms_) {
    const auto irregular = [&](Place place) {
      return place == kIdle || (is_piece(place) && !pieces_[place].regular);
    };
    for (const bool contested : {true, false}) {
      for (int atom = 0; atom < std::ssize(atoms(kSource)); ++atom) {
        const bool contests = a[atom] != b[atom] && (occupies(a, b[atom]) || occupies(b, a[atom]));
        if (contests != contested || !(contests || irregular(a[atom]) || irregular(b[atom]))) continue;
        *--first = atoms(kSource)[atom];
      }
    }
  } else {
    *--first = {1, to_mesh.size()};
  }
  const std::span<const DeviceAxis> axes(first, varied.end());

  const int64_t largest = tile(b);
  list_digits(a, digits_[kSource]);
  list_digits(b, digits_[kTarget]);
  int64_t most = 0;
  for (int64_t index = group_size(axes); index-- > 0 && most < largest;) {
    const int64_t position = position_in_group(group_size(axes) - 1 - index, axes);
    const int64_t needed = even_ ? largest : count_held(digits_[kTarget], elements_, position);
    if (needed <= most) continue;
    const auto before = common_atoms_ ? position : from_mesh.position_of(to_mesh.rank_at(position));
    const int64_t kept =
        before ? count_shared({digits_[kSource], *before}, {digits_[kTarget], position}, elements_) : 0;
    most = std::max(most, needed - kept);
  }
  return most;
}

void Grid::axes_of(AtomSet set, Side side, std::vector<DeviceAxis>& axes) const {
  const std::vector<DeviceAxis>& all = atoms(side);
  axes.clear();
  for (int atom = std::ssize(all) - 1; atom >= 0; --atom) {
    if (!has(set, atom)) continue;
    if (has(set, atom + 1)) {
      axes.back() = {all[atom].stride, all[atom].count * axes.back().count};
    } else {
      axes.push_back(all[atom]);
    }
  }
}

TensorLayout Grid::layout_of(const State& state) const {
  list_digits(state, digits_[kSource]);
  const Split flat(elements_, digits_[kSource]);
  auto dims = flat.cut(end(kSource).shape());
  if (!dims) dims = flat.cut(end(kTarget).shape());
  if (!dims) dims = {flat};
  std::vector<DeviceAxis> pending;
  for (int atom = 0; atom < std::ssize(atoms(state.side)); ++atom) {
    if (state[atom] == kPending || state[atom] == kKept) pending.push_back(atoms(state.side)[atom]);
  }
  return {end(state.side).mesh(), *std::move(dims), std::move(pending), end(kSource).merge()};
}

}  // namespace shardplan
