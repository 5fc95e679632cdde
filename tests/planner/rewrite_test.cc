// Each rewrite must fire, give equal results, and shard rightly in every way.
#include "shardplan/graph/rewrite.h"

#include "graphs.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::Not;

std::string reshape(const char* from, const char* to, const char* shape) {
  return node("Reshape", from, to, fmt::format(R"("attrs": {{"shape": [{}]}})", shape));
}

std::string transpose(const char* from, const char* to, const char* order) {
  return node("Transpose", from, to, fmt::format(R"("attrs": {{"perm": [{}]}})", order));
}

std::string iota_along(const char* name, const char* shape, int axis) {
  return node("Iota", "", name, fmt::format(R"("attrs": {{"shape": [{}], "axis": {}}})", shape, axis));
}

// Checks the rewritten graph against the written one, unsharded and under random plans, and lists its
// primitives.
std::vector<std::string> rewritten(const std::string& json, const std::vector<Pin>& pins = {},
                                   const NamedValues& given = {}) {
  std::vector<std::string> primitives;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const Plan planned = plan_spec(json, at_random(on(seed == 0       ? "x=1"
                                                      : seed % 2 == 0 ? "x=2,y=4"
                                                                      : "x=3,y=2",
                                                      pins),
                                                   seed));
    const Values sources = gather_sources(planned.imported, given).values;
    const std::vector<Value> expected = evaluate(planned.imported, planned.imported.outputs(), sources);
    const RunResult result = run_checked(parse_plan(serialize_plan(planned)), given);
    for (size_t i = 0; i < expected.size(); ++i)
      EXPECT_TRUE(close(*result.outputs[i], *expected[i], 1e-5, 1e-5)) << seed;
    primitives.clear();
    for (const Node& step : planned.graph.nodes()) primitives.emplace_back(step.primitive->name);
  }
  return primitives;
}

const std::string kProjection =
    spec("a:3,2,5,4 w:6,8", {transpose("a", "t", "0,2,1,3"), reshape("t", "rows", "15,8"),
                             transpose("w", "wt", "1,0"), node("MatMul", "rows wt", "p"),
                             reshape("p", "heads", "3,5,2,3"), transpose("heads", "y", "0,2,1,3")});

TEST(Rewrite, ViewsOnBothSidesFoldIntoAProduct) {
  EXPECT_THAT(rewritten(kProjection), ElementsAre("Contract"));
}

TEST(Rewrite, PinnedTensorsStay) {
  EXPECT_THAT(rewritten(kProjection, {{"wt", "[x,-]"}, {"p", "[-,x]"}}),
              ElementsAre("Transpose", "Contract", "Reshape", "Transpose"));
}

TEST(Rewrite, ABroadcastFoldsOnlyIfAnotherOperandSuppliesItsLabel) {
  const std::string repeat = node("Expand", "a", "e", R"("attrs": {"shape": [3, 2, 5]})");
  EXPECT_THAT(rewritten(spec("a:1,2,5 b:3,5,4", {repeat, node("MatMul", "e b", "y")})),
              ElementsAre("Contract"));
  EXPECT_THAT(rewritten(spec("a:1,2,5 b:5,4", {repeat, node("MatMul", "e b", "y")})),
              ElementsAre("Tile", "Contract"));
  EXPECT_THAT(rewritten(spec("a:3,2,1 b:3,5,4", {repeat, node("MatMul", "e b", "y")})),
              ElementsAre("Tile", "Contract"));
}

TEST(Rewrite, AReshapeThatCutsAcrossLabelsFoldsOnlyItsSecondHalf) {
  EXPECT_THAT(rewritten(spec("a:3,4 b:3,2", {reshape("a", "r", "4,3"), node("MatMul", "r b", "y")})),
              ElementsAre("Reshape", "Contract"));
}

// Six query heads share two key heads. `mask` makes the bool tensor "keep".
std::string attention(const std::vector<std::string>& mask, const std::string& constants = "",
                      const std::string& outputs = R"("y")") {
  std::vector<std::string> nodes = {node("Expand", "k", "ke", R"("attrs": {"shape": [2, 2, 3, 5, 4]})"),
                                    reshape("ke", "keys", "12,5,4"),
                                    transpose("keys", "kt", "0,2,1"),
                                    reshape("kt", "k4", "2,6,4,5"),
                                    node("Mul", "k4 scale", "ks"),
                                    node("Expand", "v", "ve", R"("attrs": {"shape": [2, 2, 3, 5, 4]})"),
                                    reshape("ve", "values", "2,6,5,4"),
                                    node("MatMul", "q ks", "scores"),
                                    node("Where", "keep zero never", "bias"),
                                    node("Add", "scores bias", "masked"),
                                    node("Softmax", "masked", "p"),
                                    node("IsNaN", "p", "unseen"),
                                    node("Where", "unseen zero p", "weights"),
                                    node("MatMul", "weights values", "y")};
  nodes.insert(nodes.end(), mask.begin(), mask.end());
  return spec("q:2,6,5,4 k:2,2,1,5,4 v:2,2,1,5,4 padding:bool:2,1,1,5", nodes,
              R"("constants": {"scale": {"value": 0.5}, "zero": {"value": 0}, "never": {"value": "-inf"})" +
                  constants + R"(}, "outputs": [)" + outputs + "]");
}

const std::vector<std::string> kCausal = {iota_along("i", "5,1", 0), iota_along("j", "5", 0),
                                          node("LessOrEqual", "j i", "causal"),
                                          node("And", "causal padding", "keep")};

TEST(Rewrite, AttentionStoresNoScoresMasksOrRepeatedHeads) {
  // The first row of the second sequence sees nothing at all.
  const NamedValues padded = {
      {"padding", integers({2, 1, 1, 5}, {1, 1, 1, 0, 0, 0, 1, 1, 1, 1}, DType::kBool)}};
  EXPECT_THAT(rewritten(attention(kCausal), {}, padded), ElementsAre("Iota", "Iota", "Attention"));
}

TEST(Rewrite, AStoredCausalMaskIsComputedAndAnyOtherIsRead) {
  const auto with_mask = [](const char* last_row) {
    return attention(
        {node("And", "stored padding", "keep")},
        fmt::format(
            R"(, "stored": {{"dtype": "bool", "value": [[1,0,0,0,0],[1,1,0,0,0],[1,1,1,0,0],[1,1,1,1,0],[{}]]}})",
            last_row));
  };
  EXPECT_THAT(rewritten(with_mask("1,1,1,1,1")), ElementsAre("Iota", "Iota", "Attention"));
  EXPECT_THAT(rewritten(with_mask("0,1,1,1,1")), ElementsAre("Attention"));
}

TEST(Rewrite, WeightsThatAreAnOutputAreNotFusedAway) {
  EXPECT_THAT(rewritten(attention(kCausal, "", R"("y", "weights")")), Not(testing::Contains("Attention")));
}

TEST(Rewrite, AttentionSplitsOnBatchHeadsOrQueriesWithoutTraffic) {
  for (const char* layout : {"[x,-,-,-]", "[-,x,-,-]", "[-,-,x,-]"}) {
    const Plan planned = plan_spec(attention(kCausal), on("x=2", {{"[qy]", layout}}));
    EXPECT_EQ(run_checked(planned).received_bytes, 0);
    EXPECT_EQ(to_string(planned.program.instructions.back().compute()->sharding.outputs[0]), layout);
  }
}

TEST(Rewrite, ALongCacheStaysSplitWhenDecoding) {
  const std::string json =
      spec("q:2,1,64 k:2,64,65536 v:2,65536,64",
           {node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v", "y")});
  const Plan planned = plan_spec(json, on("x=8", {{"k", "[-,-,x]"}, {"v", "[-,x,-]"}}));
  EXPECT_LE(planned.forecast().received_bytes, 2 * 65536 * 4 + 2 * 2 * 64 * 4);
}

TEST(Rewrite, ASoftmaxOverQueriesIsNoAttention) {
  EXPECT_THAT(rewritten(spec("q:5,2 k:2,5 v:5,2", {node("MatMul", "q k", "s"),
                                                   node("Softmax", "s", "p", R"("attrs": {"axis": 0})"),
                                                   node("MatMul", "p v", "y")})),
              Not(testing::Contains("Attention")));
}

TEST(Rewrite, LongSequencesRunAFewQueriesAtATime) {
  const std::string json =
      spec("q:700,4 k:4,900 v:900,3",
           {node("MatMul", "q k", "s"), node("Softmax", "s", "p"), node("MatMul", "p v", "y")});
  const Plan planned = plan_spec(json, on("x=1"));
  const Values sources = gather_sources(planned.imported, {}).values;
  const RunResult result = execute(planned, sources);
  EXPECT_TRUE(close(*result.outputs[0], *evaluate(planned.imported, planned.imported.outputs(), sources)[0],
                    1e-5, 1e-6));
  EXPECT_EQ(result.peak_bytes, 4 * (700 * 4 + 4 * 900 + 900 * 3 + 700 * 3));
}

const std::string kExperts =
    spec("w:5,6,4 t:7,4 choice:int64:7,1",
         {node("GatherND", "w choice", "own", R"("name": "pick")"), reshape("t", "column", "7,4,1"),
          node("MatMul", "own column", "p"), reshape("p", "y", "7,6")});

TEST(Rewrite, GatheredMatricesBecomeAProductByExpert) {
  EXPECT_THAT(rewritten(kExperts, {}, {{"choice", integers({7, 1}, {4, -1, 0, 2, -5, 2, 2})}}),
              ElementsAre("Experts"));
  EXPECT_THAT(rewritten(spec("w:5,6,4 i:int64:7,2 t:7,4",
                             {node("Gather", "w i", "own"),
                              node("Einsum", "t own", "y", R"("attrs": {"equation": "ti,taoi->tao"})")})),
              ElementsAre("Experts"));
  // An embedding followed by a product shares one matrix among its tokens.
  EXPECT_THAT(
      rewritten(spec("w:5,4 i:int64:7 m:4,3", {node("Gather", "w i", "e"), node("MatMul", "e m", "y")})),
      ElementsAre("Gather", "Contract"));
}

TEST(Rewrite, CastsAndSlicesOfGatheredMatricesMoveToTheTable) {
  const auto halves = [](int axis, const char* tokens) {
    return spec(fmt::format("w:float16:5,6,4 i:int64:8 t:{}", tokens),
                {node("Gather", "w i", "own"), node("Cast", "own", "wide", R"("attrs": {"to": "float32"})"),
                 node("Split", "wide", "a b", fmt::format(R"("attrs": {{"axis": {}}})", axis)),
                 node("MatMul", "a t", "gate"), node("MatMul", "b t", "up"), node("Sub", "gate up", "y")});
  };
  EXPECT_THAT(rewritten(halves(1, "8,4,1")), ElementsAre("Cast", "Slice", "Experts", "Experts", "Apply"));
  EXPECT_THAT(rewritten(halves(2, "8,2,1")), ElementsAre("Cast", "Slice", "Experts", "Experts", "Apply"));
  // A slice of the tokens is none of the table.
  EXPECT_THAT(rewritten(halves(0, "4,4,1")), Not(testing::Contains("Experts")));
}

TEST(Rewrite, ExpertsStayWhereTheyAreAndBadChoicesAreErrors) {
  const Plan planned = plan_spec(kExperts, on("x=3", {{"w", "[x,-,-]"}, {"y", "[-,-]+x"}}));
  EXPECT_EQ(run_checked(planned).received_bytes, 0);
  const Values sources =
      gather_sources(planned.imported, {{"choice", integers({7, 1}, {0, 0, 0, 5, 0, 0, 0})}}).values;
  EXPECT_THAT(
      error_of([&] { execute(planned, sources); }),
      testing::AllOf(testing::HasSubstr("node 'pick'"), testing::HasSubstr("index 5 is out of range")));
}

}  // namespace
}  // namespace shardplan
