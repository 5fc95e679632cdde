#pragma once

#include "program/families.h"
#include "shardplan/program/memory.h"

namespace shardplan {

// Which buffers are live, and what each is for.
class Ledger {
 public:
  // `bytes` and `is_reserved` are by buffer, and `families` by tensor.
  Ledger(const Graph& graph, const Program& program, const std::vector<int64_t>& bytes,
         const std::vector<bool>& is_reserved, const std::vector<Family>& families);

  void take(BufferId id);
  void free(BufferId id);

  const MemoryUse& use() const { return use_; }
  // Largest first.
  std::vector<std::pair<BufferId, MemoryKind>> live() const;

 private:
  MemoryKind kind_of(BufferId id) const;

  const Graph& graph_;
  const Program& program_;
  const std::vector<int64_t>& bytes_;
  const std::vector<bool>& is_reserved_;
  const std::vector<Family>& families_;
  std::vector<bool> saved_;            // By tensor,
  std::vector<BufferId> stored_;       // as are a source's own buffer
  std::vector<BufferId> replacement_;  // and that of its next value.
  std::vector<MemoryKind> kinds_;      // By buffer: null unless it is live.
  MemoryUse use_;
};

}  // namespace shardplan
