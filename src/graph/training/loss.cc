#include "graph/training/loss.h"

#include <fmt/ranges.h>

#include "graph/builder.h"

namespace shardplan {
namespace {

TensorId add_target(Graph& graph, DType dtype, const Shape& shape) {
  return graph.add_source({.name = "target", .role = Role::kInput, .element = {dtype}, .shape = shape});
}

TensorId mean_squared_error(Builder& build, TensorId prediction) {
  const TensorId target = add_target(build.graph, build.dtype(prediction), build.shape(prediction));
  build.graph.begin_op("loss", "MeanSquaredError");
  const TensorId wide = build.widened(prediction);
  const TensorId error = build.apply("Sub", {wide, build.widened(target)});
  return build.mean(build.apply("Mul", {error, error}), count_up(0, build.rank(error)), false);
}

// Only values with one element for each token are reduced over the classes, so those can be split.
TensorId cross_entropy(Builder& build, TensorId logits) {
  Graph& graph = build.graph;
  Shape tokens = build.shape(logits);
  const int64_t classes = std::ssize(tokens) - 1;
  tokens.pop_back();
  const TensorId target = add_target(graph, DType::kInt64, tokens);

  if (size_of(build.dtype(logits)) == 2) graph.begin_op("loss/widen", "Cast");
  const TensorId wide = build.widened(logits);

  graph.begin_op("loss/log_softmax", "LogSoftmax");
  const TensorId shifted = build.apply("Sub", {wide, build.peak(wide, {classes})});
  const TensorId sum = build.reduce(Merge::kSum, build.apply("Exp", {shifted}), {classes}, true);
  const TensorId logarithms = build.apply("Sub", {shifted, build.apply("Log", {sum})});

  graph.begin_op("loss", "NegativeLogLikelihood");
  const TensorId indices = build.reshape(target, build.shape(sum));
  // A negative target marks a token that does not count, as -100 does in PyTorch.
  const TensorId counts = build.apply("GreaterOrEqual", indices, 0);
  const TensorId picked = build.node("Gather", {logarithms, build.apply("Max", indices, 0)},
                                     {{"form", "elements"}, {"axis", classes}});
  const auto total = [&](TensorId terms) {
    return build.reduce(Merge::kSum, terms, count_up(0, classes + 1), false);
  };
  const TensorId terms = build.apply("Where", {counts, picked, build.scalar(0, picked)});
  return build.apply("Div",
                     {build.apply("Neg", {total(terms)}), total(build.cast(counts, build.dtype(picked)))});
}

TensorId scalar_output(const Graph& model) {
  std::vector<std::string> names;
  TensorId found = -1;
  for (const TensorId id : model.outputs()) {
    if (model[id].producer < 0 || !is_float(model[id].dtype()) || element_count(model[id].shape) != 1)
      continue;
    names.push_back(model.describe(id));
    found = id;
  }
  if (names.empty())
    fail(
        "no output is a scalar float that could be the loss; add one with --loss mse or --loss "
        "cross-entropy");
  if (names.size() > 1)
    fail("the outputs {} could each be the loss; keep just one, or add a loss with --loss",
         fmt::join(names, ", "));
  return found;
}

}  // namespace

TensorId trained_output(const Graph& model, std::optional<Loss> loss) {
  if (!loss) return scalar_output(model);
  if (model.outputs().empty()) fail("--loss needs an output to compare with the target");
  const TensorId first = model.outputs().front();
  const auto refuse = [&](std::string_view need) {
    fail("--loss needs {}, but the first output, {}, is {}", need, model.describe(first),
         type_of(model[first]));
  };
  if (!is_float(model[first].dtype())) refuse("floats");
  if (element_count(model[first].shape) == 0) refuse("some elements to take the mean of");
  if (loss == Loss::kCrossEntropy && model[first].shape.empty())
    refuse("a dimension of classes for cross-entropy");
  return first;
}

TensorId add_loss(Graph& graph, TensorId prediction, Loss loss) {
  for (const char* name : {"target", "loss"}) {
    if (graph.find(name)) fail("--loss adds a tensor named '{}', but the model has one already", name);
  }
  Builder build(graph);
  const TensorId mean =
      loss == Loss::kMse ? mean_squared_error(build, prediction) : cross_entropy(build, prediction);
  graph.set_name(mean, "loss");
  return mean;
}

}  // namespace shardplan
