// `shardplan redistribute`, from its flags to its output.
#include <fstream>
#include <sstream>

#include "common/json.h"
#include "redistribute/run.h"
#include "support.h"

namespace shardplan::cli {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

std::string output_of(const RedistributeArguments& arguments) {
  std::ostringstream out;
  run_redistribute(arguments, out);
  return out.str();
}

std::vector<Json> lines_of(const std::string& text) {
  std::vector<Json> lines;
  std::istringstream in(text);
  for (std::string line; std::getline(in, line);) lines.push_back(Json::parse(line));
  return lines;
}

std::string solve_file(const std::string& text) {
  const std::string path = testing::TempDir() + testing::UnitTest::GetInstance()->current_test_info()->name();
  std::ofstream(path) << text;
  std::string output;
  const std::string error = error_of([&] { output = output_of({.problems = path, .verify = true}); });
  std::filesystem::remove(path);
  return output.empty() ? error : output;
}

TEST(Command, ShowsEachStepTheTotalsAndWhatItAssumed) {
  EXPECT_THAT(
      output_of({.shape = "64,64",
                 .mesh = "x=4,y=2",
                 .from = "[x,-]",
                 .to = "[-,y]",
                 .dtype = "bfloat16",
                 .rank = "3",
                 .verify = true}),
      AllOf(ContainsRegex(R"(2  all-gather  4 along x  \[-,y\] +1,536 +3.00 KiB +[0-9.]+ us)"),
            HasSubstr("holds 2,048 elements (4.00 KiB)"), HasSubstr("Verified"), HasSubstr("group 1,3,5,7"),
            HasSubstr("receive from 5: output offset 1024 shape [512]"), HasSubstr("on h100. Assumed:")));
}

TEST(Command, TakesMindSporesFormWithoutAMesh) {
  const std::string to = R"({"device_matrix": [4,2], "tensor_map": [-1,1]})";
  const Json json = Json::parse(output_of({.shape = "[8, 8]",
                                           .from = R"({"device_matrix": [4,2], "tensor_map": [1,-1]})",
                                           .to = to,
                                           .notation = "mindspore",
                                           .rank = "2",
                                           .json = true}));
  EXPECT_EQ(json["received"], 12);
  EXPECT_EQ(json["sent"], 12);
  EXPECT_EQ(json["peak"], 16);
  EXPECT_EQ(json["collectives"], 1);
  EXPECT_EQ(json["steps"][0]["kind"], "all-to-all");
  EXPECT_EQ(json["steps"][0]["group"], 4);
  EXPECT_EQ(json["steps"][0]["layout"], to);
  EXPECT_EQ(json["steps"][0]["rank"]["group"], Json({0, 2, 4, 6}));
}

TEST(Command, NamesTheFaultyFlag) {
  const auto error_with = [](const auto& change) {
    RedistributeArguments arguments = {.shape = "8", .mesh = "x=2", .from = "[x]", .to = "[-]"};
    change(arguments);
    return error_of([&] { output_of(arguments); });
  };
  EXPECT_THAT(error_with([](auto& a) { a.shape = "8x8"; }), HasSubstr("--shape '8x8'"));
  EXPECT_THAT(error_with([](auto& a) { a.to.reset(); }), HasSubstr("--to is required"));
  EXPECT_THAT(error_with([](auto& a) { a.to = "[y]"; }), HasSubstr("--to: layout '[y]': unknown mesh axis"));
  EXPECT_THAT(error_with([](auto& a) { a.mesh.reset(); }), HasSubstr("needs a mesh"));
  EXPECT_THAT(error_with([](auto& a) { a.to_shape = "9"; }), HasSubstr("[8] cannot be reshaped to [9]"));
  EXPECT_THAT(error_with([](auto& a) { a.rank = "2"; }), HasSubstr("rank 2 is not in x=2"));
  EXPECT_THAT(error_with([](auto& a) { a.objective = "trafic"; }), HasSubstr("did you mean 'traffic'?"));
  EXPECT_THAT(error_with([](auto& a) { a.target = "jax"; }), HasSubstr("'portable'"));
}

const std::string kProblem =
    R"({"id":"p","shape":[24,8],"src":{"mesh":[["a",2],["b",4]],"dims":[[],["b"]],"partial":["a"]},)"
    R"("dst":{"mesh":[["a",2],["b",4]],"dims":[["a"],["b"]]}})";

TEST(Command, ReadsProblemsAsWindowsSavesThem) {
  const std::vector<Json> lines = lines_of(solve_file("\xEF\xBB\xBF" + kProblem + "\r\n\r\n" + kProblem));
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[1]["id"], "p");
  EXPECT_EQ(lines[1]["received"], 24);
}

TEST(Command, NamesTheLineOfAFaultyProblem) {
  std::string misspelt = kProblem;
  misspelt.replace(misspelt.find("partial"), 7, "partal");
  EXPECT_THAT(solve_file(kProblem + "\n" + misspelt), HasSubstr("line 2: src: unknown key 'partal'"));
  EXPECT_THAT(solve_file(kProblem.substr(0, 40)), HasSubstr("line 1: it is not valid JSON"));
  EXPECT_THAT(solve_file("\n"), HasSubstr("holds no problems"));
}

// The recorded suite, with its floors and the peers' results.
class Suite : public testing::Test {
 protected:
  void SetUp() override { SKIP_WITHOUT_DATA(); }

  static std::filesystem::path file(const std::string& name) {
    return data_folder() / "redistribution" / (name + ".jsonl");
  }
  static std::vector<Json> recorded(const std::string& name) {
    std::ostringstream text;
    text << std::ifstream(file(name)).rdbuf();
    return lines_of(text.str());
  }
  static bool is_among(const Json& result, std::initializer_list<std::string_view> families) {
    return std::ranges::any_of(
        families, [&](auto family) { return result["id"].get<std::string>().starts_with(family); });
  }
  // The geometric mean of `received` over the floor.
  static double ratio(const std::vector<Json>& results, std::initializer_list<std::string_view> families) {
    const std::vector<Json> floors = recorded("floor");
    double sum = 0, count = 0;
    for (size_t i = 0; i < floors.size(); ++i) {
      if (!is_among(floors[i], families) || floors[i]["received"] == 0) continue;
      sum += std::log(results.at(i)["received"].get<double>() / floors[i]["received"].get<double>());
      ++count;
    }
    return std::exp(sum / count);
  }
};

TEST_F(Suite, TrafficIsAtTheFloor) {
  const auto results = lines_of(output_of({.problems = file("problems"), .objective = "traffic"})),
             floors = recorded("floor");
  ASSERT_EQ(results.size(), 400);
  for (size_t i = 0; i < results.size(); ++i) {
    EXPECT_EQ(results[i]["peak"], floors[i]["peak"]) << results[i];
    EXPECT_TRUE(results[i]["received"] == floors[i]["received"] || is_among(floors[i], {"partial"}))
        << results[i];
  }
  EXPECT_LE(ratio(results, {"partial"}), 1.05);
}

TEST_F(Suite, PortablePlansBeatThePeers) {
  const auto results =
      lines_of(output_of({.problems = file("problems"), .objective = "traffic", .target = "portable"}));
  EXPECT_LE(ratio(results, {"simple", "stacked", "cross_mesh", "partial", "large"}), 1.12);
  EXPECT_LE(ratio(results, {"coprime", "reshape", "uneven"}), 1.20);
  EXPECT_LT(ratio(results, {"uneven"}),
            std::min(ratio(recorded("xla"), {"uneven"}), ratio(recorded("dtensor"), {"uneven"})));
  for (const char* peer : {"mindspore", "xla", "dtensor"}) {
    const std::vector<Json> theirs = recorded(peer);
    for (size_t i = 0; i < theirs.size(); ++i) {
      if (theirs[i]["status"] != "ok" || is_among(theirs[i], {"uneven"})) continue;
      EXPECT_LE(results.at(i)["received"], theirs[i]["received"]) << peer << ": " << results[i];
    }
  }
}

}  // namespace
}  // namespace shardplan::cli
