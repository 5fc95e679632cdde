// A program as pieces that may slide past each other.
//
// A sweep walks through the pieces in either direction, carries some of them along, and sets them down later.
// Whatever it is told, it sets a piece down before any that depends on it, so every order that results is
// valid. Sweeping backwards starts redistributions early, sweeping forwards waits for them late, and pieces
// that are set down together make a bucket.
#pragma once

#include "shardplan/program/program.h"

namespace shardplan {

struct Piece {
  enum Kind : uint8_t {
    kFixed,
    kBarrier,   // The end of a microbatch, which nothing passes.
    kSide,      // Light work on weights, gradients or addends, which goes along with their redistributions.
    kTransfer,  // A redistribution, or a bucket of them.
    kWait,      // For the transfer before it, whose inputs it holds on to.
  };
  Kind kind;
  std::vector<int> instructions;
  double seconds = 0;
  int length = 1;  // The steps of one redistribution.
};

enum class Direction : uint8_t { kForwards, kBackwards };

// Which pieces each one must follow, and precede.
class Dependencies {
 public:
  Dependencies(const Program& program, const std::vector<Piece>& pieces);

  // Those that a sweep must set down before this one.
  std::span<const int> blockers(int piece, Direction direction) const {
    const Lists& lists = direction == Direction::kForwards ? earlier_ : later_;
    return {lists.items.data() + lists.starts[piece], lists.items.data() + lists.starts[piece + 1]};
  }

 private:
  struct Lists {
    std::vector<int> starts;
    std::vector<int> items;
  };
  Lists earlier_;
  Lists later_;
};

class Sweep {
 public:
  Sweep(const std::vector<Piece>& pieces, const Dependencies& dependencies, Direction direction);

  void carry(int piece, int64_t bytes = 0);
  // Has two carried pieces be set down together.
  void tie(int piece, int companion) { std::swap(companions_[piece], companions_[companion]); }
  // Leaves a piece where it is, unless it is side work that a carried one holds up.
  void pass(int piece);
  // Sets down whatever holds this piece up.
  void unblock(int piece);
  // With its companions. Does nothing to a piece that is not carried.
  void set_down(int piece);
  bool carries(int piece) const { return states_[piece] == kCarried; }
  // The bytes of all that it carries.
  int64_t load() const { return load_; }
  // The pieces in their new order, from first to last.
  std::vector<int> finish();

 private:
  enum State : uint8_t { kAhead, kCarried, kDown };

  bool is_blocked(int piece) const;
  void set_all_down();

  const std::vector<Piece>& pieces_;
  const Dependencies& dependencies_;
  Direction direction_;
  std::vector<State> states_;
  std::vector<int> companions_;  // Each leads to the next, in a ring.
  std::vector<int64_t> bytes_;
  int64_t load_ = 0;
  std::vector<int> taken_;
  std::vector<int> order_;
};

}  // namespace shardplan
