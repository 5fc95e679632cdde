#include "shardplan/solver/solver.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>
#include <tuple>
#include <utility>

#include "common/fail.h"
#include "solver/exact.h"
#include "solver/search.h"
#include "solver/translate.h"

namespace shardplan::solver {
namespace {

// Totals below this are exact in a bound. Above it, costs this many times the answer's blur the answer.
constexpr int64_t kExactSpread = int64_t{1} << 44;
constexpr int64_t kDrowningRatio = 100'000'000;

// Less is better: the cheapest that fits, or else the least peak that is allowed.
auto rank(const Assessment& assessment) {
  const Solution& solution = assessment.solution;
  return std::tuple(!solution.fits, !solution.fits && assessment.uses_forbidden,
                    solution.fits ? 0 : solution.peak, solution.cost);
}

// Runs the searches that a problem needs, and keeps the best of what they find, in exact integers.
class Driver {
 public:
  Driver(const Problem& problem, const Options& options)
      : problem_(problem), options_(options), best_(assess(problem, smallest_choices(problem))) {}

  Solution solve() {
    const CostScale strict = CostScale::excluding(problem_, kForbidden);
    lower_bound_ = strict.offset();
    const int64_t floor = problem_.memory_limit ? peak_floor(problem_) : 0;
    infeasible_ = floor > problem_.memory_limit.value_or(floor);

    if (!infeasible_) minimise_cost(strict);
    if (problem_.memory_limit && !has_allowed_fit()) minimise_peak(strict, floor);
    const Total to_beat = best_.solution.cost - strict.offset();
    if (has_allowed_fit() && to_beat < kForbidden) {
      // Huge costs that are not marked as forbidden drown the others in floating point, and cannot be of use.
      const bool drowned = strict.spread() > kExactSpread && strict.spread() > kDrowningRatio * to_beat;
      if (drowned && !is_within_gap()) minimise_cost(CostScale::excluding(problem_, to_beat + 1));
      return result();
    }

    const CostScale lenient = CostScale::admitting_forbidden(problem_);
    if (!infeasible_) infeasible_ = minimise_cost(lenient) == kInfinite;
    if (!best_.solution.fits && best_.uses_forbidden) minimise_peak(lenient, floor);
    return result();
  }

 private:
  bool has_allowed_fit() const { return best_.solution.fits && !best_.uses_forbidden; }

  bool is_within_gap() const {
    const auto cost = static_cast<double>(best_.solution.cost);
    return best_.solution.cost - lower_bound_ <= options_.gap * std::abs(cost);
  }

  // Returns the bound, which is infinite if nothing of finite cost fits.
  double minimise_cost(const CostScale& scale) {
    double last_bound = 0;
    const Goal goal{.gap = options_.gap, .offset = static_cast<double>(scale.offset())};
    run(scale, problem_.memory_limit, goal, [&](const Labels& labels, double bound) {
      last_bound = bound;
      offer(labels, scale.lower_bound(bound));
    });
    return last_bound;
  }

  // `floor` is a peak that nothing goes below.
  void minimise_peak(const CostScale& scale, int64_t floor) {
    run(scale.without_costs(), std::max(floor, problem_.memory_limit.value_or(0)), {.least_overflow = true},
        [&](const Labels& labels, double) { offer(labels, lower_bound_); });
  }

  void run(const CostScale& scale, std::optional<int64_t> limit, const Goal& goal,
           const std::function<void(const Labels&, double)>& report) {
    // One short search is always made, since the first guess is likely to use forbidden costs.
    if (std::exchange(searched_, true) && must_stop()) return;
    static const int cores = std::thread::hardware_concurrency();
    const int threads = options_.threads > 0 ? options_.threads : cores;
    search(translate(problem_, scale, limit), {.goal = goal,
                                               .threads = threads,
                                               .reproducible = !options_.time_limit_seconds,
                                               .patience = options_.patience,
                                               .stop = [&] { return must_stop(); },
                                               .report = report});
  }

  void offer(const Labels& choice, Total lower_bound) {
    bool improved = lower_bound > lower_bound_;
    lower_bound_ = std::max(lower_bound_, lower_bound);
    if (choice != best_.solution.choice) {
      Assessment assessment = assess(problem_, choice);
      if (rank(assessment) < rank(best_)) {
        best_ = std::move(assessment);
        improved = true;
      }
    }
    if (improved && options_.progress) options_.progress(result());
  }

  bool must_stop() const {
    if (options_.stop != nullptr && options_.stop->load()) return true;
    if (options_.cutoff && lower_bound_ >= *options_.cutoff) return true;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    return options_.time_limit_seconds && elapsed.count() >= *options_.time_limit_seconds;
  }

  Solution result() const {
    Solution solution = best_.solution;
    solution.lower_bound = lower_bound_;
    solution.proven_infeasible = infeasible_;
    return solution;
  }

  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  const Problem& problem_;
  const Options& options_;
  Assessment best_;
  Total lower_bound_ = 0;
  bool searched_ = false;
  bool infeasible_ = false;
};

}  // namespace

std::string to_string(Total total) { return fmt::to_string(total); }

Solution solve(const Problem& problem, const Options& options) {
  validate(problem);
  if (!(options.gap >= 0)) fail("the gap must be 0 or more, not {}", options.gap);
  return Driver(problem, options).solve();
}

}  // namespace shardplan::solver
