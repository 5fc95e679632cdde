#include "solver/prover.h"

#include <algorithm>
#include <cmath>

namespace shardplan::solver {

Prover::Prover(const Model& model, const Goal& goal, Prices prices, Incumbent& incumbent)
    : model_(model),
      goal_(goal),
      incumbent_(incumbent),
      relaxation_(model),
      prices_(std::move(prices)),
      current_(Visit{model.constant - model.rounding_error(), PriceSteps(model.points(), 0.5)}),
      previous_(model.size()),
      doubts_(model.size()),
      rivals_(model.size()) {}

void Prover::step() {
  if (!current_) open_best_branch();
  Visit& visit = *current_;
  const double cutoff = goal_.cutoff(model_, incumbent_.score());
  const int64_t allowance = goal_.allowance(model_, incumbent_.score());
  if (visit.bound > cutoff) return discard(visit.bound);
  if (visit.sweeps % 8 == 0 && !kill_oversized(allowance)) return discard(kInfinite);

  const double bound = relaxation_.sweep(prices_, allowance, cutoff);
  if (bound > cutoff) return discard(bound);
  const double distance = incumbent_.score().is_valid() ? cutoff - bound : std::abs(bound);
  visit.idle_sweeps = bound > visit.bound + 0.01 * distance ? 0 : visit.idle_sweeps + 1;
  visit.bound = std::max(visit.bound, bound);
  ++visit.sweeps;

  incumbent_.fuse(relaxation_.rounded(), prices_);
  note_doubts();
  std::vector<int64_t> excess = model_.excess(relaxation_.rounded());
  for (int64_t& bytes : excess) bytes -= allowance;
  prices_ = visit.steps.next(prices_, excess, std::max(1.0, 0.1 * bound));
  work_ += 30 * (model_.hold_count + model_.points());
  if (visit.idle_sweeps >= (at_root_ ? 30 : 4)) split();
}

double Prover::bound() const {
  double bound = std::min(cheapest_discarded_, relaxation_.cheapest_killed());
  if (current_) bound = std::min(bound, current_->bound);
  if (!open_.empty()) bound = std::min(bound, open_.begin()->first);
  return incumbent_.score().is_valid() ? std::min(bound, incumbent_.score().cost - model_.rounding_error())
         : bound > model_.ceiling      ? kInfinite
                                       : bound;
}

void Prover::open_best_branch() {
  const auto best = open_.extract(open_.begin());
  relaxation_.set_alive(best.mapped().alive);
  std::vector<double> prices(model_.points());
  for (const auto& [point, price] : best.mapped().prices) prices[point] = price;
  prices_ = Prices(std::move(prices));
  current_ = {best.key(), PriceSteps(model_.points(), 0.1)};
}

void Prover::discard(double bound) {
  cheapest_discarded_ = std::min(cheapest_discarded_, bound);
  current_.reset();
  work_ += 1000;
}

// Kills the labels that overflow the dearest point even if all other nodes hold their least there.
// Returns false if that leaves nothing.
bool Prover::kill_oversized(int64_t allowance) {
  if (model_.points() == 0) return true;
  const int point = prices_.total() > 0 ? std::ranges::max_element(prices_.at()) - prices_.at().begin()
                                        : std::ranges::min_element(model_.room) - model_.room.begin();
  int64_t spare = model_.room[point] + allowance;
  std::vector<int64_t> extra(model_.label_count);
  for (int node = 0; node < model_.size(); ++node) {
    const std::span bytes(&extra[relaxation_.index(node, 0)], model_.nodes[node].size());
    for (const Model::Hold& hold : model_.nodes[node].holds) {
      if (point < hold.begin || point >= hold.end) continue;
      std::ranges::transform(bytes, hold.bytes, bytes.begin(), std::plus());
      work_ += bytes.size();
    }
    int64_t least = model_.most_bytes;
    for (int label = 0; label < bytes.size(); ++label) {
      if (relaxation_.is_alive(node, label)) least = std::min(least, bytes[label]);
    }
    for (int64_t& label_bytes : bytes) label_bytes -= least;
    spare -= least;
    if (spare < 0) return false;
  }
  for (int node = 0; node < model_.size(); ++node) {
    for (int label = 0; label < model_.nodes[node].size(); ++label) {
      if (extra[relaxation_.index(node, label)] > spare) relaxation_.kill(node, label);
    }
  }
  work_ += 20 * model_.label_count;
  return true;
}

void Prover::note_doubts() {
  const Labels& rounded = relaxation_.rounded();
  for (int node = 0; node < model_.size(); ++node) {
    doubts_[node] = 0.8 * doubts_[node] + relaxation_.slack()[node];
    if (rounded[node] == previous_[node]) continue;
    double swing = 0;
    for (const Model::Hold& hold : model_.nodes[node].holds) {
      swing += prices_.over(hold.begin, hold.end) * (hold.bytes[rounded[node]] - hold.bytes[previous_[node]]);
    }
    doubts_[node] += std::abs(swing);
  }
  previous_ = rounded;
}

void Prover::split() {
  const double bound = current_->bound;
  current_.reset();
  at_root_ = false;
  int chosen = -1;
  for (int node = 0; node < model_.size(); ++node) {
    if ((chosen < 0 || doubts_[node] > doubts_[chosen]) && relaxation_.live_labels(node).size() > 1)
      chosen = node;
  }
  if (chosen < 0) return;  // The incumbent has seen the one labelling that is left.

  Branch rest{relaxation_.alive()};
  for (int point = 0; point < model_.points(); ++point) {
    if (prices_.at()[point] > 0) rest.prices.emplace_back(point, prices_.at()[point]);
  }
  Branch taken = rest;
  for (const int label : relaxation_.live_labels(chosen)) {
    (label == relaxation_.rounded()[chosen] ? rest : taken).alive[relaxation_.index(chosen, label)] = false;
  }
  open_.emplace(bound, std::move(taken));
  open_.emplace(bound, std::move(rest));
}

}  // namespace shardplan::solver
