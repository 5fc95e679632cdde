#include "solver/search.h"

#include <atomic>
#include <deque>
#include <future>

#include "solver/improver.h"
#include "solver/prover.h"
#include "solver/reduce.h"

namespace shardplan::solver {
namespace {

// Easy problems are solved within this, before any thread starts.
constexpr Work kWorkAlone = 20'000'000;
constexpr Work kLongestRound = 200'000'000;
constexpr int kMostImprovers = 7;
constexpr int kRoundsToFit = 10;
constexpr int kPatienceAgainstTheClock = 40;
constexpr double kUsualGap = 0.02;

// Tells when a search has gone too long without progress.
class StallWatch {
 public:
  StallWatch(const Model& model, const SearchOptions& options)
      : patience_(400'000'000 + 100 * (model.entry_count + 500 * model.arc_count)) {
    patience_ = static_cast<Work>(static_cast<double>(patience_) * options.patience);
    if (!options.reproducible) patience_ *= kPatienceAgainstTheClock;
  }

  bool has_stalled(const Score& best, double bound, Work work) {
    if (is_progress(best, bound)) {
      best_ = best;
      bound_ = bound;
      work_ = work;
    }
    // A wide gap is worth a longer wait.
    const double widths = best.is_valid() ? (best.cost - bound) / (kUsualGap * best.cost + 1) : 1;
    return work - work_ > patience_ * std::clamp(widths, 1.0, 6.0);
  }

 private:
  bool is_progress(const Score& best, double bound) const {
    if (best.conflicts != best_.conflicts) return true;
    if (best_.overflow > 0) return best.overflow < 0.99 * best_.overflow;
    const double gap = best_.cost - bound_;
    return gap - (best.cost - bound) > std::clamp(gap / 10, 1e-5 * best.cost, 1e-3 * best.cost);
  }

  Work patience_;
  Score best_ = {.conflicts = -1};
  double bound_ = 0;
  Work work_ = 0;
};

Labels lightest_labels(const Model& model) {
  Labels labels;
  for (const Model::Node& node : model.nodes) {
    std::vector<double> bytes(node.size());
    for (const Model::Hold& hold : node.holds)
      std::ranges::transform(bytes, hold.bytes, bytes.begin(), std::plus());
    labels.push_back(static_cast<int>(std::ranges::min_element(bytes) - bytes.begin()));
  }
  return labels;
}

// One prover and some improvers, each with its own incumbent. They work in rounds of counted work and share
// what they have only between rounds, so the outcome is the same whether they run at once or in turn.
class Team {
 public:
  Team(const Model& model, const SearchOptions& options)
      : model_(model),
        options_(options),
        best_(model),
        prover_(model, options.goal, Prices(model.points()), best_) {
    prover_.step();  // However little time there is.
  }

  const Incumbent& best() const { return best_; }
  const Prover& prover() const { return prover_; }
  Work work() const {
    Work most = prover_.work();
    for (const Member& member : members_) most = std::max(most, member.improver.work());
    return most;
  }

  void prove(Work until) {
    while (!prover_.done() && prover_.work() < until && !options_.stop()) prover_.step();
  }

  void run_round() {
    // Only the worst overflow counts, so where there are many alike, mending one would be no progress.
    if (++rounds_ == kRoundsToFit && best_.score().overflow > 0) {
      const Incumbent lightest(model_, lightest_labels(model_));
      if (lightest.score().is_valid()) best_.fuse(lightest.labels(), prover_.prices());
    }
    const int improvers = options_.reproducible ? 1 : std::clamp(options_.threads - 1, 1, kMostImprovers);
    while (members_.size() < improvers) members_.emplace_back(model_, options_.goal, members_.size(), stop_);
    const Work until = work() + std::min(work() / 4, kLongestRound);
    std::vector<std::future<void>> running;
    for (Member& member : members_) {
      member.best.fuse(best_.labels(), prover_.prices());
      member.improver.advise(prover_.prices(), prover_.rounded());
      running.push_back(std::async(options_.threads > 1 ? std::launch::async : std::launch::deferred, [&] {
        while (member.improver.work() < until && !stop_()) member.improver.step();
      }));
    }
    prove(until);
    proven_ = prover_.done();
    for (std::future<void>& member : running) member.get();
    if (proven_) return;  // The improvers were cut short, at no repeatable point.
    for (const Member& member : members_) best_.fuse(member.best.labels(), prover_.prices());
  }

 private:
  struct Member {
    Member(const Model& model, const Goal& goal, uint32_t seed, const std::function<bool()>& stop)
        : best(model), improver(model, goal, seed, best, stop) {}
    Incumbent best;
    Improver improver;
  };

  const Model& model_;
  const SearchOptions& options_;
  Incumbent best_;
  Prover prover_;
  int rounds_ = 0;
  std::atomic<bool> proven_ = false;
  std::function<bool()> stop_ = [this] { return proven_ || options_.stop(); };
  std::deque<Member> members_;
};

}  // namespace

void search(Model whole, const SearchOptions& options) {
  Reduction reduction(std::move(whole));
  if (reduction.model().points() > 0) {
    reduction.simplify(options.stop);
  } else {  // With no prices to find, a few sweeps rule out labels faster than looking for dominance does.
    reduction.merge();
  }
  Team team(reduction.model(), options);
  StallWatch watch(reduction.model(), options);
  team.prove(kWorkAlone);
  while (true) {
    const double bound = team.prover().bound();
    options.report(reduction.lift(team.best().labels()), bound);
    if (team.prover().done() || options.stop()) return;
    if (watch.has_stalled(team.best().score(), bound, team.work())) return;
    team.run_round();
  }
}

}  // namespace shardplan::solver
