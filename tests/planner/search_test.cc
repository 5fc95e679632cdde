#include "graphs.h"
#include "planner/candidates.h"
#include "planner/lower.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string mlp(int64_t batch, int64_t width) {
  return spec(
      fmt::format("a:{},{}", batch, width),
      {node("MatMul", "a up", "h"), node("Relu", "h", "r"), node("MatMul", "r down", "y")},
      fmt::format(R"("parameters": {{"up": {{"shape": [{0}, {1}]}}, "down": {{"shape": [{1}, {0}]}}}})",
                  width, 4 * width));
}

// Lowers every decision that the flow allows.
std::vector<Forecast> all_programs(const Graph& graph, const Mesh& mesh, const Cluster& cluster) {
  const Factorings factorings(graph);
  Catalog catalog(graph, factorings, mesh, cluster, std::nullopt);
  Pins pins = resolve_pins(graph, match_pins(graph), mesh, true);
  const Flow flow = trace_flow(catalog, pins, choose_candidates(catalog, pins));
  Decision decision{std::vector<int>(graph.nodes().size()), std::vector<LayoutId>(flow.copies.size())};
  std::vector<Forecast> forecasts;
  const std::function<void(size_t)> place = [&](size_t index) {
    if (index == flow.copies.size())
      return forecasts.push_back(forecast(graph, lower(catalog, flow, decision), cluster));
    const TensorCopy& copy = flow.copies[index];
    for (int choice = 0; choice < std::ssize(copy.port->layouts); ++choice) {
      if (copy.node >= 0 && decision.candidates[copy.node] != choice) continue;
      decision.layouts[index] = copy.port->layouts[choice];
      place(index + 1);
    }
  };
  const std::function<void(size_t)> choose = [&](size_t node) {
    if (node == graph.nodes().size()) return place(0);
    for (int& choice = decision.candidates[node] = 0; choice < std::ssize(flow.candidates[node]->shardings);
         ++choice)
      choose(node + 1);
  };
  choose(0);
  return forecasts;
}

TEST(Search, MatchesBruteForceUnderEveryMemoryLimit) {
  Graph graph = parse_spec(mlp(4096, 1024));
  graph.pins = {{"a", "[x,-]"}};
  PlanOptions options = on("x=4");
  const std::vector<Forecast> all = all_programs(graph, *options.mesh, Cluster::load("h100"));
  std::set<int64_t> peaks;
  for (const Forecast& program : all) peaks.insert(program.peak_bytes);
  ASSERT_GT(peaks.size(), 10);
  for (const int64_t limit : peaks) {
    double best = INFINITY;
    for (const Forecast& program : all)
      best = program.peak_bytes <= limit ? std::min(best, program.seconds) : best;
    options.memory_bytes = limit;
    const Plan planned = plan(graph, options);
    const Forecast found = planned.forecast();
    EXPECT_LE(found.peak_bytes, limit);
    EXPECT_LE(found.seconds, 1.001 * best) << limit;
    EXPECT_LE(found.seconds * (1 - planned.findings.gap), best * (1 + 1e-6)) << limit;
  }
  options.memory_bytes = *peaks.begin() - 1;
  EXPECT_THAT(error_of([&] { plan(graph, options); }), HasSubstr(fmt::format("({} bytes)", *peaks.begin())));
}

TEST(Search, SplitsWideLayersByColumnsThenRows) {
  const Plan planned = plan_spec(mlp(8, 8192), on("tp=8"));
  EXPECT_EQ(to_string(home(planned, "up")), "[-,tp]");
  EXPECT_EQ(to_string(home(planned, "down")), "[tp,-]");
  EXPECT_EQ(planned.forecast().collectives, 1);
  EXPECT_TRUE(home(planned, "y").pending().empty());
}

TEST(Search, DataParallelSplitsOnlyTheBatchAndItsGapIsHonest) {
  PlanOptions options = on("dp=2,tp=4");
  const double best = plan_spec(mlp(8, 8192), options).forecast().seconds;
  options.search = Search::kDataParallel;
  const Plan planned = plan_spec(mlp(8, 8192), options);
  EXPECT_EQ(to_string(home(planned, "h")), "[dp.tp,-]");
  EXPECT_EQ(to_string(home(planned, "up")), "[-,-]");
  EXPECT_NEAR(planned.forecast().seconds * (1 - planned.findings.gap), best, 2e-3 * best);
}

TEST(Search, AProductPaysForWholeTiles) {
  const auto seconds = [](int rows, int64_t tile) {
    PlanOptions options = on("x=1");
    options.cluster = Cluster::from_json(fmt::format(
        R"({{"flops32": 1e6, "flops_efficiency": 1, "kernel_latency": 0, "matrix_tile": {}}})", tile));
    return plan_spec(spec(fmt::format("a:{},10 b:10,16", rows), {node("MatMul", "a b", "y")}), options)
        .forecast()
        .seconds;
  };
  EXPECT_DOUBLE_EQ(seconds(17, 1), 2 * 17 * 10 * 16 / 1e6);
  EXPECT_DOUBLE_EQ(seconds(17, 16), 2 * 32 * 10 * 16 / 1e6);
}

TEST(Search, PropagationSpreadsPinsBothWaysAndInventsNothing) {
  PlanOptions options = on("dp=2,tp=2,spare=2", {{"y", "[dp,-]"}, {"up", "[-,tp]"}});
  options.search = Search::kPropagate;
  const Plan planned = plan_spec(mlp(8, 16), options);
  run_checked(planned);
  EXPECT_EQ(to_string(home(planned, "a")), "[dp,-]");
  EXPECT_EQ(to_string(home(planned, "r")), "[dp,tp]");
  EXPECT_EQ(to_string(home(planned, "down")), "[tp,-]");
  EXPECT_EQ(planned.forecast().collectives, 1);
}

TEST(Search, ARandomPlanKeepsToTheMemory) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    PlanOptions options = at_random(on("x=4"), seed);
    options.memory_bytes = 48 << 10;
    EXPECT_LE(run_checked(plan_spec(mlp(8, 64), options)).peak_bytes, 48 << 10);
  }
}

TEST(Search, WithNoTimeAtAllThereIsStillAPlanAndAValidGap) {
  PlanOptions options = on("dp=2,tp=4");
  const double best = plan_spec(mlp(8, 8192), options).forecast().seconds;
  options.time_limit_seconds = 0;
  const Plan hurried = plan_spec(mlp(8, 8192), options);
  check_program(hurried.graph, hurried.program);
  EXPECT_LE(hurried.forecast().seconds * (1 - hurried.findings.gap), best);
}

TEST(Search, RepeatedLayersAreFoldedInTheText) {
  std::vector<std::string> nodes;
  std::string parameters;
  for (int layer = 0; layer < 100; ++layer) {
    nodes.push_back(node("MatMul", fmt::format("h{0} layers.{0}.w", layer), fmt::format("m{}", layer)));
    nodes.push_back(node("Relu", fmt::format("m{}", layer), fmt::format("h{}", layer + 1)));
    parameters += fmt::format(R"({}"layers.{}.w": {{"shape": [8, 8]}})", layer == 0 ? "" : ",", layer);
  }
  const Plan planned = plan_spec(spec("h0:4,8", nodes, "\"parameters\": {" + parameters + "}"), on("x=2"));
  const std::string text = plan_text(planned);
  EXPECT_THAT(text,
              AllOf(HasSubstr("-- repeated 100 times --"), testing::ContainsRegex("layers.0.w .* x100")));
  EXPECT_LT(std::ranges::count(text, '\n'), 25);
  EXPECT_THAT(plan_text(planned, Notation::kNative, true), HasSubstr("m99 = MatMul(h99, layers.99.w)"));
}

TEST(Search, RandomPlansVaryBySeedAndKeepPins) {
  std::set<std::string> layouts;
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const PlanOptions options = at_random(on("x=2,y=3", {{"r", "[y,x]"}}), seed);
    const Plan planned = plan_spec(mlp(6, 4), options);
    EXPECT_EQ(serialize_plan(planned), serialize_plan(plan_spec(mlp(6, 4), options)));
    EXPECT_EQ(to_string(home(planned, "r")), "[y,x]");
    layouts.insert(to_string(home(planned, "h")));
  }
  EXPECT_GT(layouts.size(), 5);
}

TEST(Search, AMeshMayListItsRanks) {
  for (uint64_t seed = 0; seed < 10; ++seed)
    run_checked(plan_spec(mlp(6, 4), at_random(on("x=2,y=3@9,3,4,0,7,20"), seed)));
}

TEST(Search, StridedPartsPayForPackingWhereTheClusterSaysSo) {
  const auto extra_seconds = [](const std::string& from, const std::string& to) {
    PlanOptions options = on("x=2", {{"a", from}, {"y", to}});
    options.portable = true;
    Plan made = plan_spec(spec("a:1000,1000", {node("Identity", "a", "y")}), options);
    const double before = made.forecast().seconds;
    made.cluster.packing_bandwidth = 1e6;
    return made.forecast().seconds - before;
  };
  EXPECT_EQ(extra_seconds("[x,-]", "[-,-]"), 0);
  EXPECT_NEAR(extra_seconds("[-,x]", "[-,-]"), 4, 1e-9);
  EXPECT_NEAR(extra_seconds("[-,-]+x", "[-,x]"), 4, 1e-9);
  EXPECT_NEAR(extra_seconds("[x,-]", "[-,x]"), 2, 1e-9);
}

TEST(Search, AGlobMatchesWholeNames) {
  const std::string json =
      spec("a.1.w:8 a.11.w:8 b.1.w:8 a.1.wx:8", {node("Sum", "a.1.w a.11.w b.1.w a.1.wx", "y")});
  for (const auto& [glob, matched] : std::vector<std::pair<std::string, std::string>>{{"*.1.*", "ynyy"},
                                                                                      {"a.*w", "yynn"},
                                                                                      {"?.1.w", "ynyn"},
                                                                                      {"[b-z].1*", "nnyn"},
                                                                                      {"*1.w[x]", "nnny"},
                                                                                      {"a\\.11*", "nynn"},
                                                                                      {"?????", "ynyn"}}) {
    const Plan planned = plan_spec(json, on("x=2", {{"*", "[-]"}, {glob, "[x]"}}));
    std::string found;
    for (const char* name : {"a.1.w", "a.11.w", "b.1.w", "a.1.wx"})
      found += to_string(home(planned, name)) == "[x]" ? 'y' : 'n';
    EXPECT_EQ(found, matched) << glob;
  }
}

TEST(Search, FlagsOverrideTheSpec) {
  const std::string json =
      spec("a:8,8", {node("Relu", "a", "y")}, R"("mesh": "dp=4", "layouts": {"*": "[dp,-]"})");
  EXPECT_EQ(to_string(home(plan_spec(json, {.pins = {{"y", "[-,dp]"}}}), "y")), "[-,dp]");
  EXPECT_EQ(to_string(plan_spec(json, on("dp=2")).program.mesh), "dp=2");
  EXPECT_EQ(to_string(plan_spec(json, {.devices = 4}).program.mesh), "dp=4");
  EXPECT_THAT(error_of([&] { plan_spec(json, {.devices = 8}); }), HasSubstr("needs a mesh"));
  EXPECT_THAT(error_of([&] { plan_spec(json, {.pins = {{"z*", "[-,-]"}}}); }), HasSubstr("matches nothing"));
  EXPECT_THAT(error_of([&] {
                plan_spec(json, {.pins = {{"y", "[dp]"}}});
              }),
              AllOf(HasSubstr("'y'"), HasSubstr("[8,8]")));
}

TEST(Search, MindSporePinsBringTheirOwnMesh) {
  const Plan planned =
      plan_spec(spec("a:6,8", {node("Relu", "a", "y")},
                     R"("layouts": {"a": {"device_matrix": [3, 2], "tensor_map": [1, -1]}})"),
                {});
  EXPECT_EQ(home(planned, "a"), TensorLayout({3, 2}, {1, -1}, {6, 8}));
}

}  // namespace
}  // namespace shardplan
