// The gradients of attention, experts, convolution and pooling, which have backward primitives of their own.
#include "common/read_file.h"
#include "finite_differences.h"
#include "shardplan/graph/rewrite.h"
#include "shardplan/kernels/npy.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph rewritten(const Graph& graph) {
  return rewrite(graph, std::vector<bool>(graph.tensors().size())).graph;
}

std::vector<const Node*> nodes_of(const Graph& graph, std::string_view primitive) {
  std::vector<const Node*> found;
  for (const Node& node : graph.nodes()) {
    if (node.primitive->name == primitive) found.push_back(&node);
  }
  return found;
}

// The multiplications of each of a node's products, on one device.
Shape products(const Graph& graph, const Node& node) {
  Shape counts;
  for (const MatrixProduct& p : work_of({graph, node}, replicated(graph, node, Mesh::parse("x=1"))).products)
    counts.push_back(p.count * p.rows * p.columns * p.inner);
  return counts;
}

// A graph with its backward pass, for all of its float inputs or for the named ones.
struct WithBackward {
  explicit WithBackward(Graph forward, const std::vector<std::string>& names = {})
      : graph(std::move(forward)) {
    std::vector<TensorId> sources;
    for (const TensorId id : graph.sources()) {
      const bool is_named = names.empty() || std::ranges::count(names, graph[id].name) > 0;
      if (graph[id].role == Role::kInput && is_float(graph[id].dtype()) && is_named) sources.push_back(id);
    }
    std::mt19937_64 random(3);
    gradients = differentiate(graph, add_weighted_loss(graph, random), sources);
  }

  std::vector<Value> run(const NamedValues& given) const {
    return evaluate(graph, gradients, gather_sources(graph, given).values);
  }

  const Node& only(std::string_view primitive) const {
    const std::vector<const Node*> found = nodes_of(graph, primitive);
    EXPECT_EQ(found.size(), 1) << primitive;
    return *found.at(0);
  }

  // The layouts of a node's outputs, when one input is laid out so.
  std::vector<std::string> outputs(const Node& node, size_t input, std::string_view layout) const {
    const Mesh mesh = Mesh::parse("x=2");
    const TensorLayout given = parse_layout(layout, graph[node.inputs[input]].shape, mesh);
    KnownLayouts known(node);
    known.inputs[input] = &given;
    const Sharding sharding = match(node, mesh, known).at(0);
    std::vector<std::string> texts;
    texts.reserve(sharding.outputs.size());
    for (const TensorLayout& output : sharding.outputs) texts.push_back(to_string(output));
    return texts;
  }

  Graph graph;
  std::vector<TensorId> gradients;
};

// Seeded values depend on the tensors' ids, which a rewrite changes.
NamedValues all_inputs(const Graph& graph, NamedValues given) {
  for (const auto& [id, value] : gather_sources(graph, given).values) {
    if (graph[id].role == Role::kInput) given[graph[id].name] = value;
  }
  return given;
}

void expect_as_written(const std::string& json, std::string_view primitive, const NamedValues& given = {}) {
  const WithBackward written(parse_spec(json)), fused(rewritten(parse_spec(json)));
  fused.only(primitive);
  const NamedValues inputs = all_inputs(written.graph, given);
  const std::vector<Value> expected = written.run(inputs), found = fused.run(inputs);
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_THAT(expected[i]->to_doubles(), testing::Each(testing::Not(testing::IsNan())));
    EXPECT_TRUE(close(*found[i], *expected[i], 1e-9, 1e-11)) << "input " << i;
  }
}

void expect_right(const std::string& json, std::string_view primitive, const NamedValues& given = {}) {
  SCOPED_TRACE(json);
  expect_as_written(json, primitive, given);
  EXPECT_GT(expect_finite_differences(rewritten(parse_spec(json)), {.given = given}), 10);
}

// Four query heads share two key heads.
std::string attention(const std::string& more_inputs, const std::string& attributes) {
  return spec("q:float64:2,4,6,2 k:float64:2,2,5,2 v:float64:2,2,5,3" + more_inputs,
              {node("Attention", more_inputs.empty() ? "q k v" : "q k v m", "y", attrs(attributes))});
}

// `steps` make the weights "p" from the scores "s".
std::string attention_by(const std::string& more_inputs, std::vector<std::string> steps) {
  steps.insert(steps.begin(), node("MatMul", "q k", "s"));
  steps.push_back(node("MatMul", "p v", "y"));
  return spec("q:float64:2,4,3 k:float64:2,3,5 v:float64:2,5,2" + more_inputs, steps);
}

TEST(AttentionGradient, IsThatOfTheStepsAsWritten) {
  expect_right(attention("", R"("is_causal": 1)"), "AttentionGradient");
  expect_right(attention(" m:bool:2,1,1,5", R"("is_causal": 1, "softcap": 2)"), "AttentionGradient",
               {{"m", integers({2, 1, 1, 5}, {1, 1, 1, 0, 0, 1, 0, 1, 1, 1}, DType::kBool)}});
  // Learned biases, and a learned scale.
  expect_right(attention(" m:float64:1,4,6,5", R"("scale": 3)"), "AttentionGradient");
  expect_right(attention(" m:float64:5", ""), "AttentionGradient");
  expect_right(attention_by(" c:float64:", {node("Div", "s c", "t"), node("Softmax", "t", "p")}),
               "AttentionGradient", {{"c", array({}, {0.7}, DType::kFloat64)}});
}

TEST(AttentionGradient, PassesThroughAMaxThatDoesNotCancel) {
  const std::string keys = attrs(R"("axes": [2])");
  expect_right(
      attention_by("", {node("ReduceMax", "s", "top", keys), node("Sub", "s top", "d"), node("Exp", "d", "e"),
                        node("ReduceSum", "e", "z", keys), node("Mul", "e z", "p")}),
      "AttentionGradient");
}

TEST(AttentionGradient, OneTensorMayBeQueriesKeysAndValues) {
  expect_right(spec("t:float64:1,2,4,3", {node("Attention", "t t t", "y")}), "AttentionGradient");
}

TEST(AttentionGradient, AnInputThatOnlyMasksHasNone) {
  const Graph graph = rewritten(parse_spec(attention_by(
      " m:float64:4,5 low:float64:",
      {node("Less", "m low", "hide"), node("Where", "hide low s", "t"), node("Softmax", "t", "p")})));
  EXPECT_THAT(WithBackward(graph, {"m"}).gradients, ElementsAre(-1));
  EXPECT_GT(expect_finite_differences(graph, {.given = {{"low", array({}, {0}, DType::kFloat64)}}}), 10);
}

TEST(AttentionGradient, ARowThatSeesNothingPassesNothingBack) {
  // The first query of the second sequence.
  const NamedValues given = {{"m", integers({2, 1, 1, 5}, {1, 1, 1, 0, 0, 0, 1, 1, 1, 1}, DType::kBool)}};
  const Graph graph = rewritten(parse_spec(attention(" m:bool:2,1,1,5", R"("is_causal": 1)")));
  EXPECT_GT(expect_finite_differences(graph, {.given = given}), 10);
}

TEST(AttentionGradient, AddsUpOverAFewQueriesAtATime) {
  expect_as_written(spec("q:float64:700,2 k:float64:2,900 v:float64:900,3",
                         {node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v", "y")}),
                    "AttentionGradient");
}

TEST(AttentionGradient, AddsUpOverAFewHeadsAtATime) {
  // The biases lack the batch, the heads or both, and the last block of heads is short.
  for (const char* bias : {"1,10,70,50", "3,1,1,50", "50"}) {
    expect_as_written(
        spec(fmt::format("q:float64:3,10,70,2 k:float64:3,5,50,2 v:float64:3,5,50,3 m:float64:{}", bias),
             {node("Attention", "q k v m", "y", attrs(R"("is_causal": 1)"))}),
        "AttentionGradient");
  }
}

TEST(AttentionGradient, IsFiveProductsAndSplitsAsTheForwardPassDoes) {
  const Graph graph = rewritten(parse_spec(attention("", R"("is_causal": 1)")));
  const WithBackward all(graph), values(graph, {"v"});
  const Node& node = all.only("AttentionGradient");
  constexpr int64_t kScores = int64_t{2} * 4 * 6 * 5;
  EXPECT_THAT(products(all.graph, node),
              testing::UnorderedElementsAre(kScores * 2, kScores * 2, kScores * 2, kScores * 3, kScores * 3));
  EXPECT_THAT(products(values.graph, values.only("AttentionGradient")),
              ElementsAre(kScores * 2, kScores * 3));

  // The gradients of the values, the queries and the keys, for layouts of the output's.
  const auto outputs = [&](const char* layout) { return all.outputs(node, node.inputs.size() - 1, layout); };
  EXPECT_THAT(outputs("[x,-,-,-]"), ElementsAre("[x,-,-,-]", "[x,-,-,-]", "[x,-,-,-]"));
  EXPECT_THAT(outputs("[-,x,-,-]"), ElementsAre("[-,x,-,-]", "[-,x,-,-]", "[-,x,-,-]"));
  EXPECT_THAT(outputs("[-,2.x,-,-]"), ElementsAre("[-,-,-,-]+x", "[-,2.x,-,-]", "[-,-,-,-]+x"));
  EXPECT_THAT(outputs("[-,-,x,-]"), ElementsAre("[-,-,-,-]+x", "[-,-,x,-]", "[-,-,-,-]+x"));
}

// Each of four tokens chooses two of five experts, and none chooses the fourth.
const std::string kTopTwo = spec(
    "w:float64:5,3,2 t:float64:4,2 i:int64:4,2",
    {node("Gather", "w i", "own"), node("Einsum", "t own", "y", attrs(R"("equation": "ti,taoi->tao")"))});

TEST(ExpertsGradient, IsThatOfTheGatherAndTheProduct) {
  expect_right(kTopTwo, "ExpertsGradient", {{"i", integers({4, 2}, {0, 1, 2, 2, -1, 0, 4, 1})}});
  expect_right(spec("w:float64:3,4,2 t:float64:5,2,3 i:int64:5",
                    {node("Gather", "w i", "own"), node("MatMul", "own t", "y")}),
               "ExpertsGradient", {{"i", integers({5}, {2, 0, 0, -2, 2})}});
}

TEST(ExpertsGradient, CostsWhatTheForwardPassDoesAndCopiesNoTable) {
  const WithBackward back(
      rewritten(parse_spec(spec("w:float64:8,6,4 t:float64:32,4,1 i:int64:32",
                                {node("Gather", "w i", "own"), node("MatMul", "own t", "y")}))));
  const std::vector<const Node*> experts = nodes_of(back.graph, "Experts");
  ASSERT_EQ(experts.size(), 2);
  EXPECT_EQ(experts[1]->inputs[0], experts[0]->inputs[0]);
  const Node& table = back.only("ExpertsGradient");
  for (const Node* node : {experts[0], experts[1], &table})
    EXPECT_THAT(products(back.graph, *node), ElementsAre(32 * 6 * 4));
  EXPECT_THAT(back.outputs(table, 2, "[x]"), ElementsAre("[-,-,-]+x"));
}

// Of the sum of a model's logits.
std::vector<TensorId> differentiate_parameters(Graph& graph) {
  std::vector<TensorId> parameters = graph.sources();
  std::erase_if(parameters, [&](TensorId id) { return graph[id].role != Role::kParameter; });
  graph.begin_op("loss", "Loss");
  const TensorId loss =
      graph.add_node("Reduce", {graph.outputs()[0]}, {{"merge", "sum"}, {"axes", Shape{0, 1, 2}}})[0];
  std::vector<TensorId> gradients = differentiate(graph, loss, parameters);
  std::erase(gradients, -1);
  return gradients;
}

TEST(ExpertsGradient, ASmallMixtralHasTheGradientsOfItsExport) {
  SKIP_WITHOUT_DATA();
  const std::filesystem::path folder = data_folder() / "models/small/mixtral";
  NamedValues inputs;
  for (const std::string name : {"input_ids", "attention_mask"})
    inputs[name] = std::make_shared<Array>(parse_npy(read_file(folder / ("input_" + name + ".npy"))));
  Graph written = load_graph(folder / "model.onnx", {.values = inputs}), fused = rewritten(written);
  const auto gradients_of = [&](Graph& graph) {
    const Values sources = gather_sources(graph, inputs).values;
    return evaluate(graph, differentiate_parameters(graph), sources);
  };
  const std::vector<Value> expected = gradients_of(written), found = gradients_of(fused);
  // Gate and up share one table in each layer, and down has the other.
  EXPECT_EQ(nodes_of(fused, "ExpertsGradient").size(), 2 * nodes_of(fused, "AttentionGradient").size());
  ASSERT_FALSE(nodes_of(fused, "ExpertsGradient").empty());
  ASSERT_EQ(found.size(), expected.size());
  for (size_t i = 0; i < found.size(); ++i) {
    const Numbers numbers = expected[i]->to_doubles();
    EXPECT_THAT(numbers, testing::Each(testing::Not(testing::IsNan())));
    EXPECT_TRUE(close(*found[i], *expected[i], 1e-4, 1e-4 * std::ranges::max(numbers))) << "parameter " << i;
  }
}

TEST(ExpertsGradient, MixtralPaysForTwoOfItsEightExperts) {
  SKIP_WITHOUT_DATA();
  constexpr int64_t kTokens = 4096, kLayers = 32;
  Graph graph = rewritten(load_graph(data_folder() / "models/full/mixtral-8x7b/model.onnx.gz",
                                     {.dims = {{"batch", 1}, {"sequence", kTokens}}}));
  differentiate_parameters(graph);
  const auto multiplications = [&](const char* primitive) {
    int64_t count = 0;
    for (const Node* node : nodes_of(graph, primitive)) {
      for (const int64_t product : products(graph, *node)) count += product;
    }
    return count;
  };
  constexpr int64_t kForward = kLayers * kTokens * 2 * 3 * 4096 * 14336;
  EXPECT_EQ(multiplications("Experts"), 2 * kForward);
  EXPECT_EQ(multiplications("ExpertsGradient"), kForward);
  EXPECT_EQ(multiplications("AttentionGradient"), 5 * kLayers * kTokens * kTokens * 4096);
}

Graph one_op(const char* op, const std::string& inputs, const char* attributes) {
  return parse_spec(
      spec(inputs, {node(op, inputs.find(' ') == std::string::npos ? "a" : "a b", "y", attrs(attributes))}));
}

TEST(WindowGradient, MatchesFiniteDifferences) {
  const std::vector<std::tuple<const char*, const char*, const char*>> cases = {
      {"Conv", "a:float64:2,3,6,5 b:float64:2,3,3,2",
       R"("pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2])"},
      {"Conv", "a:float64:2,6,11 b:float64:9,2,4", R"("group": 3, "auto_pad": "SAME_LOWER", "strides": [3])"},
      {"Conv", "a:float64:1,2,3,4,3 b:float64:2,1,3,1,2", R"("group": 2, "pads": [1, 0, 0, 1, 0, 3])"},
      // No window reads most of the input.
      {"Conv", "a:float64:2,2,10 b:float64:2,2,1", R"("strides": [4])"},
      {"ConvTranspose", "a:float64:2,3,3,2 b:float64:3,2,3,2",
       R"("strides": [2, 3], "pads": [1, 0, 0, 1], "output_padding": [1, 2])"},
      {"ConvTranspose", "a:float64:2,4,5 b:float64:4,3,3", R"("group": 2, "dilations": [3], "strides": [2])"},
      {"MaxPool", "a:float64:2,2,7,5",
       R"("kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 1, 1, 0], "ceil_mode": 1)"},
      {"MaxPool", "a:float64:2,3,9", R"("kernel_shape": [3], "dilations": [2])"},
      {"AveragePool", "a:float64:2,2,5,7",
       R"("kernel_shape": [2, 3], "strides": [1, 2], "auto_pad": "SAME_UPPER")"},
      {"LpPool", "a:float64:2,2,9", R"("kernel_shape": [4], "p": 3)"}};
  for (const auto& [op, inputs, attributes] : cases) {
    SCOPED_TRACE(fmt::format("{} {} {}", op, inputs, attributes));
    EXPECT_GT(expect_finite_differences(one_op(op, inputs, attributes)), 10);
  }
}

TEST(WindowGradient, AMaxGoesToTheFirstOfItsTies) {
  Graph graph = one_op("MaxPool", "a:1,1,2,4", R"("kernel_shape": [2, 2], "pads": [0, 1, 0, 0])");
  const Node pool = *nodes_of(graph, "Pool").at(0);
  const TensorId above = graph.add_source({"above", Role::kInput, {DType::kFloat32}, {1, 1, 1, 4}});
  const std::vector<TensorId> gradient = pool.primitive->gradient({graph, pool, {above}, {true}});
  const Values values = {{pool.inputs[0], array({1, 1, 2, 4}, {-INFINITY, 0, 7, 7, -INFINITY, 7, 7, 0})},
                         {above, array({1, 1, 1, 4}, {1, 2, 4, 8})}};
  EXPECT_THAT(evaluate(graph, gradient, values)[0]->to_doubles(), ElementsAre(1, 0, 12, 0, 0, 2, 0, 0));
}

TEST(WindowGradient, EachOfAConvolutionsIsOneProductOfItsSize) {
  const WithBackward back(one_op("Conv", "a:float64:4,6,8,8 b:float64:10,3,3,3",
                                 R"("group": 2, "strides": [2, 2], "pads": [1, 1, 1, 1])"));
  const std::vector<const Node*> convolutions = nodes_of(back.graph, "Convolve");
  ASSERT_EQ(convolutions.size(), 2);
  const Node& weights = back.only("ConvolveGradient");
  for (const Node* node : {convolutions[0], convolutions[1], &weights})
    EXPECT_THAT(products(back.graph, *node), ElementsAre(4 * 4 * 4 * 10 * 3 * 3 * 3));
  EXPECT_THAT(back.outputs(weights, 0, "[x,-,-,-]"), ElementsAre("[-,-,-,-]+x"));
  EXPECT_THAT(back.outputs(weights, 0, "[-,x,-,-]"), ElementsAre("[x,-,-,-]"));
  EXPECT_THAT(back.outputs(weights, 0, "[-,-,x,-]"), ElementsAre("[-,-,-,-]+x"));
}

TEST(BackwardPrimitives, RefuseAttributesAndInputsThatDoNotSuitThem) {
  const auto error = [](const Graph& forward, const char* primitive, const Attributes& changes,
                        int twice = -1) {
    WithBackward back(forward);
    Node node = back.only(primitive);
    for (const auto& [name, value] : changes.all()) node.attributes.set(name, value);
    if (twice >= 0) node.inputs.back() = node.inputs[twice];
    return error_of([&] { back.graph.add_node(primitive, node.inputs, node.attributes); });
  };
  const Graph heads = rewritten(parse_spec(attention("", R"("is_causal": 1)")));
  for (const Shape& wanted : {Shape{}, Shape{-1}, Shape{0, 99}})
    EXPECT_THAT(error(heads, "AttentionGradient", {{"wanted", wanted}}),
                HasSubstr("is not a list of its inputs"));
  Shape every_input(nodes_of(heads, "Attention").at(0)->inputs.size());
  std::iota(every_input.begin(), every_input.end(), 0);
  EXPECT_THAT(error(heads, "AttentionGradient", {{"wanted", every_input}}), HasSubstr("have a gradient"));
  EXPECT_THAT(error(heads, "AttentionGradient", {}, 0), HasSubstr("do not match"));

  const Graph experts = rewritten(parse_spec(kTopTwo));
  Shape sizes = nodes_of(experts, "Experts").at(0)->attributes.integers("sizes");
  *std::ranges::find(sizes, 5) = -5;
  EXPECT_THAT(error(experts, "ExpertsGradient", {{"sizes", sizes}}), HasSubstr("-5"));

  const Graph convolution = one_op("Conv", "a:float64:1,4,5 b:float64:2,4,3", "");
  for (const int64_t groups : {0, 3, 4})
    EXPECT_THAT(error(convolution, "ConvolveGradient", {{"group", groups}}), HasSubstr("do not suit"));
  EXPECT_THAT(error(convolution, "ConvolveGradient", {}, 0), HasSubstr("does not suit"));

  const Graph pool = one_op("MaxPool", "a:float64:1,2,5", R"("kernel_shape": [2])");
  EXPECT_THAT(error(pool, "PoolGradient", {{"merge", "sum"}}), HasSubstr("no best element"));
  EXPECT_THAT(error(pool, "PoolGradient", {{"transposed", int64_t{1}}}), HasSubstr("cannot be transposed"));
  EXPECT_THAT(error(pool, "PoolGradient", {}, 0), HasSubstr("does not suit"));
}

}  // namespace
}  // namespace shardplan
