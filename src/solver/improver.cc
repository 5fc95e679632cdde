#include "solver/improver.h"

#include <algorithm>
#include <numeric>

#include "solver/forest.h"
#include "solver/prover.h"
#include "solver/reduce.h"

namespace shardplan::solver {
namespace {

constexpr int kLongestWalk = 30;
constexpr int kMostIdleStrides = 5;
constexpr size_t kRemembered = 12;
constexpr int kMostSeeds = 4;
// A region's tables are copies, so their size is limited.
constexpr int64_t kMostRegionEntries = 4'000'000;
constexpr Work kLeastWorkPerPart = 20'000'000;

}  // namespace

Improver::Improver(const Model& model, const Goal& goal, uint32_t seed, Incumbent& incumbent,
                   const std::function<bool()>& stop)
    : model_(model),
      goal_(goal),
      incumbent_(incumbent),
      stop_(stop),
      random_(seed),
      tactics_{
          {{&Improver::walk}, {&Improver::shake}, {&Improver::solve_crossover}, {&Improver::solve_region}}},
      advised_(model.points()) {}

void Improver::advise(const Prices& prices, const Labels& rounded) {
  advised_ = prices;
  rounded_ = rounded;
  remember(rounded);
}

void Improver::step() {
  Tactic& tactic = *std::ranges::min_element(tactics_, {}, &Tactic::debt);
  const Score before = incumbent_.score();
  const Work start = work();
  (this->*tactic.run)();
  tactic.merit = 0.8 * tactic.merit + (incumbent_.score() < before ? 0.2 : 0);
  tactic.debt += (work() - start) / (0.2 + tactic.merit);
}

// Descends with no limit on memory, under prices of its own that chase the limit, and keeps the best on the
// way.
void Improver::walk() {
  const bool from_home = random_.below(3) == 0;
  Labels walker = from_home ? incumbent_.labels() : rounded_;
  Incumbent best(model_, walker);
  Prices prices = from_home ? this->prices() : advised_;
  PriceAscent ascent(model_, 0.2);
  for (int stride = 0, idle = 0; stride < kLongestWalk && idle < kMostIdleStrides && !stop_(); ++stride) {
    walker = improve_forest(model_, std::move(walker), prices, 0, random_, work_);
    idle = best.fuse(walker, prices) ? 0 : idle + 1;
    std::vector<int64_t> excess = model_.excess(walker, goal_.allowance(model_, incumbent_.score()));
    const double priced_cost = finite_costs(model_, walker).cost + prices.of(excess);
    prices = ascent.next(prices, priced_cost, std::move(excess), work_);
    work_ += 30 * (model_.size() + model_.arc_count + model_.hold_count);
  }
  work_ += best.work();
  if (from_home || best.score() < incumbent_.score()) settled_ = prices;
  incumbent_.fuse(best.labels(), prices);
  remember(best.labels());
}

// Uneven prices turn up both swaps that free memory and swaps that spend it, to be traded for each other.
void Improver::shake() {
  const double jitter = random_.between(0, 1);
  incumbent_.fuse(improve_forest(model_, incumbent_.labels(), prices(), jitter, random_, work_), prices());
}

// The nodes around a few seeds, so that one part of the graph can free memory for another.
std::vector<bool> Improver::draw_region() {
  std::vector<bool> inside(model_.size());
  std::vector<int> frontier(1 + random_.below(kMostSeeds));
  std::ranges::generate(frontier, [&] { return random_.below(model_.size()); });
  int64_t entries = 0;
  for (int size = 0; size < region_size_ && entries < kMostRegionEntries;) {
    if (frontier.empty()) frontier.push_back(random_.below(model_.size()));
    std::swap(frontier[random_.below(frontier.size())], frontier.back());
    const int node = frontier.back();
    frontier.pop_back();
    if (inside[node]) continue;
    inside[node] = true;
    ++size;
    for (const Model::Arc& arc : model_.nodes[node].arcs) {
      frontier.push_back(arc.to);
      if (inside[arc.to]) entries += int64_t{arc.rows} * arc.columns;
    }
  }
  return inside;
}

// Frees all labels in a region, which grows while it can be searched to the end.
void Improver::solve_region() {
  region_size_ = std::min<double>(std::max(region_size_, 4.0), model_.size());
  const std::vector<bool> inside = draw_region();
  Mapping mapping(model_.size());
  for (int node = 0; node < model_.size(); ++node) {
    if (!inside[node]) {
      mapping.fix(node, incumbent_.labels()[node]);
      continue;
    }
    std::vector<int> labels(model_.nodes[node].size());
    std::iota(labels.begin(), labels.end(), 0);
    std::swap(labels[0], labels[incumbent_.labels()[node]]);
    mapping.keep(node, labels);
  }
  region_size_ *= solve_part(std::move(mapping)) ? 1.1 : 0.9;
}

// Frees the labels that recent good labellings have.
void Improver::solve_crossover() {
  Mapping mapping(model_.size());
  const int first = random_.below(recent_.size());
  for (int node = 0; node < model_.size(); ++node) {
    std::vector<int> labels = {incumbent_.labels()[node]};
    for (size_t index = first; index < recent_.size(); ++index) {
      const int label = recent_[index][node];
      if (std::ranges::count(labels, label) == 0) labels.push_back(label);
    }
    mapping.keep(node, labels);
  }
  solve_part(std::move(mapping));
}

bool Improver::solve_part(Mapping mapping) {
  Reduction reduction(model_, std::move(mapping));
  reduction.merge();
  const Model& part = reduction.model();
  Incumbent best(part);
  Prover prover(part, goal_, prices().carried(model_, part), best);
  const Work budget = std::max(kLeastWorkPerPart, 4 * reduction.work());
  while (!prover.done() && prover.work() < budget && !stop_()) prover.step();
  work_ += reduction.work() + prover.work();
  incumbent_.fuse(reduction.lift(best.labels()), prices());
  return prover.done();
}

void Improver::remember(const Labels& labels) {
  if (recent_.size() == kRemembered) recent_.pop_front();
  recent_.push_back(labels);
}

}  // namespace shardplan::solver
