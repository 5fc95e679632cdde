// Why a plan communicates, in plain words.
#pragma once

#include "graph/pin_globs.h"
#include "shardplan/program/plan.h"

namespace shardplan {

// What the devices do.
std::string effect_of(const Step& step);

// Each is a sentence.
struct Reason {
  std::string cause;   // What left the tensor as it is.
  std::string need;    // What needs it otherwise.
  std::string effect;  // What the devices do about it.
};

class Reasons {
 public:
  explicit Reasons(const Plan& plan);

  // Of a move, or of a kernel that sends messages.
  Reason of(const Instruction& instruction) const;
  // As the sentences call it.
  std::string name_of_buffer(BufferId id) const;

 private:
  std::string cause_of(BufferId id) const;
  std::string how_stored(BufferId id) const;
  std::string need_for(BufferId id) const;
  std::string pin_on(BufferId id) const;
  std::string list_of(std::vector<BufferId> ids) const;
  const Op& op_of(const Instruction& instruction) const;
  std::string name_of_op(const Instruction& instruction) const;
  const TensorLayout& layout_of(BufferId id) const { return program_.buffers[id].layout; }

  const Graph& graph_;
  const Program& program_;
  MatchedPins pins_;
  // By buffer: the instruction that writes it, and the first kernel or else the first move that reads it.
  std::vector<const Instruction*> writers_;
  std::vector<const Instruction*> readers_;
  std::vector<bool> is_result_;
};

}  // namespace shardplan
