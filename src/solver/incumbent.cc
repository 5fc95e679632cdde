#include "solver/incumbent.h"

#include <algorithm>
#include <limits>

#include "solver/timeline.h"

namespace shardplan::solver {
namespace {

void pay(Score& score, double cost, int times = 1) {
  if (cost == kInfinite) {
    score.conflicts += times;
  } else {
    score.cost += times * cost;
  }
}

// A connected group of nodes that may take their labels from the other labelling, and what that changes.
struct Swap {
  struct Growth {
    int begin;
    int end;
    int64_t bytes;
  };

  // Of making the swap, or of undoing it if it is made.
  int sign() const { return made ? -1 : 1; }
  double cost() const { return sign() * change.cost; }
  double priced_cost() const { return sign() * (change.cost + memory_cost); }
  int64_t growth_at(int point) const {
    int64_t bytes = 0;
    for (const Growth& growth : growths)
      bytes += growth.begin <= point && point < growth.end ? growth.bytes : 0;
    return sign() * bytes;
  }

  std::vector<int> nodes;
  std::vector<Growth> growths;
  Score change;
  double memory_cost = 0;
  bool made = false;
};

std::vector<Swap> find_swaps(const Model& model, const Labels& from, const Labels& to, const Prices& prices) {
  std::vector<Swap> swaps;
  std::vector<bool> seen(model.size());
  for (int seed = 0; seed < model.size(); ++seed) {
    if (seen[seed] || from[seed] == to[seed]) continue;
    Swap& swap = swaps.emplace_back(Swap{.nodes = {seed}});
    seen[seed] = true;
    for (size_t next = 0; next < swap.nodes.size(); ++next) {
      const int at = swap.nodes[next];
      const Model::Node& node = model.nodes[at];
      pay(swap.change, node.costs[to[at]]);
      pay(swap.change, node.costs[from[at]], -1);
      for (const Model::Hold& hold : node.holds) {
        const int64_t bytes = hold.bytes[to[at]] - hold.bytes[from[at]];
        if (bytes != 0) swap.growths.push_back({hold.begin, hold.end, bytes});
        swap.memory_cost += prices.over(hold.begin, hold.end) * bytes;
      }
      for (const Model::Arc& arc : node.arcs) {
        const bool differs = from[arc.to] != to[arc.to];
        if (differs && !seen[arc.to]) {
          seen[arc.to] = true;
          swap.nodes.push_back(arc.to);
        }
        if (differs && arc.side != 0) continue;  // The other end counts this edge.
        pay(swap.change, arc.row(to[at])[to[arc.to]]);
        pay(swap.change, arc.row(from[at])[from[arc.to]], -1);
      }
    }
    if (swap.change.conflicts > 0) swaps.pop_back();
  }
  return swaps;
}

// Chooses among swaps greedily, for the least cost that fits.
class Knapsack {
 public:
  Knapsack(std::vector<Swap>& swaps, const std::vector<int64_t>& excess, Work& work)
      : timeline_(excess), work_(work) {
    work_ += 10 * excess.size();
    for (Swap& swap : swaps) {
      swap.made = false;
      if (swap.change.conflicts < 0) {
        flip(swap);
      } else {
        optional_.push_back(&swap);
      }
    }
  }

  void take_bargains() {
    for (Swap* swap : optional_) {
      if (swap->priced_cost() < 0) flip(*swap);
    }
  }

  // Frees memory at the worst point, at the least loss per byte that is needed, until everything fits.
  void repair() {
    std::vector<Swap*> untried = optional_;
    while (timeline_.overflow() > 0) {
      const int point = timeline_.worst_point();
      Swap* best = nullptr;
      double least_loss = kInfinite;
      for (Swap* swap : untried) {
        work_ += 20 + 5 * swap->growths.size();
        const int64_t relief = std::min(-swap->growth_at(point), timeline_.overflow());
        if (relief <= 0 || swap->priced_cost() / relief >= least_loss) continue;
        least_loss = swap->priced_cost() / relief;
        best = swap;
      }
      if (best == nullptr) return;
      flip(*best);
      std::erase(untried, best);
    }
  }

  // Spends the room that is left on the savings that take least of it.
  void fill() {
    std::vector<Swap*> savings = optional_;
    std::erase_if(savings, [](const Swap* swap) { return swap->cost() >= 0; });
    std::ranges::stable_sort(savings, {},
                             [](const Swap* swap) { return swap->priced_cost() / -swap->cost(); });
    for (Swap* swap : savings) {
      const int64_t overflow = timeline_.overflow();
      flip(*swap);
      if (timeline_.overflow() > overflow) flip(*swap);
    }
  }

  Score score_after(Score score) const {
    return {score.conflicts + change_.conflicts, timeline_.overflow(), score.cost + change_.cost};
  }

 private:
  void flip(Swap& swap) {
    for (const auto& [begin, end, bytes] : swap.growths) timeline_.add(begin, end, swap.sign() * bytes);
    change_.conflicts += swap.sign() * swap.change.conflicts;
    change_.cost += swap.cost();
    swap.made = !swap.made;
    work_ += 200 * swap.growths.size();
  }

  Timeline timeline_;
  Work& work_;
  std::vector<Swap*> optional_;
  Score change_;
};

}  // namespace

Score finite_costs(const Model& model, const Labels& labels) {
  Score score;
  pay(score, model.constant);
  for (int node = 0; node < model.size(); ++node) {
    pay(score, model.nodes[node].costs[labels[node]]);
    for (const Model::Arc& arc : model.nodes[node].arcs) {
      if (arc.side == 0) pay(score, arc.row(labels[node])[labels[arc.to]]);
    }
  }
  return score;
}

Incumbent::Incumbent(const Model& model, const Labels& labels)
    : model_(model), score_{std::numeric_limits<int>::max()} {
  adopt_if_better(labels);
}

bool Incumbent::fuse(const Labels& other, const Prices& prices) {
  std::vector<Swap> swaps = find_swaps(model_, labels_, other, prices);
  work_ += 10 * model_.size();
  for (const Swap& swap : swaps) work_ += 500 + 300 * swap.nodes.size() + 30 * swap.growths.size();
  if (swaps.empty()) return false;

  Labels best = other;
  Score best_score = score_;
  enum Start { kFromHere, kFromBargains };
  for (const Start start : {kFromBargains, kFromHere}) {
    Knapsack knapsack(swaps, excess_, work_);
    if (start == kFromBargains) knapsack.take_bargains();
    knapsack.repair();
    knapsack.fill();
    if (knapsack.score_after(score_) >= best_score) continue;
    best_score = knapsack.score_after(score_);
    best = labels_;
    for (const Swap& swap : swaps) {
      for (const int node : swap.nodes) best[node] = (swap.made ? other : labels_)[node];
    }
  }
  const bool improved = best != other && adopt_if_better(best);
  return adopt_if_better(other) || improved;  // Greed may miss that the other is better as it stands.
}

bool Incumbent::adopt_if_better(const Labels& labels) {
  Score score = finite_costs(model_, labels);
  work_ += 30 * (model_.size() + model_.arc_count);
  if (score >= score_) return false;
  std::vector<int64_t> excess = model_.excess(labels);
  work_ += 20 * (model_.hold_count + model_.points());
  for (const int64_t bytes : excess) score.overflow = std::max(score.overflow, bytes);
  if (score >= score_) return false;
  labels_ = labels;
  score_ = score;
  excess_ = std::move(excess);
  return true;
}

}  // namespace shardplan::solver
