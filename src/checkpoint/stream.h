// The passes over a checkpoint's data. Their memory does not depend on its size.
#pragma once

#include "checkpoint/source.h"

namespace shardplan {

class Stream {
 public:
  // The target has the source's tensors, in the same order.
  Stream(const Source& source, const Contents& target, const ReshardOptions& options);

  // Throws Error unless all that is needed is there, can be cut as asked, and equals its copies.
  void check();
  // Fills the shards of the ranks that these files are for.
  void write(const Shards& files);

 private:
  void run(const std::vector<int>& tensors, const Shards* files);
  void obey_stop() const;
  int64_t bytes_of(const std::vector<int>& tensors) const;

  const Source& source_;
  const Contents& target_;
  const ReshardOptions& options_;
  std::vector<int> wanted_;
  std::atomic<int64_t> done_ = 0;
  int64_t total_ = 0;
};

}  // namespace shardplan
