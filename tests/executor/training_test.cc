#include "shardplan/executor/training.h"

#include "graph/steps.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Plan train(const Graph& model, PlanOptions options, const StepOptions& step) {
  options.training = {.step = step};
  return plan(model, options);
}

Plan transformer(const char* dtype, uint64_t seed, int64_t microbatches = 1) {
  return train(Transformer{.dtype = dtype, .is_llama = seed % 2 == 0}.model(), at_random(on("x=2,y=2"), seed),
               {.loss = Loss::kCrossEntropy, .microbatches = microbatches});
}

size_t output_named(const Graph& graph, std::string_view name) {
  return std::ranges::find(graph.outputs(), graph.find(name).value()) - graph.outputs().begin();
}

Value scaled(const Array& value, double factor) {
  Numbers numbers = value.to_doubles();
  for (double& x : numbers) x *= factor;
  return array(value.shape(), numbers, value.dtype());
}

// The loss is the mean of (W x - target)^2, so with these values its gradient is 5 W on each element.
TEST(TrainingRun, StepsFeedBackAndMicrobatchesAverage) {
  const Plan planned =
      train(model_of(spec("x:2 W:2", {node("Mul", "x W", "y")})), on("x=2", {{"W", "[x]"}}),
            {.loss = Loss::kMse, .optimizer = Optimizer::kSgd, .learning_rate = 0.1, .microbatches = 2});
  const NamedValues given = {
      {"W", array({2}, {4, 4})}, {"x", array({2, 2}, {1, 3, 3, 1})}, {"target", array({2, 2}, {0, 0, 0, 0})}};
  const TrainingRun run = take_steps(planned, gather_sources(planned.imported, given).values, 3, true);
  EXPECT_THAT(run.losses, ElementsAre(80, 20, 5));
  EXPECT_TRUE(
      close(*run.last.outputs[output_named(planned.imported, "W:grad")], *array({2}, {5, 5}), 1e-6, 0));
  EXPECT_TRUE(
      close(*run.last.outputs[output_named(planned.imported, "W:next")], *array({2}, {0.5, 0.5}), 1e-6, 0));
}

TEST(TrainingRun, StateStartsFromZerosAndMastersFromTheirParameters) {
  const Graph graph = transformer("bfloat16", 0, 3).imported;
  const Sources sources = gather_sources(graph, {{"Glast:v", iota({8})}});
  const auto value = [&](const char* name) { return sources.values.at(graph.find(name).value()); };
  EXPECT_EQ(value("Glast:m")->to_doubles(), Numbers(8, 0));
  EXPECT_EQ(value("Glast:v")->to_doubles(), iota({8})->to_doubles());
  EXPECT_EQ(value("Glast:master")->dtype(), DType::kFloat32);
  EXPECT_EQ(value("Glast:master")->to_doubles(), value("Glast")->to_doubles());
  for (const TensorId id : sources.seeded) EXPECT_LE(graph[id].role, Role::kParameter) << graph[id].name;
  EXPECT_THAT(value("target")->shape(), ElementsAre(3, 2, 6));
  const std::vector<int64_t> classes = value("target")->to_integers();
  EXPECT_THAT(std::set(classes.begin(), classes.end()),
              testing::AllOf(testing::SizeIs(testing::Gt(7)),
                             testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(11)))));

  EXPECT_THAT(error_of([&] {
                gather_sources(graph, {{"ids", integers({2, 6}, Shape(12))}});
              }),
              HasSubstr("leading dimension for the 3 microbatches: 'ids' must be int64[3,2,6]"));
  EXPECT_THAT(error_of([&] {
                gather_sources(graph, {{"Glast:sum", iota({8})}});
              }),
              HasSubstr("starts from zeros"));
}

TEST(TrainingRun, RoundingRaisesNoFalseAlarm) {
  for (const char* dtype : {"float32", "bfloat16"}) {
    for (uint64_t seed = 0; seed < 5; ++seed) {
      const Plan planned = transformer(dtype, seed, seed < 3 ? 1 : 2);
      EXPECT_NO_THROW(take_steps(planned, gather_sources(planned.imported, {}, seed).values, 3, true))
          << dtype << " with seed " << seed;
    }
  }
}

// Softmax ignores a shift, so the gradient of this bias is all rounding. Scaling zeros does not show that.
TEST(TrainingRun, NorDoesABiasThatStartsAtZeroAndTrainsAlone) {
  const Graph model =
      model_of(spec("x:24,6 Wa:6,8 Wb:1",
                    {node("MatMul", "x Wa", "h"), node("Add", "h Wb", "s"), node("Softmax", "s", "y")}));
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const Plan planned = train(model, at_random(on("x=2,y=3"), seed), {.loss = Loss::kMse, .frozen = {"Wa"}});
    EXPECT_NO_THROW(
        take_steps(planned, gather_sources(planned.imported, {{"Wb", array({1}, {0})}}).values, 1, true))
        << seed;
  }
}

TEST(TrainingRun, ZerosHaveFiniteGradientsUnderARoot) {
  for (const std::string& op :
       {node("LpPool", "h", "y", attrs(R"("kernel_shape": [2])")), node("GlobalLpPool", "h", "y"),
        node("MeanVarianceNormalization", "h", "y", attrs(R"("axes": [2])"))}) {
    const Plan planned =
        train(model_of(spec("x:1,1,4 W:4", {node("Mul", "x W", "h"), op})), on("x=2"), {.loss = Loss::kMse});
    const Values sources = gather_sources(planned.imported, {{"x", array({1, 1, 4}, {0, 0, 0, 0})}}).values;
    EXPECT_EQ(execute(planned, sources).outputs[output_named(planned.imported, "W:grad")]->to_doubles(),
              Numbers(4, 0))
        << op;
  }
}

TEST(TrainingRun, OnlyAWholeWordMarksAStatistic) {
  const Graph model = model_of(spec("x:2 W.running_mean:2 W.running_mean_proj.weight:2",
                                    {node("Sum", "x W.running_mean W.running_mean_proj.weight", "y")}));
  const Graph step = train(model, on("x=2"), {.loss = Loss::kMse}).imported;
  EXPECT_FALSE(step.find("W.running_mean:grad"));
  EXPECT_TRUE(step.find("W.running_mean_proj.weight:grad"));
}

TEST(TrainingRun, AnInputThatFixedAShapeCanStillBeGiven) {
  const NamedValues given = {{"s", integers({2}, {2, 2})}};
  const std::string json = spec("x:4 s:int64:2", {node("Mul", "x W", "h"), node("Reshape", "h s", "y")},
                                R"("parameters": {"W": {"shape": [4]}})");
  const Plan planned =
      train(parse_spec(json, {.values = {given.begin(), given.end()}}), on("x=2"), {.loss = Loss::kMse});
  EXPECT_EQ(take_steps(planned, gather_sources(planned.imported, given).values, 2, true).losses.size(), 2);
}

TEST(TrainingRun, AWrongLossGradientOrUpdateFails) {
  for (const auto& [dtype, factor] : {std::pair("float64", 1 + 1e-8), {"float32", 1.01}, {"bfloat16", 1.5}}) {
    const Plan planned = transformer(dtype, 0);
    // Seeded weights are so large that bfloat16's own rounding can double a gradient.
    Values sources = gather_sources(planned.imported, {}).values;
    for (auto& [id, value] : sources) {
      if (planned.imported[id].name.starts_with('W')) value = scaled(*value, 0.25);
    }
    const RunResult right = execute(planned, sources);
    for (const std::string name : {"loss", "Wlogits:grad", "W0.down:grad", "Wlogits:next", "W1.k:m:next"}) {
      RunResult wrong = right;
      Value& output = wrong.outputs[output_named(planned.imported, name)];
      output = scaled(*output, factor);
      EXPECT_THAT(error_of([&] { verify(planned, sources, wrong); }),
                  HasSubstr("output '" + name + "' differs"))
          << dtype;
    }
  }
}

// Every instruction does what its node says, but the nodes are not those of the reference.
TEST(TrainingRun, AWrongStepIsNotMistakenForRounding) {
  const auto planned_with = [](const char* function) {
    return train(model_of(spec("x:4,4 W:4,4", {node("MatMul", "x W", "p"), node(function, "p x", "y")})),
                 on("x=2"), {.loss = Loss::kMse});
  };
  Plan planned = planned_with("Add");
  planned.imported = planned_with("Sub").imported;
  const NamedValues given = {
      {"x", iota({4, 4})}, {"W", array({4, 4}, Numbers(16, 0))}, {"target", array({4, 4}, Numbers(16, 0))}};
  const Values sources = gather_sources(planned.imported, given).values;
  EXPECT_THAT(error_of([&] { verify(planned, sources, execute(planned, sources)); }),
              HasSubstr("output 'W:grad' differs"));
}

}  // namespace
}  // namespace shardplan
