#include "graph/copier.h"
#include "graph/steps.h"

namespace shardplan {
namespace {

using testing::Contains;
using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using testing::UnorderedElementsAre;

constexpr std::array kModes = {Recompute::kNone, Recompute::kSelective, Recompute::kFull};
const StepOptions kClassify = {.loss = Loss::kCrossEntropy};

std::vector<std::string> names_of(const Graph& graph, const std::vector<TensorId>& ids) {
  std::vector<std::string> names;
  names.reserve(ids.size());
  for (const TensorId id : ids) names.push_back(graph[id].name);
  return names;
}

std::vector<std::string> trained_in(const Graph& model, const StepOptions& options) {
  const Graph step = step_of(model, options).reference();
  std::vector<std::string> names;
  for (const TensorId id : step.outputs()) {
    if (step[id].name.ends_with(":grad")) names.push_back(step[step[id].parameter].name);
  }
  return names;
}

// Runs steps as an executor does, and remembers every named value.
class Trainer {
 public:
  Trainer(Graph step, const std::map<std::string, Numbers>& start) : graph_(std::move(step)) {
    for (const TensorId id : graph_.sources()) {
      const Tensor& tensor = graph_[id];
      if (tensor.role == Role::kParameter) set(id, start.at(tensor.name));
      if (tensor.role == Role::kMasterWeights) set(id, values_.at(tensor.parameter)->to_doubles());
      if (tensor.role == Role::kOptimizerState) set(id, Numbers(element_count(tensor.shape)));
    }
  }

  void step(const std::vector<std::map<std::string, Numbers>>& microbatches) {
    std::vector<TensorId> sums;
    for (TensorId id = 0; id < std::ssize(graph_.tensors()); ++id) {
      if (graph_[id].role == Role::kSum) set(id, Numbers(element_count(graph_[id].shape)));
      if (graph_[id].replaces >= 0 && graph_[graph_[id].replaces].role == Role::kSum) sums.push_back(id);
    }
    for (const auto& inputs : microbatches) {
      for (const auto& [name, numbers] : inputs) set(graph_.find(name).value(), numbers);
      run(&inputs == &microbatches.back() ? graph_.outputs() : sums);
    }
  }

  Numbers operator[](const std::string& name) const { return seen_.at(name); }

 private:
  void set(TensorId id, const Numbers& numbers) {
    values_[id] = array(graph_[id].shape, numbers, graph_[id].dtype());
  }

  void run(const std::vector<TensorId>& wanted) {
    const std::vector<Value> results = evaluate(graph_, wanted, values_);
    for (size_t i = 0; i < wanted.size(); ++i) {
      const Tensor& tensor = graph_[wanted[i]];
      if (tensor.replaces >= 0) values_[tensor.replaces] = results[i];
      seen_[tensor.name] = results[i]->to_doubles();
    }
  }

  Graph graph_;
  Values values_;
  std::map<std::string, Numbers> seen_;
};

Graph scaling(const std::string& dtype) {
  return model_of(spec(fmt::format("x:{0}:2 W:{0}:2", dtype), {node("Mul", "x W", "y")}));
}

auto near(const Numbers& expected) { return Pointwise(DoubleNear(1e-12), expected); }

TEST(Optimizer, AdamWFollowsItsFormula) {
  const Numbers x = {2, -3}, target = {1, 4};
  Numbers w = {0.5, 1.5}, m(2), v(2);
  Trainer trainer(step_of(scaling("float64"), {.loss = Loss::kMse, .learning_rate = 0.1})
                      .realistic(Recompute::kNone)
                      .graph,
                  {{"W", w}});
  for (int t = 1; t <= 3; ++t) {
    double loss = 0;
    for (const int i : {0, 1}) {
      const double error = x[i] * w[i] - target[i], g = error * x[i];
      loss += error * error / 2;
      m[i] = 0.9 * m[i] + 0.1 * g;
      v[i] = 0.999 * v[i] + 0.001 * g * g;
      w[i] -= 0.1 * (0.01 * w[i] +
                     m[i] / (1 - std::pow(0.9, t)) / (std::sqrt(v[i] / (1 - std::pow(0.999, t))) + 1e-8));
    }
    trainer.step({{{"x", x}, {"target", target}}});
    EXPECT_THAT(trainer["loss"], near({loss}));
    EXPECT_THAT(trainer["W:next"], near(w));
    EXPECT_THAT(trainer["W:m:next"], near(m));
    EXPECT_THAT(trainer["W:v:next"], near(v));
    EXPECT_THAT(trainer["step:next"], ElementsAre(t));
  }
}

TEST(Optimizer, SgdStepsByTheMeanGradientOfTheMicrobatches) {
  const StepOptions options = {
      .loss = Loss::kMse, .optimizer = Optimizer::kSgd, .learning_rate = 0.5, .microbatches = 2};
  Trainer trainer(step_of(scaling("float64"), options).realistic(Recompute::kNone).graph, {{"W", {1, 2}}});
  trainer.step({{{"x", {1, 1}}, {"target", {0, 0}}}, {{"x", {2, 0}}, {"target", {1, 3}}}});
  // The errors are (1, 2) and (1, -3).
  EXPECT_THAT(trainer["loss"], near({(2.5 + 5) / 2}));
  EXPECT_THAT(trainer["W:grad"], near({(1 + 2) / 2.0, (2 + 0) / 2.0}));
  EXPECT_THAT(trainer["W:next"], near({0.25, 1.5}));
}

TEST(Optimizer, MasterWeightsKeepWhatBFloat16WouldLose) {
  const StepOptions options = {.loss = Loss::kMse, .optimizer = Optimizer::kSgd, .learning_rate = 1.0 / 1024};
  Trainer trainer(step_of(scaling("bfloat16"), options).realistic(Recompute::kNone).graph, {{"W", {1, 1}}});
  const auto step = [&] { trainer.step({{{"x", {1, 0}}, {"target", {0, 0}}}}); };
  step();
  EXPECT_THAT(trainer["W:next"], ElementsAre(1, 1));
  EXPECT_THAT(trainer["W:master:next"], ElementsAre(1 - 1.0 / 1024, 1));
  step();
  step();
  EXPECT_THAT(trainer["W:next"], ElementsAre(1 - 1.0 / 256, 1));
}

TEST(Loss, CrossEntropyIsTheMeanOverTokens) {
  const Graph model = model_of(spec("x:float64:2,2 B:float64:2", {node("Add", "x B", "y")}));
  Trainer trainer(step_of(model, kClassify).reference(), {{"B", {0, 0}}});
  // The odds are 1:3 and 1:1, however large the logits.
  trainer.step({{{"x", {0, std::log(3), 900, 900}}, {"target", {1, 0}}}});
  EXPECT_THAT(trainer["loss"], near({-(std::log(0.75) + std::log(0.5)) / 2}));
  EXPECT_THAT(trainer["B:grad"], near({(0.25 - 0.5) / 2, (-0.25 + 0.5) / 2}));
}

TEST(Loss, MayBeTheModelsOwnScalar) {
  const Graph model = model_of(spec(
      "x:2 W:2 Other:2", {node("Mul", "x W", "y"), node("Neg", "Other", "z"), node("ReduceSum", "y", "cost")},
      R"("outputs": ["z", "cost"])"));
  for (const int64_t microbatches : {1, 2}) {
    const TrainingStep step = step_of(model, {.optimizer = Optimizer::kSgd, .microbatches = microbatches});
    const Graph& graph = step.reference();
    EXPECT_THAT(names_of(graph, graph.outputs()), ElementsAre("cost", "W:grad", "W:next"));
    EXPECT_FALSE(graph.find("z") || graph.find("Other"));
    expect_same_values(step.realistic(Recompute::kNone), graph, 0);
  }
}

// The rewrite looks through the views around a product.
TEST(Step, NoGradientPassesAStopGradient) {
  const auto model = [](const std::string& attributes) {
    return model_of(spec(
        "W:2,2 V:2,2",
        {node("StopGradient", "W", "w", attributes), node("MatMul", "w W", "p"), node("MatMul", "V V", "q"),
         node("StopGradient", "q", "r"), node("Add", "p r", "s"), node("ReduceSum", "s", "cost")}));
  };
  const TrainingStep step = step_of(model(""), {});
  for (const Graph& graph : {step.reference(), step.realistic(Recompute::kFull).graph}) {
    Trainer trainer(graph, {{"W", {1, 2, 3, 4}}, {"V", {1, 1, 1, 1}}});
    trainer.step({{}});
    EXPECT_THAT(trainer["W:grad"], ElementsAre(4, 4, 6, 6));
    EXPECT_FALSE(graph.find("V:grad"));
  }
  EXPECT_THAT(error_of([&] { step_of(model(R"("attrs": {"refusal": "no rule"})"), {}); }),
              HasSubstr("cannot be trained: no rule"));
}

TEST(Step, AScalarTrainsIfATrainableReadsIt) {
  const Graph model =
      model_of(spec("T: Fixed:", {node("Trainable", "T", "t"), node("Mul", "t Fixed", "cost")}));
  EXPECT_THAT(trained_in(model, {}), ElementsAre("T"));
}

TEST(Step, ARowThatIsMaskedThroughoutPassesNothingBack) {
  const Graph model = model_of(spec("mask:float64:2,2 W:float64:2",
                                    {node("Add", "W mask", "s"), node("Softmax", "s", "p"),
                                     node("IsNaN", "p", "bad"), node("Where", "bad zero p", "y")},
                                    R"("constants": {"zero": {"dtype": "float64", "value": 0}})"));
  Trainer trainer(step_of(model, {.loss = Loss::kMse}).reference(), {{"W", {0, 0}}});
  trainer.step({{{"mask", {0, 0, -INFINITY, -INFINITY}}, {"target", {1, 0, 1, 0}}}});
  EXPECT_THAT(trainer["W:grad"], near({-0.125, 0.125}));
}

TEST(Step, NamesAndLinksItsState) {
  const Graph model = model_of(spec("step:bfloat16:2 A:bfloat16:2 B:bfloat16:2",
                                    {node("Add", "A B", "s"), node("Mul", "step s", "y")}));
  const Graph graph = step_of(model, {.loss = Loss::kMse}).realistic(Recompute::kNone).graph;
  EXPECT_THAT(names_of(graph, graph.outputs()),
              ElementsAre("loss", "A:grad", "B:grad", "step_:next", "A:next", "A:master:next", "A:m:next",
                          "A:v:next", "B:next", "B:master:next", "B:m:next", "B:v:next"));
  const auto id = [&](const std::string& name) { return graph.find(name).value(); };
  EXPECT_EQ(type_of(graph[id("loss")]), "float32[]");
  EXPECT_EQ(type_of(graph[id("B:grad")]), "bfloat16[2]");
  EXPECT_EQ(graph[id("B:grad")].parameter, id("B"));
  EXPECT_EQ(graph[id("B:master")].role, Role::kMasterWeights);
  const Node& update = graph.nodes().back();
  for (const std::string name : {"B:master", "B:m", "B:v"}) {
    EXPECT_EQ(type_of(graph[id(name)]), "float32[2]");
    EXPECT_EQ(graph[id(name)].parameter, id("B"));
    EXPECT_EQ(graph[id(name + ":next")].replaces, id(name));
    EXPECT_THAT(update.outputs, Contains(id(name + ":next")));
  }
  EXPECT_THAT(update.inputs, Not(Contains(id("B"))));
}

TEST(Step, TrainsWhatItShould) {
  const Graph model =
      model_of(spec("x:2,3,2 Scale:3 Bias:3 Mean:3 Spread:3 N.running_var:2 Rank0: Ints:int32:2 W[0]:2 W1:2",
                    {node("BatchNormalization", "x Scale Bias Mean Spread", "n"),
                     node("Cast", "Ints", "f", R"("attrs": {"to": "float32"})"),
                     node("Sum", "n N.running_var Rank0 f W[0] W1", "y")}));
  EXPECT_THAT(trained_in(model, {.loss = Loss::kMse}), ElementsAre("Scale", "Bias", "W[0]", "W1"));
  EXPECT_THAT(trained_in(model, {.loss = Loss::kMse, .frozen = {"W[0]", "*ia?"}}),
              ElementsAre("Scale", "W1"));
}

TEST(Step, ExplainsWhatItRefuses) {
  const auto error = [](const std::string& inputs, const std::vector<std::string>& nodes,
                        const StepOptions& options, const char* rest = "") {
    return error_of([&] { step_of(model_of(spec(inputs, nodes, rest)), options); });
  };
  const std::string product = node("Mul", "x W", "y");
  const StepOptions mse = {.loss = Loss::kMse};
  EXPECT_THAT(error("x:2 W:2", {product}, {}), HasSubstr("--loss"));
  EXPECT_THAT(error("x:1 W:1", {product, node("Neg", "y", "z")}, {}, R"("outputs": ["y", "z"])"),
              HasSubstr("'y', 'z' could each be"));
  EXPECT_THAT(error("x:int32:2 W:int32:2", {product}, mse), HasSubstr("'y', is int32[2]"));
  EXPECT_THAT(error("x: W:", {product}, kClassify), HasSubstr("dimension of classes"));
  EXPECT_THAT(error("x:0 W:0", {product}, mse), HasSubstr("some elements"));
  EXPECT_THAT(error("x:2 W:2 target:2", {product}, mse), HasSubstr("named 'target'"));
  EXPECT_THAT(error("x:2 W:2", {node("Mul", "x W", "W:m")}, mse), HasSubstr("named 'W:m'"));
  EXPECT_THAT(error("x:2 W:2", {product}, {.loss = Loss::kMse, .frozen = {"x"}}),
              HasSubstr("'x' matches no parameter"));
  EXPECT_THAT(error("x:2 W:2", {product}, {.loss = Loss::kMse, .frozen = {"*"}}),
              HasSubstr("nothing to train"));
  EXPECT_THAT(error("x:2 W:2", {product}, {.loss = Loss::kMse, .microbatches = 0}),
              HasSubstr("at least 1 microbatch"));
  EXPECT_THAT(error_of([] { parse_loss("cross_entropy"); }), HasSubstr("'cross-entropy'"));
}

// By node, for each pass.
using Listing = std::vector<std::string>;

std::map<int, Listing> layers_of(const Graph& graph) {
  std::map<int, Listing> layers;
  for (const Node& node : graph.nodes()) {
    const Op& op = graph.ops()[node.op];
    if (op.layer < 0) continue;
    std::string text = fmt::format("{} {} {}", static_cast<int>(op.pass), node.primitive->name,
                                   node.attributes.text("steps", ""));
    for (const TensorId id : node.inputs) text += " " + type_of(graph[id]);
    for (const TensorId id : node.outputs) text += " -> " + type_of(graph[id]);
    layers[op.layer].push_back(text);
  }
  return layers;
}

void expect_equal_layers(const Graph& graph, size_t count) {
  const std::map<int, Listing> layers = layers_of(graph);
  ASSERT_EQ(layers.size(), count);
  for (const auto& [layer, listing] : layers) ASSERT_EQ(listing, layers.at(0)) << "layer " << layer;
}

void expect_in_order(const Graph& graph) {
  EXPECT_TRUE(graph.is_training_step());
  EXPECT_TRUE(std::ranges::is_sorted(graph.nodes(), {}, &Node::op));
  EXPECT_TRUE(std::ranges::is_sorted(graph.ops(), {}, &Op::pass));
}

TEST(Step, TheRealisticOneEqualsTheReferenceAndHasEqualLayers) {
  for (const bool is_llama : {true, false}) {
    for (const bool eager : {true, false}) {
      const TrainingStep step =
          step_of(Transformer{3, "float64", is_llama}.model(),
                  {.loss = Loss::kCrossEntropy, .microbatches = eager ? 1 : 3, .eager = eager});
      expect_in_order(step.reference());
      for (const Recompute mode : kModes) {
        SCOPED_TRACE(fmt::format("llama {}, eager {}, {}", is_llama, eager, name_of(mode)));
        const Rewritten real = step.realistic(mode);
        expect_same_values(real, step.reference(), 1e-9);
        expect_in_order(real.graph);
        expect_equal_layers(real.graph, 3);
      }
    }
  }
}

TEST(Step, KeptTensorsSurvive) {
  const Graph model = Transformer().model();
  const std::vector<std::string> names = {"0.sigmoid", "1.odds"};
  const TrainingStep step(model, marks_of(model, names), kClassify);
  for (const Recompute mode : kModes) {
    const Rewritten real = step.realistic(mode);
    for (const std::string& name : names) EXPECT_TRUE(real.graph.find(name)) << name;
    expect_same_values(real, step.reference(), 1e-9);
  }
}

TEST(Step, AnOpKeepsItsStrategyWhenItRunsAgain) {
  const Graph model =
      model_of(spec("x:4,6 A:6,6 B:6,2", {node("MatMul", "x A", "a", R"("strategy": [[2, 1], [1, 1]])"),
                                          node("Mul", "a a", "square"), node("MatMul", "square B", "y")}));
  const Rewritten real = step_of(model, {.loss = Loss::kMse}).realistic(Recompute::kFull);
  std::vector<std::string> pinned;
  for (const Op& op : real.graph.ops()) {
    for (const auto& operand : op.strategy) pinned.push_back(op.type + ": " + real.graph[operand.first].name);
  }
  EXPECT_THAT(pinned, ElementsAre("MatMul: x", "MatMul: A", "MatMul again: x", "MatMul again: A"));
}

TEST(Step, SumsEachGradientALayerLater) {
  const Graph graph =
      step_of(Transformer{4, "bfloat16"}.model(), {.loss = Loss::kCrossEntropy, .microbatches = 2})
          .realistic(Recompute::kNone)
          .graph;
  const auto made_at = [&](const char* name) { return graph[graph.find(name).value()].producer; };
  const auto gradient_at = [&](const char* sum) {
    return graph[graph.nodes()[made_at(sum)].inputs[1]].producer;
  };
  EXPECT_GT(made_at("W3.q:sum:next"), gradient_at("W2.q:sum:next"));
  EXPECT_LT(made_at("W3.q:sum:next"), gradient_at("W1.down:sum:next"));
  EXPECT_THAT(graph.nodes()[made_at("W3.q:sum:next")].signatures[0].linear_groups,
              ElementsAre(ElementsAre(0, 1)));
  EXPECT_EQ(graph.pass_of(graph.nodes()[made_at("loss:sum:next")]), Pass::kBackward);
  EXPECT_EQ(graph.pass_of(graph.nodes()[made_at("loss:sum:next") + 1]), Pass::kUpdate);
  EXPECT_EQ(graph.microbatches, 2);
}

std::vector<int> layers_at(const Graph& model, const std::vector<std::string>& names) {
  const Graph graph = step_of(model, {.loss = Loss::kMse}).reference();
  std::vector<int> layers;
  layers.reserve(names.size());
  for (const std::string& name : names)
    layers.push_back(graph.ops()[graph.nodes()[graph[graph.find(name).value()].producer].op].layer);
  return layers;
}

TEST(Layers, AreTransformerBlocks) {
  EXPECT_THAT(layers_at(Transformer().model(),
                        {"embedded", "table", "0.n1", "0.x2", "1.n1", "1.x2", "last", "logits", "loss"}),
              ElementsAre(-1, -1, 0, 0, 1, 1, -1, -1, -1));
  EXPECT_THAT(
      layers_at(Transformer{.is_llama = false}.model(), {"first", "0.q", "0.out", "1.q", "1.out", "logits"}),
      ElementsAre(-1, 0, 0, 1, 1, -1));
}

TEST(Layers, WithoutRepeatsAreTheSegmentsWithWeights) {
  const Graph model =
      model_of(spec("x:4,3 A:3,5 B:5 C:5,2", {node("MatMul", "x A", "a"), node("Add", "a B", "b"),
                                              node("Relu", "b", "r"), node("MatMul", "r C", "c")}));
  EXPECT_THAT(layers_at(model, {"a", "b", "r", "c", "loss"}), ElementsAre(0, 0, 0, 1, -1));
}

TEST(Layers, MayStartAtAnInput) {
  std::vector<std::string> nodes;
  for (const std::string x : {"x", "xy"}) {
    nodes.insert(nodes.end(), {node("Tanh", x, x + "t"), node("MatMul", fmt::format("{0}t W{0}", x), x + "m"),
                               node("Add", fmt::format("{0} {0}m", x), x + "y")});
  }
  EXPECT_THAT(layers_at(model_of(spec("x:4,3 Wx:3,3 Wxy:3,3", nodes)), {"xt", "xy", "xyt", "xyy"}),
              ElementsAre(0, 0, 1, 1));
}

// The tensors of layer 0, other than statistics, that the backward pass reads.
std::vector<std::string> stored_by(const Transformer& transformer, Recompute mode, bool eager = false) {
  const Graph graph =
      step_of(transformer.model(), {.loss = Loss::kCrossEntropy, .frozen = {"Embedding"}, .eager = eager})
          .realistic(mode)
          .graph;
  std::set<TensorId> stored;
  for (const Node& node : graph.nodes()) {
    for (const TensorId id : node.inputs) {
      if (graph.pass_of(node) != Pass::kBackward || graph[id].producer < 0) continue;
      const Op& op = graph.ops()[graph.nodes()[graph[id].producer].op];
      if (op.pass == Pass::kForward && op.layer == 0 && element_count(graph[id].shape) > Transformer::kTokens)
        stored.insert(id);
    }
  }
  std::vector<std::string> names = names_of(graph, {stored.begin(), stored.end()});
  for (std::string& name : names) name.erase(0, 2);
  return names;
}

TEST(Recompute, EachModeKeepsItsOwn) {
  const Transformer llama{2, "bfloat16"}, bert{2, "bfloat16", false};
  EXPECT_THAT(stored_by(llama, Recompute::kFull), ElementsAre("x2"));
  EXPECT_THAT(stored_by(llama, Recompute::kSelective), ElementsAre("q", "v", "mixed", "gate", "x2"));
  EXPECT_THAT(
      stored_by(llama, Recompute::kNone),
      UnorderedElementsAre("n1", "q", "k", "v", "turned", "mixed", "x1", "n2", "gate", "up", "hidden", "x2"));
  EXPECT_THAT(stored_by(llama, Recompute::kNone, true),
              UnorderedElementsAre("n1", "q", "k", "v", "turned", "mixed", "x1", "n2", "gate", "sigmoid",
                                   "silu", "up", "hidden", "x2"));
  for (const bool eager : {true, false})
    EXPECT_THAT(stored_by(bert, Recompute::kNone, eager),
                UnorderedElementsAre("q", "k", "v", "mixed", "x1", "n2", "gate", "hidden", "x2", "out"));
}

TEST(Recompute, MakesOnlyWhatIsNeededAndOnlyOnce) {
  const TrainingStep step = step_of(Transformer().model(), kClassify);
  const auto products = [&](Recompute mode) { return count_of(step.realistic(mode).graph, "Contract"); };
  // Of a layer's seven products, nothing needs the last again.
  EXPECT_EQ(products(Recompute::kFull) - products(Recompute::kNone), 2 * 6);
  EXPECT_EQ(products(Recompute::kSelective) - products(Recompute::kNone), 2 * 3);
}

TEST(Recompute, KeepsAViewRatherThanRunAnotherKernelForIt) {
  const Graph model = model_of(
      spec("x:6,4 A:4,4 B:4 C:4,2",
           {node("Gemm", "x A B", "flat"), node("Reshape", "flat", "cut", R"("attrs": {"shape": [2, 3, 4]})"),
            node("Sin", "cut", "wave"), node("MatMul", "wave C", "y")}));
  const Graph graph = step_of(model, {.loss = Loss::kMse}).realistic(Recompute::kNone).graph;
  for (const Op& op : graph.ops()) EXPECT_FALSE(op.layer >= 0 && op.type.ends_with("again")) << op.type;
}

Graph shared_model(const std::string& name, int64_t sequence) {
  const std::filesystem::path file = data_folder() / "models" / name / "model.onnx";
  LoadOptions options;
  if (name.starts_with("full") || name.ends_with("llama") || name.ends_with("bert"))
    options.dims["batch"] = 2;
  if (!options.dims.empty() && !name.ends_with("resnet50")) options.dims["sequence"] = sequence;
  return load_graph(std::filesystem::exists(file) ? file.string() : file.string() + ".gz", options);
}

Graph in_float64(const Graph& model) {
  Copier copier(model);
  for (const TensorId id : model.sources()) {
    Tensor tensor = model[id];
    if (is_float(tensor.dtype())) {
      tensor.element.dtype = DType::kFloat64;
      if (tensor.value) tensor.value = array(tensor.shape, tensor.value->to_doubles(), DType::kFloat64);
    }
    copier.adopt(copier.graph().add_source(tensor), id);
  }
  for (Node node : model.nodes()) {
    if (node.attributes.text("dtype", "") == "float32") node.attributes.set("dtype", "float64");
    copier.copy(node);
  }
  return copier.finish(model.outputs()).graph;
}

TEST(Models, SmallOnesTrainAlikeInEveryMode) {
  SKIP_WITHOUT_DATA();
  for (const std::string name : {"gpt2", "llama", "mixtral", "bert", "vit", "resnet", "dlrm"}) {
    const Graph model = in_float64(shared_model("small/" + name, 8));
    for (const Recompute mode : kModes) {
      SCOPED_TRACE(name + " " + std::string(name_of(mode)));
      const TrainingStep step = step_of(model, {.loss = Loss::kMse, .eager = mode == Recompute::kSelective});
      const Rewritten real = step.realistic(mode);
      expect_same_values(real, step.reference(), 1e-9);
      if (name == "resnet") {
        EXPECT_EQ(layers_of(real.graph).size(), 4);
      } else if (name != "dlrm") {
        expect_equal_layers(real.graph, 2);
      }
    }
  }
}

TEST(Models, FullOnesHaveTheirLayers) {
  SKIP_WITHOUT_DATA();
  for (const auto& [name, count] :
       {std::pair("llama3-8b", 32), {"mixtral-8x7b", 32}, {"gpt2-xl", 48}, {"bert-large", 24}}) {
    SCOPED_TRACE(name);
    const TrainingStep step = step_of(shared_model(std::string("full/") + name, 512), kClassify);
    for (const Recompute mode : kModes) expect_equal_layers(step.realistic(mode).graph, count);
  }
  EXPECT_EQ(layers_of(step_of(shared_model("full/llama3-70b", 512), kClassify).reference()).size(), 80);
  const Graph resnet = shared_model("full/resnet50", 0);
  EXPECT_EQ(layers_of(step_of(resnet, kClassify).reference()).size(), 16);
  EXPECT_EQ(trained_in(resnet, kClassify).size(), 161);
}

}  // namespace
}  // namespace shardplan
