#include "plan_command.h"

#include "arguments.h"
#include "common/read_file.h"
#include "common/table.h"
#include "interrupt.h"
#include "output_files.h"
#include "shardplan/executor/training.h"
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

int64_t parse_positive(std::string_view flag, const std::optional<std::string>& text) {
  const int64_t count = text ? parse_count(flag, *text) : 1;
  if (count < 1) fail("{} must be at least 1", flag);
  return count;
}

std::optional<TrainingOptions> training_options(const PlanArguments& arguments) {
  if (!arguments.train) {
    if (!arguments.training_flags.empty()) fail("{} needs --train", arguments.training_flags.front());
    if (arguments.steps) fail("--steps needs --train");
    return std::nullopt;
  }
  TrainingOptions options;
  StepOptions& step = options.step;
  if (arguments.loss) step.loss = parse_loss(*arguments.loss);
  if (arguments.optimizer) step.optimizer = parse_optimizer(*arguments.optimizer);
  step.learning_rate = arguments.learning_rate.value_or(step.learning_rate);
  step.microbatches = parse_positive("--accumulate", arguments.accumulate);
  step.frozen = arguments.freeze;
  step.eager = arguments.eager;
  if (arguments.recompute != "auto") {
    options.recompute =
        within("--recompute takes auto or a mode", [&] { return parse_recompute(arguments.recompute); });
  }
  if (arguments.recipe) options.recipe = parse_recipe(*arguments.recipe);
  if (arguments.overlap) options.overlap = parse_overlap(*arguments.overlap);
  return options;
}

PlanOptions plan_options(const PlanArguments& arguments) {
  PlanOptions options = {.training = training_options(arguments), .explain = arguments.explain};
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

// The graph is that of one microbatch, so its sizes come from the first. A parameter may also start with a
// dimension of that size, which only reading the graph can tell.
Graph read_graph(const std::string& bytes, const std::string& file, const LoadOptions& load,
                 int64_t microbatches) {
  if (microbatches == 1 || load.values.empty()) return parse_graph(bytes, file, load);
  LoadOptions first = load;
  for (auto& [name, value] : first.values) {
    const Shape& shape = value->shape();
    if (!shape.empty() && shape[0] == microbatches)
      value = std::make_shared<Array>(value->view({shape.begin() + 1, shape.end()}).clone());
  }
  try {
    return parse_graph(bytes, file, first);
  } catch (const Error&) {
    return parse_graph(bytes, file, load);
  }
}

Plan make_or_read_plan(const PlanArguments& arguments, const LoadOptions& load, bool will_run) {
  const std::string bytes = read_file(arguments.file);
  if (!is_plan_file(bytes)) {
    PlanOptions options = plan_options(arguments);
    Graph graph =
        read_graph(bytes, arguments.file, load, options.training ? options.training->step.microbatches : 1);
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
    if (arguments.steps && !stored.graph.is_training_step()) fail("--steps needs a plan made with --train");
    return stored;
  });
}

void write_outputs(const Graph& graph, const RunResult& result, const fs::path& folder, RunRecord& record) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw Failure(fmt::format("cannot make the folder {}: {}", folder.string(), error.message()));
  OutputFiles files;
  for (size_t i = 0; i < result.outputs.size(); ++i) {
    // A source's next value goes by the source's name, so that it can be given back.
    const Tensor& output = graph[graph.outputs()[i]];
    const std::string& name = output.replaces >= 0 ? graph[output.replaces].name : output.name;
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
  const int64_t steps = parse_positive("--steps", arguments.steps);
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

  RunResult result;
  if (graph.is_training_step()) {
    TrainingRun run =
        within(arguments.file, [&] { return take_steps(made, sources.values, steps, arguments.verify); });
    record.losses = std::move(run.losses);
    result = std::move(run.last);
  } else {
    result = within(arguments.file, [&] { return execute(made, sources.values); });
    if (arguments.verify) record.magnified = verify(made, sources.values, result).value_or("");
  }
  record.verified = arguments.verify;
  record.peak_bytes = result.peak_bytes;
  record.received_bytes = result.received_bytes;
  if (arguments.output_dir) write_outputs(graph, result, *arguments.output_dir, record);
  fmt::print("{}", arguments.json ? plan_json(made, notation, &record) : run_text(made, record, notation));
}

}  // namespace shardplan::cli
