// One rank's part in a step, for carrying a plan out on any runtime.
//
// A rank has an input buffer, which is its dense row-major tile in the step's `from` layout, and an output
// buffer for its tile in `to`. It goes through the members of its RankStep in order. Ranks that work their
// parts out separately get the same rounds, and the two ends of a message list its elements in the same
// order.
#pragma once

#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// The elements of a buffer at offset + i0 * strides[0] + i1 * strides[1] + ..., in row-major order of
// `shape`. The last stride is always 1.
struct Region {
  int64_t offset = 0;
  Shape shape;
  Shape strides;
};

// From the input to the output. The regions have the same shape.
struct Copy {
  Region from;
  Region to;
};

struct Message {
  int64_t peer = 0;             // A rank.
  std::vector<Region> regions;  // One after another.
  int64_t size = 0;             // In elements. Collectives pad ragged parts at the end, to be equal.
};

// At most one message goes each way between two ranks in a round.
struct Round {
  std::vector<Message> sends;     // By ascending peer.
  std::vector<Message> receives;  // Into the output, likewise.
  bool forwards = false;          // The sends read the output, not the input.
  bool merges = false;            // What arrives is merged into the output, by the Merge of `from`.
};

struct RankStep {
  // For a collective, the ranks that call it together, in the order of the step's axes. For a permute or an
  // exchange, this rank and its peers, ascending. Empty if the rank only copies.
  std::vector<int64_t> group;
  // Start by filling the output with the identity of the Merge of `to`.
  bool fills_identity = false;
  std::vector<Copy> copies;
  // One, except that a local step has none and an all-reduce is a ring of 2(k-1).
  std::vector<Round> rounds;
};

// A rank in neither mesh has nothing to do.
RankStep rank_step(const Step& step, int64_t rank);
// The same for many ranks, which is faster than asking for each.
std::vector<RankStep> rank_steps(const Step& step, std::span<const int64_t> ranks);

// A device's part in a step where it can read the others' inputs, so that only the receivers have work to do.
// Devices go by position here. In a step that merges, a device has just its own fetch, which it takes from
// the merged inputs of its group.
struct Pull {
  struct Fetch {
    int64_t source;
    std::vector<Copy> copies;
  };
  bool fills_identity = false;
  std::vector<Fetch> fetches;  // Its own comes first. No other is empty.
};
// The two layouts are on the same devices.
void for_each_pull(const Step& step, std::span<const int64_t> positions,
                   const std::function<void(int64_t position, const Pull& pull)>& visit);

}  // namespace shardplan
