// Whole plans, which the leader makes and judges.
#include "executor/audit.h"
#include "executor/runner.h"
#include "executor/sources.h"
#include "graph/steps.h"

namespace shardplan {
namespace {

int64_t devices() { return current_world().simulates() ? 6 : current_world().size(); }

Plan shared(const std::function<Plan()>& make) {
  std::string bytes = current_world().leads() ? serialize_plan(make()) : "";
  current_world().broadcast(bytes);
  return parse_plan(bytes);
}

Supplies supplies_for(const Plan& plan, const NamedSupplies& given = {}) {
  return supply_sources(plan.imported, given, 0, current_world()).supplies;
}

// The processes take their own parts of the seeded values, which must be those that the leader verifies with.
JobResult run_verified(const Plan& plan, const NamedSupplies& given = {}, int64_t steps = 1) {
  JobResult result = run_job(plan, supplies_for(plan, given), current_world(), {steps, true});
  const Forecast forecast = plan.forecast();
  EXPECT_EQ(result.last.peak_bytes, forecast.peak_bytes);
  EXPECT_LE(result.last.received_bytes, forecast.received_bytes);
  EXPECT_TRUE(result.last.received_bytes == forecast.received_bytes ||
              forecast.expected_bytes < forecast.received_bytes);
  return result;
}

TEST(Plans, SendLettersInOneCallOrMany) {
  const std::string split = fmt::format(R"("strategy": [[1,1,{}]])", devices());
  const std::string json =
      spec("a:2,3,24 w:3,3,3 t:11,5 i:int64:13",
           {node("CumSum", "a", "s", R"("attrs": {"axis": 2}, )" + split),
            node("Conv", "s w", "c", R"("attrs": {"pads": [1, 1]}, "strategy": ["[-,-,x]", "[-,-,-]"])"),
            node("Slice", "c", "y", R"("attrs": {"starts": [5], "ends": [24], "axes": [2]}, )" + split),
            node("Gather", "t i", "rows", R"("strategy": ["[x,-]", "[-]"], "out_strategy": ["[x,-]"])")},
           R"("outputs": ["y", "rows"])");
  const Plan plan = shared([&] { return plan_spec(json, on(fmt::format("x={}", devices()))); });
  const auto talks = [](const Instruction& step) {
    return step.compute() && !step.compute()->sharding.peers.empty();
  };
  EXPECT_GE(std::ranges::count_if(plan.program.instructions, talks), 3);
  const int64_t usual_limit = std::exchange(current_world().message_limit, 10);
  run_verified(plan);
  current_world().message_limit = usual_limit;
  run_verified(plan);
}

TEST(Plans, FollowRankListsAndFinishPendingOutputs) {
  std::vector<int64_t> ranks(devices());
  for (int64_t position = 0; position < devices(); ++position)
    ranks[position] = 10 + 3 * ((position + 1) % devices());
  const std::string json =
      spec("a:7,9 b:9,5 k:int16:6,10",
           {node("MatMul", "a b", "y"), node("TopK", "k", "v i", R"("attrs": {"k": 3})")},
           R"("outputs": ["y", "v", "i"])");
  for (uint64_t seed = 0; seed < 8; ++seed) {
    const PlanOptions options = {.mesh = Mesh({{"x", devices()}}, ranks),
                                 .pins = {{"y", seed % 2 == 0 ? "[-,-]+x" : "[x,-]"}}};
    run_verified(shared([&] { return plan_spec(json, at_random(options, seed)); }));
  }
}

TEST(Plans, TrainOverStepsAndMicrobatches) {
  for (uint64_t seed = 0; seed < 3; ++seed) {
    PlanOptions options = at_random({.devices = devices()}, seed);
    options.training = {.step = {.loss = Loss::kCrossEntropy, .microbatches = seed == 1 ? 2 : 1}};
    const Transformer model = {.dtype = seed == 2 ? "bfloat16" : "float32", .is_llama = seed != 1};
    const Plan made = shared([&] { return plan(model.model(), options); });
    const JobResult verified = run_verified(made, {}, 2);
    // Here not even the leader has the whole of any source.
    EXPECT_EQ(run_job(made, supplies_for(made), current_world(), {.steps = 2}).losses, verified.losses);
    EXPECT_EQ(verified.losses.size(), current_world().leads() ? 2 : 0);
  }
}

TEST(Plans, AreAuditedWhereTheyRan) {
  World& world = current_world();
  const std::string json = spec("a:bfloat16:5,24 b:bfloat16:24,3", {node("MatMul", "a b", "y")});
  const Plan plan = shared([&] {
    return plan_spec(json, on(fmt::format("x={}", devices()), {{"a", "[-,x]"}, {"b", "[x,-]"}}));
  });
  RunResult result = Runner(plan, supplies_for(plan), world).run();
  const Values sources = values_of(supplies_for(plan));
  if (!world.leads()) return serve_audits(plan, world);
  audit(plan, sources, result, world);
  result.outputs[0] = array({5, 3}, Numbers(15, 100), DType::kBFloat16);
  EXPECT_THAT(error_of([&] { audit(plan, sources, result, world); }),
              testing::HasSubstr("is wrong after leaving"));
  dismiss_auditors(world);
}

TEST(Plans, RunAgainAndTellWhenEachDeviceDidWhat) {
  const Plan made = shared([] { return plan(Transformer{}.model(), at_random({.devices = devices()}, 1)); });
  Runner runner(made, supplies_for(made), current_world());
  const RunResult first = runner.run(), second = runner.run(Runner::kAllOutputs, true);
  EXPECT_EQ(second.peak_bytes, first.peak_bytes);
  EXPECT_EQ(second.received_bytes, first.received_bytes);
  if (!current_world().leads()) return;
  EXPECT_TRUE(close(*second.outputs[0], *first.outputs[0], 0, 0));
  EXPECT_TRUE(first.spans.empty());
  EXPECT_EQ(second.spans.size(), devices());
  for (const std::vector<Span>& spans : second.spans) {
    EXPECT_EQ(spans.size(), made.program.instructions.size());
    std::vector<double> times;
    for (const Span& span : spans) times.insert(times.end(), {span.start, span.end});
    times.push_back(second.seconds);
    EXPECT_TRUE(std::ranges::is_sorted(times));
    EXPECT_LT(times.front(), spans.back().end);
  }
}

class SmallModel : public testing::TestWithParam<std::string> {};

TEST_P(SmallModel, GivesItsStoredOutputsAndTrains) {
  SKIP_WITHOUT_DATA();
  if (current_world().simulates()) GTEST_SKIP() << "the planner's tests simulate these";
  const std::filesystem::path folder = data_folder() / "models/small" / GetParam();
  NamedSupplies inputs;
  LoadOptions load;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string stem = entry.path().stem();
    if (stem.starts_with("input_"))
      load.values[stem.substr(6)] = (inputs[stem.substr(6)] = Supply::from_npy(entry)).whole();
  }
  const Graph model = current_world().leads() ? load_graph(folder / "model.onnx", load) : Graph();
  PlanOptions options = {.devices = devices()};
  for (const PlanOptions& search : {options, at_random(options, 0), at_random(options, 1)}) {
    const std::vector<Value> outputs =
        run_verified(shared([&] { return plan(model, search); }), inputs).last.outputs;
    EXPECT_EQ(outputs.size(), model.outputs().size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string file = "output_" + model[model.outputs()[i]].name + ".npy";
      EXPECT_TRUE(close(*outputs[i], *Supply::from_npy(folder / file).whole(), 0, 1e-4)) << file;
    }
  }
  if (GetParam() == "kmeans") return;  // Its first output is an index.
  options.training = {.step = {.loss = Loss::kMse}, .recompute = Recompute::kNone};
  run_verified(shared([&] { return plan(model, at_random(options, 2)); }), inputs);
}

INSTANTIATE_TEST_SUITE_P(All, SmallModel,
                         testing::Values("kmeans", "dlrm", "gpt2", "llama", "mixtral", "bert", "vit",
                                         "resnet"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace shardplan
