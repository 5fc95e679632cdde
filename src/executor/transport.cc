#include "executor/transport.h"

#include "redistribute/cost.h"

namespace shardplan {

int64_t Transport::traffic_of(const Step& step, int64_t largest_part, int64_t from_others) {
  if (step.kind == StepKind::kPermute) return from_others > 0 ? step.from.tile_size() : 0;
  if (step.kind == StepKind::kExchange || !communicates(step.kind)) return from_others;
  return collective_received(step.kind, step.group, largest_part);
}

int64_t Transport::bytes_in(std::span<const Letter> letters) {
  int64_t bytes = 0;
  for (const Letter& letter : letters) bytes += std::ssize(letter.bytes);
  return bytes;
}

}  // namespace shardplan
