// Plans for particular problems.
#include "executor/check_redistribution.h"
#include "redistribute/problems.h"
#include "support.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Redistribution checked(const TensorLayout& from, const TensorLayout& to,
                       const RedistributeOptions& options = {}) {
  Redistribution plan = redistribute(from, to, options);
  EXPECT_NO_THROW(check_redistribution(from, to, plan)) << outline(plan);
  return plan;
}

// For sizes that need not fit in memory.
std::string plan_for(std::string_view mesh, const Shape& shape, std::string_view from, std::string_view to,
                     const RedistributeOptions& options = {}) {
  return outline(redistribute(layout(mesh, shape, from), layout(mesh, shape, to), options));
}

TEST(Pitfalls, AReshapeOfRaggedRowsMovesData) {
  const TensorLayout from = layout("x=4", {6, 256}, "[x,-]"), to = layout("x=4", {1536}, "[x]");
  for (const RedistributeOptions& options : every_mode()) EXPECT_GE(checked(from, to, options).received, 384);
  EXPECT_EQ(checked(from, to, kTraffic).received, 384);
}

TEST(Pitfalls, ARaggedRoundTripKeepsItsShape) {
  const TensorLayout whole = layout("x=4", {5, 10}, "[-,-]"), rows = layout("x=4", {5, 10}, "[x,-]");
  EXPECT_EQ(outline(checked(whole, rows)), "slice [x,-]");
  for (const RedistributeOptions& options : every_mode()) {
    EXPECT_THAT(checked(rows, whole, options).steps.back().to.shape_at(3), ElementsAre(5, 10));
  }
}

TEST(Pitfalls, AGatherRespectsTheOrderOfStackedAxes) {
  const TensorLayout from = layout("d=2,t=2", {4}, "[t.d]");
  ASSERT_THAT(elements_of(from, 1), ElementsAre(2));
  EXPECT_EQ(outline(checked(from, layout("d=2,t=2", {4}, "[-]"))), "all-gather [-]");
}

TEST(Pitfalls, FlatteningColumnsIsFreeOrSwapsTwoElements) {
  const TensorLayout columns = layout("x=2", {2, 4}, "[-,x]"), strided = layout("x=2", {8}, "[2.x]");
  EXPECT_EQ(outline(checked(columns, strided)), "reshape [2.x]");
  EXPECT_EQ(outline(checked(strided, columns)), "reshape [-,x]");
  EXPECT_EQ(checked(columns, layout("x=2", {8}, "[x]")).received, 2);
}

TEST(Pitfalls, AFusedWeightKeepsItsPartsAtANewDegree) {
  const TensorLayout from = layout("x=2", {12}, "[3.x]"), to = layout("x=4", {12}, "[3.x]");
  ASSERT_THAT(elements_of(to, 3), ElementsAre(3, 7, 11));
  EXPECT_EQ(checked(from, to).received, 3);
  EXPECT_LE(checked(from, to, kPortable).peak, 6);
}

TEST(Pitfalls, MovingTwoAxesDoesNotRebuildTheTensor) {
  for (const RedistributeOptions& options : every_mode()) {
    const Redistribution plan = checked(layout("x=4,y=2", {16, 16, 16}, "[y,-,x]"),
                                        layout("x=4,y=2", {16, 16, 16}, "[-,x.y,-]"), options);
    EXPECT_EQ(outline(plan), "all-to-all [-,x.y,-]");
    EXPECT_EQ(plan.received, 448);
    EXPECT_EQ(plan.peak, 512);
  }
}

TEST(Pitfalls, AnotherSpellingOfOneLayoutNeedsNoSteps) {
  const TensorLayout last_axis =
      parse_layout(R"({"device_matrix": [2], "tensor_map": [-1,0]})", {4, 4}, std::nullopt);
  const Redistribution plan = checked(layout("x=2", {4, 4}, "[-,x]"), last_axis);
  EXPECT_TRUE(plan.steps.empty());
  EXPECT_EQ(plan.seconds, 0);
}

TEST(Pitfalls, ADeviceFetchesOnlyItsOwnExpert) {
  for (const RedistributeOptions& options : {kTraffic, kPortable, RedistributeOptions()}) {
    const Redistribution plan =
        checked(layout("r=4,e=2", {8, 1000}, "[e,-]"), layout("e=8", {8, 1000}, "[e,-]"), options);
    EXPECT_EQ(plan.received, 1000);
    EXPECT_EQ(plan.sent, 1000);
    EXPECT_EQ(plan.peak, 4000);
  }
}

TEST(Traffic, UsesAStandardCollectiveWhereItTiesWithAnExchange) {
  const auto plan = [](const char* from, const char* to) {
    return plan_for("x=4,y=4", {64, 64}, from, to, kTraffic);
  };
  EXPECT_EQ(plan("[x,y]", "[x,-]"), "all-gather [x,-]");
  EXPECT_EQ(plan("[x,-]", "[-,x]"), "all-to-all [-,x]");
  EXPECT_EQ(plan("[x,y]", "[y,x]"), "permute [y,x]");
  EXPECT_EQ(plan("[x,-]", "[-,y]"), "slice [x,y]; all-gather [-,y]");
  EXPECT_EQ(plan("[x,-]+y", "[x,y]"), "reduce-scatter [x,y]");
  EXPECT_EQ(plan("[x,-]+y", "[x,-]"), "all-reduce [x,-]");
  EXPECT_EQ(plan("[x,y]", "[y,-]"), "exchange [y,-]");
}

TEST(Traffic, SpreadsTheSendingOverTheCopies) {
  const Shape shape = {96, 8};
  EXPECT_EQ(checked(layout("a=4,b=4", shape, "[a,-]"), layout("a=4,b=4", shape, "[b,-]"), kTraffic).sent,
            192);
  // Each of 4 tiles has 3 holders, and is needed by 2 x 3 receivers of a third of it.
  const Redistribution apart =
      checked(layout("dp=3,tp=4", shape, "[tp,-]"), layout("r=2,tp=12@12-35", shape, "[tp,-]"), kTraffic);
  EXPECT_EQ(apart.received, 64);
  EXPECT_EQ(apart.sent, 128);
}

TEST(Portable, DoesNotGatherBlocksThatFitNowhere) {
  const char* mesh = "a=2,b=4,c=8";
  for (const Problem& problem :
       {Problem{layout(mesh, {47, 31, 45}, "[c,a,b]"), layout(mesh, {47, 31, 45}, "[b,c,a]")},
        Problem{layout(mesh, {50257}, "[a.b.c]"), layout(mesh, {50257}, "[c]")}}) {
    const Redistribution plan = checked(problem.from, problem.to, kPortable);
    EXPECT_LT(plan.peak, 1.1 * problem.to.tile_size()) << outline(plan);
    EXPECT_LT(plan.received, 4 * problem.to.tile_size()) << outline(plan);
  }
}

TEST(Portable, GathersOnlyToTheBlocksThatBothDegreesShare) {
  const Redistribution plan =
      checked(layout("tp=8", {96, 4}, "[tp,-]"), layout("tp=12", {96, 4}, "[tp,-]"), kPortable);
  EXPECT_EQ(outline(plan), "all-gather [tp/2,-]; permute [tp/3,-]; slice [tp,-]");
}

TEST(Portable, MovesBetweenDeviceCountsInTilesThatBothCanHold) {
  for (const char* mesh : {"tp=4@8-11", "tp=16", "tp=12"}) {
    const Redistribution plan =
        checked(layout("tp=8", {48, 48}, "[tp,-]"), layout(mesh, {48, 48}, "[-,tp]"), kPortable);
    EXPECT_LE(plan.peak, 48 * 48 / 4) << outline(plan);
  }
}

TEST(Pending, AxesMayStayPendingOrBecomeSo) {
  const auto plan = [](const char* from, const char* to) {
    return outline(checked(layout("x=2,y=4", {8, 8}, from), layout("x=2,y=4", {8, 8}, to)));
  };
  EXPECT_EQ(plan("[y,-]+x", "[-,y]+x"), "all-to-all [-,y]+x");
  EXPECT_EQ(plan("[-,-]+x+y", "[y,-]+x"), "reduce-scatter [y,-]+x");
  EXPECT_EQ(plan("[-,-]", "[y,-]+max(x)"), "slice [y,-]+max(x)");
  EXPECT_EQ(plan("[y,-]", "[-,-]+y"), "slice [-,-]+y");
  EXPECT_EQ(plan("[y,-]+max(x)", "[y,-]+x"), "all-reduce [y,-]; slice [y,-]+x");
}

TEST(Time, ReducesAndGathersLevelByLevel) {
  const Shape big = {8192, 8192};
  EXPECT_EQ(plan_for("dp=4,tp=8", big, "[-,-]+dp+tp", "[-,-]"),
            "reduce-scatter [tp,-]+dp; all-reduce [tp,-]; all-gather [-,-]");
  EXPECT_EQ(plan_for("dp=4,tp=8", big, "[dp.tp,-]", "[-,-]"), "all-gather [4.tp,-]; all-gather [-,-]");
  EXPECT_EQ(plan_for("dp=4,tp=8", big, "[-,-]+dp+tp", "[dp,tp]"),
            "reduce-scatter [-,tp]+dp; reduce-scatter [dp,tp]");
  EXPECT_EQ(plan_for("dp=4,tp=8", {64}, "[-]+dp+tp", "[-]"), "all-reduce [-]");
  EXPECT_EQ(plan_for("tp=8", big, "[-,-]+tp", "[-,-]"), "all-reduce [-,-]");
}

TEST(Time, SendsEachElementToANodeOnce) {
  const Shape big = {8192, 8192};
  EXPECT_EQ(plan_for("dp=2,tp=8", big, "[dp,-]", "[-,-]"),
            "slice [dp.tp,-]; all-gather [2.tp,-]; all-gather [-,-]");
  EXPECT_EQ(plan_for("dp=2,tp=8", big, "[-,-]+dp", "[-,-]"),
            "slice [tp,-]+dp; all-reduce [tp,-]; all-gather [-,-]");
  EXPECT_EQ(outline(redistribute(layout("tp=8", big, "[tp,-]"), layout("r=8@8-15", big, "[-,-]"))),
            "permute [r,-]; all-gather [-,-]");
}

TEST(Time, KeepsTrafficInsideANodeThatHasTheData) {
  const Shape big = {8192, 8192};
  for (const char* mesh : {"dp=2,tp=8", "tp=8,dp=2@0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15"}) {
    const Redistribution plan = redistribute(layout(mesh, big, "[tp,-]"), layout(mesh, big, "[dp,-]"));
    ASSERT_GT(plan.collectives, 0);
    for (const Step& step : plan.steps) {
      EXPECT_EQ(Cluster::load("h100").reach(step.from.mesh(), step.axes).outermost, 0) << outline(plan);
    }
  }
}

TEST(Time, NeverOutgrowsTheEndsHoweverSmallTheTensor) {
  std::mt19937_64 random(4);
  for (int trial = 0; trial < 4000; ++trial) {
    const Problem problem = random_problem(random);
    const Redistribution plan = redistribute(problem.from, problem.to);
    ASSERT_EQ(plan.peak, std::max(problem.from.tile_size(), problem.to.tile_size()))
        << problem << ": " << outline(plan);
  }
}

TEST(Sizes, SixteenThousandDevicesAndTrillionsOfElements) {
  const char* mesh = "a=128,b=16,c=8";
  const Shape even = {int64_t{1} << 21, int64_t{1} << 21}, ragged = {1000003, 999983};
  const Redistribution plan =
      redistribute(layout(mesh, even, "[a.b,c]"), layout(mesh, even, "[c,b.a]"), kTraffic);
  EXPECT_EQ(plan.received, int64_t{1} << 28);
  EXPECT_EQ(plan.sent, plan.received);
  const TensorLayout from = layout(mesh, ragged, "[a,b.c]"), to = layout(mesh, ragged, "[c.b,a]");
  EXPECT_EQ(redistribute(from, to, kTraffic).received, to.tile_size());
}

TEST(Errors, NameTheCause) {
  const TensorLayout rows = layout("x=2,y=2", {4, 4}, "[x,-]");
  EXPECT_THAT(error_of([&] { redistribute(rows, layout("x=2", {15}, "[x]")); }),
              HasSubstr("[4,4] cannot be reshaped to [15]"));
  EXPECT_THAT(error_of([&] { redistribute(rows, rows.on(Mesh::parse("x=4@4-7")), {.element_bytes = 0}); }),
              HasSubstr("0 bytes"));
  const std::vector<TensorLayout> mixed = {rows, layout("x=2,y=2", {16}, "[x]")};
  EXPECT_THAT(error_of([&] { price_table(mixed, mixed); }), HasSubstr("one shape"));
  EXPECT_THAT(error_of([] { parse_step_kind("allgather"); }), HasSubstr("did you mean 'all-gather'?"));
}

}  // namespace
}  // namespace shardplan
