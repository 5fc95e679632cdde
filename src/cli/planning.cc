#include "cli/planning.h"

#include <fmt/ranges.h>

#include "cli/arguments.h"
#include "cli/interrupt.h"
#include "cli/output_files.h"
#include "common/parse_bytes.h"
#include "common/read_file.h"
#include "common/units.h"
#include "export/contents.h"
#include "shardplan/export/strategy_pins.h"
#include "shardplan/frontend/frontend.h"
#include "shardplan/planner/planner.h"

namespace shardplan::cli {
namespace {

// The two sides of the '=' at `at`.
std::pair<std::string, std::string> sides(const std::string& text, size_t at, std::string_view flag,
                                          std::string_view form) {
  if (at == std::string::npos || at == 0) fail("{} '{}': expected {}", flag, text, form);
  return {text.substr(0, at), text.substr(at + 1)};
}

LoadOptions load_options(const PlanArguments& arguments, const NamedSupplies& inputs) {
  LoadOptions options;
  for (const std::string& text : arguments.dims) {
    const auto [name, size] = sides(text, text.rfind('='), "--dim", "NAME=SIZE");
    options.dims[name] = parse_count("--dim " + name, size);
  }
  for (const auto& input : inputs)
    options.deferred[input.first] = {input.second.shape, [&input] { return input.second.whole(); }};
  return options;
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
  if (arguments.target) options.target = parse_target(*arguments.target);
  return options;
}

// Adds the file's pins, and its devices if none are given. Notes its names that the graph lacks.
void follow_strategy(const std::string& path, Graph& graph, PlanOptions& options) {
  const std::string bytes = read_file(path);
  within(path, [&] {
    const StrategyFile file(bytes);
    const StrategyPins found =
        strategy_pins(file, graph, options.training ? &options.training->step : nullptr);
    const int64_t devices = options.mesh ? options.mesh->size() : options.devices.value_or(file.devices());
    if (devices != file.devices()) fail("it is for {}, not {}", count_of(file.devices(), "device"), devices);
    options.devices = options.devices.value_or(devices);
    options.pins.insert(options.pins.begin(), found.pins.begin(), found.pins.end());
    if (!found.unused.empty())
      graph.assumptions.push_back(fmt::format("no use for {} (--strategy)", some_of(found.unused)));
  });
}

// The graph is that of one microbatch, so its sizes come from the first. A parameter may also start with a
// dimension of that size, which only reading the graph can tell.
Graph read_graph(std::string_view bytes, const std::string& file, const LoadOptions& load,
                 int64_t microbatches) {
  if (microbatches == 1 || load.deferred.empty()) return parse_graph(bytes, file, load);
  LoadOptions first = load;
  for (auto& [name, value] : first.deferred) {
    if (value.shape.empty() || value.shape[0] != microbatches) continue;
    value.shape.erase(value.shape.begin());
    value.read = [all = value] { return std::make_shared<Array>(all.read()->view(all.shape).clone()); };
  }
  try {
    return parse_graph(bytes, file, first);
  } catch (const Error&) {
    return parse_graph(bytes, file, load);
  }
}

Plan plan_from(const PlanArguments& arguments, std::string_view bytes, const NamedSupplies& inputs,
               const std::function<Plan(Graph&&, PlanOptions&)>& search) {
  const LoadOptions load = load_options(arguments, inputs);
  if (!is_plan_file(bytes)) {
    PlanOptions options = plan_options(arguments);
    const int64_t microbatches = options.training ? options.training->step.microbatches : 1;
    Graph graph = read_graph(bytes, arguments.file, load, microbatches);
    if (arguments.strategy) follow_strategy(*arguments.strategy, graph, options);
    return search(std::move(graph), options);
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

}  // namespace

int64_t parse_positive(std::string_view flag, const std::optional<std::string>& text) {
  const int64_t count = text ? parse_count(flag, *text) : 1;
  if (count < 1) fail("{} must be at least 1", flag);
  return count;
}

std::pair<std::string, std::string> name_and_file(const std::string& input) {
  return sides(input, input.find('='), "--input", "NAME=FILE.npy");
}

NamedSupplies open_inputs(const PlanArguments& arguments) {
  NamedSupplies inputs;
  for (const std::string& text : arguments.inputs) {
    const auto [name, file] = name_and_file(text);
    if (!inputs.try_emplace(name, Supply::from_npy(file)).second) fail("--input gives '{}' twice", name);
  }
  return inputs;
}

Plan make_or_parse_plan(const PlanArguments& arguments, std::string_view bytes, const NamedSupplies& inputs,
                        const std::atomic<bool>& stop) {
  return plan_from(arguments, bytes, inputs, [&](Graph&& graph, PlanOptions& options) {
    options.stop = &stop;
    return plan(std::move(graph), options);
  });
}

Plan make_or_read_plan(const PlanArguments& arguments, const NamedSupplies& inputs, bool will_run,
                       std::optional<int64_t> devices) {
  return plan_from(arguments, read_file(arguments.file), inputs, [&](Graph&& graph, PlanOptions& options) {
    // Pins may need the spec's mesh, whatever the number of processes.
    const bool keeps_mesh =
        devices && !graph.mesh.empty() && (!graph.pins.empty() || Mesh::parse(graph.mesh).size() == *devices);
    if (!options.mesh && !options.devices && !keeps_mesh) options.devices = devices;
    const InterruptHandler handler;
    options.stop = &interrupted;
    Plan made = plan(std::move(graph), options);
    if (interrupted && will_run) throw Failure("interrupted");
    return made;
  });
}

void require_separate_files(const PlanArguments& arguments, const Graph& graph) {
  // What each file that is read holds.
  std::map<std::filesystem::path, std::string_view> read = {{arguments.file, "the file being planned"}};
  if (arguments.strategy) read.emplace(*arguments.strategy, "the strategy file");
  if (arguments.cluster) read.emplace(*arguments.cluster, "the cluster file");
  for (const std::string& input : arguments.inputs) read.emplace(name_and_file(input).second, "an input");
  for (const Tensor& tensor : graph.tensors()) {
    if (tensor.external)
      read.emplace(std::filesystem::path(tensor.external->folder) / tensor.external->file,
                   "the model's weights");
  }
  for (const auto& [flag, path] : {std::pair("-o", arguments.plan_file), {"--trace", arguments.trace_file}}) {
    for (const auto& [other, what] : read) {
      if (path) require_separate(flag, *path, other, what);
    }
  }
}

}  // namespace shardplan::cli
