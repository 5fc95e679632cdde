#include "planner/explain.h"

#include <algorithm>
#include <numeric>

#include "common/fail.h"
#include "planner/search.h"
#include "shardplan/layout/names.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

constexpr int kRunnersUp = 3;

// The parameter of `NAME:use` or `NAME:state`.
std::optional<TensorId> parameter_in(const Graph& graph, std::string_view name, std::string_view suffix) {
  if (!graph.is_training_step() || !name.ends_with(suffix)) return std::nullopt;
  const auto id = graph.find(name.substr(0, name.size() - suffix.size()));
  return id && graph[*id].role == Role::kParameter ? id : std::nullopt;
}

// The first op of that name comes before those that recompute or reverse it.
std::vector<int> nodes_of(const Graph& graph, std::string_view op) {
  std::vector<int> nodes;
  for (int index = 0; index < std::ssize(graph.nodes()); ++index) {
    const Node& node = graph.nodes()[index];
    if (graph.ops()[node.op].name == op && (nodes.empty() || graph.nodes()[nodes[0]].op == node.op))
      nodes.push_back(index);
  }
  return nodes;
}

int first_reader(const Graph& graph, TensorId id) {
  const auto reader = std::ranges::find_if(
      graph.nodes(), [&](const Node& node) { return std::ranges::count(node.inputs, id) > 0; });
  return reader == graph.nodes().end() ? -1 : static_cast<int>(reader - graph.nodes().begin());
}

// What a name stands for in the graph that is sharded.
class Subject {
 public:
  Subject(const Graph& reference, const Variant& variant, const std::string& name)
      : reference_(reference), variant_(variant), graph_(variant.graph()), title_(name) {
    if (const auto tensor = reference.find(name)) {
      find_tensor(*tensor);
    } else if (const auto used = parameter_in(reference, name, ":use")) {
      find_use(image_of(*used));
    } else if (const auto updated = parameter_in(reference, name, ":state")) {
      find_state(image_of(*updated));
    } else if (const std::vector<int> nodes = nodes_of(graph_, name);
               !nodes.empty() && graph_.pass_of(graph_.nodes()[nodes[0]]) ==
                                     reference.pass_of(reference.nodes()[nodes_of(reference, name)[0]])) {
      // Its product, if it has one, or else its largest node.
      watch_node(std::ranges::max(nodes, {}, [&](int node) { return iterations_of(graph_.nodes()[node]); }));
    } else {
      find_tensor(reference.nodes()[nodes_of(reference, name).back()].outputs[0]);
    }
  }

  const std::string& title() const { return title_; }
  const Taboo& taboo() const { return taboo_; }

  // A pin would leave nothing to compare.
  void lift_pin(Pins& pins) const {
    if (taboo_.node < 0) pins.tensors.erase(taboo_.tensor);
    if (taboo_.node >= 0) pins.uses.erase(taboo_.tensor);
    pins.nodes.erase(taboo_.node);
  }

  std::vector<TensorLayout> layouts_in(const Program& program) const {
    if (taboo_.node < 0) return {program.buffers[program.homes[taboo_.tensor]].layout};
    const Instruction& run = *std::ranges::find_if(program.instructions, [&](const Instruction& instruction) {
      return instruction.compute() != nullptr && instruction.compute()->node == taboo_.node;
    });
    std::vector<TensorLayout> layouts;
    layouts.reserve(taboo_.operands.size());
    for (const int operand : taboo_.operands) layouts.push_back(operand_of(run.compute()->sharding, operand));
    return layouts;
  }

  std::string text_of(const std::vector<TensorLayout>& layouts) const {
    std::string text;
    for (size_t i = 0; i < layouts.size(); ++i) {
      const bool starts_outputs = i > 0 && i == graph_.nodes()[taboo_.node].inputs.size();
      text += (i == 0 ? "" : starts_outputs ? " -> " : " ") + to_string(layouts[i]);
    }
    return text;
  }

 private:
  static double iterations_of(const Node& node) {
    double count = 1;
    for (const Factor& factor : node.signatures.front().factors) count *= static_cast<double>(factor.size);
    return count;
  }

  TensorId image_of(TensorId origin) const {
    const std::vector<TensorId>& origins = variant_.rewritten.origins;
    const auto found = std::ranges::find(origins, origin);
    return found == origins.end() ? -1 : static_cast<TensorId>(found - origins.begin());
  }

  void watch_node(int node) {
    taboo_.node = node;
    taboo_.operands.resize(graph_.nodes()[node].inputs.size() + graph_.nodes()[node].outputs.size());
    std::iota(taboo_.operands.begin(), taboo_.operands.end(), 0);
  }

  // One that a rewrite has taken away is explained by the op that it went into.
  void find_tensor(TensorId origin) {
    taboo_.tensor = image_of(origin);
    if (taboo_.tensor >= 0) return;
    for (int reader = first_reader(reference_, origin); reader >= 0;
         reader = first_reader(reference_, origin)) {
      origin = reference_.nodes()[reader].outputs[0];
      if (image_of(origin) < 0) continue;
      watch_node(graph_[image_of(origin)].producer);
      title_ += fmt::format(", within {}", graph_.ops()[graph_.nodes()[taboo_.node].op].label());
      return;
    }
    fail("'{}' has no layout, since the plan never computes it", title_);
  }

  void find_use(TensorId parameter) {
    taboo_ = {parameter, first_reader(graph_, parameter)};
    if (taboo_.node < 0) fail("'{}' has no layout, since nothing reads it", title_);
    const std::vector<TensorId>& inputs = graph_.nodes()[taboo_.node].inputs;
    taboo_.operands = {static_cast<int>(std::ranges::find(inputs, parameter) - inputs.begin())};
  }

  void find_state(TensorId parameter) {
    const auto state = std::ranges::find_if(graph_.tensors(), [&](const Tensor& tensor) {
      return tensor.parameter == parameter &&
             (tensor.role == Role::kOptimizerState || tensor.role == Role::kMasterWeights);
    });
    if (state == graph_.tensors().end())
      fail("'{}' has no layout, since the optimizer keeps no such state", title_);
    taboo_.tensor = static_cast<TensorId>(state - graph_.tensors().begin());
  }

  const Graph& reference_;
  const Variant& variant_;
  const Graph& graph_;
  std::string title_;
  Taboo taboo_;
};

}  // namespace

void require_explainable(const Graph& reference, const std::string& name) {
  if (reference.find(name) || parameter_in(reference, name, ":use") ||
      parameter_in(reference, name, ":state") || !nodes_of(reference, name).empty())
    return;
  std::vector<std::string_view> names;
  for (const Tensor& tensor : reference.tensors()) {
    if (!tensor.internal) names.emplace_back(tensor.name);
  }
  for (const Node& node : reference.nodes()) names.emplace_back(reference.ops()[node.op].name);
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  fail("nothing to explain: {}", unknown_name("tensor or op", name, names));
}

Explanation explain_choice(const Brief& brief, const Choice& chosen, const std::string& name) {
  const Subject subject(brief.variants.reference(), brief.variants[chosen.variant], name);
  Explanation explanation{subject.title()};
  Taboo taboo = subject.taboo();
  const auto record = [&](const Choice& choice) {
    std::vector<TensorLayout> layouts = subject.layouts_in(choice.outcome.program);
    if (std::ranges::count(taboo.taken, layouts) > 0) return false;
    explanation.alternatives.push_back(brief.describe(subject.text_of(layouts), choice));
    taboo.taken.push_back(std::move(layouts));
    return true;
  };
  record(chosen);

  // The alternatives keep the pins, but follow no recipe or seed.
  PlanOptions options = brief.options;
  options.search = Search::kAuto;
  const Brief freely{brief.variants, options, brief.deadline};
  const std::shared_ptr<Catalog> catalog = freely.catalog_for(chosen.outcome.program.mesh, chosen.variant);
  for (int count = 0; count < kRunnersUp && !brief.deadline.has_passed(); ++count) {
    Task task = freely.task_for(*catalog, chosen.variant, std::nullopt, chosen.exposure);
    subject.lift_pin(task.pins);
    task.pins.taboo = taboo;
    task.folds = false;
    if (!record({*search_mesh(std::move(task)), chosen.variant})) break;
  }
  std::stable_sort(explanation.alternatives.begin() + 1, explanation.alternatives.end(),
                   [](const Alternative& a, const Alternative& b) {
                     return std::pair(!a.fits, a.seconds) < std::pair(!b.fits, b.seconds);
                   });
  return explanation;
}

}  // namespace shardplan
