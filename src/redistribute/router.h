// Chooses a route through a grid.
//
// Good routes all have one form: shrink the tile (slice, reduce-scatter), move it while it is small, and grow
// it last (all-gather). The router builds the few ways to do that, each in one pass over the atoms, and keeps
// the best.
#pragma once

#include "redistribute/route.h"

namespace shardplan {

class Router {
 public:
  // For pairs of layouts on these two meshes, which must outlive it.
  Router(const RedistributeOptions& options, const Mesh& from, const Mesh& to);
  Router(const Router&) = delete;

  void start_on(const StepChain& source, const StepChain& target) { grid_.reset(source, target); }
  // Valid until the next start. The route has no hops if each device has its elements already.
  const Route& find();
  // Whether the route found is a portable one that had to outgrow its ends.
  bool may_need_detour() const { return options_.portable && grid_.has_conflict() && best_.growth() > 1.25; }
  const Grid& grid() const { return grid_; }

 private:
  // How far a route shrinks the tile before it moves it. More means less traffic, but more steps.
  enum class Shrink : uint8_t {
    kNotPending,  // Slices where the target does, and reduces without scattering.
    kToTarget,    // Also scatters where the target splits.
    kAllPending,  // Scatters every reduction.
    kNearCopies,  // As kToTarget, and slices over the copies that are nearer than the data has to go.
    kAll,         // Scatters every reduction, and slices over all copies.
  };

  void survey();
  bool is_worth_trying(Shrink shrink) const;
  bool is_layered() const;
  bool may_move_twice() const;
  void try_routes(Shrink shrink);
  void start() { route_.restart(found_ ? &best_ : nullptr); }
  bool is_allowed(const Route& route) const;
  void keep_if_best();

  // Each builds one route, if there is one of its kind, and keeps it if it is the best so far.
  void by_all_to_alls(Shrink shrink);
  void by_permute(Shrink shrink);
  void by_exchange(Shrink shrink, bool gather_after);
  void by_gathering();

  // Where the atoms that hold copies or pending parts in the source go first.
  Place first_place(int atom, Shrink shrink, Place wanted);
  State shrunk(Shrink shrink);
  void open(const State& shrunk);
  void permute(AtomSet unmade);
  void fill_and_close();
  void close();

  // Whether the source stands in the way of the target's piece, or the target in that of the source's.
  bool is_blocked(Place goal) const;
  bool is_blocking(Place start) const;
  int atom_count(Side side) const { return grid_.atom_count(side); }

  RedistributeOptions options_;
  Grid grid_;
  Timer timer_;
  Route route_;
  Route best_;
  bool found_ = false;

  // Atoms, by what the pair asks of them.
  struct Survey {
    AtomSet pending = 0;
    AtomSet copies = 0;
    AtomSet direct = 0;   // Of those two: can go straight to their piece of the target.
    AtomSet waiting = 0;  // The target has them on a piece that the source blocks.
    AtomSet moving = 0;   // Split in both, differently.
    AtomSet gathered = 0;
    AtomSet near_copies = 0;
  } survey_;
};

}  // namespace shardplan
