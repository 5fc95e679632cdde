#include "program/lineup.h"

#include <algorithm>
#include <numeric>

namespace shardplan {

Dependencies::Dependencies(const Program& program, const std::vector<Piece>& pieces) {
  // By buffer: the piece that starts to write it, the one after which it is there, and its latest reader.
  std::vector<int> writers(program.buffers.size(), -1), finishers = writers, last_reads = writers;
  std::vector<std::pair<int, int>> reads;  // A piece, and the read of that buffer before it.
  earlier_.starts.reserve(pieces.size() + 1);
  for (int index = 0; index < std::ssize(pieces); ++index) {
    earlier_.starts.push_back(static_cast<int>(earlier_.items.size()));
    const auto follow = [&](int other) {
      if (other >= 0 && other != index) earlier_.items.push_back(other);
    };
    const Piece::Kind kind = pieces[index].kind;
    if (kind == Piece::kWait) follow(index - 1);
    for (const int at : pieces[kind == Piece::kWait ? index - 1 : index].instructions) {
      const Instruction& instruction = program.instructions[at];
      for (const BufferId id : instruction.inputs) {
        // One transfer can queue behind another.
        if (kind != Piece::kWait) follow(kind == Piece::kTransfer ? writers[id] : finishers[id]);
        for (int read = last_reads[id]; read >= 0 && instruction.in_place(); read = reads[read].second)
          follow(reads[read].first);
        reads.emplace_back(index, last_reads[id]);
        last_reads[id] = static_cast<int>(reads.size()) - 1;
      }
      for (const BufferId id : instruction.outputs) {
        if (kind != Piece::kWait) writers[id] = index;
        finishers[id] = index;
      }
    }
  }
  earlier_.starts.push_back(static_cast<int>(earlier_.items.size()));

  later_.starts.resize(earlier_.starts.size());
  later_.items.resize(earlier_.items.size());
  for (const int piece : earlier_.items) ++later_.starts[piece];
  std::partial_sum(later_.starts.begin(), later_.starts.end(), later_.starts.begin());
  for (int index = 0; index < std::ssize(pieces); ++index) {
    for (const int other : blockers(index, Direction::kForwards))
      later_.items[--later_.starts[other]] = index;
  }
}

Sweep::Sweep(const std::vector<Piece>& pieces, const Dependencies& dependencies, Direction direction)
    : pieces_(pieces),
      dependencies_(dependencies),
      direction_(direction),
      states_(pieces.size(), kAhead),
      companions_(pieces.size()),
      bytes_(pieces.size()) {
  std::iota(companions_.begin(), companions_.end(), 0);
  order_.reserve(pieces.size());
}

bool Sweep::is_blocked(int piece) const {
  return std::ranges::any_of(dependencies_.blockers(piece, direction_),
                             [&](int other) { return states_[other] != kDown; });
}

void Sweep::carry(int piece, int64_t bytes) {
  states_[piece] = kCarried;
  taken_.push_back(piece);
  load_ += bytes_[piece] = bytes;
}

void Sweep::pass(int piece) {
  const Piece::Kind kind = pieces_[piece].kind;
  if (kind == Piece::kSide && is_blocked(piece)) return carry(piece);
  if (kind == Piece::kBarrier) set_all_down();
  unblock(piece);
  states_[piece] = kDown;
  order_.push_back(piece);
}

void Sweep::unblock(int piece) {
  for (const int other : dependencies_.blockers(piece, direction_)) set_down(other);
}

void Sweep::set_down(int piece) {
  if (!carries(piece)) return;
  const auto each_companion = [&](const auto& visit) {
    int member = piece;
    do visit(member = companions_[member]);
    while (member != piece);
  };
  each_companion([&](int member) { unblock(member); });
  // Side work is set down as soon as nothing holds it up.
  if (!carries(piece)) return;
  each_companion([&](int member) {
    states_[member] = kDown;
    load_ -= bytes_[member];
    order_.push_back(member);
  });
  const Direction opposite =
      direction_ == Direction::kForwards ? Direction::kBackwards : Direction::kForwards;
  each_companion([&](int member) {
    for (const int other : dependencies_.blockers(member, opposite)) {
      if (pieces_[other].kind == Piece::kSide && carries(other) && !is_blocked(other)) set_down(other);
    }
  });
}

void Sweep::set_all_down() {
  for (const int piece : taken_) set_down(piece);
  taken_.clear();
}

std::vector<int> Sweep::finish() {
  set_all_down();
  if (direction_ == Direction::kBackwards) std::ranges::reverse(order_);
  return std::move(order_);
}

}  // namespace shardplan
