// What can be read from a grid: the sizes of tiles, what they share, and the layout of a state.
#include <algorithm>

#include "redistribute/axes.h"
#include "redistribute/grid.h"
#include "redistribute/overlap.h"

namespace shardplan {

bool Grid::occupies(const State& a, Place place) const {
  if (!is_piece(place)) return false;
  const int16_t conflict = pieces_[place].conflict;
  return std::any_of(a.places.begin(), a.places.begin() + atom_count(a.side), [&](Place other) {
    return other == place || (conflict != 0 && is_piece(other) && pieces_[other].conflict == -conflict);
  });
}

void Grid::list_digits(const State& state, std::vector<Digit>& digits) const {
  const std::vector<DeviceAxis>& all = atoms(state.side);
  digits.clear();
  digits.reserve(order_.size());
  dealers_.assign(pieces_.size(), -1);
  std::array<uint32_t, 2> runs = {};  // Of conflicts, on each side. Each has an atom, so there are few.
  for (int atom = 0; atom < std::ssize(all); ++atom) {
    if (state[atom] == kIdle) digits.push_back({elements_, all[atom]});
    if (!is_piece(state[atom])) continue;
    dealers_[state[atom]] = static_cast<int8_t>(atom);
    const int conflict = pieces_[state[atom]].conflict;
    runs[conflict < 0] |= 1U << std::abs(conflict);
  }
  // Digits are joined where they can be, since that makes counting faster.
  for (const Place place : order_) {
    const Piece& piece = pieces_[place];
    if (piece.conflict != 0 && !has(runs[piece.conflict < 0], std::abs(piece.conflict))) continue;
    Digit digit = {piece.block};
    if (dealers_[place] >= 0) digit.axis = all[dealers_[place]];
    if (!digits.empty() && digits.back().axis.stride == digit.axis.span() &&
        (digit.is_local() ? digits.back().block % piece.block == 0
                          : digits.back().block == piece.block * piece.count)) {
      digit.axis.count *= digits.back().axis.count;
      digits.pop_back();
    }
    digits.push_back(digit);
  }
  while (!digits.empty() && digits.back().is_local()) digits.pop_back();
}

Grid::Spelling Grid::spell(const State& state) const {
  size_t index = 0;
  while (index < spelled_count_ && spelled_[index].state != state) ++index;
  if (index == spelled_.size()) spelled_.emplace_back();
  Spelled& entry = spelled_[index];
  if (index == spelled_count_) {
    ++spelled_count_;
    entry.state = state;
    list_digits(state, entry.digits);
    entry.tile = count_held(entry.digits, elements_, 0);
  }
  return {entry.digits, entry.tile};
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
  return even_ || regular ? elements_ / ways : spell(state).tile;
}

int64_t Grid::largest_part(const State& a, const State& b) const {
  int64_t ways = 1;
  bool regular = true;
  for (int atom = 0; atom < atom_count(b.side); ++atom) {
    if (!is_piece(b[atom]) || a[atom] == b[atom]) continue;
    const Piece& piece = pieces_[b[atom]];
    if (piece.conflict == 0 && occupies(a, b[atom])) continue;
    ways *= piece.count;
    regular &= piece.regular;
  }
  return regular ? tile(a) / ways : count_shared({spell(a).digits, 0}, {spell(b).digits, 0}, elements_);
}

int64_t Grid::shared(int64_t from_position, int64_t to_position) const {
  return count_shared({spell(states_[kSource]).digits, from_position},
                      {spell(states_[kTarget]).digits, to_position}, elements_);
}

AtomSet Grid::crossed(const State& a, const State& b) const {
  AtomSet crossed = 0;
  for (int atom = 0; atom < atom_count(a.side); ++atom) {
    // A device reads its own copy of the source, unless all who need a tile would then read the same one.
    if (a[atom] != b[atom] && (splits(a[atom]) || occupies(a, b[atom]))) crossed |= 1U << atom;
  }
  return crossed;
}

int64_t Grid::most_missing(const State& a, const State& b) const {
  if (!is_regular()) return most_missing_by_device(a, b);
  for (int atom = 0; atom < atom_count(a.side); ++atom) {
    // Where two atoms deal out one piece, a device whose coordinates differ keeps nothing.
    if (a[atom] != b[atom] && occupies(a, b[atom])) return tile(b);
  }
  return tile(b) - largest_part(a, b);
}

// Blocks never grow along an axis. So along most atoms the neediest device is known to be the first or the
// last. Only the others are searched, each up to the first tile that is too small to matter.
int64_t Grid::most_missing_by_device(const State& a, const State& b) const {
  const Mesh& from_mesh = end(kSource).mesh();
  const Mesh& to_mesh = end(kTarget).mesh();
  std::array<DeviceAxis, kMaxAtoms> searched;
  size_t count = 0;
  int64_t start = 0;
  const auto ragged = [&](Place place) {
    return place == kIdle || (is_piece(place) && !pieces_[place].regular);
  };
  // Sides that have atoms of their own may still agree on some.
  const std::span<const DeviceAxis> own = atoms(kSource);
  const bool may_agree = common_atoms_ || from_mesh.same_devices(to_mesh);
  for (int atom = 0; atom < atom_count(kTarget); ++atom) {
    const DeviceAxis axis = atoms(kTarget)[atom];
    const auto twin = common_atoms_ ? own.begin() + atom : std::ranges::find(own, axis);
    if (!may_agree || twin == own.end()) {
      searched[count++] = axis;
      continue;
    }
    const Place before = a[static_cast<int>(twin - own.begin())], after = b[atom];
    if (before == after) continue;
    if (occupies(a, after) || occupies(b, before) || (ragged(before) && ragged(after))) {
      searched[count++] = axis;
    } else if (ragged(before)) {
      start += axis.span() - axis.stride;
    }
  }

  const Spelling from = spell(a), to = spell(b);
  int64_t most = 0;
  // Visits a device, and those that lie beyond it along the axes from `first` on.
  const auto search = [&](const auto& self, int64_t position, size_t first) -> bool {
    const int64_t needed = even_ || position == 0 ? to.tile : count_held(to.digits, elements_, position);
    if (needed <= most) return false;
    const auto before = may_agree ? position : from_mesh.position_of(to_mesh.rank_at(position));
    const int64_t kept = before ? count_shared({from.digits, *before}, {to.digits, position}, elements_) : 0;
    most = std::max(most, needed - kept);
    for (size_t index = count; index-- > first && most < needed;) {
      const DeviceAxis axis = searched[index];
      int64_t offset = axis.stride;
      while (offset < axis.span() && self(self, position + offset, index + 1)) offset += axis.stride;
    }
    return true;
  };
  search(search, start, 0);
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
  const Split flat(elements_, spell(state).digits);
  auto dims = flat.cut(end(kSource).shape());
  if (!dims) dims = flat.cut(end(kTarget).shape());
  if (!dims) dims = {flat};
  std::vector<DeviceAxis> pending;
  for (int atom = 0; atom < atom_count(state.side); ++atom) {
    if (state[atom] == kPending || state[atom] == kKept) pending.push_back(atoms(state.side)[atom]);
  }
  return {end(state.side).mesh(), *std::move(dims), std::move(pending), end(kSource).merge()};
}

}  // namespace shardplan
