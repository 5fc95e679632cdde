// What the search makes of a training step. Most of these are only planned, at sizes where the choice
// matters.
#include <fmt/ranges.h>

#include <regex>

#include "graphs.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

using testing::AllOf;
using testing::HasSubstr;

constexpr int64_t kMiB = 1 << 20;

struct Sizes {
  int64_t batch = 8, sequence = 2048, width = 1024, layers = 6, vocabulary = 8192;
  std::string dtype = "bfloat16";
};

// An embedding, residual blocks of a norm and two products, and a head.
std::string language_model(const Sizes& sizes) {
  std::vector<std::string> nodes = {node("Gather", "embedding ids", "x0")}, parameters;
  const auto declare = [&](const std::string& name, const Shape& shape) {
    parameters.push_back(
        fmt::format(R"("{}": {{"dtype": "{}", "shape": {}}})", name, sizes.dtype, to_string(shape)));
  };
  declare("embedding", {sizes.vocabulary, sizes.width});
  for (int64_t i = 0; i < sizes.layers; ++i) {
    const auto add = [&](const char* op, const char* inputs, const char* output) {
      nodes.push_back(node(op, fmt::format(fmt::runtime(inputs), i),
                           fmt::format(fmt::runtime(output), i, i + 1),
                           fmt::format(R"("name": "{}{}")", nodes.size() % 5, op + std::to_string(i))));
    };
    declare(fmt::format("scale{}", i), {sizes.width});
    declare(fmt::format("up{}", i), {sizes.width, 4 * sizes.width});
    declare(fmt::format("down{}", i), {4 * sizes.width, sizes.width});
    add("LayerNormalization", "x{0} scale{0}", "normal{0}");
    add("MatMul", "normal{0} up{0}", "wide{0}");
    add("Gelu", "wide{0}", "active{0}");
    add("MatMul", "active{0} down{0}", "change{0}");
    add("Add", "x{0} change{0}", "x{1}");
  }
  declare("head", {sizes.width, sizes.vocabulary});
  nodes.push_back(node("MatMul", fmt::format("x{} head", sizes.layers), "logits"));
  return spec(fmt::format("ids:int64:{},{}", sizes.batch, sizes.sequence), nodes,
              fmt::format(R"("parameters": {{{}}})", fmt::join(parameters, ", ")));
}

PlanOptions training(PlanOptions options, std::optional<Recipe> recipe = std::nullopt) {
  options.training = {.step = {.loss = Loss::kCrossEntropy}, .recipe = recipe};
  return options;
}

std::string layout_of(const Plan& plan, std::string_view tensor) { return to_string(home(plan, tensor)); }

int64_t ways_of(const Plan& plan, std::string_view tensor) {
  return element_count(home(plan, tensor).shape()) / home(plan, tensor).tile_size();
}

int steps_on(const Plan& plan, std::string_view tensor, StepKind kind) {
  return static_cast<int>(
      std::ranges::count_if(plan.program.instructions, [&](const Instruction& instruction) {
        return instruction.move() != nullptr && instruction.move()->step.kind == kind &&
               plan.graph[plan.program.buffers[instruction.inputs[0]].tensor].name == tensor;
      }));
}

std::string failure_of(const std::string& json, const PlanOptions& options) {
  try {
    plan_spec(json, options);
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "it fits";
}

int64_t number_in(const std::string& message, const char* pattern) {
  std::smatch found;
  return std::regex_search(message, found, std::regex(pattern)) ? std::stoll(found[1]) : -1;
}

TEST(Recipes, DdpCopiesTheWeightsAndAllReducesTheirGradients) {
  const Plan made = plan_spec(language_model({}), training(on("dp=8"), Recipe::kDdp));
  EXPECT_EQ(layout_of(made, "ids"), "[dp,-]");
  for (const char* name : {"up2", "up2:grad", "up2:m", "up2:master", "embedding"})
    EXPECT_EQ(layout_of(made, name), "[-,-]");
  EXPECT_EQ(steps_on(made, "up2:grad", StepKind::kAllReduce), 1);
  EXPECT_EQ(made.findings.recipe, "ddp");
}

TEST(Recipes, DdpHoldsSixteenBytesForEachParameter) {
  const MemoryUse use = plan_spec(language_model({}), training(on("dp=8"), Recipe::kDdp)).forecast().at_peak;
  constexpr int64_t kParameters = 2 * 8192 * 1024 + 6 * (1024 + 8 * 1024 * 1024);
  EXPECT_NEAR(use.parameters, 2 * kParameters, 1024);  // With a few constants.
  EXPECT_EQ(use.gradients, 2 * kParameters);
  EXPECT_EQ(use.optimizer_state, 12 * kParameters + 8);
}

TEST(Recipes, EagerSelectiveRecomputationKeepsProductsThatNothingNeeds) {
  // The third product of each layer only feeds the residual sum.
  std::vector<std::string> nodes, parameters;
  for (int i = 0; i < 4; ++i) {
    const auto own = [&](const char* names) { return fmt::format(fmt::runtime(names), i, i + 1); };
    for (const char* name : {"u", "v", "w"})
      parameters.push_back(fmt::format(R"("{}{}": {{"shape": [64, 64]}})", name, i));
    nodes.insert(nodes.end(),
                 {node("MatMul", own("x{0} u{0}"), own("a{0}")),
                  node("MatMul", own("x{0} v{0}"), own("b{0}")), node("Mul", own("a{0} b{0}"), own("c{0}")),
                  node("MatMul", own("c{0} w{0}"), own("d{0}")), node("Add", own("x{0} d{0}"), own("x{1}"))});
  }
  const std::string json =
      spec("x0:16,64", nodes, fmt::format(R"("parameters": {{{}}})", fmt::join(parameters, ", ")));
  const Plan made = plan_spec(
      json,
      {.devices = 2,
       .training = {{.step = {.loss = Loss::kMse, .eager = true}, .recompute = Recompute::kSelective}}});
  std::set<std::string> kept;
  for (const Node& reader : made.graph.nodes()) {
    for (const TensorId id : reader.inputs) {
      if (made.graph.pass_of(reader) == Pass::kBackward && made.graph[id].name.ends_with('1') &&
          !made.graph[id].internal && made.graph[id].producer >= 0)
        kept.insert(made.graph[id].name);
    }
  }
  EXPECT_THAT(kept, testing::ElementsAre("a1", "d1", "x1"));
  run_checked(made);
}

TEST(Recipes, FsdpGathersEachWeightOnceInEachPass) {
  const Plan made = plan_spec(language_model({}), training(on("dp=8"), Recipe::kFsdp));
  for (const char* name : {"up2", "up2:grad", "up2:m", "up2:master", "head"})
    EXPECT_EQ(layout_of(made, name), "[dp,-]");
  EXPECT_EQ(steps_on(made, "up2", StepKind::kAllGather), 2);
  EXPECT_EQ(steps_on(made, "up2:grad", StepKind::kReduceScatter), 1);
}

TEST(Recipes, TensorParallelismSplitsColumnsAndThenRows) {
  for (const Recipe recipe : {Recipe::kTp, Recipe::kTpSp}) {
    const Plan alone = plan_spec(language_model({.batch = 1}), training(on("tp=4"), recipe));
    EXPECT_EQ(layout_of(alone, "up2"), "[-,tp]");
    EXPECT_EQ(layout_of(alone, "down2"), "[tp,-]");
    EXPECT_EQ(layout_of(alone, "x2"), recipe == Recipe::kTp ? "[-,-,-]" : "[-,tp,-]");

    const Plan made = plan_spec(language_model({}), training(on("dp=2,tp=4"), recipe));
    EXPECT_EQ(layout_of(made, "up2"), "[-,tp]");
    EXPECT_EQ(layout_of(made, "down2"), "[tp,-]");
    EXPECT_EQ(layout_of(made, "logits"), "[dp,-,tp]");
    EXPECT_EQ(layout_of(made, "x2"), recipe == Recipe::kTp ? "[dp,-,-]" : "[dp,tp,-]");
    EXPECT_EQ(
        steps_on(made, "change2", recipe == Recipe::kTp ? StepKind::kAllReduce : StepKind::kReduceScatter),
        1);
  }
}

TEST(Recipes, FsdpTpStoresTheWeightsOverBothAxes) {
  const Plan made = plan_spec(language_model({}), training(on("dp=2,tp=4"), Recipe::kFsdpTp));
  EXPECT_EQ(layout_of(made, "up2"), "[dp,tp]");
  EXPECT_EQ(ways_of(made, "down2:v"), 8);
  EXPECT_THAT(error_of([] { plan_spec(language_model({}), training(on("dp=8"), Recipe::kFsdpTp)); }),
              HasSubstr("two axes"));
}

TEST(TrainingSearch, NeverGathersTheLogitsOfASplitVocabulary) {
  const Plan made =
      plan_spec(language_model({}), training(on("tp=8", {{"head:use", "[-,tp]"}, {"x6", "[-,-,-]"}})));
  EXPECT_EQ(layout_of(made, "logits"), "[-,-,tp]");
  const Forecast forecast = made.forecast();
  for (size_t i = 0; i < forecast.costs.size(); ++i) {
    const Instruction& instruction = made.program.instructions[i];
    const Shape& shape = made.program.buffers[instruction.outputs[0]].layout.shape();
    if (shape == Shape{8, 2048, 8192}) {
      EXPECT_EQ(forecast.costs[i].received_bytes, 0);
    }
  }
}

TEST(TrainingSearch, IsNeverSlowerThanARecipe) {
  for (const int64_t devices : {6, 16}) {
    const std::string json = language_model({.batch = 4});
    const Plan made = plan_spec(json, training({.devices = devices}));
    ASSERT_EQ(made.findings.recipes.size(), 5);
    for (const Alternative& recipe : made.findings.recipes) {
      const Forecast alone =
          plan_spec(json, training({.devices = devices}, parse_recipe(recipe.name))).forecast();
      EXPECT_EQ(alone.seconds, recipe.seconds) << recipe.name;
      EXPECT_EQ(alone.peak_bytes, recipe.peak_bytes) << recipe.name;
      EXPECT_LE(made.forecast().seconds, recipe.seconds) << recipe.name;
    }
    EXPECT_LE(made.findings.gap, 0.01);
  }
}

TEST(TrainingSearch, SplitsTheSequenceWhenTheBatchIsTooSmall) {
  const Plan made = plan_spec(language_model({.batch = 1, .sequence = 65536}), training(on("x=8")));
  EXPECT_EQ(layout_of(made, "wide2"), "[-,x,-]");
  for (const Alternative& recipe : made.findings.recipes)
    EXPECT_GT(recipe.seconds, 1.1 * made.forecast().seconds) << recipe.name;
}

TEST(TrainingSearch, ShardsTheWeightsAsMemoryRunsShort) {
  const std::string json = language_model({.sequence = 512, .width = 4096});
  PlanOptions options =
      training(on("dp=8", {{"ids", "[dp,-]"}, {"up*:use", "[-,-]"}, {"down*:use", "[-,-]"}}));
  const Plan roomy = plan_spec(json, options);
  EXPECT_EQ(steps_on(roomy, "up2", StepKind::kAllGather) + steps_on(roomy, "up2:next", StepKind::kAllGather),
            1);
  EXPECT_EQ(ways_of(roomy, "up2:m"), 8);

  options.memory_bytes = 2400 * kMiB;
  const Plan tight = plan_spec(json, options);
  EXPECT_EQ(ways_of(tight, "up2"), 8);
  EXPECT_EQ(steps_on(tight, "up2", StepKind::kAllGather), 2);
  EXPECT_LE(tight.forecast().peak_bytes, options.memory_bytes);
}

TEST(TrainingSearch, RecomputesOnlyAsMuchAsItMust) {
  const std::string json = language_model({.sequence = 16384, .layers = 16, .vocabulary = 512});
  PlanOptions options = training(on("dp=8"));
  double seconds = 0;
  for (const char* mode : {"none", "selective", "full"}) {
    const Plan made = plan_spec(json, options);
    EXPECT_EQ(made.findings.recompute, mode);
    EXPECT_GT(made.forecast().seconds, seconds);
    seconds = made.forecast().seconds;
    options.memory_bytes = made.forecast().peak_bytes * 3 / 4;
  }
}

TEST(TrainingSearch, KeepsThePinsOnEachCopyOfAParameter) {
  const std::vector<Pin> pins = {
      {"up*", "[x,y]"}, {"up*:use", "[y,-]"}, {"up*:grad", "[-,x]"}, {"up*:state", "[-,y.x]"}};
  for (const int64_t microbatches : {1, 2}) {
    PlanOptions options = training(on("x=2,y=3", pins));
    options.training->step.microbatches = microbatches;
    const Plan made = plan_spec(language_model({4, 5, 6, 5, 11, "float64"}), options);
    EXPECT_EQ(layout_of(made, "up2"), "[x,y]");
    EXPECT_EQ(layout_of(made, "up2:next"), "[x,y]");
    EXPECT_EQ(layout_of(made, "up2:grad"), "[-,x]");
    EXPECT_EQ(layout_of(made, "up2:m"), "[-,y.x]");
    EXPECT_EQ(layout_of(made, "up2:v:next"), "[-,y.x]");
    EXPECT_EQ(std::ranges::count_if(made.program.buffers,
                                    [&](const Buffer& buffer) {
                                      return made.graph[buffer.tensor].name == "up2" &&
                                             to_string(buffer.layout) == "[y,-]";
                                    }),
              1);
    run_checked(made);
  }
}

TEST(TrainingSearch, FoldedLayersRunRight) {
  for (uint64_t seed = 0; seed < 4; ++seed)
    run_checked(
        plan_spec(language_model({4, 5, 6, 6, 11, "float64"}), at_random(training(on("x=2,y=3")), seed)));
}

TEST(Misfit, NamesTheMemoryAndTheDevicesThatWouldDo) {
  const std::string json = language_model({.sequence = 256, .width = 2048});
  PlanOptions options = training({.devices = 2, .memory_bytes = 800 * kMiB});
  const std::string message = failure_of(json, options);
  EXPECT_THAT(message, AllOf(HasSubstr("proven that no plan fits"), HasSubstr("optimizer state"),
                             HasSubstr("largest tensors")));

  PlanOptions more_memory = options;
  more_memory.memory_bytes = number_in(message, R"(\((\d+) bytes\))");
  EXPECT_EQ(failure_of(json, more_memory), "it fits");
  options.devices = number_in(message, R"(hold it: (\d+))");
  EXPECT_EQ(failure_of(json, options), "it fits");
  --*options.devices;
  EXPECT_NE(failure_of(json, options), "it fits");
}

TEST(Explanations, CostWhatThePinsWould) {
  const std::string json = language_model({.layers = 2});
  PlanOptions options = on("x=4", {{"ids", "[x,-]"}});
  options.explain = {"wide1"};
  const Plan made = plan_spec(json, options);
  const std::vector<Alternative>& found = made.findings.explanations.at(0).alternatives;
  ASSERT_EQ(found.size(), 4);
  EXPECT_EQ(found[0].name, layout_of(made, "wide1"));
  EXPECT_EQ(found[0].seconds, made.forecast().seconds);
  for (size_t i = 1; i < found.size(); ++i) {
    EXPECT_GE(found[i].seconds, found[i - 1].seconds * 0.999);
    const Plan pinned = plan_spec(json, on("x=4", {{"ids", "[x,-]"}, {"wide1", found[i].name}}));
    EXPECT_LE(pinned.forecast().seconds, found[i].seconds * 1.002) << found[i].name;
  }
}

TEST(Explanations, OfAFusedOpAreNotOfItsGradient) {
  const std::string json =
      spec("x:64,32",
           {node("MatMul", "x w", "m"), node("Add", "m b", "a", R"("name": "add")"), node("Relu", "a", "r"),
            node("MatMul", "r v", "y")},
           R"("parameters": {"w": {"shape": [32, 48]}, "b": {"shape": [48]}, "v": {"shape": [48, 16]}})");
  PlanOptions options = training(on("x=2"));
  options.explain = {"add", "a"};
  const std::vector<Explanation> found = plan_spec(json, options).findings.explanations;
  EXPECT_EQ(found[0].alternatives[0].name, found[1].alternatives[0].name);
}

TEST(Explanations, CoverOpsAndEachCopyOfAParameter) {
  PlanOptions options = training(on("x=4"));
  options.explain = {"up2", "up2:use", "up2:grad", "up2:state", "2MatMul2", "active2"};
  const Plan made = plan_spec(language_model({}), options);
  ASSERT_EQ(made.findings.explanations.size(), options.explain.size());
  for (const Explanation& explanation : made.findings.explanations) {
    std::set<std::string> layouts;
    for (const Alternative& alternative : explanation.alternatives) layouts.insert(alternative.name);
    EXPECT_GE(layouts.size(), 3) << explanation.subject;
  }
  EXPECT_THAT(made.findings.explanations[4].alternatives[0].name, HasSubstr(" -> "));

  options.explain = {"up22"};
  EXPECT_THAT(error_of([&] { plan_spec(language_model({}), options); }),
              AllOf(HasSubstr("up22"), HasSubstr("up2'")));
}

}  // namespace
}  // namespace shardplan
