#include "executor/steps.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "shardplan/redistribute/rank_step.h"

namespace shardplan {
namespace {

// Calls visit(offset in a, offset in b, length) on each contiguous row of two regions of one shape.
template <class Visit>
void for_each_row(const Region& a, const Region& b, const Visit& visit, size_t dim = 0, int64_t a_offset = 0,
                  int64_t b_offset = 0) {
  if (dim + 1 == a.shape.size()) return visit(a.offset + a_offset, b.offset + b_offset, a.shape[dim]);
  for (int64_t i = 0; i < a.shape[dim]; ++i) {
    for_each_row(a, b, visit, dim + 1, a_offset + i * a.strides[dim], b_offset + i * b.strides[dim]);
  }
}

// Calls visit(offset in the buffer, offset in the message, length) on each contiguous row.
template <class Visit>
void for_each_row(const Message& message, const Visit& visit) {
  int64_t packed = 0;
  for (const Region& region : message.regions) {
    for_each_row(region, region, [&](int64_t offset, int64_t, int64_t length) {
      visit(offset, packed, length);
      packed += length;
    });
  }
}

// One simulated device, which touches no memory but its own two buffers.
struct Device {
  const Step& step;
  const Elements& elements;
  int64_t rank;
  const std::byte* input;
  std::byte* output;
  int64_t output_size;

  void copy(const std::byte* from, int64_t from_offset, std::byte* to, int64_t to_offset,
            int64_t length) const {
    std::memcpy(to + to_offset * elements.bytes, from + from_offset * elements.bytes,
                length * elements.bytes);
  }

  void start(const RankStep& part) const {
    if (part.fills_identity) elements.fill_identity(step.to.merge(), output, output_size);
    for (const Copy& local : part.copies) {
      for_each_row(local.from, local.to,
                   [&](int64_t from, int64_t to, int64_t length) { copy(input, from, output, to, length); });
    }
  }

  void send(const Round& round, Transport& transport) const {
    for (const Message& message : round.sends) {
      Transport::Message bytes(message.size * elements.bytes);
      for_each_row(message, [&](int64_t offset, int64_t packed, int64_t length) {
        copy(round.forwards ? output : input, offset, bytes.data(), packed, length);
      });
      transport.send(rank, message.peer, std::move(bytes));
    }
  }

  void receive(const Round& round, Transport& transport) const {
    for (const Message& message : round.receives) {
      const Transport::Message bytes = transport.receive(message.peer, rank);
      if (std::ssize(bytes) != message.size * elements.bytes)
        throw std::logic_error("a message has the wrong size");
      for_each_row(message, [&](int64_t offset, int64_t packed, int64_t length) {
        if (!round.merges) return copy(bytes.data(), packed, output, offset, length);
        elements.merge(step.from.merge(), bytes.data() + packed * elements.bytes,
                       output + offset * elements.bytes, length);
      });
    }
  }
};

}  // namespace

void run_step(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
              std::span<std::byte* const> to, Transport& transport) {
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
    for (size_t i = 0; i < devices.size(); ++i) devices[i].send(parts[i].rounds[round], transport);
    for (size_t i = 0; i < devices.size(); ++i) devices[i].receive(parts[i].rounds[round], transport);
  }
  transport.end_step();
}

}  // namespace shardplan
