#include <fmt/ranges.h>

#include <sstream>

#include "finite_differences.h"
#include "kernels/derivative.h"
#include "op_cases.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The same inputs, with every float a float64.
std::string widen(const std::string& inputs) {
  std::vector<std::string> all;
  std::istringstream words(inputs);
  for (std::string word; words >> word;) {
    const size_t first = word.find(':'), last = word.rfind(':');
    const bool real = first == last || is_float(parse_dtype(word.substr(first + 1, last - first - 1)));
    all.push_back(real ? word.substr(0, first) + ":float64" + word.substr(last) : word);
  }
  return fmt::format("{}", fmt::join(all, " "));
}

Graph wide(const std::string& inputs, const std::vector<std::string>& nodes, std::string_view rest = "") {
  return parse_spec(spec(widen(inputs), nodes, rest));
}

Graph wide(OpCase test) {
  test.inputs = widen(test.inputs);
  if (!test.constants.empty() && test.constants.find("dtype") == std::string::npos)
    test.constants.insert(test.constants.find('{') + 1, R"("dtype": "float64", )");
  return graph_of(test);
}

Value doubles(const Shape& shape, const Numbers& values) { return array(shape, values, DType::kFloat64); }

// A graph whose last output is the loss, with the gradients of the named tensors.
struct Differentiated {
  Differentiated(Graph forward, const std::vector<std::string>& names) : graph(std::move(forward)) {
    std::vector<TensorId> sources;
    sources.reserve(names.size());
    for (const std::string& name : names) sources.push_back(graph.find(name).value());
    gradients = differentiate(graph, graph.outputs().back(), sources);
  }

  Numbers value(size_t index, const NamedValues& given) const {
    return evaluate(graph, std::span(&gradients[index], 1), gather_sources(graph, given).values)[0]
        ->to_doubles();
  }

  // The backward pass: functions and merges by their names, and other nodes by their primitives'.
  std::vector<std::string> steps() const {
    std::vector<std::string> names;
    for (const Node& node : graph.nodes()) {
      if (graph.pass_of(node) != Pass::kBackward) continue;
      names.push_back(node.primitive->name == "Apply" ? node.attributes.text("function")
                                                      : std::string(node.primitive->name));
    }
    return names;
  }

  const Node& producer(TensorId id) const { return graph.nodes()[graph[id].producer]; }

  Graph graph;
  std::vector<TensorId> gradients;
};

const std::string kSum = node("ReduceSum", "y", "loss");

// Adds a loss, and returns its gradients with respect to all the inputs on which it depends.
std::vector<TensorId> add_gradients(Graph& graph) {
  std::mt19937_64 random(1);
  std::vector<TensorId> sources = graph.sources();
  std::erase_if(sources, [&](TensorId id) { return graph[id].role == Role::kConstant; });
  const TensorId loss = add_weighted_loss(graph, random);
  std::vector<TensorId> gradients = differentiate(graph, loss, sources);
  std::erase(gradients, -1);
  return gradients;
}

// Every node of the backward pass must lead to a gradient.
void expect_nothing_idle(Graph graph) {
  const std::vector<TensorId> gradients = add_gradients(graph);
  const std::set<TensorId> needed = graph.needed_for(gradients);
  for (const Node& node : graph.nodes()) {
    if (graph.pass_of(node) == Pass::kBackward) {
      EXPECT_TRUE(needed.contains(node.outputs[0])) << node.primitive->name;
    }
  }
}

void check(const Graph& graph, const DifferenceOptions& options = {}) {
  EXPECT_GT(expect_finite_differences(graph, options), 0);
  expect_nothing_idle(graph);
}

void check_op(const std::string& op, const std::string& inputs, const std::string& attributes = "",
              const DifferenceOptions& options = {}) {
  SCOPED_TRACE(op + " " + inputs + " " + attributes);
  check(wide({op, inputs, attributes}), options);
}

TEST(Gradient, EveryPrimitiveThatReadsFloatsHasOne) {
  for (const Primitive* primitive : all_primitives()) {
    // Nodes are fused only after they are differentiated.
    const bool is_forward =
        primitive->max_inputs > 0 && !primitive->name.ends_with("Gradient") && primitive->name != "Fused";
    EXPECT_EQ(primitive->gradient != nullptr, is_forward) << primitive->name;
  }
}

TEST(Gradient, NamesTheOpThatHasNone) {
  Differentiated once(
      wide("a:1,1,4", {node("MaxPool", "a", "y", R"("name": "pool", "attrs": {"kernel_shape": [2]})"), kSum}),
      {"a"});
  once.graph.add_output(once.gradients[0]);
  EXPECT_THAT(error_of([&] { expect_finite_differences(once.graph); }),
              HasSubstr("node 'pool' (MaxPoolGrad) cannot be trained through: PoolGradient has no gradient"));
}

TEST(Gradient, EveryFunctionMatchesFiniteDifferences) {
  std::vector<std::string_view> flat;
  for (const std::string_view name : kernels::function_names()) {
    SCOPED_TRACE(name);
    const kernels::Function& function = *kernels::find_function(name);
    const int arity = kernels::arity(function);
    std::vector<DType> dtypes(arity, DType::kFloat64);
    if (arity == 3) dtypes[0] = DType::kBool;
    DType result = DType::kBool;
    error_of([&] { result = kernels::result_dtype(function, dtypes); });
    if (!is_float(result)) {
      EXPECT_FALSE(kernels::has_derivative(name));
      continue;
    }
    if (!kernels::has_derivative(name)) flat.push_back(name);
    // Each argument is repeated along a dimension that the others have.
    Graph graph;
    std::vector<TensorId> inputs;
    inputs.reserve(arity);
    for (int i = 0; i < arity; ++i) {
      inputs.push_back(graph.add_source({.name = std::to_string(i),
                                         .role = Role::kInput,
                                         .element = {dtypes[i]},
                                         .shape = std::vector<Shape>{{4, 1, 3}, {5, 1}, {5, 3}}[i]}));
    }
    graph.begin_op("f", "Apply");
    graph.add_output(graph.add_node("Apply", inputs, {{"function", std::string(name)}})[0]);
    const double low = name == "Acosh" ? 1.1 : name == "Log" || name == "Sqrt" || name == "Pow" ? 0.1 : -0.9;
    EXPECT_EQ(expect_finite_differences(graph, {low, low + 1.8}) > 0, kernels::has_derivative(name));
    expect_nothing_idle(graph);
  }
  EXPECT_THAT(flat, ElementsAre("Sign", "Floor", "Ceil", "Round"));
}

TEST(Gradient, EveryOpMatchesFiniteDifferences) {
  std::set<std::string_view> reached;
  for (const OpCase& test : op_cases()) {
    SCOPED_TRACE(test.op + " " + test.inputs + " " + test.attrs);
    if (test.op == "StopGradient") continue;  // Its gradient is meant to differ from its slope.
    const Graph graph = wide(test);
    const double low = test.op == "Acosh" ? 1.1 : 0.1;
    if (expect_finite_differences(graph, {low, low + 0.8}) == 0) continue;
    expect_nothing_idle(graph);
    for (const Node& node : graph.nodes()) reached.insert(node.primitive->name);
  }
  // The ops make none of these from float64, so they have tests of their own.
  reached.insert({"Cast", "ScatterAdd", "Attention", "Experts"});
  for (const Primitive* primitive : all_primitives()) {
    if (primitive->gradient != nullptr) {
      EXPECT_TRUE(reached.contains(primitive->name)) << primitive->name;
    }
  }
}

TEST(Gradient, OfEachFormOfTheViews) {
  check_op("Einsum", "a:3,2,3,3", R"("equation": "ijii->ji")");
  check_op("Einsum", "a:2,3,3,2", R"("equation": "ijji->ji")");
  check_op("Tile", "a:3,1,2,1", R"("repeats": [2, 3, 1, 1])");
  check_op("Tile", "a:3,2", R"("repeats": [3, 2])");
  for (const int step : {1, 2, 3, 20, -1, -2, -4}) {
    for (const int start : {0, 2, 4, 10}) {
      for (const int length : {1, 4, 7, 99}) {
        const int end = step > 0 ? start + length : start - length < 0 ? -99 : start - length;
        check_op(
            "Slice", "a:2,11",
            fmt::format(R"("starts": [{}], "ends": [{}], "steps": [{}], "axes": [1])", start, end, step));
      }
    }
  }
}

std::string slice(std::string_view to, int start, int end, int axis = 1, int step = 1) {
  return node("Slice", "a", to,
              attrs(fmt::format(R"("starts": [{}], "ends": [{}], "axes": [{}], "steps": [{}])", start, end,
                                axis, step)));
}

TEST(Gradient, OfSeveralSlicesOfOneTensor) {
  check(wide("a:3,8",
             {slice("p", 0, 5), slice("q", 3, 7), slice("r", 7, 8), slice("s", 1, 3, 0),
              slice("t", 0, 8, 1, 2), slice("u", 1, 8, 1, 2), node("Sin", "a", "v")},
             R"("outputs": ["p", "q", "r", "s", "t", "u", "v"])"));
  check(wide("a:2,8", {node("Split", "a", "p q r s", attrs(R"("axis": 1)"))}, R"("outputs": ["r"])"));
}

TEST(Gradient, OfEachReduction) {
  for (const char* op :
       {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin", "ReduceMean", "ReduceLogSumExp"}) {
    for (const char* axes : {"0", "1", "-1", "0, 2", "2, 1", "0, 1, 2"}) {
      for (const int keepdims : {0, 1}) {
        const std::string attributes = fmt::format(R"("axes": [{}], "keepdims": {})", axes, keepdims);
        check_op(op, "a:2,3,4", attributes, {0.5, 1.5});
        // Here the gradient arrives unexpanded.
        check(wide("a:2,3,4", {node(op, "a", "y", attrs(attributes)), kSum}), {0.5, 1.5});
      }
    }
  }
  check_op("ReduceProd", "a:3,3", R"("axes": [1])",
           {.given = {{"a", doubles({3, 3}, {2, 3, 4, 5, 0, 6, 0, 7, 0})}}});
  for (const int flags : {0, 1, 2, 3})
    check_op("CumSum", "a:4,2",
             fmt::format(R"("axis": 0, "reverse": {}, "exclusive": {})", flags / 2, flags % 2));
}

TEST(Gradient, SumsOverWhatWasNeverExpanded) {
  for (const char* op : {"Add", "Sub", "Mul", "Div", "Max"}) {
    for (const char* axes : {"0", "1", "2", "0, 1", "0, 1, 2"}) {
      SCOPED_TRACE(std::string(op) + " " + axes);
      check(wide("a:2,1,4 b:3,1", {node(op, "a b", "c"),
                                   node("ReduceSum", "c", "y", attrs(fmt::format(R"("axes": [{}])", axes)))}),
            {0.5, 1.5});
    }
  }
}

TEST(Gradient, OfEachScatterWithRepeatedIndices) {
  for (const char* merge : {"none", "add", "mul", "max", "min"}) {
    const std::string reduction = fmt::format(R"("reduction": "{}")", merge);
    check_op("ScatterND", "a:4,2 b:int64:5,1 c:5,2", reduction,
             {.given = {{"b", integers({5, 1}, {1, 3, 1, -1, 0})}}});
    check_op("ScatterElements", "a:2,3 b:int64:2,4 c:2,4", reduction + R"(, "axis": 1)");
  }
  check_op("ScatterND", "a:4 b:int64:6,1 c:6", R"("reduction": "mul")",
           {.given = {{"a", doubles({4}, {0, 2, 0, 3})},
                      {"b", integers({6, 1}, {0, 0, 1, 1, 2, 2})},
                      {"c", doubles({6}, {2, 3, 0, 4, 0, 5})}}});
}

TEST(Gradient, OfAGradient) {
  Differentiated once(wide("a:5,3 i:int64:7", {node("Gather", "a i", "b"), node("Sin", "b", "y"), kSum}),
                      {"a"});
  ASSERT_EQ(once.producer(once.gradients[0]).primitive->name, "ScatterAdd");
  once.graph.add_output(once.gradients[0]);
  EXPECT_GT(expect_finite_differences(once.graph), 0);
}

// The gradients of the sum of one op's output.
std::vector<Numbers> at(const std::string& op, const std::vector<Numbers>& points) {
  const bool binary = points.size() == 2;
  const int64_t size = std::ssize(points[0]);
  const Differentiated found(
      wide(fmt::format("a:{0} b:{0}", size), {node(op, binary ? "a b" : "a", "y"), kSum}), {"a", "b"});
  const NamedValues given = {{"a", doubles({size}, points[0])}, {"b", doubles({size}, points.back())}};
  if (!binary) return {found.value(0, given)};
  return {found.value(0, given), found.value(1, given)};
}

TEST(Gradient, AgreesWithPyTorchWhereThereIsNoDerivative) {
  using All = std::vector<Numbers>;
  EXPECT_EQ(at("Abs", {{-2, 0, 2}}), (All{{-1, 0, 1}}));
  EXPECT_EQ(at("Relu", {{-2, 0, 2}}), (All{{0, 0, 1}}));
  EXPECT_EQ(at("Max", {{1, 2, 3}, {2, 2, 2}}), (All{{0, 0.5, 1}, {1, 0.5, 0}}));
  EXPECT_EQ(at("Min", {{1, 2, 3}, {2, 2, 2}}), (All{{1, 0.5, 0}, {0, 0.5, 1}}));
  EXPECT_EQ(at("Clip", {{0, 1, 2}, {1, 1, 1}}), (All{{0, 0, 1}, {1, 1, 0}}));
  EXPECT_EQ(at("HardSwish", {{-3, 3}}), (All{{0, 1}}));
  EXPECT_EQ(at("LeakyRelu", {{-1, 0, 1}}), (All{{0.01F, 0.01F, 1}}));
  EXPECT_EQ(at("PRelu", {{0}, {0.25}})[0], Numbers{0.25});
  EXPECT_NEAR(at("Selu", {{0}})[0][0], 1.7581, 1e-4);
  EXPECT_EQ(at("ReduceMax", {{3, 1, 3}}), (All{{0.5, 0, 0.5}}));
  EXPECT_EQ(at("ReduceL2", {{0, 0}}), (All{{0, 0}}));
  EXPECT_EQ(at("LpNormalization", {{0, 0}}), (All{{1, 1}}));
  EXPECT_EQ(at("Pow", {{0, 0, 0}, {0, 1, 2}}), (All{{0, 1, 0}, {0, 0, 0}}));
  EXPECT_EQ(at("Pow", {{-2, -2}, {3, 2}})[0], (Numbers{12, -4}));
  check_op("Pow", "a:4,3 b:int32:3", "", {-2, -1, {{"b", integers({3}, {0, -1, 3}, DType::kInt32)}}});
  for (const int exponent : {1, 2, 3, -1})
    check(wide("a:4", {node("Pow", "a c", "y")},
               fmt::format(R"("constants": {{"c": {{"dtype": "float64", "value": {}}}}})", exponent)),
          {-2, -1});
}

TEST(Gradient, StaysFiniteAtTheExtremes) {
  using All = std::vector<Numbers>;
  for (const char* op : {"Elu", "Celu", "Softplus", "Gelu", "Swish", "Mish"})
    EXPECT_EQ(at(op, {{-1000, 1000}}), (All{{0, 1}})) << op;
  for (const char* op : {"Sigmoid", "Tanh", "Softmax"})
    EXPECT_EQ(at(op, {{-1000, 1000}}), (All{{0, 0}})) << op;
  EXPECT_EQ(at("ReduceLogSumExp", {{-INFINITY, 1000}}), (All{{0, 1}}));
}

TEST(Gradient, IsCastBackToItsTensorsDtype) {
  const Differentiated found(
      parse_spec(spec("a:bfloat16:2 b:float64:2",
                      {node("Cast", "a", "c", attrs(R"("to": "float64")")), node("Mul", "c b", "y"), kSum})),
      {"a"});
  EXPECT_EQ(found.value(0, {{"b", doubles({2}, {-3, 1.001})}}), (Numbers{-3, 1}));
}

TEST(Gradient, IsMissingAcrossIntegersAndSteps) {
  const Differentiated found(
      wide("a:3 b:3 c:3 i:int32:3",
           {node("Cast", "a", "whole", attrs(R"("to": "int32")")), node("Add", "whole i", "sum"),
            node("Cast", "sum", "p", attrs(R"("to": "float64")")), node("Floor", "b", "q"),
            node("Mul", "p q", "y"), kSum}),
      {"a", "b", "c", "i"});
  EXPECT_THAT(found.gradients, ElementsAre(-1, -1, -1, -1));
  EXPECT_THAT(found.steps(), IsEmpty());
}

TEST(Gradient, NeedsOneFloatAsItsLoss) {
  EXPECT_THAT(error_of([] { Differentiated(wide("a:3", {node("Sin", "a", "y")}), {"a"}); }),
              HasSubstr("the loss must be one float, but 'y' is float64[3]"));
}

TEST(Gradient, GivesEachSourceATensorOfItsOwn) {
  for (const std::string shape : {"", "2,3"}) {
    const Differentiated found(wide(fmt::format("a:{0} b:{0}", shape), {node("Add", "a b", "y"), kSum}),
                               {"a", "b"});
    EXPECT_NE(found.gradients[0], found.gradients[1]);
    for (const size_t index : {0, 1}) {
      EXPECT_EQ(found.graph[found.gradients[index]].role, Role::kComputed);
      EXPECT_EQ(found.value(index, {}), Numbers(shape.empty() ? 1 : 6, 1));
    }
  }
}

TEST(Gradient, HasTheDtypeOfItsTensorAndSumsFloat16AsFloat32) {
  const Differentiated found(
      parse_spec(spec("a:float16:70000 b:float16: c:float16:",
                      {node("Mul", "a b", "p"), node("Add", "p c", "q"), node("ReduceMean", "q", "loss")})),
      {"a", "b", "c"});
  for (const TensorId id : found.gradients) EXPECT_EQ(found.graph[id].dtype(), DType::kFloat16);
  for (const Node& node : found.graph.nodes()) {
    if (node.primitive->name == "Reduce") {
      EXPECT_EQ(found.graph[node.inputs[0]].dtype(), DType::kFloat32);
    }
  }
  EXPECT_NEAR(found.value(2, {})[0], 1, 0.01);
}

TEST(BackwardPass, OfEveryOpRunsSharded) {
  uint64_t seed = 0;
  for (const OpCase& test : op_cases()) {
    SCOPED_TRACE(test.op + " " + test.inputs + " " + test.attrs);
    Graph graph = wide(test);
    const std::vector<TensorId> gradients = add_gradients(graph);
    if (gradients.empty()) continue;
    for (const TensorId gradient : gradients) graph.add_output(gradient);
    run_checked(plan(graph, at_random(on("x=2,y=3"), ++seed)));
  }
  EXPECT_GT(seed, 100);
}

TEST(BackwardPass, ReversesEachOpUnderItsNameAndLayer) {
  Graph graph =
      wide("x:2,3 w:3,4", {node("MatMul", "x w", "p", R"("name": "first")"), node("Cos", "x", "unused"),
                           node("Tanh", "p", "y", R"("name": "second")"),
                           node("ReduceSum", "y", "loss", R"("name": "third")")});
  graph.set_layer(graph.nodes()[0].op, 7);
  const Differentiated found(graph, {"w"});
  std::vector<std::string> ops;
  for (const Op& op : found.graph.ops()) {
    if (op.pass == Pass::kBackward) ops.push_back(fmt::format("{} {} {}", op.name, op.type, op.layer));
  }
  EXPECT_THAT(ops, ElementsAre("third ReduceSumGrad -1", "second TanhGrad -1", "first MatMulGrad 7"));
  EXPECT_THAT(found.steps(), ElementsAre("Mul", "Sub", "Mul", "Contract"));
  // The seed and Tanh's 1 are one constant.
  EXPECT_EQ(found.graph.sources().size(), graph.sources().size() + 1);
}

TEST(BackwardPass, HasTheActivationsProductBeforeTheWeights) {
  for (const char* operands : {"x w", "w x"}) {
    const Differentiated found(wide("x:3,3", {node("MatMul", operands, "y"), kSum},
                                    R"("parameters": {"w": {"dtype": "float64", "shape": [3, 3]}})"),
                               {"x", "w"});
    EXPECT_THAT(found.steps(), ElementsAre("Reshape", "Tile", "Contract", "Contract"));
    EXPECT_LT(found.gradients[0], found.gradients[1]);
  }
}

TEST(BackwardPass, AddsProductsToEachOtherFirst) {
  const Differentiated found(
      wide("x:3,3 w:3,3", {node("MatMul", "x w", "q"), node("Sin", "x", "s"), node("MatMul", "x w", "k"),
                           node("Sum", "q s k", "y"), kSum}),
      {"x"});
  const Node& products = found.producer(found.producer(found.gradients[0]).inputs[1]);
  ASSERT_EQ(products.inputs.size(), 2);
  for (const TensorId term : products.inputs) EXPECT_EQ(found.producer(term).primitive->name, "Contract");
}

TEST(BackwardPass, NeitherExpandsASumNorGoesThroughASoftmaxsMaximum) {
  for (const char* op : {"Softmax", "LogSoftmax", "ReduceLogSumExp"}) {
    const Differentiated found(wide("a:3,5", {node(op, "a", "y"), kSum}), {"a"});
    EXPECT_THAT(found.steps(), testing::Each(testing::AnyOf("Add", "Div", "Mul", "Neg", "Reduce"))) << op;
  }
}

TEST(BackwardPass, JoinsHalvesWithOneConcatThatSplitsEvenly) {
  const Differentiated found(
      wide("a:3,8", {slice("p", 0, 4), slice("q", 4, 8), node("Mul", "p q", "y"), kSum}), {"a"});
  EXPECT_THAT(found.steps(), ElementsAre("Mul", "Mul", "Concat"));
  EXPECT_EQ(found.producer(found.gradients[0]).signatures.size(), 2);
}

TEST(BackwardPass, ScattersIntoAnEmbeddingWithoutTraffic) {
  Differentiated found(wide("table:12,4 tokens:int64:6 g:6,4",
                            {node("Gather", "table tokens", "rows"), node("Mul", "rows g", "y"), kSum}),
                       {"table"});
  EXPECT_THAT(found.steps(), ElementsAre("Mul", "ScatterAdd"));
  const Node& scatter = found.producer(found.gradients[0]);
  const Mesh mesh = Mesh::parse("dp=2,tp=3");
  const TensorLayout tokens(mesh, {Split::over(6, std::vector{mesh.axis("dp")})});
  const TensorLayout table(mesh, {Split::over(12, std::vector{mesh.axis("tp")}), Split(4)},
                           {mesh.axis("dp")});
  KnownLayouts known(scatter);
  known.inputs[1] = &tokens;
  known.outputs[0] = &table;
  const std::vector<Sharding> shardings = match(scatter, mesh, known);
  ASSERT_EQ(shardings.size(), 1);
  EXPECT_THAT(shardings[0].peers, IsEmpty());
}

TEST(BackwardPass, CountsAFrequentTokenInFull) {
  const Differentiated found(
      parse_spec(spec("table:bfloat16:2 tokens:int64:1024", {node("Gather", "table tokens", "y"), kSum})),
      {"table"});
  EXPECT_EQ(found.value(0, {{"tokens", integers({1024}, Shape(1024, 1))}}), (Numbers{0, 1024}));
}

}  // namespace
}  // namespace shardplan
