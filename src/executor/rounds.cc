#include "executor/rounds.h"

#include <algorithm>
#include <stdexcept>

namespace shardplan {
namespace {

// One simulated device, which touches no memory but its own two buffers.
struct Device {
  const Step& step;
  const Elements& elements;
  int64_t rank;
  const std::byte* input;
  std::byte* output;
  int64_t output_size;

  void start(const RankStep& part) const {
    if (part.fills_identity) elements.fill_identity(step.to.merge(), output, output_size);
    copy_regions(part.copies, elements.bytes, input, output);
  }

  void send(const Round& round, Mailbox& mailbox) const {
    for (const Message& message : round.sends) {
      Mailbox::Message bytes(message.size * elements.bytes);
      pack(message, {0, message.size}, elements.bytes, round.forwards ? output : input, bytes.data());
      mailbox.send(rank, message.peer, std::move(bytes));
    }
  }

  void receive(const Round& round, Mailbox& mailbox) const {
    for (const Message& message : round.receives) {
      const Mailbox::Message bytes = mailbox.receive(message.peer, rank);
      if (std::ssize(bytes) != message.size * elements.bytes)
        throw std::logic_error("a message has the wrong size");
      if (!round.merges) {
        unpack(message, {0, message.size}, elements.bytes, bytes.data(), output);
        continue;
      }
      for_each_row(message, {0, message.size}, [&](int64_t offset, int64_t packed, int64_t length) {
        elements.merge(step.from.merge(), bytes.data() + packed * elements.bytes,
                       output + offset * elements.bytes, length);
      });
    }
  }
};

}  // namespace

void play_rounds(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
                 std::span<std::byte* const> to, Mailbox& mailbox) {
  const std::vector<int64_t> ranks = ranks_of_both(step.from.mesh(), step.to.mesh());
  const std::vector<RankStep> parts = rank_steps(step, ranks);
  std::vector<Device> devices;
  devices.reserve(ranks.size());
  size_t rounds = 0;
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto before = step.from.mesh().position_of(ranks[i]), after = step.to.mesh().position_of(ranks[i]);
    devices.push_back({step, elements, ranks[i], before ? from[*before] : nullptr,
                       after ? to[*after] : nullptr, after ? element_count(step.to.shape_at(*after)) : 0});
    devices.back().start(parts[i]);
    rounds = std::max(rounds, parts[i].rounds.size());
  }
  for (size_t round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < devices.size(); ++i) devices[i].send(parts[i].rounds[round], mailbox);
    for (size_t i = 0; i < devices.size(); ++i) devices[i].receive(parts[i].rounds[round], mailbox);
  }
  mailbox.end_step();
}

}  // namespace shardplan
