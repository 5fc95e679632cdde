#include "run_command.h"

#include <fmt/ranges.h>

#include "cli/arguments.h"
#include "cli/output_files.h"
#include "cli/planning.h"
#include "cli/running.h"
#include "common/fail.h"
#include "common/parallel.h"
#include "common/parse_bytes.h"
#include "common/table.h"
#include "shardplan/kernels/npy.h"
#include "shardplan/report/report.h"
#include "shardplan/report/trace.h"

namespace shardplan::cli {
namespace {

namespace fs = std::filesystem;

void apply_limits(const PlanArguments& arguments, World& world) {
  constexpr int64_t kMostThreads = 1024;
  const int64_t threads = parse_positive("--threads", arguments.threads);
  if (threads > kMostThreads) fail("--threads must be at most {}", kMostThreads);
  if (arguments.threads) set_thread_count(static_cast<int>(threads));
  if (!arguments.message_limit) return;
  const int64_t limit = parse_bytes("--message-limit", *arguments.message_limit);
  if (limit < 1 || limit > world.message_limit) fail("--message-limit must be from 1B to 1GiB");
  world.message_limit = limit;
}

// Only the leader reads the graph or the plan file.
Plan shared_plan(const PlanArguments& arguments, const NamedSupplies& inputs, World& world) {
  if (world.simulates()) return make_or_read_plan(arguments, inputs, true);
  std::string bytes;
  if (!world.leads()) {
    world.broadcast(bytes);
    return parse_plan(bytes);
  }
  Plan made = make_or_read_plan(arguments, inputs, true, world.size());
  within(arguments.file, [&] { require_processes(made.program.mesh, world); });
  world.broadcast(bytes = serialize_plan(made));
  return made;
}

fs::path output_file(const fs::path& folder, const std::string& name) {
  return folder / (as_file_name(name) + ".npy");
}

[[noreturn]] void refuse_folder(const fs::path& folder, const std::error_code& error) {
  throw Failure(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
}

// Before the run, which may be long. Only a tensor's own new value may replace an input's file, as in
// training.
void check_output_folder(const PlanArguments& arguments, const Graph& graph) {
  const fs::path folder = *arguments.output_dir;
  if (folder.empty()) fail("--output-dir cannot be empty");
  std::error_code error;
  if (!fs::is_directory(folder / ".", error) && error == std::errc::not_a_directory)
    refuse_folder(folder, error);
  std::multimap<fs::path, std::string> readers;
  for (const std::string& input : arguments.inputs) {
    const auto [name, file] = name_and_file(input);
    readers.emplace(fs::weakly_canonical(fs::absolute(file), error), name);
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const std::string& name = output_name(graph, i);
    const fs::path file = output_file(folder, name);
    const auto [first, end] = readers.equal_range(fs::weakly_canonical(fs::absolute(file), error));
    for (auto reader = first; reader != end; ++reader) {
      if (reader->second != name)
        fail("--output-dir would overwrite {}, the input '{}'", file.string(), reader->second);
    }
  }
}

void write_outputs(const Graph& graph, const RunResult& result, const fs::path& folder, OutputFiles& files,
                   RunRecord& record) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) refuse_folder(folder, error);
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    const std::string& name = output_name(graph, i);
    const Array& value = *result.outputs[i];
    record.files[name] = output_file(folder, name).string();
    files.add(record.files[name],
              {npy_header(value), {value.data<char>(), static_cast<size_t>(value.byte_size())}});
  }
}

}  // namespace

void run_command(const PlanArguments& arguments) {
  World& world = join_world();
  apply_limits(arguments, world);
  const Notation notation = parse_notation(arguments.notation);
  const int64_t seed = parse_count("--seed", arguments.seed);
  const Job job = {.steps = parse_positive("--steps", arguments.steps),
                   .verifies = arguments.verify,
                   .records_spans = arguments.trace_file.has_value(),
                   .repeats = parse_positive("--repeat", arguments.repeat)};

  const NamedSupplies inputs = open_inputs(arguments);
  const Plan made = shared_plan(arguments, inputs, world);
  const Graph& graph = made.imported;
  require_separate_files(arguments, graph);
  if (arguments.output_dir && world.leads()) check_output_folder(arguments, graph);
  const auto announce = [&](const std::vector<std::string>& seeded) {
    if (!world.leads() || seeded.empty()) return;
    fmt::print(stderr, "shardplan: no value was given for {}; using seeded values (--seed {})\n",
               printable(fmt::to_string(fmt::join(seeded, ", "))), seed);
  };
  auto [result, record] =
      within(arguments.file, [&] { return run_plan(made, inputs, seed, world, job, announce); });
  if (!world.leads()) return;
  OutputFiles files;
  if (arguments.output_dir) write_outputs(graph, result, *arguments.output_dir, files, record);
  if (arguments.trace_file) files.add(*arguments.trace_file, {measured_trace(made, result.spans)});
  files.commit();
  fmt::print("{}", arguments.json ? plan_json(made, notation, &record) : run_text(made, record, notation));
}

}  // namespace shardplan::cli
