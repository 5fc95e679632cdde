#include "plan_command.h"

#include "arguments.h"
#include "common/read_file.h"
#include "common/table.h"
#include "interrupt.h"
#include "output_files.h"
#include "shardplan/executor/executor.h"
#include "shardplan/frontend/frontend.h"
#include "shardplan/kernels/npy.h"
#include "shardplan/planner/planner.h"
#include "shardplan/report/report.h"

namespace shardplan::cli {
namespace {

namespace fs = std::filesystem;

// The two sides of the '=' at `at`.
std::pair<std::string, std::string> sides(const std::string& text, size_t at, std::string_view flag,
                                          std::string_view form) {
  if (at == std::string::npos || at == 0) fail("{} '{}': expected {}", flag, text, form);
  return {text.substr(0, at), text.substr(at + 1)};
}

LoadOptions load_options(const PlanArguments& arguments) {
  LoadOptions options;
  for (const std::string& text : arguments.dims) {
    const auto [name, size] = sides(text, text.rfind('='), "--dim", "NAME=SIZE");
    options.dims[name] = parse_count("--dim " + name, size);
  }
  for (const std::string& text : arguments.inputs) {
    const auto [name, file] = sides(text, text.find('='), "--input", "NAME=FILE.npy");
    const std::string bytes = read_file(file);
    const auto value = std::make_shared<Array>(within(file, [&] { return parse_npy(bytes); }));
    if (!options.values.try_emplace(name, value).second) fail("--input gives '{}' twice", name);
  }
  return options;
}

PlanOptions plan_options(const PlanArguments& arguments) {
  PlanOptions options;
  if (arguments.mesh) options.mesh = Mesh::parse(*arguments.mesh);
  if (arguments.devices) options.devices = parse_count("--devices", *arguments.devices);
  if (arguments.cluster) options.cluster = Cluster::load(*arguments.cluster);
  if (arguments.memory) options.memory_bytes = parse_bytes("--memory", *arguments.memory);
  for (const std::string& text : arguments.pins) {
    auto [glob, layout] = sides(text, text.rfind('='), "--pin", "GLOB=LAYOUT");
    options.pins.push_back({std::move(glob), std::move(layout)});
  }
  options.search = parse_search(arguments.search);
  options.seed = parse_count("--seed", arguments.seed);
  options.time_limit_seconds = arguments.time_limit;
  options.portable = parse_target(arguments.target);
  return options;
}

Plan make_or_read_plan(const PlanArguments& arguments, const LoadOptions& load, bool will_run) {
  const std::string bytes = read_file(arguments.file);
  if (!is_plan_file(bytes)) {
    PlanOptions options = plan_options(arguments);
    Graph graph = parse_graph(bytes, arguments.file, load);
    const InterruptHandler handler;
    options.stop = &interrupted;
    Plan made = plan(std::move(graph), options);
    if (interrupted && will_run) throw Failure("interrupted");
    return made;
  }
  return within(arguments.file, [&] {
    Plan stored = parse_plan(bytes);
    if (!arguments.planning_flags.empty()) {
      fail("a plan file cannot be changed by {}; plan the graph again instead",
           fmt::join(arguments.planning_flags, ", "));
    }
    return stored;
  });
}

void write_outputs(const Graph& graph, const RunResult& result, const fs::path& folder, RunRecord& record) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Failure(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  OutputFiles files;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const std::string& name = graph[graph.outputs()[i]].name;
    const Array& value = *result.outputs[i];
    record.files[name] = (folder / (as_file_name(name) + ".npy")).string();
    files.add(record.files[name],
              {npy_header(value), {value.data<char>(), static_cast<size_t>(value.byte_size())}});
  }
  files.commit();
}

}  // namespace

void plan_command(const PlanArguments& arguments) {
  const Notation notation = parse_notation(arguments.notation);
  std::error_code error;
  if (arguments.plan_file && fs::equivalent(arguments.file, *arguments.plan_file, error)) {
    fail("-o {} would overwrite the file being planned", *arguments.plan_file);
  }
  const LoadOptions load = load_options(arguments);
  const Plan made = make_or_read_plan(arguments, load, false);
  require_suitable(made.imported, load.values);
  if (arguments.plan_file) {
    OutputFiles files;
    files.add(*arguments.plan_file, {serialize_plan(made)});
    files.commit();
  }
  fmt::print("{}",
             arguments.json ? plan_json(made, notation) : plan_text(made, notation, arguments.unfolded));
}

void run_command(const PlanArguments& arguments) {
  const Notation notation = parse_notation(arguments.notation);
  const int64_t seed = parse_count("--seed", arguments.seed);
  const LoadOptions load = load_options(arguments);
  const Plan made = make_or_read_plan(arguments, load, true);
  const Graph& graph = made.imported;
  const Sources sources = within(arguments.file, [&] {
    require_weights(graph, load.values);
    require_room(graph, made.program.mesh.size(), made.forecast().peak_bytes);
    return gather_sources(graph, load.values, seed);
  });
  RunRecord record;
  for (const TensorId id : sources.seeded) record.seeded.push_back(graph[id].name);
  if (!record.seeded.empty()) {
    fmt::print(stderr, "shardplan: no value was given for {}; using seeded values (--seed {})\n",
               printable(fmt::to_string(fmt::join(record.seeded, ", "))), seed);
  }

  const RunResult result = within(arguments.file, [&] { return execute(made, sources.values); });
  record.peak_bytes = result.peak_bytes;
  record.received_bytes = result.received_bytes;
  if (arguments.verify) {
    record.magnified = verify(made, sources.values, result).value_or("");
    record.verified = true;
  }
  if (arguments.output_dir) write_outputs(graph, result, *arguments.output_dir, record);
  fmt::print("{}", arguments.json ? plan_json(made, notation, &record) : run_text(made, record, notation));
}

}  // namespace shardplan::cli
