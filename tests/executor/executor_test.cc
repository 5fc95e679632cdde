#include <fstream>

#include "common/parallel.h"
#include "graphs.h"

namespace shardplan {
namespace {

using testing::HasSubstr;

std::string verdict_on(const Plan& plan) {
  return error_of([&] {
    const Values sources = gather_sources(plan.imported, {}).values;
    verify(plan, sources, execute(plan, sources));
  });
}

TEST(Verify, CatchesOneWrongElementInAnyDtype) {
  for (const char* dtype : {"float64", "float32", "float16", "bfloat16", "int8"}) {
    const Plan planned = plan_spec(spec(fmt::format("a:{}:4,8", dtype), {node("Abs", "a", "y")}), on("x=4"));
    const Values sources = gather_sources(planned.imported, {}).values;
    RunResult result = execute(planned, sources);
    Numbers values = result.outputs[0]->to_doubles();
    values[13] += is_float(parse_dtype(dtype)) ? 0.1 : 1;
    result.outputs[0] = array({4, 8}, values, parse_dtype(dtype));
    EXPECT_THAT(error_of([&] { verify(planned, sources, result); }), HasSubstr("element [1,5]")) << dtype;
  }
}

TEST(Verify, CatchesAKernelThatIgnoresItsOffset) {
  Plan planned = plan_spec(
      spec("a:8", {node("CumSum", "a", "y", R"("attrs": {"axis": 0}, "strategy": [[4]])")}), on("x=4"));
  std::get<Compute>(planned.program.instructions[0].action).sharding.peers.clear();
  EXPECT_THAT(verdict_on(planned), HasSubstr("is wrong after node 'y' (CumSum): element [2]"));
}

TEST(Verify, ANearTieIsNoFalseAlarm) {
  // The rows sum to 256 and 258, but as partial sums bfloat16 rounds 256 + 1 down twice, and they tie.
  const std::string sum =
      node("ReduceSum", "a", "s", R"("attrs": {"axes": [1], "keepdims": 0}, "strategy": [[1,2]])");
  const Plan planned = plan_spec(spec("a:bfloat16:2,4", {sum, node("ArgMax", "s", "y")}), on("x=2"));
  const Values sources =
      gather_sources(planned.imported, {{"a", array({2, 4}, {256, 0, 0, 0, 256, 1, 1, 0}, DType::kBFloat16)}})
          .values;
  EXPECT_THAT(verify(planned, sources, execute(planned, sources)),
              testing::Optional(HasSubstr("output 'y' differs")));
}

TEST(Verify, CatchesAWrongRewrite) {
  const auto product = [](const char* order) {
    return spec("a:4,4 b:4,4", {node("Transpose", "b", "t", fmt::format(R"("attrs": {{"perm": {}}})", order)),
                                node("MatMul", "a t", "y")});
  };
  Plan planned = plan_spec(product("[0,1]"), on("x=2"));
  ASSERT_EQ(verdict_on(planned), "(no error)");
  planned.imported = parse_spec(product("[1,0]"));
  EXPECT_THAT(verdict_on(planned), HasSubstr("is wrong after node 'y' (MatMul)"));
}

TEST(Execute, GivesTheSameBitsAndCountsOnAnyNumberOfThreads) {
  const std::string json = spec("a:300,200 b:200,400", {node("MatMul", "a b", "p"), node("Softmax", "p", "s"),
                                                        node("CumSum", "s", "y", R"("attrs": {"axis": 0})")});
  for (uint64_t seed = 0; seed < 4; ++seed) {
    const Plan planned = plan_spec(json, at_random(on("x=4,y=6"), seed));
    set_thread_count(1);
    const RunResult alone = run_checked(planned);
    set_thread_count(3);
    EXPECT_TRUE(close(*run_checked(planned).outputs[0], *alone.outputs[0], 0, 0));
  }
  set_thread_count(0);
}

TEST(Sources, SeededIndicesAreInRangeAndVaried) {
  const Graph graph =
      parse_spec(spec("t:50,2 i:int32:200", {node("Reshape", "i", "r", R"("attrs": {"shape": [10, 20]})"),
                                             node("Gather", "t r", "y")}));
  const Sources sources = gather_sources(graph, {});
  const std::vector<int64_t> indices = sources.values.at(graph.find("i").value())->to_integers();
  EXPECT_EQ(sources.seeded.size(), 2);
  EXPECT_GE(std::ranges::min(indices), 0);
  EXPECT_THAT(std::ranges::max(indices), testing::AllOf(testing::Gt(40), testing::Lt(50)));
}

TEST(Sources, SeededIndicesSurviveArithmetic) {
  const std::string json = spec("t:50 i:int64:200", {node("Add", "i shift", "j"), node("Gather", "t j", "y")},
                                R"("constants": {"shift": {"dtype": "int64", "value": 40}})");
  EXPECT_EQ(verdict_on(plan_spec(json, on("x=2"))), "(no error)");
}

TEST(Sources, GivenValuesMustSuit) {
  const Graph graph = parse_spec(spec("points:2", {node("Relu", "points", "y")}));
  EXPECT_EQ(error_of([&] {
              gather_sources(graph, {{"points", integers({3}, {1, 2, 3})}});
            }),
            "'points' must be float32[2], but its value is int64[3]");
  EXPECT_THAT(error_of([&] {
                gather_sources(graph, {{"point", iota({2})}});
              }),
              HasSubstr("did you mean 'points'"));
}

TEST(Sources, ExternalWeightsComeOnlyFromTheModelsFolder) {
  const std::filesystem::path folder = std::filesystem::path(testing::TempDir()) / "external_weights";
  std::filesystem::create_directories(folder);
  const std::array<float, 3> stored = {9, 1, 2};
  std::ofstream(folder / "w.bin", std::ios::binary)
      .write(reinterpret_cast<const char*>(stored.data()), sizeof(stored));
  const auto read = [&](const char* file, int64_t offset) {
    Graph graph;
    graph.add_source({.name = "w",
                      .role = Role::kParameter,
                      .shape = {2},
                      .external = ExternalData{folder, file, offset}});
    return gather_sources(graph, {}).values.at(0);
  };
  EXPECT_TRUE(close(*read("w.bin", 4), *array({2}, {1, 2}), 0, 0));
  EXPECT_THAT(error_of([&] { read("w.bin", 8); }), HasSubstr("too short"));
  EXPECT_THAT(error_of([&] { read("gone.bin", 0); }), HasSubstr("the weights of 'w'"));
  EXPECT_THAT(error_of([&] { read("../w.bin", 0); }), HasSubstr("outside the model's folder"));
}

TEST(Executor, OutputsOutliveTheDevicesAndTheSources) {
  const std::string flat = R"("attrs": {"shape": [6]})";
  const Plan planned = plan_spec(
      spec("a:2,3",
           {node("Neg", "a", "n"), node("Reshape", "n", "view", flat), node("Reshape", "a", "same", flat)},
           R"("outputs": ["n", "view", "same"])"),
      on("x=1"));
  const std::vector<Value> outputs = run_checked(planned, {{"a", iota({2, 3})}}).outputs;
  EXPECT_EQ(outputs[0]->to_doubles(), (Numbers{0, -1, -2, -3, -4, -5}));
  EXPECT_EQ(outputs[1]->to_doubles(), outputs[0]->to_doubles());
  EXPECT_NE(outputs[1]->bytes(), outputs[0]->bytes());
  EXPECT_EQ(outputs[2]->to_doubles(), iota({6})->to_doubles());
}

}  // namespace
}  // namespace shardplan
