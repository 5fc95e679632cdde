#pragma once

#include "executor/transport.h"

namespace shardplan {

// The transport between devices that are all in this process. Data is copied once, from buffer to buffer, and
// what the members of a group have in common is worked out once.
class SharedMemory : public Transport {
 public:
  explicit SharedMemory(int64_t devices) : devices_(devices) {}

  Range held() const override { return {0, devices_}; }
  int process_at(int64_t) const override { return 0; }
  void move(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
            std::span<std::byte* const> to) override;
  void swap_letters(std::span<const DeviceAxis> peers, std::span<std::vector<Letter>> letters) override;

 private:
  int64_t devices_;
};

}  // namespace shardplan
