#pragma once

#include "redistribute/grid.h"

namespace shardplan {

// Which of a tile's holders serves a receiver, in an exchange or a permute.
//
// A receiver that holds the tile serves itself. Any other reads its own copy of the source where that is
// fair, and is otherwise dealt a copy by its coordinates, so that those who need one tile go round its
// holders. With even splits that nest, no device then sends more than the busiest receives.
class Senders {
 public:
  // The grid's two ends must outlive this.
  explicit Senders(const Grid& grid);

  // A receiver's choice, which is the same for every tile. Tiles are named by their first holder.
  struct Choice {
    int64_t copy;      // Added to a tile, this gives the position of its sender.
    int64_t own_tile;  // Or -1, for a receiver outside the source's mesh.
  };
  Choice choice_of(int64_t to_position) const;
  // The tile that a position of the source holds.
  int64_t tile_at(int64_t from_position) const;

  // The most elements that any device sends in an exchange. Takes the grid that this was made from.
  int64_t most_sent(const Grid& grid) const;

 private:
  const Mesh& from_mesh_;
  const Mesh& to_mesh_;
  std::vector<DeviceAxis> split_;
  std::vector<DeviceAxis> own_;     // Of the source: the sender has the receiver's coordinates.
  std::vector<DeviceAxis> dealt_;   // Of the source: the sender's coordinates are dealt.
  std::vector<DeviceAxis> ticket_;  // Of the target: they number the receivers.
  AtomSet deciding_ = 0;            // The target's atoms on which the copy depends.
};

}  // namespace shardplan
