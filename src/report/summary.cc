#include "report/summary.h"

#include <fmt/ranges.h>

#include "common/table.h"
#include "common/units.h"

namespace shardplan {
namespace {

void add_training_time(const Plan& plan, const Forecast& forecast, Table& totals) {
  const double exposed = std::max(0.0, forecast.seconds - forecast.compute_seconds);
  totals.add({"  compute", format_seconds(forecast.compute_seconds)});
  totals.add({"  exposed", format_seconds(exposed),
              fmt::format("of {} of communication", format_seconds(forecast.communication_seconds))});
  totals.add({"recompute", plan.findings.recompute});
  if (!plan.findings.recipe.empty()) totals.add({"recipe", plan.findings.recipe});
  if (plan.graph.microbatches > 1) totals.add({"microbatches", std::to_string(plan.graph.microbatches)});
}

void add_memory_kinds(const MemoryUse& use, Table& totals) {
  for (const auto& [key, bytes] : kinds_of(use)) {
    std::string name(key);
    std::ranges::replace(name, '_', ' ');
    totals.add({"  " + name, format_bytes(bytes)});
  }
}

const char* fit_text(const Alternative& alternative) { return alternative.fits ? "fits" : "does not fit"; }

std::string change_text(double seconds, double chosen) {
  return fmt::format("{}{} ({:+.1f}%)", seconds < chosen ? '-' : '+',
                     format_seconds(std::abs(seconds - chosen)),
                     chosen > 0 ? 100 * (seconds / chosen - 1) : 0);
}

}  // namespace

std::string gap_text(const Findings& findings) {
  // The solver's bound is on the sum that it sees, which the timeline only comes near.
  if (!findings.recompute.empty())
    return fmt::format("{} search, within {:.2g}% of the least estimate on this mesh", findings.search,
                       100 * findings.gap);
  return fmt::format(
      "{} search, {}", findings.search,
      findings.gap == 0 ? "proven best on this mesh"
                        : fmt::format("at most {:.2g}% of it can be saved on this mesh", 100 * findings.gap));
}

std::string summary(const Plan& plan, const Forecast& forecast) {
  const Mesh& mesh = plan.program.mesh;
  const bool trains = plan.graph.is_training_step();
  Table totals;
  totals.add({"step time", format_seconds(forecast.seconds), gap_text(plan.findings)});
  if (trains) add_training_time(plan, forecast, totals);
  totals.add({"peak memory", format_bytes(forecast.peak_bytes),
              fmt::format("of {} per device", format_bytes(plan.memory_limit))});
  if (trains) add_memory_kinds(forecast.at_peak, totals);
  std::string traffic = "per device, in " + count_of(forecast.collectives, "collective");
  if (forecast.expected_bytes != forecast.received_bytes) {
    traffic += fmt::format("; about {} on uniform indices", format_bytes(forecast.expected_bytes));
  }
  totals.add({"received", format_bytes(forecast.received_bytes), traffic});
  if (!plan.findings.target.empty()) totals.add({"made for", printable(plan.findings.target)});
  const char* verdict = forecast.peak_bytes <= plan.memory_limit ? ": it fits" : ": it does not fit";
  std::string text = fmt::format("{} for {} on {} ({}, {}){}\n{}", trains ? "Training plan" : "Plan",
                                 printable(plan.graph.origin.empty() ? "a graph" : plan.graph.origin),
                                 to_string(mesh), count_of(mesh.size(), "device"),
                                 printable(plan.cluster.name), trains ? verdict : "", totals.text());
  if (!plan.findings.assumptions.empty())
    text +=
        fmt::format("  {:{}}{}\n", "assumed", trains ? 19 : 13, fmt::join(plan.findings.assumptions, ", "));
  return text;
}

std::string recipes_text(const Plan& plan, const Forecast& forecast) {
  if (plan.findings.recipes.empty()) return "";
  Table table;
  table.add({"", "step time", "ratio", "peak memory", "", "mesh", "recompute"});
  const auto add = [&](const Alternative& one) {
    table.add({one.name, format_seconds(one.seconds), fmt::format("{:.2f}x", one.seconds / forecast.seconds),
               format_bytes(one.peak_bytes), fit_text(one), one.mesh, one.recompute});
  };
  add({"this plan", to_string(plan.program.mesh), plan.findings.recompute, forecast.seconds,
       forecast.peak_bytes, forecast.peak_bytes <= plan.memory_limit});
  std::ranges::for_each(plan.findings.recipes, add);
  return "\nRecipes, each at its best\n" + table.text();
}

std::string explanations_text(const Plan& plan) {
  std::string text;
  for (const auto& [subject, alternatives] : plan.findings.explanations) {
    Table table;
    table.add({"", "step time", "against the chosen", "peak memory"});
    for (const Alternative& one : alternatives) {
      const bool is_chosen = &one == alternatives.data();
      table.add({one.name, format_seconds(one.seconds),
                 is_chosen ? "chosen" : change_text(one.seconds, alternatives[0].seconds),
                 format_bytes(one.peak_bytes), fit_text(one)});
    }
    text += fmt::format("\nLayouts for {}\n{}", printable(subject), table.text());
  }
  return text;
}

}  // namespace shardplan
