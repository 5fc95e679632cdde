#include "shardplan/program/overlap.h"

#include <algorithm>
#include <deque>

#include "program/buckets.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

// Times that differ by less than this share count as equal.
constexpr double kTie = 1e-3;
// A transfer that has had so many times its own duration is taken to be done, though it shares its link.
constexpr double kPatience = 4;

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Program& program, const Forecaster& forecaster, Overlap overlap)
      : graph_(graph),
        program_(program),
        forecaster_(forecaster),
        overlap_(overlap),
        given_(schedule_of(graph, program)),
        lifetimes_(graph, program),
        pieces_(with_waits(fill_buckets(graph, program, forecaster, cut()))),
        dependencies_(program, pieces_),
        held_(pieces_.size()) {
    weigh();
  }

  const Schedule& given() const { return given_; }

  // In bytes, from none to one that holds nothing back.
  std::vector<int64_t> windows() const {
    int64_t total = 0;
    for (const int64_t bytes : held_) total += bytes;
    if (overlap_ == Overlap::kNone) return {0};
    std::vector<int64_t> windows = {0, 1};
    for (const int64_t parts : {512, 128, 32, 8, 1}) {
      if (total / parts > windows.back()) windows.push_back(total / parts);
    }
    return windows;
  }

  Schedule schedule(int64_t window) const {
    std::vector<int> order(pieces_.size());
    for (int index = 0; index < std::ssize(order); ++index) order[index] = index;
    if (window > 0) {
      order = slide(order, Piece::kTransfer, Direction::kBackwards, window);
      order = slide(order, Piece::kWait, Direction::kForwards, window);
    }
    return schedule_in(order);
  }

 private:
  const Instruction& at(int instruction) const { return program_.instructions[instruction]; }
  Family family_of(BufferId id) const { return forecaster_.families()[program_.buffers[id].tensor]; }

  Piece::Kind kind_of(const std::vector<int>& instructions) const {
    if (instructions[0] < given_.repeated && instructions.back() + 1 >= given_.repeated)
      return Piece::kBarrier;
    const Instruction& first = at(instructions[0]);
    const bool is_data = family_of(first.outputs[0]) == Family::kData;
    const bool talks = forecaster_.prices()[instructions[0]].link >= 0;
    if (first.move() != nullptr && talks)
      return !is_data || overlap_ == Overlap::kAll ? Piece::kTransfer : Piece::kFixed;
    // Adding up addends goes with their reduction, which can then start before the next product.
    const bool is_pending = !program_.buffers[first.outputs[0]].layout.pending().empty();
    if (talks || (is_data && !(is_pending && overlap_ == Overlap::kAll))) return Piece::kFixed;
    if (first.move() != nullptr) return Piece::kSide;
    const Node& node = graph_.nodes()[first.compute()->node];
    return graph_.pass_of(node) != Pass::kUpdate && only_carries(node) ? Piece::kSide : Piece::kFixed;
  }

  // Into kernels and redistributions.
  std::vector<Piece> cut() const {
    std::vector<Piece> pieces;
    pieces.reserve(program_.instructions.size());
    for (int index = 0; index < std::ssize(program_.instructions); ++index) {
      const Move* move = at(index).move();
      if (move == nullptr || !move->continues) pieces.emplace_back();
      pieces.back().instructions.push_back(index);
      pieces.back().seconds += forecaster_.prices()[index].cost.seconds;
    }
    for (Piece& piece : pieces) {
      piece.kind = kind_of(piece.instructions);
      piece.length = static_cast<int>(piece.instructions.size());
    }
    return pieces;
  }

  static std::vector<Piece> with_waits(std::vector<Piece> pieces) {
    std::vector<Piece> all;
    all.reserve(2 * pieces.size());
    for (Piece& piece : pieces) {
      const Piece& added = all.emplace_back(std::move(piece));
      if (added.kind == Piece::kTransfer) all.push_back({Piece::kWait, {}, added.seconds});
    }
    return all;
  }

  // An early start holds a transfer's results for longer, and a late wait its inputs.
  void weigh() {
    const std::vector<int64_t>& bytes = forecaster_.bytes();
    std::vector<int> reads(bytes.size());
    std::vector<bool> is_passing(bytes.size());
    for (const Instruction& instruction : program_.instructions) {
      for (const BufferId id : instruction.inputs) ++reads[id];
      for (const BufferId id : instruction.outputs) is_passing[id] = given_.freed_at[id] != kNever;
    }
    for (size_t index = 0; index < pieces_.size(); ++index) {
      const Piece& piece = pieces_[index];
      if (piece.kind != Piece::kTransfer) continue;
      for (size_t first = 0; first < piece.instructions.size(); first += piece.length) {
        const BufferId from = at(piece.instructions[first]).inputs[0];
        const BufferId to = at(piece.instructions[first + piece.length - 1]).outputs[0];
        const bool saves_memory = is_passing[from] && reads[from] == 1 && bytes[to] <= bytes[from];
        if (!saves_memory) held_[index] += bytes[to];
        if (is_passing[from]) held_[index + 1] += bytes[from];
      }
    }
  }

  // Carries each piece of one kind until something depends on it. One that holds memory is set down sooner:
  // when those picked up after it fill the window, or when it has had time enough.
  std::vector<int> slide(const std::vector<int>& order, Piece::Kind kind, Direction direction,
                         int64_t window) const {
    Sweep sweep(pieces_, dependencies_, direction);
    struct Load {
      int piece;
      double due;
    };
    std::deque<Load> loads;
    double now = 0;
    for (size_t visited = 0; visited < order.size(); ++visited) {
      const int index = order[direction == Direction::kForwards ? visited : order.size() - 1 - visited];
      const Piece& piece = pieces_[index];
      if (piece.kind == kind) {
        sweep.carry(index, held_[index]);
        const double start = loads.empty() ? now : std::max(now, loads.back().due);
        if (held_[index] > 0) loads.push_back({index, start + kPatience * piece.seconds});
        continue;
      }
      if (piece.kind == Piece::kFixed) {
        sweep.unblock(index);
        for (; !loads.empty(); loads.pop_front()) {
          const auto [oldest, due] = loads.front();
          if (sweep.carries(oldest) && now < due && sweep.load() - held_[oldest] < window) break;
          sweep.set_down(oldest);
        }
        now += piece.seconds;
      }
      sweep.pass(index);
    }
    return sweep.finish();
  }

  Schedule schedule_in(const std::vector<int>& order) const {
    Schedule schedule = {.repeated = given_.repeated};
    schedule.slots.reserve(given_.slots.size());
    std::vector<std::pair<int, int>> waits;  // Each transfer that overlaps, and the position that ends it.
    int buckets = 0;
    for (size_t place = 0; place < order.size(); ++place) {
      const int index = order[place];
      const Piece& piece = pieces_[index];
      if (piece.kind == Piece::kWait && order[place - 1] != index - 1)
        waits.emplace_back(index - 1, static_cast<int>(schedule.slots.size()) - 1);
      const bool overlaps = piece.kind == Piece::kTransfer && order[place + 1] != index + 1;
      const bool is_bucket = std::ssize(piece.instructions) > piece.length;
      for (int i = 0; i < std::ssize(piece.instructions); ++i)
        schedule.slots.push_back(
            {piece.instructions[i], overlaps, is_bucket ? buckets + i % piece.length : -1});
      if (is_bucket) buckets += piece.length;
    }
    schedule.freed_at = lifetimes_.last_uses(schedule.slots, schedule.repeated);
    for (const auto& [transfer, position] : waits) {
      for (const int instruction : pieces_[transfer].instructions) {
        int& freed_at = schedule.freed_at[at(instruction).inputs[0]];
        freed_at = std::max(freed_at, position);
      }
    }
    lifetimes_.outlive_views(schedule.freed_at);
    return schedule;
  }

  const Graph& graph_;
  const Program& program_;
  const Forecaster& forecaster_;
  Overlap overlap_;
  Schedule given_;
  Lifetimes lifetimes_;
  std::vector<Piece> pieces_;
  Dependencies dependencies_;
  std::vector<int64_t> held_;  // By piece: the bytes that it takes to carry it.
};

struct Trial {
  Schedule schedule;
  Forecast forecast;
};

// The smallest of those that fit and are as fast as any that does, or else the smallest of all.
Trial& best_of(std::vector<Trial>& trials, int64_t memory_limit) {
  double fastest = std::numeric_limits<double>::infinity();
  for (const Trial& trial : trials) {
    if (trial.forecast.peak_bytes <= memory_limit) fastest = std::min(fastest, trial.forecast.seconds);
  }
  return *std::ranges::min_element(trials, {}, [&](const Trial& trial) {
    return std::tuple(trial.forecast.seconds > fastest * (1 + kTie), trial.forecast.peak_bytes,
                      trial.forecast.seconds);
  });
}

}  // namespace

Overlap parse_overlap(std::string_view name) {
  static constexpr std::array<std::string_view, 3> kNames = {"all", "weights", "none"};
  return static_cast<Overlap>(find_name("overlap", name, kNames));
}

Forecast overlap_communication(const Graph& graph, Program& program, const Cluster& cluster, Overlap overlap,
                               int64_t memory_limit) {
  const Forecaster forecaster(graph, program, cluster);
  const Scheduler scheduler(graph, program, forecaster, overlap);
  std::vector<Trial> trials = {{scheduler.given(), forecaster.outline(scheduler.given())}};
  for (const int64_t window : scheduler.windows()) {
    Schedule schedule = scheduler.schedule(window);
    Forecast forecast = forecaster.outline(schedule);
    // A wider window would take more memory still, or has nothing left to hide.
    const bool is_last = (window > 0 && forecast.peak_bytes > memory_limit) ||
                         forecast.seconds <= forecast.compute_seconds * (1 + kTie);
    trials.push_back({std::move(schedule), std::move(forecast)});
    if (is_last) break;
  }
  Trial& best = best_of(trials, memory_limit);
  forecaster.describe_peak(best.schedule, best.forecast);
  impose(best.schedule, program);
  return std::move(best.forecast);
}

}  // namespace shardplan
