#include "shardplan/graph/fuse.h"

#include "graph/steps.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph one_layer(const std::string& json) {
  Graph graph = parse_spec(json);
  for (int op = 0; op < std::ssize(graph.ops()); ++op) graph.set_layer(op, 0);
  return graph;
}

// Each node of the fused graph, as its primitive and its outputs' names.
std::vector<std::string> kernels_of(const Graph& graph, const std::vector<std::string>& kept = {},
                                    bool eager = false) {
  const Rewritten fused = fuse(graph, marks_of(graph, kept), eager);
  expect_same_values(fused, graph, 0);
  std::vector<std::string> kernels;
  for (const Node& node : fused.graph.nodes()) {
    std::string& text = kernels.emplace_back(node.primitive->name);
    for (const TensorId id : node.outputs)
      text += " " + (fused.graph[id].internal ? "_" : fused.graph[id].name);
  }
  return kernels;
}

const std::string kSilu = spec("x:3,5 w:5", {node("Sigmoid", "x", "s"), node("Identity", "s", "same"),
                                             node("Mul", "x same", "silu"), node("Mul", "silu w", "y")});

TEST(Fuse, JoinsALayersChainUnlessEagerOrKept) {
  EXPECT_THAT(kernels_of(one_layer(kSilu)), ElementsAre("Fused y"));
  EXPECT_THAT(kernels_of(one_layer(kSilu), {"silu"}), ElementsAre("Fused silu", "Apply y"));
  EXPECT_THAT(kernels_of(one_layer(kSilu), {}, true), ElementsAre("Apply s", "Apply silu", "Apply y"));
  EXPECT_THAT(kernels_of(parse_spec(kSilu)), ElementsAre("Apply s", "Apply silu", "Apply y"));
  EXPECT_THAT(kernels_of(parse_spec(spec("x:bfloat16:3,5", {node("Gelu", "x", "y")})), {}, true),
              ElementsAre("Fused y"));
}

TEST(Fuse, LeavesAnOpWithAStrategy) {
  const Graph graph =
      one_layer(spec("x:4,6", {node("Neg", "x", "n"), node("Gelu", "n", "g", R"("strategy": [[2, 1]])"),
                               node("Neg", "g", "y")}));
  const Graph fused = fuse(graph, marks_of(graph), false).graph;
  EXPECT_EQ(fused.nodes().size(), graph.nodes().size());
  ASSERT_EQ(fused.ops()[1].strategy.size(), 1);
  EXPECT_EQ(fused.ops()[1].strategy[0].first, fused.find("n"));
}

TEST(Fuse, ANormStoresOnlyItsStatistics) {
  const Graph graph = parse_spec(spec("x:bfloat16:3,8 g:bfloat16:8", {node("RMSNormalization", "x g", "y")}));
  EXPECT_THAT(kernels_of(graph), ElementsAre("Fused _", "Fused _", "Fused y"));
  const Graph fused = fuse(graph, marks_of(graph), true).graph;
  for (const Tensor& tensor : fused.tensors()) EXPECT_NE(type_of(tensor), "float32[3,8]");
}

TEST(Fuse, OneKernelMayHaveSeveralOutputs) {
  const Graph graph = one_layer(spec("x:3,5 w:5,5",
                                     {node("Exp", "x", "e"), node("Neg", "e", "a"), node("Abs", "e", "b"),
                                      node("MatMul", "a w", "p"), node("MatMul", "b w", "q")},
                                     R"("outputs": ["p", "q"])"));
  EXPECT_THAT(kernels_of(graph), ElementsAre("Fused a b", "Contract p", "Contract q"));
}

TEST(Fuse, ASmallOperandsChainStaysSmall) {
  const Graph graph =
      one_layer(spec("x:3,5 w:5", {node("Exp", "w", "e"), node("Neg", "e", "n"), node("Mul", "x n", "y")}));
  EXPECT_THAT(kernels_of(graph), ElementsAre("Fused n", "Apply y"));
}

TEST(Fuse, DoesNotKeepTwoTensorsAliveInPlaceOfOne) {
  const Graph graph =
      one_layer(spec("a:3,5 b:3,5 c:3,5 w:5,5",
                     {node("Mul", "a b", "m"), node("MatMul", "c w", "p"), node("Mul", "m p", "y")}));
  EXPECT_THAT(kernels_of(graph), ElementsAre("Apply m", "Contract p", "Apply y"));
}

TEST(Fuse, PendingSumsPassThroughASumOfProducts) {
  const Graph graph =
      one_layer(spec("x:3,5 a:5,5 b:5,5 c:5,5",
                     {node("MatMul", "x a", "p"), node("MatMul", "x b", "q"), node("MatMul", "x c", "r"),
                      node("Add", "p q", "pq"), node("Sub", "pq r", "sum"), node("Add", "sum x", "y")}));
  EXPECT_THAT(kernels_of(graph),
              ElementsAre("Contract p", "Contract q", "Contract r", "Fused sum", "Apply y"));
  const Graph fused = fuse(graph, marks_of(graph), false).graph;
  EXPECT_THAT(fused.nodes()[3].signatures[0].linear_groups, ElementsAre(ElementsAre(0, 1, 2)));
}

TEST(Fused, IsLinearOnlyIfEveryStepIs) {
  const auto is_linear = [](const std::string& nodes) {
    const Graph graph = one_layer(spec("a:4 b:4", {node("Add", "a b", "s"), nodes},
                                       R"("constants": {"half": {"value": 0.5}, "two": {"value": 2}})"));
    const Graph fused = fuse(graph, marks_of(graph), false).graph;
    EXPECT_EQ(fused.nodes().size(), 1) << nodes;
    return !fused.nodes()[0].signatures[0].linear_groups.empty();
  };
  EXPECT_TRUE(is_linear(node("Mul", "half s", "y")));
  EXPECT_TRUE(is_linear(node("Div", "s two", "y")));
  EXPECT_TRUE(is_linear(node("Cast", "s", "y", R"("attrs": {"to": "float64"})")));
  EXPECT_TRUE(is_linear(node("ReduceSum", "s", "y")));
  EXPECT_FALSE(is_linear(node("Mul", "s two", "y")));
  EXPECT_FALSE(is_linear(node("Div", "half s", "y")));
  EXPECT_FALSE(is_linear(node("Add", "s half", "y")));
  EXPECT_FALSE(is_linear(node("Mul", "s a", "y")));
  EXPECT_FALSE(is_linear(node("Cast", "s", "y", R"("attrs": {"to": "bfloat16"})")));
  EXPECT_FALSE(is_linear(node("ReduceMax", "s", "y")));
}

TEST(Fused, GivesTheSameValuesAcrossBlocks) {
  for (const char* inputs : {"a:3,9001 b:9001 c:3,1", "a:5,70,131 b:5,1,131 c:70,1", "a:0,4 b:4 c:"}) {
    for (const std::string& last :
         {node("Neg", "s", "y"), node("ReduceMax", "s", "y", R"("attrs": {"axes": [0]})"),
          node("ReduceSum", "s", "y", R"("attrs": {"axes": [-1], "keepdims": 0})"),
          node("ReduceSum", "s", "y")}) {
      SCOPED_TRACE(inputs + last);
      const Graph graph = one_layer(spec(inputs, {node("Mul", "a b", "m"), node("Sub", "m c", "s"), last}));
      const Rewritten fused = fuse(graph, marks_of(graph), false);
      EXPECT_EQ(fused.graph.nodes().size(), 1);
      expect_same_values(fused, graph, last.find("Sum") == std::string::npos ? 0 : 1e-5);
    }
  }
}

TEST(Fused, RefusesMalformedSteps) {
  const auto error = [](const char* steps, const Shape& arguments, const Shape& results) {
    Graph graph = parse_spec(spec("a:3,5 b:5", {node("Add", "a b", "y")}));
    return error_of([&] {
      graph.add_node("Fused", {0, 1}, {{"steps", steps}, {"arguments", arguments}, {"results", results}});
    });
  };
  EXPECT_EQ(error("Input Input Add", {0, 1}, {2}), "(no error)");
  EXPECT_THAT(error("Input Input Plus", {0, 1}, {2}), HasSubstr("unknown function 'Plus'"));
  EXPECT_THAT(error("Input Input Add", {0}, {2}), HasSubstr("too few"));
  EXPECT_THAT(error("Input Input Add", {0, 1, 1}, {2}), HasSubstr("too many"));
  EXPECT_THAT(error("Input Input Add", {0, 2}, {2}), HasSubstr("cannot read step 2"));
  EXPECT_THAT(error("Input Neg", {0}, {1}), HasSubstr("do not read its 2 inputs"));
  EXPECT_THAT(error("Input Input Add", {0, 1}, {3}), HasSubstr("no step 3"));
  EXPECT_THAT(error("Input Input Neg", {1}, {2}), HasSubstr("smaller than its inputs"));
  EXPECT_THAT(error("Input Input And", {0, 1}, {2}), HasSubstr("And does not take float32"));
}

}  // namespace
}  // namespace shardplan
