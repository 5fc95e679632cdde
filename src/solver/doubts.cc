#include "solver/doubts.h"

#include <cmath>

namespace shardplan::solver {

void Doubts::note(const Relaxation& relaxation, const Prices& prices, bool fresh) {
  constexpr double kKept = 0.9;
  for (int node = 0; node < model_.size(); ++node) {
    Doubt& doubt = doubts_[node];
    const int label = relaxation.rounded()[node];
    doubt.regret = kKept * doubt.regret + relaxation.regret(node, label);
    doubt.swing *= kKept;
    if (!fresh && label != doubt.label) {
      const Model::Node& holder = model_.nodes[node];
      const double swing = std::abs(prices.of(holder, label) - prices.of(holder, doubt.label));
      if (swing > doubt.swing / 5) doubt.swung_between = {doubt.label, label};
      doubt.swing += swing;
    }
    doubt.label = label;
  }
}

std::optional<Doubts::Split> Doubts::split(const Relaxation& relaxation, const Prices& prices) const {
  int node = -1;
  double greatest = -1;
  for (int other = 0; other < model_.size(); ++other) {
    // Settling a node with many neighbours settles more besides.
    const double weight = std::sqrt(1 + model_.nodes[other].arcs.size());
    const double doubt = weight * (doubts_[other].regret + doubts_[other].swing);
    if (doubt <= greatest || relaxation.live_labels(other).size() < 2) continue;
    node = other;
    greatest = doubt;
  }
  if (node < 0) return std::nullopt;

  const Doubt& doubt = doubts_[node];
  if (doubt.swing > doubt.regret) {
    const auto worth = [&](int label) { return prices.of(model_.nodes[node], label); };
    const double middle = (worth(doubt.swung_between.first) + worth(doubt.swung_between.second)) / 2;
    std::vector<int> lean = relaxation.live_labels(node);
    const size_t heavy = std::erase_if(lean, [&](int label) { return worth(label) >= middle; });
    if (heavy > 0 && !lean.empty()) return Split{node, lean};
  }
  return Split{node, {relaxation.rounded()[node]}};
}

}  // namespace shardplan::solver
