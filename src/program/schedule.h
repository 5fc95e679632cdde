// An order for a program's instructions, kept apart from them so that many can be tried.
#pragma once

#include <limits>

#include "shardplan/program/program.h"

namespace shardplan {

constexpr int kNever = std::numeric_limits<int>::max();

struct Slot {
  int instruction;
  bool overlaps = false;
  int bucket = -1;
};

struct Schedule {
  std::vector<Slot> slots;
  // By buffer: the position that frees it or takes it in place, or kNever.
  std::vector<int> freed_at;
  int repeated = 0;
};

// As the program stands.
Schedule schedule_of(const Graph& graph, const Program& program);
// Reorders and marks the program's instructions, and places its frees.
void impose(const Schedule& schedule, Program& program);
// By position: where it is launched. That is the position itself, or the last of its bucket.
std::vector<int> launches_of(const std::vector<Slot>& slots);

// By buffer: the one whose memory it is a view of, or else itself.
std::vector<BufferId> owners_of(const Program& program);

// A source's buffer, and the one that holds its next value.
struct Replacement {
  BufferId source;
  BufferId home;
  bool is_sum;
};
std::vector<Replacement> replacements_of(const Graph& graph, const Program& program);

// How long buffers must live, in any order of the instructions.
class Lifetimes {
 public:
  Lifetimes(const Graph& graph, const Program& program);

  // By buffer: the first position that may free it, or kNever.
  std::vector<int> last_uses(const std::vector<Slot>& slots, int repeated) const;
  // Puts off the free of each buffer until that of its last view.
  void outlive_views(std::vector<int>& freed_at) const;

 private:
  const Program& program_;
  std::vector<Replacement> replacements_;
  std::vector<BufferId> owners_;
  std::vector<BufferId> stored_;
};

}  // namespace shardplan
