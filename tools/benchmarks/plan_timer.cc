// plan_timer PLAN INPUT FILE.npy
// Reads the weights, then runs the plan once for each line of standard input and prints the seconds it took.
#include <chrono>
#include <iostream>

#include "common/read_file.h"
#include "shardplan/executor/executor.h"
#include "shardplan/kernels/npy.h"

int main(int argc, char** argv) try {
  using namespace shardplan;
  if (argc != 4) fail("usage: plan_timer PLAN INPUT FILE.npy");
  const Plan plan = parse_plan(read_file(argv[1]));
  const NamedValues given = {{argv[2], std::make_shared<Array>(parse_npy(read_file(argv[3])))}};
  const Values sources = gather_sources(plan.imported, given).values;
  for (std::string line; std::getline(std::cin, line);) {
    const auto start = std::chrono::steady_clock::now();
    execute(plan, sources);
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
