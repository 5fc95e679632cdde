// call_timer SMALL.json LARGE.json
// The C++ side of python.py. Each line of standard input is a count and the name of a call, and the answer is
// the seconds that one such call took.
#include <chrono>
#include <cstring>
#include <iostream>

#include "cli/output_files.h"
#include "cli/running.h"
#include "common/read_file.h"
#include "shardplan/checkpoint/reshard.h"
#include "shardplan/export/export.h"
#include "shardplan/frontend/frontend.h"
#include "shardplan/planner/planner.h"
#include "shardplan/redistribute/rank_step.h"
#include "shardplan/report/html.h"

namespace shardplan {
namespace {

using Calls = std::map<std::string, std::function<void()>>;

void add_layout_calls(Calls& calls) {
  const Mesh mesh = Mesh::parse("x=4,y=2");
  const Shape shape = {16, 16, 16};
  const TensorLayout from = parse_layout("[y,-,x]", shape, mesh), to = parse_layout("[-,x.y,-]", shape, mesh);
  calls["Mesh"] = [] { Mesh::parse("x=4,y=2"); };
  calls["Layout"] = [=] { parse_layout("[y,-,x]", shape, mesh); };
  calls["str"] = [=] { to_string(from); };
  calls["ranges"] = [=] { from.ranges_of(5); };
  calls["redistribute"] = [=] { redistribute(from, to); };
  calls["part"] = [step = redistribute(from, to).steps[0]] { rank_step(step, 5); };
}

void add_plan_calls(Calls& calls, const std::string& size, const std::string& spec) {
  const auto make = [=] { return plan(load_graph(spec), {.devices = 4}); };
  const auto made = std::make_shared<Plan>(make());
  NamedSupplies zeros;
  for (const TensorId id : made->imported.sources()) {
    const Tensor& tensor = made->imported[id];
    const auto value = std::make_shared<Array>(tensor.dtype(), tensor.shape);
    std::memset(value->bytes(), 0, value->byte_size());
    zeros[tensor.name] = Supply::of(value);
  }
  calls["plan " + size] = make;
  calls["load " + size] = [=] { parse_plan(read_file(spec + ".plan")); };
  calls["text " + size] = [=] { plan_text(*made); };
  calls["export " + size] = [=] { export_plan(*made, Target::kJax); };
  calls["report " + size] = [=] { cli::write_whole(spec + ".html", plan_html(*made)); };
  calls["reshard " + size] = [=] {
    reshard(spec + ".safetensors", spec + ".shards", {.to = checkpoint_layouts(*made)});
    std::filesystem::remove_all(spec + ".shards");
  };
  calls["run " + size] = [=] { cli::run_plan(*made, zeros, 0, one_process(), {}); };
}

}  // namespace
}  // namespace shardplan

int main(int argc, char** argv) try {
  using namespace shardplan;
  if (argc != 3) fail("usage: call_timer SMALL.json LARGE.json");
  Calls calls;
  add_layout_calls(calls);
  add_plan_calls(calls, "small", argv[1]);
  add_plan_calls(calls, "large", argv[2]);
  int count = 0;
  for (std::string name; std::getline(std::cin >> count >> std::ws, name);) {
    const std::function<void()>& call = calls.at(name);
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < count; ++i) call();
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() / count
              << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
