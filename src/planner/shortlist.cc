#include "planner/shortlist.h"

#include <algorithm>

namespace shardplan {
namespace {

// Prices are in multiples of the one at which the unlimited answer's memory costs as much as its time.
constexpr double kFirstPrice = 0.5, kPriceStep = 8, kHighestPrice = 256;
constexpr int kMostPrices = 10;
constexpr double kCloseEnough = 2e-3;

}  // namespace

Shortlist::Shortlist(CostGraph& costs, const solver::Solution& unlimited, Solve solve)
    : graph_(costs),
      priced_(costs.problem()),
      costs_(priced_.costs),
      holds_(costs.holds()),
      at_peak_(holds_),
      solve_(std::move(solve)) {
  const int64_t time = peak_of(at_peak_, unlimited.choice).time;
  std::erase_if(at_peak_, [&](const auto& hold) { return time < hold.begin || time >= hold.end; });
  unlimited_ = {unlimited.choice, static_cast<double>(unlimited.cost), bytes_of(unlimited.choice),
                static_cast<double>(unlimited.lower_bound)};
}

double Shortlist::bytes_of(const std::vector<int>& choice) const {
  int64_t bytes = 0;
  for (const auto& hold : at_peak_) bytes += hold.bytes[choice[hold.node]];
  return static_cast<double>(bytes);
}

int64_t Shortlist::least_bytes() const {
  int64_t bytes = 0;
  for (const auto& hold : at_peak_) bytes += std::ranges::min(hold.bytes);
  return bytes;
}

Shortlist::Answer Shortlist::solve_at(double price, const std::vector<solver::Problem::Hold>& holds) {
  priced_.costs = costs_;
  // Rounding down keeps the bound valid.
  for (const auto& hold : holds) {
    std::vector<int64_t>& costs = priced_.costs[hold.node];
    for (size_t choice = 0; choice < costs.size(); ++choice) {
      costs[choice] +=
          static_cast<int64_t>(std::min(price * static_cast<double>(hold.bytes[choice]), kDearest));
    }
  }
  solver::Solution solution = solve_(priced_);
  const double bytes = bytes_of(solution.choice);
  return {std::move(solution.choice), static_cast<double>(solution.cost) - price * bytes, bytes,
          static_cast<double>(solution.lower_bound)};
}

double Shortlist::search(int64_t limit, double cutoff) {
  const auto room = static_cast<double>(limit);
  const double unit = unlimited_.cost / std::max(unlimited_.bytes, 1.0);
  double bound = unlimited_.bound, price = kFirstPrice * unit;
  Answer over = unlimited_;
  std::optional<Answer> under;
  for (int round = 0; round < kMostPrices && bound < cutoff; ++round) {
    Answer answer = solve_at(price, at_peak_);
    bound = std::max(bound, answer.bound - price * room);
    // Nothing much better than the two that tie at this price, so it is the right one.
    const bool settled =
        under && answer.cost + price * answer.bytes >= (1 - kCloseEnough) * (over.cost + price * over.bytes);
    // An answer that fits with room to spare leaves the exact search some slack, so the first is always kept.
    if (answer.bytes <= room && !under) kept_.push_back(answer);
    (answer.bytes <= room ? under.emplace() : over) = std::move(answer);
    if (!under) {
      price *= kPriceStep;
      if (price > kHighestPrice * unit) break;
      continue;
    }
    if (settled || over.bytes <= room) break;
    price = std::max(0.0, (under->cost - over.cost) / (over.bytes - under->bytes));
  }
  kept_.push_back(std::move(over));
  if (under) kept_.push_back(*std::move(under));
  return bound;
}

void Shortlist::keep_smallest() {
  const double price = kHighestPrice * unlimited_.cost / std::max(unlimited_.bytes, 1.0);
  // Once that peak is low, the highest may be anywhere.
  kept_ = {solve_at(price, at_peak_), solve_at(price, holds_)};
}

std::vector<const Candidates*> Shortlist::candidates(Catalog& catalog, const Flow& flow) const {
  std::map<const Candidates*, std::set<int>> taken;
  for (size_t node = 0; node < flow.candidates.size(); ++node) {
    for (const Answer& answer : kept_)
      taken[flow.candidates[node]].insert(answer.choice[graph_.node_for(static_cast<int>(node))]);
  }
  std::map<const Candidates*, const Candidates*> shortened;
  std::vector<const Candidates*> lists;
  for (const Candidates* all : flow.candidates) {
    const Candidates*& few = shortened[all];
    if (few == nullptr) {
      std::vector<Sharding> shardings;
      for (const int choice : taken[all]) shardings.push_back(all->shardings[choice]);
      few = catalog.with(catalog.graph().nodes()[lists.size()], nullptr, shardings);
    }
    lists.push_back(few);
  }
  return lists;
}

}  // namespace shardplan
