#include "common/read_file.h"
#include "graphs.h"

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
  bytes[bytes.find("shardplan") + 10] = 3;
  EXPECT_THAT(error_of([&] { parse_plan(bytes); }), HasSubstr("format version 3"));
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

// Stored files must open in every later version, so this one is never regenerated. It is a random plan of
// version1.json, which uses every primitive.
TEST(PlanFile, Version1StillRuns) {
  const Plan stored = parse_plan(read_file(SHARDPLAN_SOURCE "/tests/program/version1.plan"));
  const RunResult result = run_checked(stored, {{"a", iota({4, 6})}, {"i", integers({3}, {-1, 0, 2})}});
  EXPECT_TRUE(close(*result.outputs[0], *array({2}, {42, 56140}), 0, 0));
  EXPECT_TRUE(close(*result.outputs[1], *integers({3}, {1, 1, 1}), 0, 0));
}

}  // namespace
}  // namespace shardplan
