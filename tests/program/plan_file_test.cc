#include "common/read_file.h"
#include "graphs.h"
#include "shardplan/executor/training.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

using testing::HasSubstr;

Plan sample(uint64_t seed) {
  return plan(load_graph(SHARDPLAN_SOURCE "/examples/kmeans.json"), at_random({}, seed));
}

std::string error_after(const std::function<void(Program&)>& change) {
  Plan planned =
      plan_spec(spec("a:8,8 b:8,8", {node("MatMul", "a b", "y", R"("strategy": [[1,4],[4,1]])")}), on("x=4"));
  change(planned.program);
  return error_of([&] { parse_plan(serialize_plan(planned)); });
}

TEST(PlanFile, KeepsEverything) {
  for (uint64_t seed = 0; seed < 10; ++seed) {
    const Plan original = sample(seed);
    const Plan stored = parse_plan(serialize_plan(original));
    EXPECT_EQ(serialize_plan(stored), serialize_plan(original));
    EXPECT_EQ(stored.forecast().seconds, original.forecast().seconds);
    EXPECT_EQ(stored.forecast().received_bytes, original.forecast().received_bytes);
  }
}

int version_of(const Plan& planned) {
  const std::string bytes = serialize_plan(planned);
  return bytes[bytes.find("shardplan") + 10];
}

TEST(PlanFile, OnlyTrainingFusionAndExplanationsNeedVersion2) {
  const Graph graph = load_graph(SHARDPLAN_SOURCE "/tests/program/version2.json", {.dims = {{"batch", 4}}});
  PlanOptions options = on("dp=2");
  EXPECT_EQ(version_of(plan(graph, options)), 2);
  options.pins = {{"biased", "[dp,-]"}};
  EXPECT_EQ(version_of(plan(graph, options)), 1);
  options.explain = {"w1"};
  EXPECT_EQ(version_of(plan(graph, options)), 2);
  options.training = {.step = {.loss = Loss::kMse, .microbatches = 3}, .recipe = Recipe::kFsdp};
  const Plan original = plan(graph, options), stored = parse_plan(serialize_plan(original));
  EXPECT_EQ(version_of(original), 2);
  EXPECT_EQ(plan_json(stored), plan_json(original));
  EXPECT_EQ(serialize_plan(stored), serialize_plan(original));
}

TEST(PlanFile, AViewNeedsVersion3AndStillSharesMemoryWhenReadBack) {
  const std::string json =
      spec("a:4,6", {node("Neg", "a", "n"), node("Reshape", "n", "flat", R"("attrs": {"shape": [24]})")},
           R"("outputs": ["n", "flat"])");
  const Plan stored = parse_plan(serialize_plan(plan_spec(json, on("x=2", {{"a", "[x,-]"}}))));
  EXPECT_EQ(version_of(stored), 3);
  EXPECT_EQ(run_checked(stored).peak_bytes, 2 * 12 * 4);
}

TEST(PlanFile, AnyDamageIsRefused) {
  const std::string whole = serialize_plan(sample(1));
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 0x10;
    EXPECT_THROW(parse_plan(flipped), Error) << at;
    EXPECT_THROW(parse_plan(whole.substr(0, at)), Error) << at;
  }
}

TEST(PlanFile, ALaterVersionIsNamed) {
  std::string bytes = serialize_plan(sample(1));
  bytes[bytes.find("shardplan") + 10] = 4;
  EXPECT_THAT(error_of([&] { parse_plan(bytes); }), HasSubstr("format version 4"));
}

TEST(PlanFile, AnInconsistentProgramIsRefused) {
  EXPECT_EQ(error_after([](Program&) {}), "(no error)");
  EXPECT_THAT(error_after([](Program& program) { program.instructions.pop_back(); }), HasSubstr("not live"));
  EXPECT_THAT(error_after([](Program& program) {
                program.instructions[0].frees.push_back(program.instructions[0].outputs[0]);
              }),
              HasSubstr("not live"));
  EXPECT_THAT(error_after([](Program& program) { program.results[0] = 99; }), HasSubstr("no buffer 99"));
  // Dropping the all-reduce by claiming that the product needs none.
  EXPECT_THAT(error_after([](Program& program) {
                program.instructions.pop_back();
                program.results = program.instructions[0].outputs;
                program.buffers[program.results[0]].layout =
                    program.buffers[program.results[0]].layout.merged();
              }),
              HasSubstr("cannot run in its layouts"));
}

TEST(PlanFile, WhatWouldFailOnlyInARunOrAReportIsRefused) {
  const std::string json =
      spec("a:4", {node("CumSum", "a", "sums", attrs(R"("axis": 0)")), node("ArgMax", "sums", "y")},
           R"("constants": {"yes": {"dtype": "bool", "value": true}})");
  const auto error_with = [&](const std::function<void(Graph&, Graph&)>& change) {
    Plan planned = plan_spec(json, on("x=2"));
    change(planned.imported, planned.graph);
    return error_of([&] { parse_plan(serialize_plan(planned)); });
  };
  EXPECT_THAT(error_with([](Graph& imported, Graph&) {
                imported.pins.push_back({"gone", "[-]"});
              }),
              HasSubstr("a pin matches nothing"));
  EXPECT_THAT(error_with([](Graph& imported, Graph&) {
                const auto two = std::make_shared<Array>(DType::kBool, Shape());
                *two->data<uint8_t>() = 2;
                imported.fix(imported.find("yes").value(), two);
              }),
              HasSubstr("neither true nor false"));
  EXPECT_THAT(error_with([](Graph& imported, Graph& graph) {
                for (Graph* one : {&imported, &graph}) one->add_output(one->nodes().back().inputs[0]);
              }),
              HasSubstr("is no tensor"));
  EXPECT_THAT(error_with([](Graph& imported, Graph& graph) {
                imported.microbatches = graph.microbatches = 2;
                imported.add_source({"once", Role::kInput, {DType::kFloat32}, {}, iota({})});
              }),
              HasSubstr("one value for all microbatches"));
  Plan longer = plan_spec(json, on("x=2"));
  longer.origins.push_back(99);
  EXPECT_THAT(error_of([&] { parse_plan(serialize_plan(longer)); }), HasSubstr("each tensor one origin"));
  const Attributes least = {{"axis", int64_t{0}}, {"starts", Shape{0}}, {"lengths", Shape{INT64_MIN}}};
  EXPECT_THAT(error_of([&] { longer.graph.add_node("Slice", {0}, least); }), HasSubstr("overflows"));
  for (const auto& [primitive, flag] :
       {std::pair("CumSum", "reverse"), {"CumSum", "exclusive"}, {"Sort", "descending"}}) {
    Graph graph = parse_spec(json);
    const Attributes attributes = {{"axis", int64_t{0}}, {"index_dtype", "int64"}, {flag, int64_t{2}}};
    const char* name = primitive;
    EXPECT_THAT(error_of([&] { graph.add_node(name, {0}, attributes); }), HasSubstr("must be 0 or 1"));
  }
}

// Stored files must open in every later version, so this one is never regenerated. It is a random plan of
// version1.json, which uses every primitive.
TEST(PlanFile, Version1StillRuns) {
  const Plan stored = parse_plan(read_file(SHARDPLAN_SOURCE "/tests/program/version1.plan"));
  const RunResult result = run_checked(stored, {{"a", iota({4, 6})}, {"i", integers({3}, {-1, 0, 2})}});
  EXPECT_TRUE(close(*result.outputs[0], *array({2}, {42, 56140}), 0, 0));
  EXPECT_TRUE(close(*result.outputs[1], *integers({3}, {1, 1, 1}), 0, 0));
}

Value wave(const Shape& shape) {
  Numbers values = iota(shape)->to_doubles();
  for (double& x : values) x = std::sin(x * static_cast<double>(values.size()));
  return array(shape, values);
}

// Nor is this one. It trains version2.json on two microbatches, with buckets and overlaps. The losses are
// those of PyTorch's AdamW.
TEST(PlanFile, Version2StillTrains) {
  const Plan stored = parse_plan(read_file(SHARDPLAN_SOURCE "/tests/program/version2.plan"));
  const NamedValues given = {{"x", wave({2, 4, 4})},
                             {"target", array({2, 4, 4}, Numbers(32, 0))},
                             {"w1", wave({4, 8})},
                             {"b1", wave({8})},
                             {"w2", wave({8, 4})}};
  const TrainingRun run = take_steps(stored, gather_sources(stored.imported, given).values, 3, true);
  EXPECT_THAT(run.losses, testing::Pointwise(testing::DoubleNear(1e-5), {0.4349897, 0.1461255, 0.1925228}));
  EXPECT_EQ(run.last.peak_bytes, 1052);
  EXPECT_EQ(stored.forecast().collectives, 9);
  EXPECT_EQ(stored.findings.recipes.size(), 5);
  EXPECT_EQ(stored.findings.explanations.at(0).alternatives.size(), 4);
}

// Nor is this. It trains version3.json for DTensor, with pins, a strategy, fused nodes, a view and a bucket.
// The losses were worked out with NumPy in float64.
TEST(PlanFile, Version3StillTrains) {
  const Plan stored = parse_plan(read_file(SHARDPLAN_SOURCE "/tests/program/version3.plan"));
  const NamedValues given = {{"x", wave({2, 4, 4})}, {"target", array({2, 4, 2, 2}, Numbers(32, 0))},
                             {"w1", wave({4, 8})},   {"b1", wave({8})},
                             {"w2", wave({4, 2})},   {"b2", wave({2})}};
  const TrainingRun run = take_steps(stored, gather_sources(stored.imported, given).values, 3, true);
  EXPECT_THAT(run.losses, testing::Pointwise(testing::DoubleNear(1e-5), {0.4568184, 0.0957356, 0.0861693}));
  EXPECT_EQ(run.last.peak_bytes, 588);
  EXPECT_EQ(stored.forecast().collectives, 9);
  const std::vector<Instruction>& instructions = stored.program.instructions;
  EXPECT_EQ(std::ranges::count_if(instructions, &Instruction::is_view), 1);
  EXPECT_EQ(
      std::ranges::count_if(instructions, [](auto& one) { return one.move() && one.move()->bucket == 0; }),
      2);
  EXPECT_THAT(stored.imported.pins, testing::Contains(testing::FieldsAre("w1:use", "[-,tp]")));
  EXPECT_EQ(stored.findings.target, "dtensor");
  EXPECT_THAT(plan_text(stored), HasSubstr("Layouts for"));
}

}  // namespace
}  // namespace shardplan
