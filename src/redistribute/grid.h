// Two layouts of one tensor, cut finely enough to compare them and to name the layouts between them.
//
// The devices are cut into *atoms*: axes of prime size. The row-major index of an element is cut into
// *pieces*: digits that each layout either leaves local or deals to one atom. A layout is then a State, which
// gives each atom a place, and a collective is a change of places:
//
//   slice           copy    -> piece        all-gather   piece   -> copy
//   reduce-scatter  pending -> piece        all-reduce   pending -> copy
//   all-to-all      piece   -> a piece that was local
//   permute         any change that leaves the same pieces split
//
// Two things can stand in the way. Blocks of 6 and blocks of 4 have no common pieces: such a stretch of the
// index is a *conflict*, with one run of pieces for each layout, and a state can use one run or the other.
// Likewise meshes of 2x3 and 3x2 devices have no common atoms: each side then has its own, and only a permute
// or an exchange leads from one side to the other.
#pragma once

#include <array>

#include "redistribute/chain.h"

namespace shardplan {

// A piece's number, or one of the constants below.
using Place = int16_t;
inline constexpr Place kCopy = -1;
inline constexpr Place kPending = -2;
inline constexpr Place kKept = -3;  // Pending from first to last.
inline constexpr Place kIdle = -4;  // Only coordinate 0 holds anything.
constexpr bool is_piece(Place place) { return place >= 0; }
constexpr bool splits(Place place) { return is_piece(place) || place == kIdle; }

inline constexpr int kMaxAtoms = 20;
static_assert(int64_t{1} << kMaxAtoms == Mesh::kMaxDevices);
using AtomSet = uint32_t;
constexpr bool has(AtomSet atoms, int atom) { return (atoms >> atom & 1) != 0; }

enum Side : uint8_t { kSource, kTarget };

struct State {
  std::array<Place, kMaxAtoms> places;
  Side side;  // Whose atoms these are. Always kSource if they are common.

  Place& operator[](int atom) { return places[atom]; }
  Place operator[](int atom) const { return places[atom]; }
  bool operator==(const State&) const = default;
};

class Grid {
 public:
  struct Piece {
    int64_t block;
    int64_t count;
    std::array<int64_t, 2> stride;  // Of the devices that split it on each side, or 0.
    int16_t conflict = 0;           // Conflict n has the source's run as n, and the target's as -n.
    bool regular = true;            // No block is clipped here, whatever the digits above say.

    bool split_in(Side side) const { return stride[side] != 0; }
  };

  // The chains must outlive their use here, and have at least one element. A grid reuses its memory.
  void reset(const StepChain& source, const StepChain& target);

  const TensorLayout& end(Side side) const { return *chains_[side]->layout; }
  const State& state(Side side) const { return states_[side]; }
  const std::vector<DeviceAxis>& atoms(Side side) const { return atoms_[common_atoms_ ? kSource : side]; }
  int atom_count(Side side) const { return atom_counts_[side]; }
  const Piece& piece(Place place) const { return pieces_[place]; }
  bool common_atoms() const { return common_atoms_; }
  bool has_conflict() const { return conflicts_ > 0; }
  // Even splits of common pieces over common atoms, for which every figure has a closed form.
  bool is_regular() const { return even_ && common_atoms_ && !has_conflict(); }
  // Whether a grid of two of these states might have other atoms, and so price a step between them
  // differently. A layout does not record whether a ragged axis of 6 was 2x3 or 3x2.
  bool is_ambiguous() const;
  // Whether every step between two states costs here what it does between their layouts.
  bool prices_exactly() const {
    return common_atoms_ && !is_ambiguous() && !(has_conflict() && empty_tiles_);
  }

  // The n-th piece of `count` blocks that both layouts leave local, cut on demand. kIdle if there is no room.
  Place spare(int64_t count, int n);

  // The largest buffer.
  int64_t tile(const State& state) const;
  // What the first device keeps from `a` to `b`. Without conflicts, no two tiles share more.
  int64_t largest_part(const State& a, const State& b) const;
  // The most elements that any device holds in `b` and not in `a`.
  int64_t most_missing(const State& a, const State& b) const;
  // What a position of the source has of what one of the target needs.
  int64_t shared(int64_t from_position, int64_t to_position) const;
  // Whether `a` cannot leave `place` local, since it splits that piece or one in conflict with it.
  bool occupies(const State& a, Place place) const;
  // The common atoms along which an exchange from `a` to `b` sends anything.
  AtomSet crossed(const State& a, const State& b) const;

  // Joined where adjacent, major first.
  void axes_of(AtomSet atoms, Side side, std::vector<DeviceAxis>& axes) const;
  // In the shape of one end if possible, and otherwise flat.
  TensorLayout layout_of(const State& state) const;

 private:
  void cut_index();
  void cut_conflict(std::array<std::span<Digit>, 2>& rest);
  void cut_devices();
  bool cut_common_atoms();
  bool cut_at_boundaries(bool with_named_axes);
  void list_boundaries(Side side, bool with_named_axes);
  void mark_irregular_pieces();
  void place_atoms(Side side);
  // Leaves `place` as the minor blocks of a piece, and returns the major part.
  Place cut_piece(Place place, int64_t minor_count);
  Place piece_count() const { return static_cast<Place>(pieces_.size()); }
  Place add_piece(const Piece& piece);
  void keep_common_reduction();

  // A state spelled out, for what has no closed form. Valid until the next reset.
  struct Spelling {
    std::span<const Digit> digits;
    int64_t tile;
  };
  Spelling spell(const State& state) const;
  void list_digits(const State& state, std::vector<Digit>& digits) const;
  int64_t most_missing_by_device(const State& a, const State& b) const;

  std::array<const StepChain*, 2> chains_ = {};
  int64_t elements_ = 0;
  bool even_ = true;
  bool common_atoms_ = true;
  bool empty_tiles_ = false;
  int16_t conflicts_ = 0;
  std::vector<Piece> pieces_;
  std::vector<Place> order_;  // Major first.
  std::vector<Place> spares_;
  std::array<std::vector<DeviceAxis>, 2> atoms_;  // Minor first.
  std::array<int, 2> atom_counts_ = {};
  std::array<State, 2> states_ = {};
  // The routes through one grid share many states. Entries beyond the count keep their memory for later.
  struct Spelled {
    State state;
    std::vector<Digit> digits;
    int64_t tile;
  };
  mutable std::vector<Spelled> spelled_;
  mutable size_t spelled_count_ = 0;
  // Scratch.
  std::vector<int64_t> boundaries_;
  std::array<std::vector<Digit>, 2> uncut_;
  mutable std::vector<int8_t> dealers_;  // The atom on each piece.
};

// One pair of layouts, which must outlive it, on a grid of their own.
struct Comparison {
  Comparison(const TensorLayout& from, const TensorLayout& to)
      : source(from, from.shape() == to.shape()), target(to, from.shape() == to.shape()) {
    grid.reset(source, target);
  }
  Comparison(const Comparison&) = delete;

  int64_t most_missing() const { return grid.most_missing(grid.state(kSource), grid.state(kTarget)); }

  StepChain source;
  StepChain target;
  Grid grid;
};

}  // namespace shardplan
