#include "solver/prover.h"

#include <algorithm>
#include <cmath>

namespace shardplan::solver {
namespace {

// Only the branches that are next in line keep their parent's messages.
constexpr size_t kMostSavedBytes = size_t{256} << 20;
constexpr size_t kMostSavedBranches = 2000;

constexpr int kSweepsPerFusion = 4;
constexpr int kSweepsPerSizeCheck = 8;
constexpr int kSweepsOfDoubt = 16;
constexpr int kFirstReview = 8;

}  // namespace

Prover::Prover(const Model& model, const Goal& goal, Prices prices, Incumbent& incumbent)
    : model_(model),
      goal_(goal),
      incumbent_(incumbent),
      relaxation_(model),
      doubts_(model),
      prices_(std::move(prices)),
      visit_(Visit{model.constant - model.rounding_error(), 2 * kFirstReview, PriceAscent(model, 0.5)}) {}

void Prover::step() {
  if (!visit_) visit_best_branch();
  Visit& visit = *visit_;
  const double cutoff = goal_.cutoff(model_, incumbent_.score());
  const int64_t allowance = goal_.allowance(model_, incumbent_.score());
  if (visit.bound > cutoff) return discard(visit.bound);
  if (visit.sweeps % kSweepsPerSizeCheck == 0 && !kill_oversized(allowance)) return discard(kInfinite);

  const double bound = relaxation_.sweep(prices_, allowance, cutoff);
  if (bound > cutoff) return discard(bound);
  visit.reached = std::max(visit.reached, bound);
  visit.bound = std::max(visit.bound, bound);
  ++visit.sweeps;
  use_rounding(bound, allowance);
  if (visit.sweeps == visit.next_review) review(cutoff);
}

double Prover::bound() const {
  double bound = std::min(cheapest_discarded_, relaxation_.cheapest_killed());
  if (visit_) bound = std::min(bound, visit_->bound);
  if (!open_.empty()) bound = std::min(bound, open_.begin()->first);
  const Score& best = incumbent_.score();
  if (best.is_valid()) return std::min(bound, best.cost - model_.rounding_error());
  return bound > model_.ceiling ? kInfinite : bound;
}

void Prover::visit_best_branch() {
  const auto entry = open_.extract(open_.begin());
  const Branch& branch = entry.mapped();
  relaxation_.restart(branch.alive, branch.messages.get());
  prices_ = Prices(model_.points(), branch.prices);
  visit_ = Visit{entry.key(), kFirstReview, PriceAscent(model_, 0.2)};
}

void Prover::discard(double bound) {
  cheapest_discarded_ = std::min(cheapest_discarded_, bound);
  visit_.reset();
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

void Prover::use_rounding(double bound, int64_t allowance) {
  Visit& visit = *visit_;
  // Reviews fall on sweeps that fuse, so a branch with one labelling left has shown it before it ends.
  static_assert(kFirstReview % kSweepsPerFusion == 0);
  if (visit.sweeps == 1 || visit.sweeps % kSweepsPerFusion == 0) incumbent_.fuse(rounded(), prices_);
  const int first_noted = std::max(1, visit.next_review - kSweepsOfDoubt + 1);
  if (visit.sweeps >= first_noted) doubts_.note(relaxation_, prices_, visit.sweeps == first_noted);
  prices_ = visit.ascent.next(prices_, bound, model_.excess(rounded(), allowance), work_);
  work_ += 50 * model_.hold_count + 20 * model_.points();
}

// Splits the branch once doubling its sweeps has closed less than a tenth of its gap.
void Prover::review(double cutoff) {
  Visit& visit = *visit_;
  // A poor incumbent must not make every gain look small.
  const double gap = std::min(cutoff - visit.bound, std::abs(visit.bound) / 5);
  if (visit.reached - visit.reviewed <= gap / 10) return split();
  visit.reviewed = visit.reached;
  visit.next_review *= 2;
}

void Prover::split() {
  const double bound = visit_->bound;
  visit_.reset();
  const std::optional<Doubts::Split> split = doubts_.split(relaxation_, prices_);
  if (!split) return;

  Branch without{relaxation_.alive(), prices_.sparse(),
                 std::make_shared<Relaxation::Messages>(relaxation_.messages())};
  Branch with = without;
  for (int label = 0; label < model_.nodes[split->node].size(); ++label) {
    Branch& lacking = std::ranges::binary_search(split->labels, label) ? without : with;
    lacking.alive[relaxation_.index(split->node, label)] = false;
  }
  const size_t bytes = sizeof(double) * relaxation_.messages().size();
  const size_t saved = std::min(kMostSavedBytes / (bytes + 1), kMostSavedBranches);
  for (Branch* branch : {&without, &with}) {
    open_.emplace_hint(open_.lower_bound(bound), bound, std::move(*branch));
    if (open_.size() > saved) std::next(open_.begin(), saved)->second.messages.reset();
  }
  work_ += bytes + 20 * (model_.label_count + std::min(saved, open_.size()));
}

}  // namespace shardplan::solver
