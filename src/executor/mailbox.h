#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <utility>
#include <vector>

namespace shardplan {

// Holds the messages between ranks that take turns in one thread, and counts them.
class Mailbox {
 public:
  using Message = std::vector<std::byte>;

  // Messages between two ranks arrive in the order in which they were sent.
  void send(int64_t from, int64_t to, Message message);
  Message receive(int64_t from, int64_t to);

  // Adds to the totals the most that any one device has received, and sent, since the last step ended.
  void end_step();
  int64_t received_bytes() const { return received_bytes_; }
  int64_t sent_bytes() const { return sent_bytes_; }

 private:
  std::map<std::pair<int64_t, int64_t>, std::deque<Message>> in_flight_;
  std::map<int64_t, int64_t> received_by_;
  std::map<int64_t, int64_t> sent_by_;
  int64_t received_bytes_ = 0;
  int64_t sent_bytes_ = 0;
};

}  // namespace shardplan
