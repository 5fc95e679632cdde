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

const Route& Router::find(const Chain& source, const Chain& target) {
  grid_.reset(source, target);
  survey();
  found_ = false;
  for (const Shrink shrink : {Shrink::kToTarget, Shrink::kNotPending, Shrink::kAllPending, Shrink::kAll}) {
    if (is_worth_trying(shrink)) try_routes(shrink);
  }
  if (options_.portable && !(found_ && grid_.is_regular() && survey_.waiting == 0)) consider(by_gathering());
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
    case Shrink::kAll:
      // An exchange gains nothing from a smaller start, except on the way across slow links.
      return (survey_.copies & ~survey_.direct) != 0 &&
             (survey_.pending != 0 || (moves && (options_.portable || (for_time && timer_.is_layered()))));
  }
  return false;
}

void Router::try_routes(Shrink shrink) {
  const bool layered = options_.objective == Objective::kTime && timer_.is_layered();
  // One exchange beats several collectives, unless links differ.
  const bool exchange_wins = !options_.portable && !layered;
  const bool blocked = !grid_.common_atoms() || survey_.waiting != 0;
  if (grid_.common_atoms() && !(blocked && exchange_wins)) consider(by_all_to_alls(shrink));
  if (blocked) consider(by_permute(shrink));
  if (options_.portable) return;
  const bool has_one_move = !blocked && (survey_.moving == 0 || survey_.gathered == 0);
  if (has_one_move && grid_.is_regular() && survey_.pending == 0) return;
  consider(by_exchange(shrink, false));
  if (layered) consider(by_exchange(shrink, true));
}

void Router::consider(bool complete) {
  const auto is_all_to_all = [](const Route::Hop& hop) { return hop.kind == StepKind::kAllToAll; };
  // Its groups could come out larger than planned, and an exchange cannot.
  if (!options_.portable && grid_.is_ambiguous() && std::ranges::any_of(route_.hops(), is_all_to_all)) return;
  if (!complete || (found_ && !route_.better_than(best_))) return;
  std::swap(route_, best_);
  found_ = true;
}

Place Router::first_place(int atom, Shrink shrink, Place wanted) {
  const bool pending = has(survey_.pending, atom);
  if (splits(wanted)) return pending && shrink == Shrink::kNotPending ? kCopy : wanted;
  if (shrink < (pending ? Shrink::kAllPending : Shrink::kAll)) return kCopy;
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
  if (!embeds) return route_.go(StepKind::kSlice, goal);
  for (int atom = 0; atom < atoms; ++atom) {
    if (splits(goal[atom])) next[atom] = goal[atom];
  }
  route_.go(StepKind::kSlice, next);
  route_.embed(goal);
}

// The first all-to-all clears the pieces that the target needs, and the second fills them.
bool Router::by_all_to_alls(Shrink shrink) {
  route_.restart();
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
  for (const StepKind kind : {StepKind::kSlice, StepKind::kAllToAll}) {
    for (int atom = 0; atom < atoms; ++atom) {
      if (splits(goal[atom]) && (next[atom] == kCopy || kind == StepKind::kAllToAll)) next[atom] = goal[atom];
    }
    route_.go(kind, next);
  }
  close();
  return true;
}

// Makes the target's tiles on whichever devices can make them cheaply, then sends each to its owner.
bool Router::by_permute(Shrink shrink) {
  route_.restart();
  const State &start = grid_.state(kSource), &goal = grid_.state(kTarget);
  const auto &from_atoms = grid_.atoms(kSource), &to_atoms = grid_.atoms(kTarget);

  AtomSet unmade = 0;  // The target's atoms whose pieces are not split yet.
  for (int atom = 0; atom < atom_count(kTarget); ++atom) {
    if (is_piece(goal[atom]) && !is_blocked(goal[atom]) && !has(survey_.direct, atom)) unmade |= 1U << atom;
  }
  const auto take_unmade = [&](int atom) {
    const int other = pick(unmade, to_atoms, from_atoms[atom].count, atom);
    return other < 0 ? kCopy : goal[other];
  };
  State next = start;
  for (int atom = atom_count(kSource) - 1; atom >= 0; --atom) {
    if (!is_free(start[atom])) continue;
    if (has(survey_.pending, atom) && shrink == Shrink::kNotPending) return false;
    next[atom] = first_place(atom, shrink, has(survey_.direct, atom) ? goal[atom] : take_unmade(atom));
  }
  const bool exchange_wins =
      !options_.portable && !(options_.objective == Objective::kTime && timer_.is_layered());
  if (exchange_wins && (unmade != 0 || grid_.has_conflict())) return false;
  open(next);

  // One all-to-all leaves the conflicts and makes the remaining pieces.
  for (const bool in_conflict : {true, false}) {
    for (int atom = atom_count(kSource) - 1; atom >= 0; --atom) {
      if (!is_piece(start[atom]) || grid_.piece(start[atom]).split_in(kTarget)) continue;
      if ((grid_.piece(start[atom]).conflict != 0) != in_conflict) continue;
      const Place wanted = take_unmade(atom);
      if (wanted != kCopy || in_conflict)
        next[atom] = wanted != kCopy ? wanted : route_.spare_for(atom, kSource);
    }
  }
  if (unmade != 0) return false;
  route_.go(StepKind::kAllToAll, next);

  // The pieces that the target leaves local go to its atoms that wait for a conflict's piece, or hold copies.
  AtomSet extra = 0;
  for (int atom = 0; atom < atom_count(kSource); ++atom) {
    if (is_piece(next[atom]) && !grid_.piece(next[atom]).split_in(kTarget)) extra |= 1U << atom;
  }
  State landed = goal;
  for (const bool in_conflict : {true, false}) {
    for (int atom = atom_count(kTarget) - 1; atom >= 0; --atom) {
      if (in_conflict ? !is_piece(goal[atom]) || grid_.piece(goal[atom]).conflict == 0 : !is_free(goal[atom]))
        continue;
      const int other = pick(extra, from_atoms, to_atoms[atom].count, atom);
      landed[atom] = other < 0 ? kCopy : next[other];
    }
  }
  if (extra != 0) return false;
  route_.go(StepKind::kPermute, landed);
  for (int atom = 0; atom < atom_count(kTarget); ++atom) {
    if (splits(goal[atom]) && splits(landed[atom])) landed[atom] = goal[atom];
  }
  route_.go(StepKind::kAllToAll, landed);
  close();
  return true;
}

// With `gather_after`, devices that will hold copies and are close to each other each fetch a part, and
// share.
bool Router::by_exchange(Shrink shrink, bool gather_after) {
  route_.restart();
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
      if (goal[atom] != kCopy || route_.level_of(1U << atom, goal.side) >= crossed) continue;
      landed[atom] = can_stay(atom) ? now[atom] : route_.spare_for(atom, kTarget);
      if (landed[atom] == kIdle) landed[atom] = kCopy;
      gathers |= landed[atom] != kCopy;
    }
    if (!gathers) return false;
  }
  route_.go(StepKind::kExchange, landed);
  close();
  return true;
}

// The last resort, which needs no spare pieces and no more devices on one side than on the other.
bool Router::by_gathering() {
  route_.restart();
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
  return true;
}

}  // namespace shardplan
