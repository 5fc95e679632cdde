#include "executor/check_redistribution.h"

#include <algorithm>
#include <cstring>

#include "common/fail.h"
#include "executor/machine_memory.h"
#include "executor/rounds.h"

namespace shardplan {
namespace {

// Whatever the reduction is called, it is run as a sum that wraps, so a part lost or counted twice shows.
// Each kind has its own identity, so a mix-up of kinds shows too.
using Token = uint64_t;
using Buffers = std::vector<std::vector<Token>>;

Token identity_of(Merge merge) { return static_cast<Token>(merge); }
Token merged(Merge merge, Token a, Token b) { return a + b - identity_of(merge); }

// Unrelated numbers, half of them negative when read as signed.
Token scrambled(Token value) {
  value = (value + 1) * 0x9E3779B97F4A7C15;
  return (value ^ value >> 31) * 0xD6E8FEB86659FD93;
}

// Part `n` of the `parts` that merge to the value of an element. Each is the difference of two running
// totals.
Token part_of(int64_t element, int64_t n, int64_t parts, Merge merge) {
  const auto total = [&](int64_t i) { return i == 0 ? 0 : scrambled(scrambled(element) + parts - i); };
  return total(n + 1) - total(n) + (n == 0 ? 0 : identity_of(merge));
}

// The row-major index of each element in a position's buffer.
std::vector<int64_t> elements_at(const TensorLayout& layout, int64_t position) {
  std::vector<int64_t> elements = {0};
  if (element_count(layout.shape_at(position)) == 0) return {};
  for (const Split& dim : layout.dims()) {
    const std::vector<Range> ranges = dim.ranges(position);
    std::vector<int64_t> longer;
    longer.reserve(elements.size() * dim.local_extent(position));
    for (const int64_t outer : elements) {
      for (const Range& range : ranges) {
        for (int64_t i = range.begin; i < range.end; ++i) longer.push_back(outer * dim.extent() + i);
      }
    }
    elements = std::move(longer);
  }
  return elements;
}

Buffers scatter(const TensorLayout& layout) {
  Buffers buffers(layout.mesh().size());
  for (int64_t position = 0; position < layout.mesh().size(); ++position) {
    const std::vector<int64_t> group = group_of(position, layout.pending());
    const int64_t n = std::ranges::find(group, position) - group.begin();
    const std::vector<int64_t> elements = elements_at(layout, position);
    buffers[position].reserve(elements.size());
    for (const int64_t element : elements) {
      buffers[position].push_back(part_of(element, n, std::ssize(group), layout.merge()));
    }
  }
  return buffers;
}

Buffers run(const Step& step, const Buffers& input, Mailbox& mailbox) {
  const Elements values = {sizeof(Token),
                           [](Merge merge, const std::byte* from, std::byte* into, int64_t count) {
                             auto* totals = reinterpret_cast<Token*>(into);
                             for (int64_t i = 0; i < count; ++i) {
                               Token part = 0;
                               std::memcpy(&part, from + i * sizeof(Token), sizeof(Token));
                               totals[i] = merged(merge, totals[i], part);
                             }
                           },
                           [](Merge merge, std::byte* into, int64_t count) {
                             std::fill_n(reinterpret_cast<Token*>(into), count, identity_of(merge));
                           }};
  Buffers output(step.to.mesh().size());
  std::vector<const std::byte*> from(input.size());
  std::vector<std::byte*> to(output.size());
  for (size_t position = 0; position < input.size(); ++position) {
    from[position] = reinterpret_cast<const std::byte*>(input[position].data());
  }
  for (size_t position = 0; position < output.size(); ++position) {
    output[position].resize(element_count(step.to.shape_at(position)), ~Token{0});
    to[position] = reinterpret_cast<std::byte*>(output[position].data());
  }
  play_rounds(step, values, from, to, mailbox);
  return output;
}

void require_values(const TensorLayout& layout, const Buffers& buffers) {
  for (int64_t position = 0; position < layout.mesh().size(); ++position) {
    const std::vector<int64_t> group = group_of(position, layout.pending());
    if (position != group[0]) continue;
    const std::vector<int64_t> elements = elements_at(layout, position);
    for (size_t i = 0; i < elements.size(); ++i) {
      Token value = identity_of(layout.merge());
      for (const int64_t member : group) value = merged(layout.merge(), value, buffers[member][i]);
      if (value == part_of(elements[i], 0, 1, layout.merge())) continue;
      throw Failure(fmt::format("rank {} ends with a wrong value for element {}",
                                layout.mesh().rank_at(position), elements[i]));
    }
  }
}

void require_room(const TensorLayout& from, const Redistribution& plan) {
  const auto bytes_in = [](const TensorLayout& layout) {
    return static_cast<double>(layout.tile_size()) * (layout.mesh().size() + 2) * sizeof(Token);
  };
  double needed = bytes_in(from);
  for (const Step& step : plan.steps) {
    constexpr double kBytesPerMessage = 1000;
    const double peers = step.kind == StepKind::kPermute ? 1 : std::min(step.group, step.received);
    const bool equal_parts = step.kind != StepKind::kPermute && step.kind != StepKind::kExchange;
    const double per_device = static_cast<double>(step.received) * sizeof(Token) +
                              (equal_parts ? step.group : peers) * kBytesPerMessage;
    needed = std::max(needed, bytes_in(step.from) + bytes_in(step.to) + per_device * step.to.mesh().size());
  }
  // Asking the system takes longer than so small a check.
  if (needed < 0x1p20) return;
  const double available = static_cast<double>(available_memory()) / 2;
  if (needed > available) {
    fail(
        "simulating this plan takes about {:.1f} GiB, over half of this machine's available memory; try a "
        "smaller shape or mesh",
        needed / 0x1p30);
  }
}

void require_count(std::string_view what, int64_t counted, int64_t planned) {
  if (counted != planned)
    throw Failure(fmt::format("the plan says {} {}, but the run counted {}", what, planned, counted));
}

}  // namespace

void check_redistribution(const TensorLayout& from, const TensorLayout& to, const Redistribution& plan) {
  require_room(from, plan);
  Buffers buffers = scatter(from);
  const auto largest_buffer = [&] {
    return std::ssize(*std::ranges::max_element(buffers, {}, &std::vector<Token>::size));
  };
  int64_t peak = largest_buffer();
  Mailbox mailbox;
  const TensorLayout* now = &from;
  for (const Step& step : plan.steps) {
    if (!(step.from == *now)) throw Failure("a step does not start where the one before it ended");
    buffers = run(step, buffers, mailbox);
    peak = std::max(peak, largest_buffer());
    now = &step.to;
  }
  if (!(*now == to)) throw Failure("the plan does not end in the target layout");
  require_values(to, buffers);
  constexpr int64_t kBytes = sizeof(Token);
  require_count("received", mailbox.received_bytes() / kBytes, plan.received);
  require_count("sent", mailbox.sent_bytes() / kBytes, plan.sent);
  require_count("peak", peak, plan.peak);
}

}  // namespace shardplan
