#include "solve_command.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>

#include "cli/interrupt.h"
#include "common/fail.h"
#include "shardplan/solver/iopddl.h"
#include "shardplan/solver/solver.h"

namespace shardplan::cli {
namespace {

using solver::Solution;

double gap(const Solution& solution) {
  if (solution.cost == solution.lower_bound) return 0;
  const double scale = std::max(std::abs(static_cast<double>(solution.cost)), 1.0);
  return static_cast<double>(solution.cost - solution.lower_bound) / scale;
}

std::string cost_line(const Solution& solution) {
  const std::string quality =
      solution.cost == solution.lower_bound ? "optimal" : fmt::format("gap {:.3g}%", 100 * gap(solution));
  return fmt::format("cost {}, lower bound {} ({})", solution.cost, solution.lower_bound, quality);
}

std::string peak_line(const Solution& solution) {
  return fmt::format("{} {} at time {}", solution.fits ? "peak memory" : "least peak memory found",
                     solution.peak, solution.peak_time);
}

// The contest's answer is empty when nothing fits.
std::string answer(const Solution& solution) {
  return solution.fits ? fmt::format("[{}]", fmt::join(solution.choice, ", ")) : "[]";
}

// Written out here because totals pass the 64 bits that JSON libraries keep.
void print_json(const Solution& solution, double seconds) {
  const auto if_fits = [&](auto value) { return solution.fits ? fmt::to_string(value) : "null"; };
  fmt::print(
      R"({{"fits": {}, "proven_infeasible": {}, "cost": {}, "lower_bound": {}, "gap": {}, "peak": {}, )"
      R"("peak_time": {}, "seconds": {:.3f}, "choice": {}}})"
      "\n",
      solution.fits, solution.proven_infeasible, if_fits(solution.cost), solution.lower_bound,
      if_fits(gap(solution)), solution.peak, solution.peak_time, seconds, answer(solution));
}

}  // namespace

int solve_command(const SolveArguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  if (!(arguments.time_limit.value_or(1) > 0)) fail("the time limit must be more than 0 seconds");
  if (arguments.threads < 0) fail("the number of threads cannot be negative");
  const solver::Problem problem = solver::read_iopddl(arguments.instance);

  const InterruptHandler handler;
  solver::Options options{.threads = arguments.threads, .stop = &interrupted};
  if (arguments.time_limit) {
    constexpr double kSecondsToAnswer = 0.05;  // To check the last answer, print it and exit.
    const double limit = *arguments.time_limit;
    options.time_limit_seconds = limit - std::min(kSecondsToAnswer, limit / 10) - elapsed();
  }
  const bool on_terminal = isatty(STDERR_FILENO) != 0;
  if (on_terminal) {
    options.progress = [&](const Solution& best) {
      fmt::print(stderr, "\r\033[K{:.1f} s: {}", elapsed(), best.fits ? cost_line(best) : peak_line(best));
    };
  }
  const Solution solution = solver::solve(problem, options);
  if (on_terminal) fmt::print(stderr, "\r\033[K");

  if (!solution.fits) {
    fmt::print(stderr, "{} the memory limit of {}; {}\n",
               solution.proven_infeasible ? "proven: nothing fits" : "not proven, but nothing found fits",
               problem.memory_limit.value_or(0), peak_line(solution));
  }
  if (arguments.json) {
    print_json(solution, elapsed());
  } else {
    if (solution.fits) fmt::print("{}\n{}\n", cost_line(solution), peak_line(solution));
    fmt::print("{}\n", answer(solution));
  }
  return solution.fits ? 0 : 1;
}

}  // namespace shardplan::cli
