#pragma once

#include <numeric>
#include <vector>

namespace shardplan::solver {

class DisjointSets {
 public:
  explicit DisjointSets(int count) : leader_(count) { std::iota(leader_.begin(), leader_.end(), 0); }

  int root_of(int item) {
    while (leader_[item] != item) item = leader_[item] = leader_[leader_[item]];
    return item;
  }
  bool is_root(int item) const { return leader_[item] == item; }
  // Puts the set of `root` under `item`, which must be in another.
  void attach(int root, int item) { leader_[root] = item; }

 private:
  std::vector<int> leader_;
};

}  // namespace shardplan::solver
