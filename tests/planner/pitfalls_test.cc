// Cases that other systems got wrong, each under the default plan and many random ones.
#include "graphs.h"

namespace shardplan {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

const char* const kAll = R"("attrs": {"keepdims": 0})";

TEST(Pitfall, MeanOverUnevenAndEmptyShards) {
  const auto mean = [](const char* input) { return spec(input, {node("ReduceMean", "a", "y", kAll)}); };
  expect_outputs(mean("a:3,4"), on("x=2", {{"a", "[x,-]"}}), {{"a", iota({3, 4})}}, {array({}, {5.5})});
  expect_outputs(mean("a:1,4"), on("x=2", {{"a", "[x,-]"}}), {{"a", iota({1, 4})}}, {array({}, {1.5})});
}

TEST(Pitfall, ReshapeOfUnevenRowsMovesData) {
  const std::string json = spec("a:6,256", {node("Reshape", "a", "y", R"("attrs": {"shape": [1536]})")});
  const PlanOptions options = on("x=4", {{"a", "[x,-]"}, {"y", "[x]"}});
  expect_outputs(json, options, {{"a", iota({6, 256})}}, {iota({1536})});
  const Plan planned = plan_spec(json, options);
  EXPECT_EQ(home(planned, "y").shape_at(3), Shape{384});
  EXPECT_EQ(planned.forecast().received_bytes, 384 * 4);
}

TEST(Pitfall, UnevenRoundTripKeepsItsShape) {
  expect_outputs(spec("a:5,10", {node("Identity", "a", "b"), node("Identity", "b", "c")}),
                 on("x=4", {{"*", "[-,-]"}, {"b", "[x,-]"}}), {{"a", iota({5, 10})}}, {iota({5, 10})});
}

TEST(Pitfall, ArgExtremesUseGlobalIndices) {
  const char* split = R"("attrs": {"keepdims": 0}, "strategy": [[2]])";
  expect_outputs(spec("a:4", {node("ArgMax", "a", "y", split)}), on("x=2"),
                 {{"a", array({4}, {10, 5, 3, 8})}}, {integers({}, {0})});
  expect_outputs(spec("a:4", {node("ArgMin", "a", "y", split)}), on("x=2"), {{"a", array({4}, {4, 1, 1, 9})}},
                 {integers({}, {1})});
}

TEST(Pitfall, TopKAlongASplitAxis) {
  const auto top = [](int k) {
    return spec("a:2,4", {node("TopK", "a", "v i", fmt::format(R"("attrs": {{"k": {}}})", k))});
  };
  const NamedValues rows = {{"a", array({2, 4}, {1, 2, 9, 3, 8, 0, 4, 7})}};
  const PlanOptions options = on("x=2", {{"a", "[-,x]"}});
  expect_outputs(top(1), options, rows, {array({2, 1}, {9, 8}), integers({2, 1}, {2, 0})});
  expect_outputs(top(2), options, rows, {array({2, 2}, {9, 3, 8, 7}), integers({2, 2}, {2, 3, 0, 3})});
}

TEST(Pitfall, TwoPendingLookUpsKeepTheirOwnRows) {
  const char* rows = R"("strategy": [[2, 1], [1]])";
  expect_outputs(
      spec("s:6,2 t:6,3 i:int64:2 j:int64:2",
           {node("Gather", "s i", "p", rows), node("Gather", "t j", "q", rows), node("Identity", "p", "u"),
            node("Identity", "q", "v")},
           R"("outputs": ["u", "v"])"),
      on("x=2", {{"[pq]", "[-,-]+bits(x)"}}),
      {{"s", iota({6, 2})}, {"t", iota({6, 3})}, {"i", integers({2}, {1, 4})}, {"j", integers({2}, {5, 0})}},
      {array({2, 2}, {2, 3, 8, 9}), array({2, 3}, {15, 16, 17, 0, 1, 2})});
}

TEST(Pitfall, NegativeIndicesWrapAndBadOnesAreErrors) {
  const std::string json = spec("t:5 i:int64:2", {node("Gather", "t i", "y", R"("name": "look")")});
  const PlanOptions options = on("x=2", {{"t", "[x]"}});
  const Value table = array({5}, {10, 20, 30, 40, 50});
  expect_outputs(json, options, {{"t", table}, {"i", integers({2}, {-1, -5})}}, {array({2}, {50, 10})});
  for (uint64_t seed = 0; seed < 20; ++seed) {
    const Plan planned = plan_spec(json, at_random(options, seed));
    for (const int64_t bad : {5, -6}) {
      const Values sources =
          gather_sources(planned.imported, {{"t", table}, {"i", integers({2}, {0, bad})}}).values;
      EXPECT_THAT(error_of([&] { execute(planned, sources); }),
                  AllOf(HasSubstr("node 'look'"), HasSubstr(fmt::format("index {} is out of range", bad))));
    }
  }
}

TEST(Pitfall, AConstantIsAddedToAPendingSumOnce) {
  expect_outputs(spec("a:10", {node("ReduceSum", "a", "s", kAll), node("Add", "s ten", "y")},
                      R"("constants": {"ten": {"value": 10}})"),
                 on("x=2", {{"a", "[x]"}, {"s", "[]+x"}}), {{"a", iota({10})}}, {array({}, {55})});
}

TEST(Pitfall, AFusedBiasIsAddedOnce) {
  expect_outputs(spec("a:1,2 b:2,1 c:1", {node("Gemm", "a b c", "y")}),
                 on("x=2", {{"a", "[-,x]"}, {"b", "[x,-]"}}),
                 {{"a", array({1, 2}, {1, 2})}, {"b", array({2, 1}, {3, 4})}, {"c", array({1}, {10})}},
                 {array({1, 1}, {21})});
}

TEST(Pitfall, ASumIsFinishedBeforeAMax) {
  const std::string rows = R"("attrs": {"axes": [0], "keepdims": 0}, "strategy": [[2, 1]])";
  expect_outputs(spec("a:2,2", {node("ReduceSum", "a", "s", rows), node("ReduceMax", "s", "y", kAll)}),
                 on("x=2", {{"s", "[-]+x"}}), {{"a", array({2, 2}, {5, 0, 0, 4})}}, {array({}, {5})});
}

TEST(Pitfall, TheOrderOfStackedAxesIsKept) {
  const std::string json = spec("a:4", {node("Identity", "a", "y")});
  const PlanOptions options = on("d=2,t=2", {{"a", "[t.d]"}, {"y", "[-]"}});
  expect_outputs(json, options, {{"a", iota({4})}}, {iota({4})});
  const Plan planned = plan_spec(json, options);
  for (int64_t rank = 0; rank < 4; ++rank)
    EXPECT_THAT(elements_of(home(planned, "a"), rank), ElementsAre((Shape{0, 2, 1, 3}[rank])));
}

TEST(Pitfall, AReshapeAndBackIsFreeThroughAStridedLayout) {
  const std::string json =
      spec("a:2,4", {node("Reshape", "a", "flat", R"("attrs": {"shape": [8]})"), node("Neg", "flat", "n"),
                     node("Reshape", "n", "y", R"("attrs": {"shape": [2, 4]})")});
  const PlanOptions options = on("x=2", {{"[ay]", "[-,x]"}});
  expect_outputs(json, options, {{"a", iota({2, 4})}}, {array({2, 4}, {0, -1, -2, -3, -4, -5, -6, -7})});
  const Plan planned = plan_spec(json, options);
  EXPECT_THAT(elements_of(home(planned, "flat"), 0), ElementsAre(0, 1, 4, 5));
  EXPECT_EQ(planned.forecast().collectives, 0);
}

TEST(Pitfall, RepeatsOfAWholeTensorSplitWithoutTraffic) {
  for (const std::string& twice : {node("Concat", "a a", "y", R"("attrs": {"axis": 0})"),
                                   node("Tile", "a", "y", R"("attrs": {"repeats": [2]})")}) {
    const PlanOptions options = on("x=2", {{"a", "[-]"}, {"y", "[x]"}});
    expect_outputs(spec("a:4", {twice}), options, {{"a", iota({4})}}, {array({8}, {0, 1, 2, 3, 0, 1, 2, 3})});
    EXPECT_EQ(plan_spec(spec("a:4", {twice}), options).forecast().received_bytes, 0);
  }
}

TEST(Pitfall, FewerKeyHeadsThanDevicesStayWhole) {
  const Plan planned =
      plan_spec(spec("h:2,64 wk:64,512 q:2,32,128",
                     {node("MatMul", "h wk", "k"),
                      node("Reshape", "k", "heads", R"("attrs": {"shape": [2, 4, 1, 128]})"),
                      node("Expand", "heads", "groups", R"("attrs": {"shape": [2, 4, 8, 128]})"),
                      node("Reshape", "groups", "keys", R"("attrs": {"shape": [2, 32, 128]})"),
                      node("Einsum", "q keys", "scores", R"("attrs": {"equation": "shd,thd->hst"})")},
                     R"("outputs": ["scores", "heads"])"),
                on("x=8", {{"q", "[-,x,-]"}, {"scores", "[x,-,-]"}}));
  run_checked(planned);
  EXPECT_EQ(planned.forecast().collectives, 0);
  for (int64_t rank = 0; rank < 8; ++rank) {
    EXPECT_THAT(home(planned, "heads").ranges_of(rank)[1], ElementsAre(Range{rank / 2, rank / 2 + 1}));
    EXPECT_THAT(home(planned, "wk").ranges_of(rank)[1],
                ElementsAre(Range{rank / 2 * 128, rank / 2 * 128 + 128}));
  }
}

TEST(Pitfall, FusedPartsStayApartAtANewDegree) {
  const std::string json = spec("w:12", {node("Identity", "w", "y")});
  const PlanOptions options = on("x=4", {{"w", "[3.x/2]"}, {"y", "[3.x]"}});
  expect_outputs(json, options, {{"w", iota({12})}}, {iota({12})});
  const Plan planned = plan_spec(json, options);
  EXPECT_THAT(elements_of(home(planned, "w"), 0), ElementsAre(0, 1, 4, 5, 8, 9));
  for (int64_t i = 0; i < 4; ++i)
    EXPECT_THAT(elements_of(home(planned, "y"), i), ElementsAre(i, 4 + i, 8 + i));
}

TEST(Pitfall, AnAxisNamedFromTheEndIsTheSameAxis) {
  const Plan planned =
      plan_spec(spec("a:4,4", {node("Transpose", "a", "y", R"("attrs": {"perm": [0, -1]})")}),
                on("x=2", {{"a", "[-,x]"}, {"y", R"({"device_matrix": [2], "tensor_map": [-1, 0]})"}}));
  ASSERT_EQ(planned.program.instructions.size(), 1);
  EXPECT_TRUE(planned.program.instructions[0].in_place());
}

TEST(Pitfall, ManyLargeTablesPlanWithoutABudget) {
  std::string inputs = "dense:8192,13",
              parameters = R"("w0": {"shape": [13, 512]}, "w1": {"shape": [512, 64]},
      "w2": {"shape": [1600, 512]}, "w3": {"shape": [512, 1]})",
              parts = "bottom";
  std::vector<std::string> nodes = {node("MatMul", "dense w0", "h0"), node("Relu", "h0", "r0"),
                                    node("MatMul", "r0 w1", "bottom")};
  for (int i = 0; i < 24; ++i) {
    inputs += fmt::format(" ids{}:int64:8192", i);
    parameters += fmt::format(R"(, "table{}": {{"shape": [1000000, 64]}})", i);
    nodes.push_back(node("Gather", fmt::format("table{0} ids{0}", i), fmt::format("e{}", i)));
    parts += fmt::format(" e{}", i);
  }
  nodes.insert(nodes.end(),
               {node("Concat", parts, "all", R"("attrs": {"axis": 1})"), node("MatMul", "all w2", "h1"),
                node("Relu", "h1", "r1"), node("MatMul", "r1 w3", "score")});
  for (const int64_t memory : {int64_t{80} << 30, int64_t{1} << 30}) {
    const Plan planned = plan_spec(spec(inputs, nodes, "\"parameters\": {" + parameters + "}"),
                                   {.devices = 8, .memory_bytes = memory});
    check_program(planned.graph, planned.program);
    EXPECT_LE(planned.forecast().peak_bytes, memory);
    EXPECT_LE(planned.findings.gap, 0.01);
  }
}

TEST(Pitfall, AMisfitNamesTheTensorAndTheMemoryThatWouldDo) {
  const std::string json =
      spec("", {node("ReduceSum", "weight", "y")}, R"("parameters": {"weight": {"shape": [256]}})");
  PlanOptions options = on("x=2");
  options.memory_bytes = 256;
  // Half of the weight, and the sum before and after its all-reduce.
  EXPECT_THAT(error_of([&] { plan_spec(json, options); }),
              AllOf(HasSubstr("no plan fits"), HasSubstr("'weight'"), HasSubstr("(520 bytes)")));
  options.memory_bytes = 519;
  EXPECT_THROW(plan_spec(json, options), Failure);
  options.memory_bytes = 520;
  EXPECT_EQ(run_checked(plan_spec(json, options)).peak_bytes, 520);
}

TEST(Pitfall, PinsThatConflictAreBothNamed) {
  const std::string json =
      spec("a:4,4", {node("Relu", "a", "y", R"("name": "act", "out_strategy": ["[x,-]"])")});
  EXPECT_THAT(
      error_of([&] {
        plan_spec(json, on("x=2", {{"y*", "[-,x]"}}));
      }),
      AllOf(HasSubstr("node 'act'"), HasSubstr("conflict"), HasSubstr("[x,-]"), HasSubstr("'y*' for [-,x]")));
}

}  // namespace
}  // namespace shardplan
