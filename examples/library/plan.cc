#include <shardplan/executor/executor.h>
#include <shardplan/frontend/frontend.h>
#include <shardplan/planner/planner.h>
#include <shardplan/report/report.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: plan GRAPH");
  const shardplan::Plan plan = shardplan::plan(shardplan::load_graph(argv[1]), {.devices = 8});
  const shardplan::Values sources = shardplan::gather_sources(plan.imported, {}).values;
  const shardplan::RunResult run = shardplan::execute(plan, sources);
  shardplan::verify(plan, sources, run);
  std::cout << shardplan::plan_text(plan) << "verified\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
