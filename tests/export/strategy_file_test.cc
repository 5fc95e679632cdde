#include <fmt/format.h>
#include <fmt/ranges.h>

#include "random_layout.h"
#include "shardplan/export/strategy_pins.h"
#include "support.h"

namespace shardplan {
namespace {

using namespace std::string_view_literals;
using testing::HasSubstr;

std::string entry(std::string_view name, std::string_view matrix, std::string_view map,
                  std::string_view rest = "") {
  return fmt::format(R"("{}": {{"dev_matrix": [{}], "tensor_map": [{}]{}{}}})", name, matrix, map,
                     rest.empty() ? "" : ", ", rest);
}

StrategyFile file_of(const std::vector<std::string>& entries) {
  return StrategyFile(fmt::format(R"({{"parallel_layout_item": {{{}}}}})", fmt::join(entries, ", ")));
}

// The layout of a [24,8] parameter, or the error.
std::string read(std::string_view matrix, std::string_view map, std::string_view rest = "") {
  try {
    return to_string(file_of({entry("w", matrix, map, rest)}).layout("w", {24, 8}));
  } catch (const Error& error) {
    return error.what();
  }
}

std::string shared(int step, int size) {
  return fmt::format(R"("opt_weight_shard_step": {}, "opt_weight_shard_size": {})", step, size);
}

TEST(StrategyFile, UnusedAxesHoldCopies) {
  EXPECT_EQ(read("2,1,2,2", "3,1"), "[rank/4,rank/2%2]");
  EXPECT_EQ(read("4,2", "-1,0"), "[-,rank%2]");
  EXPECT_EQ(read("", "-1,-1"), "[-,-]");
}

TEST(StrategyFile, OptimizerShardingTakesTheNearestCopies) {
  EXPECT_EQ(read("4,2", "0,-1", shared(2, -1)), "[rank%2.rank/2,-]");
  EXPECT_EQ(read("4,2", "-1,0", shared(2, 2)), "[rank/2%2,rank%2]");
  EXPECT_EQ(read("2,2,2", "-1,1", shared(1, 4)), "[rank/4.rank%2,rank/2%2]");
  EXPECT_EQ(read("4,2", "-1,0", shared(0, -1)), "[-,rank%2]");
  EXPECT_EQ(read("4,2", "1,0", shared(1, -1)), "[rank/2,rank%2]");
  for (const int size : {3, 8})
    EXPECT_THAT(read("4,2", "-1,0", shared(2, size)), HasSubstr("'w': its 4 copies"));
}

TEST(StrategyFile, RowsSetByHandAreExactOrRefused) {
  EXPECT_EQ(read("4", "0,-1", R"("param_split_shape": [10, 10, 4, 0])"), "[rank:10,-]");
  EXPECT_EQ(file_of({entry("w", "2", "0,-1", R"("param_split_shape": [7, 3])")}).whole_shape("w", {3, 8}),
            (Shape{10, 8}));
  EXPECT_THAT(read("4", "0,-1", R"("param_split_shape": [4, 10, 4, 6])"),
              HasSubstr("'w': param_split_shape"));
  EXPECT_THAT(read("4", "0,-1", R"("param_split_shape": [7, 7, 7, 7])"), HasSubstr("add up to 24"));
  EXPECT_THAT(read("4", "0,-1", R"("param_split_shape": [12, 12])"), HasSubstr("4 slices"));
  EXPECT_EQ(read("4", "0,-1", R"("field": 3)"), "[3.rank,-]");
  EXPECT_THAT(read("2,2", "0,-1", R"("field": 3)"), HasSubstr("3 fields"));
}

TEST(StrategyFile, AShapeInTheFileMustBeTheParametersOrFiner) {
  EXPECT_EQ(read("2,2,2", "0,2,1", R"("tensor_shape": [2, 12, 8])"), "[rank%2.rank/4,rank/2%2]");
  EXPECT_THAT(read("2", "0,-1", R"("tensor_shape": [8, 24])"), HasSubstr("the shape [8,24], not [24,8]"));
}

TEST(StrategyFile, EachStageHasItsOwnRanks) {
  const StrategyFile file =
      file_of({entry("0-tied", "2", "0"), entry("1-middle", "2", "0"), entry("2-tied", "2", "0"),
               entry("0-odd", "2", "0"), entry("1-odd", "2", "-1")});
  EXPECT_EQ(file.devices(), 6);
  EXPECT_EQ(file.layout("middle", {4}), parse_layout("[x]", {4}, Mesh::parse("x=2@2,3")));
  EXPECT_EQ(file.layout("tied", {4}), parse_layout("[x]", {4}, Mesh::parse("s=2,x=2@0,1,4,5")));
  EXPECT_THAT(error_of([&] { file.layout("odd", {4}); }), HasSubstr("'odd': pipeline stages 0 and 1"));
  EXPECT_THAT(error_of([&] { strategy_pins(file, Graph()); }), HasSubstr("3 pipeline stages"));
  EXPECT_THAT(file_of({entry("0-a-b", "2", "0"), entry("c-1", "2", "0")}).names(),
              testing::ElementsAre("a-b", "c-1"));
  EXPECT_THAT(error_of([] { file_of({entry("1-w", "2", "0")}); }), HasSubstr("stage 1 but not all"));
  EXPECT_THAT(error_of([] {
                StrategyFile(R"({"parallel_strategy_item": {"op": {"stage": 2}}, "parallel_layout_item": {)" +
                             entry("w", "2", "0") + "}}");
              }),
              HasSubstr("stage 2 but not all"));
}

TEST(StrategyFile, NamesWhatIsWrong) {
  EXPECT_THAT(read("5", "0,-1"), HasSubstr("'w': 24 does not divide into 5"));
  EXPECT_THAT(read("2", "0,0"), HasSubstr("axis 0 twice"));
  EXPECT_THAT(read("2", "1,-1"), HasSubstr("names axis 1"));
  EXPECT_THAT(read("2", "0"), HasSubstr("its shape is [24,8]"));
  EXPECT_THAT(read("0", "0,-1"), HasSubstr("'w'"));
  EXPECT_THAT(read("2.5", "0,-1"), HasSubstr("whole numbers"));
  EXPECT_THAT(error_of([] {
                file_of({entry("a", "2", "0"), entry("b", "4", "0")});
              }),
              HasSubstr("'a' is on 2 devices"));
  EXPECT_THAT(error_of([] { file_of({}); }), HasSubstr("no layouts"));
  EXPECT_FALSE(is_strategy_file(R"({"mesh": "x=2", "layouts": {"w": "[x]"}})"));
}

TEST(StrategyFile, ReadsVersionOneAndSurvivesDamage) {
  // "w" on the matrix [2,4] with the map [0,1], and no fields for optimizer sharding.
  constexpr auto kBytes =
      "\x08\x01\x1a\x17\x0a\x01w\x12\x12\x0a\x04\x08\x02\x08\x04\x12\x04\x08\x00\x08\x01"
      "\x1a\x00\x22\x00\x28\x00"sv;
  EXPECT_EQ(to_string(StrategyFile(kBytes).layout("w", {8, 8})), "[rank%4,rank/4]");
  for (size_t size = 0; size < kBytes.size(); ++size) {
    EXPECT_THROW(StrategyFile(kBytes.substr(0, size)), Error);
    for (int value = 0; value < 256; value += 3) {
      std::string bytes(kBytes);
      bytes[size] = static_cast<char>(value);
      EXPECT_NO_THROW(error_of([&] { StrategyFile(bytes).layout("w", {8, 8}); }));
    }
  }
}

}  // namespace
}  // namespace shardplan
