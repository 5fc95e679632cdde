#include "redistribute/pricer.h"

#include <algorithm>

#include "common/fail.h"
#include "redistribute/step.h"

namespace shardplan {
namespace {

std::vector<const TensorLayout*> addresses_of(std::span<const TensorLayout> layouts) {
  std::vector<const TensorLayout*> addresses;
  addresses.reserve(layouts.size());
  for (const TensorLayout& layout : layouts) addresses.push_back(&layout);
  return addresses;
}

// All that the route through a regular grid depends on: what each atom does, but not where its pieces lie.
void describe(const Grid& grid, std::u32string& pattern) {
  const State &from = grid.state(kSource), &to = grid.state(kTarget);
  const auto role = [&](Place place) -> int64_t {
    if (!is_piece(place)) return kMaxAtoms - place;
    return std::ranges::find(from.places, place) - from.places.begin();
  };
  pattern.resize(grid.atom_count(kSource));
  for (int atom = 0; atom < grid.atom_count(kSource); ++atom) {
    const int64_t before = is_piece(from[atom]) ? atom : role(from[atom]);
    pattern[atom] =
        static_cast<char32_t>(grid.atoms(kSource)[atom].count << 10 | before << 5 | role(to[atom]));
  }
}

}  // namespace

Pricer::Pricer(const RedistributeOptions& options, const Mesh& mesh)
    : options_(options), router_(options, mesh, mesh) {}

std::vector<size_t> Pricer::numbers_of(Layouts layouts) {
  std::vector<size_t> numbers;
  numbers.reserve(layouts.size());
  for (const TensorLayout* layout : layouts) {
    const auto [entry, is_new] = numbers_.try_emplace(layout, chains_.size());
    numbers.push_back(entry->second);
    if (!is_new) continue;
    chains_.emplace_back(*layout, true);
    const TensorLayout& first = *chains_.front().layout;
    if (layout->shape() != first.shape() || !layout->mesh().same_devices(first.mesh()))
      fail("the layouts of a price table must have one shape and the same devices");
  }
  return numbers;
}

std::vector<double> Pricer::table(Layouts from, Layouts to) {
  const std::vector<size_t> sources = numbers_of(from), targets = numbers_of(to);
  by_pair_.resize(chains_.size());
  std::vector<double> prices;
  prices.reserve(sources.size() * targets.size());
  for (const size_t source : sources) {
    std::vector<double>& row = by_pair_[source];
    row.resize(chains_.size(), -1);
    for (const size_t target : targets) {
      if (row[target] < 0) row[target] = price(chains_[source], chains_[target]);
      prices.push_back(row[target]);
    }
  }
  return prices;
}

double Pricer::price(const StepChain& source, const StepChain& target) {
  const auto by_steps = [&] {
    return redistribute(*source.layout, *target.layout, options_, Measure::kTimeOnly).seconds;
  };
  if (source.elements == 0) return by_steps();
  router_.start_on(source, target);
  const Grid& grid = router_.grid();
  if (grid.is_regular()) {
    describe(grid, pattern_);
    if (const auto found = by_pattern_.find(pattern_); found != by_pattern_.end()) return found->second;
  }
  const Route& route = router_.find();
  // A route of one step is priced on the same grid as the step itself.
  const bool is_exact = route.hops().size() == 1 || (!route.hops().empty() && grid.prices_exactly());
  if (!is_exact || router_.may_need_detour()) return by_steps();
  // A grid that had too little room for spare pieces is regular no longer.
  if (grid.is_regular()) by_pattern_.emplace(pattern_, route.seconds());
  return route.seconds();
}

std::vector<double> price_table(std::span<const TensorLayout> from, std::span<const TensorLayout> to,
                                const RedistributeOptions& options) {
  if (from.empty() || to.empty()) return {};
  return Pricer(options, from[0].mesh()).table(addresses_of(from), addresses_of(to));
}

}  // namespace shardplan
