#pragma once

#include "executor/regions.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {

// The only way for data to pass between the devices of a mesh. It counts what passes. Lists have an entry for
// each device that this process holds, and every process makes the same calls.
class Transport {
 public:
  virtual ~Transport() = default;

  // The positions of this process's devices.
  virtual Range held() const = 0;
  virtual int process_at(int64_t position) const = 0;

  // Does ahead of time what a step needs only once. The step must outlive the transport.
  virtual void prepare(const Step&) {}
  // Fills the buffers `to` from the buffers `from`.
  virtual void move(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
                    std::span<std::byte* const> to) = 0;
  // Each device has a letter to each of its peers along the axes, which becomes the letter from that peer.
  virtual void swap_letters(std::span<const DeviceAxis> peers, std::span<std::vector<Letter>> letters) = 0;

  // For each call so far, the most bytes that one of this process's devices received.
  std::vector<int64_t> received;

 protected:
  // The elements that count as received by a device: parts are padded to the largest, and an all-reduce is a
  // ring.
  static int64_t traffic_of(const Step& step, int64_t largest_part, int64_t from_others);
  static int64_t bytes_in(std::span<const Letter> letters);
};

}  // namespace shardplan
