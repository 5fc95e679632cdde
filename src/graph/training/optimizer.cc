#include "graph/training/optimizer.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "graph/builder.h"
#include "graph/primitives/chain.h"

namespace shardplan {
namespace {

// PyTorch's defaults.
constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8, kWeightDecay = 0.01;

constexpr const char* kAccumulate = "Accumulate";

DType at_least_float32(DType dtype) { return dtype == DType::kFloat64 ? dtype : DType::kFloat32; }

// A chain whose arithmetic is all in one dtype.
class Formula : public Chain {
 public:
  Formula(const Graph& graph, DType dtype) : graph_(graph), dtype_(dtype) {}

  int read(TensorId tensor) {
    return graph_[tensor].dtype() == dtype_ ? input(tensor) : cast(input(tensor), dtype_);
  }
  int number(double value) { return constant(Array::of(dtype_, {}, {value})); }
  int times(int value, double factor) { return apply("Mul", {value, number(factor)}); }
  // Keeps `share` of the old value.
  int average(int old, int next, double share) {
    return apply("Add", {times(old, share), times(next, 1 - share)});
  }

 private:
  const Graph& graph_;
  DType dtype_;
};

class Updater {
 public:
  Updater(Graph& graph, const StepOptions& options) : graph_(graph), build_(graph), options_(options) {
    for (const Tensor& tensor : graph.tensors()) {
      if (!tensor.internal) names_.insert(tensor.name);
    }
  }

  void run(TensorId loss, TensorId share, std::vector<Trained> trained) {
    for (Trained& one : trained) settle(one);
    if (options_.microbatches > 1) {
      loss = total_loss(loss, share);
      for (Trained& one : trained) {
        begin_op(one, "Identity", Pass::kUpdate);
        one.gradient = build_.identity(one.gradient);
        graph_.set_parameter(one.gradient, one.parameter);
      }
    }
    graph_.add_output(loss);
    for (const Trained& one : trained) {
      graph_.set_name(one.gradient, claim(graph_[one.parameter].name + ":grad"));
      graph_.add_output(one.gradient);
    }
    if (options_.optimizer == Optimizer::kAdamW) count_step();
    for (const Trained& one : trained) update(one);
  }

 private:
  std::string claim(std::string name) {
    if (!names_.insert(name).second)
      fail("training adds a tensor named '{}', but the model has one already", name);
    return name;
  }

  void begin_op(const Trained& one, std::string type, Pass pass) {
    graph_.begin_op(graph_[one.parameter].name, std::move(type), pass, one.layer);
  }

  // A source that goes with a parameter, or with the loss.
  TensorId add_state(TensorId owner, const char* suffix, Role role) {
    const Tensor& tensor = graph_[owner];
    return graph_.add_source({.name = claim(tensor.name + suffix),
                              .role = role,
                              .element = {at_least_float32(tensor.dtype())},
                              .shape = tensor.shape,
                              .parameter = tensor.role == Role::kParameter ? owner : -1});
  }

  void replace(TensorId source, TensorId next) {
    graph_.set_name(next, claim(graph_[source].name + ":next"));
    graph_.set_replaces(next, source);
    if (graph_[source].role != Role::kSum) graph_.add_output(next);
  }

  TensorId add_to_sum(TensorId owner, TensorId addend) {
    const TensorId sum = add_state(owner, ":sum", Role::kSum);
    Formula formula(graph_, graph_[sum].dtype());
    const int total = formula.apply("Add", {formula.read(sum), formula.read(addend)});
    const TensorId next = formula.add_to(graph_, {total}).front();
    replace(sum, next);
    return next;
  }

  // Gives the parameter a gradient of its own, and sums it over the microbatches.
  void settle(Trained& one) {
    const Tensor& gradient = graph_[one.gradient];
    const bool is_own = gradient.producer >= 0 && gradient.parameter < 0 &&
                        graph_.pass_of(graph_.nodes()[gradient.producer]) == Pass::kBackward;
    const bool sums = options_.microbatches > 1;
    if (sums || !is_own) begin_op(one, sums ? kAccumulate : "Identity", Pass::kBackward);
    if (!is_own) one.gradient = build_.identity(one.gradient);
    graph_.set_parameter(one.gradient, one.parameter);
    if (!sums) return;
    one.gradient = add_to_sum(one.parameter, one.gradient);
    graph_.set_parameter(one.gradient, one.parameter);
  }

  // The mean over the microbatches takes over the loss's name, so that the outputs keep theirs.
  TensorId total_loss(TensorId loss, TensorId share) {
    const std::string name = graph_[loss].name;
    graph_.begin_op(name, "AccumulateLoss", Pass::kBackward);
    const TensorId sum = add_to_sum(loss, share);
    graph_.begin_op(name, "Identity", Pass::kUpdate);
    const TensorId total = build_.identity(sum);
    graph_.set_name(loss, claim(name + ":microbatch"));
    graph_.set_name(total, name);
    return total;
  }

  // Adam's moments start at zero, and the count of steps says how far to correct for that.
  void count_step() {
    std::string name = "step";
    while (names_.contains(name) || names_.contains(name + ":next")) name += '_';
    const TensorId step =
        graph_.add_source({.name = claim(name), .role = Role::kOptimizerState, .element = {DType::kInt64}});
    graph_.begin_op(name, "BiasCorrection", Pass::kUpdate);
    Formula formula(graph_, DType::kFloat64);
    const int next =
        formula.apply("Add", {formula.input(step), formula.constant(Array::of(DType::kInt64, {}, {1}))});
    const int count = formula.cast(next, DType::kFloat64);
    const auto correction = [&](double beta) {
      return formula.apply("Sub", {formula.number(1), formula.apply("Pow", {formula.number(beta), count})});
    };
    const int size = formula.apply("Div", {formula.number(options_.learning_rate), correction(kBeta1)});
    const int root = formula.apply("Sqrt", {correction(kBeta2)});
    const std::vector<TensorId> outputs = formula.add_to(graph_, {next, size, root});
    replace(step, outputs[0]);
    step_size_ = outputs[1];
    correction_root_ = outputs[2];
  }

  void update(const Trained& one) {
    const bool is_adam = options_.optimizer == Optimizer::kAdamW;
    begin_op(one, is_adam ? "AdamW" : "SGD", Pass::kUpdate);
    const DType dtype = graph_[one.parameter].dtype(), wide = at_least_float32(dtype);
    const TensorId weights =
        dtype == wide ? one.parameter : add_state(one.parameter, ":master", Role::kMasterWeights);
    Formula formula(graph_, wide);
    std::vector<TensorId> sources;
    std::vector<int64_t> results;
    const auto moment = [&](const char* suffix, int value, double beta) {
      sources.push_back(add_state(one.parameter, suffix, Role::kOptimizerState));
      const int next = formula.average(formula.read(sources.back()), value, beta);
      results.push_back(next);
      return next;
    };

    int value = formula.read(weights), change = 0;
    const int gradient = formula.read(one.gradient);
    if (is_adam) {
      const int mean = moment(":m", gradient, kBeta1);
      const int square = moment(":v", formula.apply("Mul", {gradient, gradient}), kBeta2);
      const int root =
          formula.apply("Div", {formula.apply("Sqrt", {square}), formula.read(correction_root_)});
      const int ratio = formula.apply("Div", {mean, formula.apply("Add", {root, formula.number(kEpsilon)})});
      change = formula.apply("Mul", {ratio, formula.read(step_size_)});
      value = formula.times(value, 1 - options_.learning_rate * kWeightDecay);
    } else {
      change = formula.times(gradient, options_.learning_rate);
    }
    value = formula.apply("Sub", {value, change});
    sources.insert(sources.begin(), weights);
    results.insert(results.begin(), value);
    if (weights != one.parameter) {
      sources.insert(sources.begin(), one.parameter);
      results.insert(results.begin(), formula.cast(value, dtype));
    }
    const std::vector<TensorId> outputs = formula.add_to(graph_, results);
    for (size_t i = 0; i < outputs.size(); ++i) replace(sources[i], outputs[i]);
  }

  Graph& graph_;
  Builder build_;
  const StepOptions& options_;
  std::unordered_set<std::string> names_;
  TensorId step_size_ = -1;
  TensorId correction_root_ = -1;
};

}  // namespace

void add_update(Graph& graph, TensorId loss, TensorId share, const std::vector<Trained>& trained,
                const StepOptions& options) {
  graph.microbatches = options.microbatches;
  Updater(graph, options).run(loss, share, trained);
}

std::vector<int> with_sums_early(const Graph& step) {
  // A node's stage is the number of layers that the backward pass has entered when it runs.
  const std::vector<Node>& nodes = step.nodes();
  std::vector<int> stages(nodes.size()), order(nodes.size());
  std::set<int> entered;
  for (size_t index = 0; index < nodes.size(); ++index) {
    const Op& op = step.ops()[nodes[index].op];
    if (op.pass == Pass::kBackward && op.type != kAccumulate && op.layer >= 0) entered.insert(op.layer);
    stages[index] = static_cast<int>(entered.size());
    if (op.pass != Pass::kBackward || op.type != kAccumulate) continue;
    const int producer = step[nodes[index].inputs.back()].producer;
    const int ready = producer < 0 ? 0 : stages[producer];
    stages[index] =
        producer >= 0 && nodes[producer].op == nodes[index].op ? ready : std::min(stages[index], ready + 1);
  }
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int index) { return stages[index]; });
  return order;
}

}  // namespace shardplan
