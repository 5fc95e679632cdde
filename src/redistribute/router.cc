#include "redistribute/router.h"

#include <algorithm>

namespace shardplan {
namespace {

constexpr bool is_free(Place place) { return place == kCopy || place == kPending; }

// Takes an atom of `count` devices out of the `choices`: `preferred` if it is one, else the major one. Or -1.
int pick(AtomSet& choices, const std::vector<DeviceAxis>& atoms, int64_t count, int preferred) {
  const auto fits = [&](int atom) { return has(choices, atom) && atoms[atom].count == count; };
  int atom = fits(preferred) ? preferred : static_cast<int>(atoms.size()) - 1;
  while (atom >= 0 && !fits(atom)) --atom;
  if (atom >= 0) choices &= ~(1U << atom);
  return atom;
}

}  // namespace

Router::Router(const RedistributeOptions& options, const Mesh& from, const Mesh& to)
    : options_(options),
      timer_(options, from, to),
      route_(grid_, timer_, options.objective),
      best_(grid_, timer_, options.objective) {}

const Route& Router::find() {
  timer_.start_on(grid_);
  survey();
  found_ = false;
  for (const Shrink shrink :
       {Shrink::kToTarget, Shrink::kNotPending, Shrink::kAllPending, Shrink::kNearCopies, Shrink::kAll}) {
    if (is_worth_trying(shrink)) try_routes(shrink);
  }
  if (options_.portable && !(found_ && grid_.is_regular() && survey_.waiting == 0)) by_gathering();
  return best_;
}

bool Router::is_blocked(Place goal) const {
  return is_piece(goal) && (grid_.piece(goal).split_in(kSource) || grid_.piece(goal).conflict != 0);
}

bool Router::is_blocking(Place start) const {
  return is_piece(start) && (grid_.piece(start).split_in(kTarget) || grid_.piece(start).conflict != 0);
}

void Router::survey() {
  const State &start = grid_.state(kSource), &goal = grid_.state(kTarget);
  survey_ = {};
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    const AtomSet bit = 1U << atom;
    if (start[atom] == kPending) survey_.pending |= bit;
    if (start[atom] == kCopy) survey_.copies |= bit;
    if (!grid_.common_atoms() || start[atom] == goal[atom]) continue;
    if (is_blocked(goal[atom])) survey_.waiting |= bit;
    if (splits(start[atom])) {
      (splits(goal[atom]) ? survey_.moving : survey_.gathered) |= bit;
    } else if (splits(goal[atom]) && !is_blocked(goal[atom])) {
      survey_.direct |= bit;
    }
  }
  if (!is_layered()) return;
  const AtomSet working = survey_.pending | survey_.waiting | survey_.moving | survey_.gathered;
  const int crossed = grid_.common_atoms() ? route_.level_of(working, kSource) : timer_.everyone().outermost;
  survey_.near_copies = survey_.copies & ~survey_.direct & timer_.atoms_inside(crossed, kSource);
}

bool Router::is_worth_trying(Shrink shrink) const {
  const bool for_time = options_.objective == Objective::kTime;
  const AtomSet scattered = survey_.pending & survey_.direct, unplaced = survey_.pending & ~survey_.direct;
  const bool moves = !grid_.common_atoms() || (survey_.waiting | survey_.moving) != 0;
  switch (shrink) {
    case Shrink::kNotPending:
      return scattered != 0 && (grid_.is_regular() ? for_time && unplaced != 0 : true);
    case Shrink::kToTarget:
      return true;
    case Shrink::kAllPending:
      return unplaced != 0 && (moves || (scattered | survey_.gathered) != 0);
    case Shrink::kNearCopies:
      return survey_.near_copies != 0;
    case Shrink::kAll:
      return (survey_.copies & ~survey_.direct) != 0 && (survey_.pending != 0 || (moves && may_move_twice()));
  }
  return false;
}

void Router::try_routes(Shrink shrink) {
  const bool blocked = !grid_.common_atoms() || survey_.waiting != 0;
  if (!blocked) by_all_to_alls(shrink);
  // One collective already moves no more than it must.
  const bool one_collective =
      !blocked && survey_.pending == 0 && (survey_.moving == 0 || survey_.gathered == 0);
  if (one_collective && grid_.is_regular()) return;
  // An exchange that moves nothing becomes a slice, which is portable.
  const bool exchange_differs = shrink == Shrink::kToTarget || survey_.pending != 0;
  if (exchange_differs && (!options_.portable || !grid_.is_regular())) by_exchange(shrink, false);
  if (exchange_differs && !options_.portable && is_layered()) by_exchange(shrink, true);
  if (blocked) by_permute(shrink);
  if (blocked && grid_.common_atoms() && may_move_twice()) by_all_to_alls(shrink);
}

bool Router::is_layered() const { return options_.objective == Objective::kTime && timer_.is_layered(); }

// Two collectives never receive less than one exchange, so they can only win where the time is in the bytes.
bool Router::may_move_twice() const {
  if (options_.portable) return true;
  return options_.objective == Objective::kTime &&
         (is_layered() || best_.seconds() > 3 * timer_.least_seconds());
}

bool Router::is_allowed(const Route& route) const {
  if (options_.portable) return !route.takes(StepKind::kExchange);
  // An exchange always stays within both ends, and no time that is saved is worth more memory.
  if (options_.objective == Objective::kTime && route.growth() > 1) return false;
  // In an ambiguous grid, the groups of an all-to-all could come out larger than planned.
  return !(grid_.is_ambiguous() && route.takes(StepKind::kAllToAll));
}

void Router::keep_if_best() {
  if (route_.has_given_up() || !is_allowed(route_) || (found_ && !route_.better_than(best_))) return;
  std::swap(route_, best_);
  found_ = true;
}

Place Router::first_place(int atom, Shrink shrink, Place wanted) {
  const bool pending = has(survey_.pending, atom);
  if (splits(wanted)) return pending && shrink == Shrink::kNotPending ? kCopy : wanted;
  const bool spreads = shrink == Shrink::kAll || (shrink == Shrink::kAllPending && pending) ||
                       (shrink == Shrink::kNearCopies && has(survey_.near_copies, atom));
  if (!spreads) return kCopy;
  const Place spare = route_.spare_for(atom, kSource);
  return spare == kIdle ? kCopy : spare;
}

State Router::shrunk(Shrink shrink) {
  State state = grid_.state(kSource);
  for (int atom = atom_count(kSource) - 1; atom >= 0; --atom) {
    if (!is_free(state[atom])) continue;
    state[atom] = first_place(atom, shrink, has(survey_.direct, atom) ? grid_.state(kTarget)[atom] : kCopy);
  }
  return state;
}

void Router::open(const State& shrunk) {
  State next = route_.now();
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    if (has(survey_.copies, atom)) next[atom] = shrunk[atom];
  }
  route_.go(StepKind::kSlice, next);
  if (survey_.pending == 0) return;
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    if (splits(shrunk[atom])) next[atom] = shrunk[atom];
  }
  route_.go(StepKind::kReduceScatter, next);
  route_.go(StepKind::kAllReduce, shrunk);
}

// From a state whose atoms each are in their place, hold copies, or split a piece that the target leaves
// local.
void Router::close() {
  const State& goal = grid_.state(kTarget);
  const int atoms = atom_count(kTarget);
  State next = route_.now();
  bool embeds = false;
  for (int atom = 0; atom < atoms; ++atom) {
    if (goal[atom] == kCopy) next[atom] = kCopy;
    embeds |= goal[atom] == kPending && splits(next[atom]);
  }
  route_.go(StepKind::kAllGather, next);
  for (int atom = 0; atom < atoms; ++atom) {
    if (splits(goal[atom]) || !embeds) next[atom] = goal[atom];
  }
  route_.go(StepKind::kSlice, next);
  if (embeds) route_.embed(goal);
  keep_if_best();
}

// From a state that leaves local the pieces of the target that are not in place yet.
void Router::fill_and_close() {
  const State& goal = grid_.state(kTarget);
  State next = route_.now();
  for (const StepKind kind : {StepKind::kSlice, StepKind::kAllToAll}) {
    for (int atom = 0; atom < atom_count(kTarget); ++atom) {
      if (splits(goal[atom]) && (next[atom] == kCopy || kind == StepKind::kAllToAll)) next[atom] = goal[atom];
    }
    route_.go(kind, next);
  }
  close();
}

// The first all-to-all clears the pieces that the target needs, and the second fills them.
void Router::by_all_to_alls(Shrink shrink) {
  start();
  open(shrunk(shrink));
  const State& goal = grid_.state(kTarget);
  const int atoms = atom_count(kSource);
  State next = route_.now();
  AtomSet either = 0;
  int64_t first_group = 1, second_group = 1;
  for (int atom = atoms - 1; atom >= 0; --atom) {
    if (!splits(next[atom]) || next[atom] == goal[atom]) continue;
    const bool waits = has(survey_.waiting, atom);
    if (waits) second_group *= grid_.atoms(kSource)[atom].count;
    if (is_blocking(next[atom])) {
      first_group *= grid_.atoms(kSource)[atom].count;
      next[atom] = splits(goal[atom]) && !waits ? goal[atom] : route_.spare_for(atom, kSource);
    } else if (splits(goal[atom]) && !waits) {
      either |= 1U << atom;
    }
  }
  // An all-to-all of k devices keeps 1/k in place, so the larger one loses less by taking on more.
  for (int atom = 0; atom < atoms && first_group > second_group; ++atom) {
    if (has(either, atom)) next[atom] = goal[atom];
  }
  route_.go(StepKind::kAllToAll, next);
  fill_and_close();
}

// Makes the target's tiles on whichever devices can make them cheaply, then sends each to its owner.
void Router::by_permute(Shrink shrink) {
  start();
  const State &source = grid_.state(kSource), &goal = grid_.state(kTarget);
  const auto &from_atoms = grid_.atoms(kSource), &to_atoms = grid_.atoms(kTarget);

  AtomSet unmade = 0;  // The target's atoms whose pieces are not split yet.
  for (int atom = 0; atom < atom_count(kTarget); ++atom) {
    if (is_piece(goal[atom]) && !is_blocked(goal[atom]) && !has(survey_.direct, atom)) unmade |= 1U << atom;
  }
  const auto take_unmade = [&](int atom) {
    const int other = pick(unmade, to_atoms, from_atoms[atom].count, atom);
    return other < 0 ? kCopy : goal[other];
  };
  State next = source;
  for (int atom = atom_count(kSource) - 1; atom >= 0; --atom) {
    if (!is_free(source[atom])) continue;
    if (has(survey_.pending, atom) && shrink == Shrink::kNotPending) return;
    next[atom] = first_place(atom, shrink, has(survey_.direct, atom) ? goal[atom] : take_unmade(atom));
  }
  if ((unmade != 0 || grid_.has_conflict()) && !may_move_twice()) return;
  open(next);

  // One all-to-all leaves the conflicts and makes the remaining pieces.
  for (const bool in_conflict : {true, false}) {
    for (int atom = atom_count(kSource) - 1; atom >= 0; --atom) {
      if (!is_piece(source[atom]) || grid_.piece(source[atom]).split_in(kTarget)) continue;
      if ((grid_.piece(source[atom]).conflict != 0) != in_conflict) continue;
      const Place wanted = take_unmade(atom);
      if (wanted != kCopy || in_conflict)
        next[atom] = wanted != kCopy ? wanted : route_.spare_for(atom, kSource);
    }
  }
  route_.go(StepKind::kAllToAll, next);
  permute(unmade);
  fill_and_close();
}

// From a state outside all conflicts, which splits every piece of the target but theirs and the `unmade`.
void Router::permute(AtomSet unmade) {
  const State& goal = grid_.state(kTarget);
  State before = route_.now(), landed = goal;
  AtomSet extra = 0;
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    if (is_piece(before[atom]) && !grid_.piece(before[atom]).split_in(kTarget)) extra |= 1U << atom;
  }
  // The other pieces go to the atoms that still lack theirs, and then to those that will hold copies.
  for (const bool lacking : {true, false}) {
    for (int atom = atom_count(kTarget) - 1; atom >= 0; --atom) {
      const bool lacks = has(unmade, atom) || (is_piece(goal[atom]) && grid_.piece(goal[atom]).conflict != 0);
      if (!(lacking ? lacks : is_free(goal[atom]))) continue;
      const int other = pick(extra, grid_.atoms(kSource), grid_.atoms(kTarget)[atom].count, atom);
      landed[atom] = other < 0 ? kCopy : before[other];
    }
  }
  // Some are left over if the target has fewer devices.
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    if (has(extra, atom)) before[atom] = kCopy;
  }
  route_.go(StepKind::kAllGather, before);
  route_.go(StepKind::kPermute, landed);
}

// With `gather_after`, devices that will hold copies and are close to each other each fetch a part, and
// share.
void Router::by_exchange(Shrink shrink, bool gather_after) {
  start();
  if (survey_.pending != 0) open(shrunk(shrink));
  const State &now = route_.now(), &goal = grid_.state(kTarget);
  const auto can_stay = [&](int atom) {
    return grid_.common_atoms() && splits(now[atom]) && !is_blocking(now[atom]);
  };
  State landed = goal;
  for (int atom = 0; atom < atom_count(kTarget); ++atom) {
    if (goal[atom] == kPending) landed[atom] = can_stay(atom) ? now[atom] : kCopy;
  }
  if (gather_after) {
    const int crossed = grid_.common_atoms() ? route_.level_of(grid_.crossed(now, landed), kSource)
                                             : timer_.everyone().outermost;
    bool gathers = false;
    for (int atom = atom_count(kTarget) - 1; atom >= 0 && crossed > 0; --atom) {
      if (goal[atom] != kCopy || !has(timer_.atoms_inside(crossed, kTarget), atom)) continue;
      landed[atom] = can_stay(atom) ? now[atom] : route_.spare_for(atom, kTarget);
      if (landed[atom] == kIdle) landed[atom] = kCopy;
      gathers |= landed[atom] != kCopy;
    }
    if (!gathers) return;
  }
  route_.go(StepKind::kExchange, landed);
  close();
}

// The last resort, which needs no spare pieces and no more devices on one side than on the other.
void Router::by_gathering() {
  start();
  open(shrunk(Shrink::kToTarget));
  const State& goal = grid_.state(kTarget);
  State next = route_.now();
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    const bool stays = grid_.common_atoms()
                           ? next[atom] == goal[atom]
                           : is_piece(next[atom]) && grid_.piece(next[atom]).split_in(kTarget);
    if (splits(next[atom]) && !stays) next[atom] = kCopy;
  }
  route_.go(StepKind::kAllGather, next);
  if (!grid_.common_atoms()) {
    State landed = goal;
    for (int atom = 0; atom < atom_count(kTarget); ++atom) {
      if (goal[atom] != kKept && !(is_piece(goal[atom]) && grid_.piece(goal[atom]).split_in(kSource)))
        landed[atom] = kCopy;
    }
    route_.go(StepKind::kPermute, landed);
  }
  close();
}

}  // namespace shardplan
