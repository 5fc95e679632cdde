// Prices in bulk, for planners.
#include <algorithm>
#include <string>
#include <unordered_map>

#include "common/fail.h"
#include "redistribute/router.h"

namespace shardplan {
namespace {

std::vector<StepChain> chains_of(std::span<const TensorLayout> layouts, const TensorLayout& first) {
  std::vector<StepChain> chains;
  chains.reserve(layouts.size());
  for (const TensorLayout& layout : layouts) {
    if (layout.shape() != first.shape() || !layout.mesh().same_devices(first.mesh())) {
      fail("the layouts of a price table must have one shape and the same devices");
    }
    chains.emplace_back(layout, true);
  }
  return chains;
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

class Pricer {
 public:
  Pricer(const RedistributeOptions& options, const Mesh& mesh)
      : options_(options), router_(options, mesh, mesh) {}

  double price(const StepChain& source, const StepChain& target) {
    const auto by_steps = [&] { return redistribute(*source.layout, *target.layout, options_).seconds; };
    if (source.elements == 0) return by_steps();
    router_.start_on(source, target);
    const Grid& grid = router_.grid();
    if (grid.is_regular()) {
      describe(grid, pattern_);
      if (const auto found = known_.find(pattern_); found != known_.end()) return found->second;
    }
    const Route& route = router_.find();
    // A route of one step is priced on the same grid as the step itself.
    const bool is_exact = route.hops().size() == 1 || (!route.hops().empty() && grid.prices_exactly());
    if (!is_exact || router_.may_need_detour()) return by_steps();
    // A grid that had too little room for spare pieces is regular no longer.
    if (grid.is_regular()) known_.emplace(pattern_, route.seconds());
    return route.seconds();
  }

 private:
  const RedistributeOptions& options_;
  Router router_;
  std::u32string pattern_;
  std::unordered_map<std::u32string, double> known_;
};

}  // namespace

std::vector<double> price_table(std::span<const TensorLayout> from, std::span<const TensorLayout> to,
                                const RedistributeOptions& options) {
  std::vector<double> prices;
  if (from.empty() || to.empty()) return prices;
  prices.reserve(from.size() * to.size());
  const std::vector<StepChain> sources = chains_of(from, from[0]), targets = chains_of(to, from[0]);
  Pricer pricer(options, from[0].mesh());
  for (const StepChain& source : sources) {
    for (const StepChain& target : targets) prices.push_back(pricer.price(source, target));
  }
  return prices;
}

}  // namespace shardplan
