// MindSpore's strategies must put the same slices on the same ranks as they do there.
#include "graphs.h"

namespace shardplan {
namespace {

using testing::AllOf;
using testing::HasSubstr;

struct Maps {
  Arrangement matrix;
  std::vector<TensorMap> inputs;
  TensorMap output;
};

// The mesh must not matter, nor the search.
void expect_maps(const std::string& json, int64_t devices, const Maps& maps) {
  for (const PlanOptions& options :
       {PlanOptions{.devices = devices}, at_random(on(fmt::format("a=2,b={}", devices / 2)), 3)}) {
    const Plan planned = plan_spec(json, options);
    run_checked(planned);
    const auto expected = [&](const TensorMap& map, const TensorLayout& like) {
      return TensorLayout(maps.matrix, map, Arrangement(like.shape()));
    };
    const Sharding& first =
        std::ranges::find_if(planned.program.instructions, &Instruction::compute)->compute()->sharding;
    for (size_t i = 0; i < maps.inputs.size(); ++i)
      EXPECT_EQ(first.inputs[i], expected(maps.inputs[i], first.inputs[i]));
    EXPECT_EQ(home(planned, "y"), expected(maps.output, home(planned, "y")));
  }
}

TEST(Strategy, MatMulOrdersItsMatrixAsRowsInnerColumns) {
  expect_maps(spec("a:8,8 b:8,8", {node("MatMul", "a b", "y", R"("strategy": [[2,1],[1,4]])")}), 8,
              {{2, 1, 4}, {{2, 1}, {1, 0}}, {2, 0}});
  expect_maps(
      spec("a:8,8 b:8,8", {node("Gemm", "a b", "y", R"("attrs": {"transB": 1}, "strategy": [[2,1],[4,1]])")}),
      8, {{2, 1, 4}, {{2, 1}, {0, 1}}, {2, 0}});
  expect_maps(spec("a:2,4,4 b:2,4,4", {node("MatMul", "a b", "y", R"("strategy": [[2,2,1],[2,1,2]])")}), 8,
              {{2, 2, 1, 2}, {{3, 2, 1}, {3, 1, 0}}, {3, 2, 0}});
}

TEST(Strategy, ASplitSumEndsInAnAllReduceUnlessTheOutStrategyScattersIt) {
  const std::string strategy = R"("strategy": [[2,2],[2,2]])";
  expect_maps(spec("a:8,8 b:8,8", {node("MatMul", "a b", "y", strategy)}), 8,
              {{2, 2, 2}, {{2, 1}, {1, 0}}, {2, 0}});
  expect_maps(spec("a:8,8 b:8,8", {node("MatMul", "a b", "y", strategy + R"(, "out_strategy": [[2,2]])")}), 8,
              {{2, 2, 2}, {}, {2, 0}});
  expect_maps(spec("a:8,8 b:8,8", {node("MatMul", "a b", "y", strategy + R"(, "out_strategy": [[4,2]])")}), 8,
              {{4, 2}, {}, {1, 0}});
  expect_maps(spec("a:8,8 b:8,8 c:8",
                   {node("Gemm", "a b c", "y", R"("strategy": [[2,2],[2,2],[2]], "out_strategy": [[4,2]])")}),
              8, {{4, 2}, {}, {1, 0}});
}

TEST(Strategy, BroadcastOperandsShareOneMatrix) {
  expect_maps(spec("a:4,1 b:1,8", {node("Add", "a b", "y", R"("strategy": [[2,1],[1,4]])")}), 8,
              {{2, 4}, {{1, -1}, {-1, 0}}, {1, 0}});
}

TEST(Strategy, SpareDevicesGoOnTheRight) {
  expect_maps(spec("a:4,4", {node("Relu", "a", "y", R"("strategy": [[2,1]])")}), 8,
              {{2, 1, 4}, {{2, 1}}, {2, 1}});
  expect_maps(spec("a:6,4", {node("Softmax", "a", "y", R"("strategy": [[3,1]])")}), 6,
              {{3, 2}, {{1, -1}}, {1, -1}});
}

TEST(Strategy, TileSlicesItsRepeats) {
  expect_maps(spec("a:3,8", {node("Tile", "a", "y", R"("attrs": {"repeats": [4,1]}, "strategy": [[2,4]])")}),
              8, {{2, 4}, {{-1, 0}}, {1, 0}});
}

TEST(Strategy, GatherListsTheTableFirstAndKeepsSpareDevicesLeftOfAPartlySplitOne) {
  const auto gather = [](const std::string& rest) {
    return spec("t:8,8 i:int64:8,4", {node("Gather", "t i", "y", rest)});
  };
  expect_maps(gather(R"("attrs": {"axis": 1}, "strategy": [[2,1],[1,4]])"), 8,
              {{2, 1, 1, 4}, {{3, 2}, {1, 0}}, {3, 1, 0}});
  expect_maps(gather(R"("strategy": [[8,1],[1,1]], "out_strategy": [[8,1,1]])"), 8,
              {{8, 1}, {{1, 0}, {-1, -1}}, {1, -1, 0}});
  expect_maps(gather(R"("strategy": [[4,1],[1,1]], "out_strategy": [[4,1,1]])"), 8,
              {{2, 4}, {{0, -1}, {-1, -1}}, {0, -1, -1}});
  expect_maps(gather(R"("strategy": [[4,1],[2,1]], "out_strategy": [[2,1,1]])"), 8,
              {{2, 4}, {{0, -1}, {1, -1}}, {1, -1, -1}});
}

TEST(Strategy, ArgMinMergesItsSplitAxis) {
  expect_maps(
      spec("a:4,8", {node("ArgMinWithValue", "a", "y v", R"("attrs": {"axis": 1}, "strategy": [[2,4]])")}), 8,
      {{2, 4}, {{1, 0}}, {1}});
}

TEST(Strategy, OneTensorMayBeReadInTwoLayouts) {
  const Plan planned =
      plan_spec(spec("a:8,8", {node("MatMul", "a a", "y", R"("strategy": [[2,1],[1,4]])")}), on("x=2,y=4"));
  run_checked(planned);
  EXPECT_EQ(to_string(home(planned, "y")), "[x,y]");
}

TEST(Strategy, AnOperandPassesThroughALayoutThatItsOpCannotUse) {
  const Plan planned =
      plan_spec(spec("a:8", {node("Sort", "a", "v i", R"("strategy": ["[x]"])")}), on("x=4"));
  run_checked(planned);
  EXPECT_EQ(to_string(home(planned, "a")), "[x]");
}

TEST(Strategy, ErrorsNameTheNodeAndTheCause) {
  const auto error = [](const std::string& strategy) {
    return error_of([&] {
      plan_spec(spec("a:8,8 b:8,8", {node("MatMul", "a b", "y", "\"strategy\": " + strategy)}), on("x=8"));
    });
  };
  EXPECT_THAT(error("[[1,2],[4,1]]"),
              AllOf(HasSubstr("node 'y'"), HasSubstr("[1,2] for 'a' and [4,1] for 'b' conflict")));
  EXPECT_THAT(error("[[3,1],[1,1]]"),
              AllOf(HasSubstr("node 'y'"), HasSubstr("3 slices, which do not divide among 8")));
  EXPECT_THAT(error("[[2,1]]"), HasSubstr("1 entries for 2 inputs"));
  EXPECT_THAT(error("[[2],[1,1]]"), HasSubstr("for each dimension of 'a'"));
}

}  // namespace
}  // namespace shardplan
