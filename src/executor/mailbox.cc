#include "executor/mailbox.h"

#include <algorithm>
#include <stdexcept>

namespace shardplan {
namespace {

int64_t take_largest(std::map<int64_t, int64_t>& counts) {
  int64_t largest = 0;
  for (const auto& [rank, count] : counts) largest = std::max(largest, count);
  counts.clear();
  return largest;
}

}  // namespace

void Mailbox::send(int64_t from, int64_t to, Message message) {
  if (from == to) throw std::logic_error("a device sent a message to itself");
  sent_by_[from] += std::ssize(message);
  in_flight_[{from, to}].push_back(std::move(message));
}

Mailbox::Message Mailbox::receive(int64_t from, int64_t to) {
  const auto queue = in_flight_.find({from, to});
  if (queue == in_flight_.end()) throw std::logic_error("a device waits for a message that was never sent");
  Message message = std::move(queue->second.front());
  queue->second.pop_front();
  if (queue->second.empty()) in_flight_.erase(queue);
  received_by_[to] += std::ssize(message);
  return message;
}

void Mailbox::end_step() {
  if (!in_flight_.empty()) throw std::logic_error("a step ended with a message undelivered");
  received_bytes_ += take_largest(received_by_);
  sent_bytes_ += take_largest(sent_by_);
}

}  // namespace shardplan
