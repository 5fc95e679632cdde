#include <shardplan/export/export.h>
#include <shardplan/frontend/frontend.h>
#include <shardplan/planner/planner.h>
#include <shardplan/report/html.h>

#include <fstream>
#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: train GRAPH");
  shardplan::PlanOptions options{.devices = 8, .target = shardplan::Target::kJax};
  options.training = {.step = {.loss = shardplan::Loss::kMse}};
  const shardplan::Plan plan = shardplan::plan(shardplan::load_graph(argv[1]), options);
  std::cout << plan.forecast().at_peak.gradients << " bytes of gradients\n";
  std::ofstream("report.html") << shardplan::plan_html(plan);
  std::ofstream("shardings.json") << shardplan::export_plan(plan, shardplan::Target::kJax).bytes;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
