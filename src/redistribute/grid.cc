// How a grid is cut. grid_measure.cc has what can be read from it.
#include "redistribute/grid.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <numeric>

namespace shardplan {
namespace {

constexpr std::array kSides = {kSource, kTarget};

int64_t smallest_prime_in(int64_t number) {
  if (number % 2 == 0) return 2;
  for (int64_t prime = 3; prime * prime <= number; prime += 2) {
    if (number % prime == 0) return prime;
  }
  return number;
}

// Axes are always cut into primes this way, with the smallest as the minor one.
void append_atoms(DeviceAxis axis, std::vector<DeviceAxis>& atoms) {
  while (axis.count > 1) {
    const int64_t prime = smallest_prime_in(axis.count);
    atoms.push_back({axis.stride, prime});
    axis = {axis.stride * prime, axis.count / prime};
  }
}

// The smallest block made of whole blocks of both digits. If there is none within them, the larger of theirs.
int64_t common_block(const Digit& a, const Digit& b) {
  if (a.block < b.block) return common_block(b, a);
  if (a.block == b.block || a.block % b.block == 0) return a.block;
  const int64_t factor = b.block / std::gcd(a.block, b.block);
  return factor < a.axis.count ? a.block * factor : a.block;
}

// The part of a digit that counts blocks of a larger size. Its count is 0 if there is no such part.
DeviceAxis major_part(const Digit& digit, int64_t block) {
  if (block == digit.block) return digit.axis;
  const int64_t minor = block / digit.block;
  if (minor * digit.block != block || (!digit.is_local() && digit.axis.count % minor != 0)) return {0, 0};
  return {digit.axis.stride * minor, ceil_div(digit.axis.count, minor)};
}

// Takes that part off the first digit.
void drop_down_to(std::span<Digit>& digits, int64_t block) {
  if (block == digits[0].block) {
    digits = digits.subspan(1);
  } else {
    digits[0].axis.count = block / digits[0].block;
  }
}

void append_boundaries(std::span<const DeviceAxis> axes, std::vector<int64_t>& boundaries) {
  for (const DeviceAxis& axis : axes) boundaries.insert(boundaries.end(), {axis.stride, axis.span()});
}

// Sorts the boundaries, and says whether they are those of one device matrix.
bool sort_and_nest(std::vector<int64_t>& boundaries) {
  std::ranges::sort(boundaries);
  boundaries.erase(std::unique(boundaries.begin(), boundaries.end()), boundaries.end());
  return std::ranges::adjacent_find(boundaries, [](int64_t a, int64_t b) { return b % a != 0; }) ==
         boundaries.end();
}

}  // namespace

void Grid::reset(const StepChain& source, const StepChain& target) {
  constexpr size_t kUsualPieces = 48;
  chains_ = {&source, &target};
  elements_ = source.elements;
  even_ = source.even && target.even;
  empty_tiles_ = !source.idle.empty() || !target.idle.empty();
  conflicts_ = 0;
  pieces_.clear();
  pieces_.reserve(kUsualPieces);
  order_.clear();
  order_.reserve(kUsualPieces);
  spares_.clear();
  spelled_count_ = 0;
  cut_index();
  cut_devices();
  if (!even_ || has_conflict()) mark_irregular_pieces();
  place_atoms(kSource);
  place_atoms(kTarget);

  if (!end(kTarget).pending().empty()) keep_common_reduction();
}

void Grid::keep_common_reduction() {
  if (end(kSource).merge() != end(kTarget).merge() || !end(kSource).mesh().same_devices(end(kTarget).mesh()))
    return;
  if (common_atoms_) {
    for (int atom = 0; atom < kMaxAtoms; ++atom) {
      if (states_[kSource][atom] == kPending && states_[kTarget][atom] == kPending) {
        states_[kSource][atom] = states_[kTarget][atom] = kKept;
      }
    }
  } else if (end(kSource).pending() == end(kTarget).pending()) {
    for (State& state : states_) std::ranges::replace(state.places, kPending, kKept);
  }
}

Place Grid::add_piece(const Piece& piece) {
  pieces_.push_back(piece);
  return static_cast<Place>(piece_count() - 1);
}

// Walks down both chains, taking off the major part that their first digits have in common.
void Grid::cut_index() {
  for (const Side side : kSides) uncut_[side] = chains_[side]->digits;
  std::array<std::span<Digit>, 2> rest = {uncut_[kSource], uncut_[kTarget]};
  while (!rest[kSource].empty()) {
    const int64_t block = common_block(rest[kSource][0], rest[kTarget][0]);
    const DeviceAxis from = major_part(rest[kSource][0], block), to = major_part(rest[kTarget][0], block);
    if (from.count < 2 || to.count < 2 || (from.stride != 0 && to.stride != 0 && from.count != to.count)) {
      cut_conflict(rest);
      continue;
    }
    order_.push_back(add_piece({block, std::max(from.count, to.count), {from.stride, to.stride}}));
    for (const Side side : kSides) drop_down_to(rest[side], block);
  }
}

// A conflict reaches down to the largest block that divides all its blocks, and at which both sides can be
// cut.
void Grid::cut_conflict(std::array<std::span<Digit>, 2>& rest) {
  int64_t floor = std::gcd(rest[kSource][0].block, rest[kTarget][0].block);
  for (int64_t before = 0; floor != before;) {
    before = floor;
    for (const Side side : kSides) {
      for (const Digit& digit : rest[side]) {
        if (digit.block >= floor || major_part(digit, floor).count == 0) floor = std::gcd(floor, digit.block);
        if (digit.block <= floor) break;
      }
    }
  }
  // A side that holds the whole stretch fits any cut of it, so there is no conflict after all.
  const auto splits_it = [&](Side side) {
    const auto last =
        std::ranges::find_if(rest[side], [&](const Digit& digit) { return digit.block <= floor; });
    return !std::all_of(rest[side].begin(), last + 1, std::mem_fn(&Digit::is_local));
  };
  const bool real = splits_it(kSource) && splits_it(kTarget);
  const Side splitter = splits_it(kSource) ? kSource : kTarget;
  if (real) ++conflicts_;
  for (const Side side : kSides) {
    for (int64_t block = 0; block != floor;) {
      block = std::max(rest[side][0].block, floor);
      const DeviceAxis axis = major_part(rest[side][0], block);
      Piece piece = {block, axis.count};
      if (real) piece.conflict = static_cast<int16_t>(side == kSource ? conflicts_ : -conflicts_);
      piece.stride[side] = axis.stride;
      if (real || side == splitter) order_.push_back(add_piece(piece));
      drop_down_to(rest[side], block);
    }
  }
  // For the states that use neither run.
  if (real) order_.push_back(add_piece({floor, 1}));
}

Place Grid::cut_piece(Place place, int64_t minor_count) {
  Piece major = pieces_[place];
  pieces_[place].count = minor_count;
  major.count = ceil_div(major.count, minor_count);
  major.block *= minor_count;
  for (int64_t& stride : major.stride) stride *= minor_count;
  const Place added = add_piece(major);
  order_.insert(std::ranges::find(order_, place), added);
  return added;
}

// Cuts each piece where either side has a boundary inside its axis. That makes a new boundary on the other
// side.
bool Grid::cut_at_boundaries(bool with_named_axes) {
  for (;;) {
    const size_t known = pieces_.size();
    boundaries_.clear();
    for (const Side side : kSides) list_boundaries(side, with_named_axes);
    if (!sort_and_nest(boundaries_)) return false;
    for (Place place = 0; place < piece_count() && known == pieces_.size(); ++place) {
      for (const int64_t stride : pieces_[place].stride) {
        const auto next = std::ranges::upper_bound(boundaries_, stride);
        if (stride == 0 || *next == stride * pieces_[place].count) continue;
        cut_piece(place, *next / stride);
        break;
      }
    }
    if (known == pieces_.size()) return true;
  }
}

void Grid::list_boundaries(Side side, bool with_named_axes) {
  boundaries_.insert(boundaries_.end(), {1, end(side).mesh().size()});
  append_boundaries(end(side).pending(), boundaries_);
  append_boundaries(chains_[side]->idle, boundaries_);
  if (with_named_axes) append_boundaries(end(side).mesh().device_axes(), boundaries_);
  for (const Piece& piece : pieces_) {
    if (piece.split_in(side))
      boundaries_.insert(boundaries_.end(), {piece.stride[side], piece.stride[side] * piece.count});
  }
}

// Atoms that respect the named axes make better layouts, but any will do.
bool Grid::cut_common_atoms() {
  if (std::has_single_bit(static_cast<uint64_t>(end(kSource).mesh().size()))) {
    // There is only one way to cut a power of two.
    boundaries_.assign({1, end(kSource).mesh().size()});
    return true;
  }
  const auto uncut = std::pair(pieces_, order_);
  return std::ranges::any_of(std::array{true, false}, [&](bool with_named_axes) {
    if (cut_at_boundaries(with_named_axes)) return true;
    std::tie(pieces_, order_) = uncut;
    return false;
  });
}

void Grid::cut_devices() {
  common_atoms_ = end(kSource).mesh().same_devices(end(kTarget).mesh()) && cut_common_atoms();
  for (const Side side : std::span(kSides).first(common_atoms_ ? 1 : 2)) {
    if (!common_atoms_) {
      boundaries_.clear();
      list_boundaries(side, false);
      sort_and_nest(boundaries_);
    }
    atoms_[side].clear();
    atoms_[side].reserve(kMaxAtoms);
    for (size_t i = 1; i < boundaries_.size(); ++i) {
      append_atoms({boundaries_[i - 1], boundaries_[i] / boundaries_[i - 1]}, atoms_[side]);
    }
  }
  for (Place place = 0; place < piece_count(); ++place) {
    const Piece& piece = pieces_[place];
    if (!piece.split_in(kSource) && !piece.split_in(kTarget)) continue;
    const int64_t prime = smallest_prime_in(piece.count);
    if (prime < piece.count) cut_piece(place, prime);
  }
}

bool Grid::is_ambiguous() const {
  return empty_tiles_ && !std::has_single_bit(static_cast<uint64_t>(end(kSource).mesh().size()));
}

void Grid::mark_irregular_pieces() {
  int64_t outer = elements_;
  int64_t grain = elements_;  // Divides the size of every block, clipped or not, that the pieces so far make.
  int64_t conflict = 0, conflict_outer = 0;
  for (const Place place : order_) {
    Piece& piece = pieces_[place];
    piece.regular = piece.conflict == 0 && grain == outer && outer % piece.block == 0 &&
                    outer / piece.block == piece.count;
    // Each run of a conflict starts from the same block.
    if (piece.conflict < 0 && conflict > 0) outer = conflict_outer;
    if (piece.conflict > 0 && conflict <= 0) conflict_outer = outer;
    conflict = piece.conflict;
    empty_tiles_ |= ceil_div(outer, piece.block) < piece.count;
    outer = piece.block;
    grain = piece.regular ? outer : std::gcd(grain, outer);
  }
}

void Grid::place_atoms(Side side) {
  State& state = states_[side];
  state.side = common_atoms_ ? kSource : side;
  state.places.fill(kCopy);
  const std::vector<DeviceAxis>& all = atoms(side);
  atom_counts_[side] = static_cast<int>(all.size());
  const auto place_within = [&](std::span<const DeviceAxis> axes, Place place) {
    for (const DeviceAxis& axis : axes) {
      for (int atom = 0; atom < std::ssize(all); ++atom) {
        if (all[atom].stride >= axis.stride && all[atom].stride < axis.span()) state[atom] = place;
      }
    }
  };
  place_within(end(side).pending(), kPending);
  place_within(chains_[side]->idle, kIdle);
  for (Place place = 0; place < piece_count(); ++place) {
    if (!pieces_[place].split_in(side)) continue;
    state[std::ranges::find(all, pieces_[place].stride[side], &DeviceAxis::stride) - all.begin()] = place;
  }
}

Place Grid::spare(int64_t count, int n) {
  for (const Place place : spares_) {
    if (pieces_[place].count == count && n-- == 0) return place;
  }
  // The outermost piece that divides evenly, or else the one that wastes least.
  Place best = kIdle;
  double least_waste = 2;
  for (const Place place : order_) {
    const Piece& piece = pieces_[place];
    if (piece.split_in(kSource) || piece.split_in(kTarget) || piece.conflict != 0 || piece.count == 1)
      continue;
    if (std::ranges::find(spares_, place) != spares_.end()) continue;
    const int64_t over = piece.count % count;
    const double waste = over == 0 ? 0 : 1 - piece.count / (static_cast<double>(piece.count - over) + count);
    if (waste < least_waste) std::tie(best, least_waste) = std::pair(place, waste);
    if (waste == 0) break;
  }
  if (best == kIdle) {
    even_ = false;
    empty_tiles_ = true;
    return kIdle;
  }
  const Place cut = cut_piece(best, ceil_div(pieces_[best].count, count));
  pieces_[cut].count = count;
  if (least_waste > 0) {
    even_ = false;
    mark_irregular_pieces();
  }
  spares_.push_back(cut);
  return cut;
}

}  // namespace shardplan
