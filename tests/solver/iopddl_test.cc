#include "shardplan/solver/iopddl.h"

#include <unistd.h>

#include <fstream>

#include "common/read_file.h"
#include "solve_command.h"
#include "solver/problems.h"
#include "support.h"

namespace shardplan::solver {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;

const std::string kInstance = R"({"problem": {
  "name": "three \"nodes\"", "notes": {"ignored": [1.5e3, true, null, [], {}]},
  "nodes": {"intervals": [[0, 2], [1, 3], [3, 3]], "costs": [[6, 1], [4, 1], [7, 9]],
            "usages": [[1, 6], [1, 6], [9, 9]]},
  "edges": {"nodes": [[0, 1], [1, 2], [0, 2]], "costs": [[0, 2, 2, 0], [0, 1000000000000000000, 1, 0], [0, 2, 2, 0]]},
  "usage_limit": 7
}})";

std::string edited(const std::string& from, const std::string& to) {
  return std::string(kInstance).replace(kInstance.find(from), from.size(), to);
}

class Iopddl : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }

  Problem read(const std::string& text) {
    std::filesystem::remove(path);  // Overwriting waits for the disk.
    std::ofstream(path, std::ios::binary) << text;
    return read_iopddl(path);
  }
  std::string refusal(const std::string& text) {
    return error_of([&] { read(text); });
  }
  void write_gzipped(const std::string& text) {
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, text.data(), text.size());
    gzclose(file);
  }

  const std::filesystem::path path = testing::TempDir() + "iopddl_test_" + std::to_string(getpid());
};

TEST_F(Iopddl, ReadsAnInstanceAndSharesEqualTables) {
  const Problem problem = read(kInstance);
  EXPECT_THAT(problem.costs, ElementsAre(ElementsAre(6, 1), ElementsAre(4, 1), ElementsAre(7, 9)));
  EXPECT_THAT(problem.tables, ElementsAre(ElementsAre(0, 2, 2, 0), ElementsAre(0, kForbidden, 1, 0)));
  EXPECT_THAT(problem.edges.back(), FieldsAre(0, 2, 0));
  EXPECT_THAT(problem.holds[1], FieldsAre(1, 1, 3, ElementsAre(1, 6)));
  EXPECT_EQ(problem.memory_limit, 7);
}

TEST_F(Iopddl, TakesAMissingOrNullLimitAsNone) {
  EXPECT_EQ(read(edited("\"usage_limit\"", "\"other\"")).memory_limit, std::nullopt);
  EXPECT_EQ(read(edited(": 7", ": null")).memory_limit, std::nullopt);
}

TEST_F(Iopddl, ReadsTheSameWhereverItsWindowEnds) {
  const Problem expected = read(kInstance);
  for (size_t cut = 0; cut < kInstance.size(); ++cut) {
    const Problem problem = read("\xEF\xBB\xBF\r\n" + std::string((1 << 16) - 5 - cut, ' ') + kInstance);
    ASSERT_EQ(problem.tables, expected.tables) << cut;
    ASSERT_EQ(problem.costs, expected.costs) << cut;
  }
  EXPECT_THAT(refusal(std::string(70000, '\n') + std::string(70000, ' ') + "x"),
              HasSubstr("line 70001, column 70001"));
}

TEST_F(Iopddl, NamesWhatIsWrong) {
  EXPECT_EQ(
      refusal(edited("[4, 1]", "[4.5, 1]")),
      path.string() +
          ": problem: nodes: costs: line 3, column 71: expected a 64-bit integer, found '4.5, 1], [7, 9]],'");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "expected an object, found the end of the file"},
      {"{}", "\"problem\" is missing"},
      {kInstance + "]", "expected the end of the file"},
      {edited("\"usages\"", "\"usage\""), "nodes: \"usages\" is missing"},
      {edited("\"usages\"", "\"costs\""), "\"costs\" is given twice"},
      {edited(": 7", ": 99999999999999999999"), "expected a 64-bit integer"},
      {edited("[3, 3]", "[3]"), "intervals: entry 2 has 1 numbers, not 2"},
      {edited(", [3, 3]", ""), "3 costs, 3 usages and 2 intervals"},
      {edited("[1, 2], ", ""), "2 pairs of nodes but 3 lists of costs"},
      {edited("[1, 2]", "[1, 4294967298]"), "edge 1 names node 4294967298"},
      {edited("2, 2, 0]", "2, 2]"), "edge 0 has 3 costs"},
      {edited("true", std::string(1000, '[')), "expected less nesting"}};
  for (const auto& [text, cause] : cases) EXPECT_THAT(refusal(text), HasSubstr(cause));
}

TEST_F(Iopddl, RefusesEveryTruncation) {
  for (size_t size = 0; size < kInstance.size(); ++size) {
    EXPECT_THAT(refusal(kInstance.substr(0, size)), HasSubstr("expected")) << size;
  }
}

TEST_F(Iopddl, UnpacksGzipAndNamesFilesThatCannotBeRead) {
  const auto cause = [](const std::filesystem::path& file) { return error_of([&] { read_file(file); }); };
  EXPECT_EQ(cause(path), "cannot read " + path.string() + ": No such file or directory");
  EXPECT_THAT(cause(path.parent_path()), HasSubstr("it is a folder"));
  write_gzipped(kInstance);
  EXPECT_EQ(read_file(path), kInstance);
  EXPECT_EQ(read_iopddl(path).memory_limit, 7);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 8);
  EXPECT_THAT(cause(path), HasSubstr("truncated"));
  std::ofstream(path, std::ios::app) << "checksum";
  EXPECT_THAT(cause(path), HasSubstr("corrupt"));
}

class SolveCommand : public Iopddl {
 protected:
  // The exit status, standard output and standard error.
  std::tuple<int, std::string, std::string> run(const std::string& text, bool json) {
    read(text);
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    const int status = cli::solve_command({.instance = path, .json = json});
    return {status, testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
  }
};

TEST_F(SolveCommand, EndsWithTheContestsAnswer) {
  EXPECT_THAT(run(kInstance, false),
              FieldsAre(0, "cost 16, lower bound 16 (optimal)\npeak memory 7 at time 1\n[1, 0, 0]\n", ""));
  EXPECT_THAT(run(kInstance, true), FieldsAre(0,
                                              AllOf(HasSubstr(R"("cost": 16, "lower_bound": 16, "gap": 0,)"),
                                                    testing::EndsWith("\"choice\": [1, 0, 0]}\n")),
                                              ""));
}

TEST_F(SolveCommand, SaysWhatWouldFitWhenNothingDoes) {
  const std::string advice =
      "proven: nothing fits the memory limit of 1; least peak memory found 2 at time 1\n";
  EXPECT_THAT(run(edited(": 7", ": 1"), false), FieldsAre(1, "[]\n", advice));
  EXPECT_THAT(run(edited(": 7", ": 1"), true),
              FieldsAre(1, HasSubstr(R"("proven_infeasible": true, "cost": null)"), advice));
}

TEST_F(SolveCommand, RefusesSenselessLimits) {
  EXPECT_THAT(error_of([] { cli::solve_command({.time_limit = 0}); }), HasSubstr("time limit"));
  EXPECT_THAT(error_of([] { cli::solve_command({.threads = -1}); }), HasSubstr("threads"));
}

TEST(Contest, ProvesThePublishedOptima) {
  SKIP_WITHOUT_DATA();
  for (const auto& [name, optimum] : {std::pair('B', 532843), {'G', 217039}, {'V', 1617084}}) {
    const Problem problem =
        read_iopddl(data_folder() / fmt::format("iopddl/asplos-2025-iopddl-{}.json.gz", name));
    const Solution solution = solve(problem);
    EXPECT_TRUE(solution.fits);
    EXPECT_EQ(outcome_of(problem, solution.choice).cost, optimum) << name;
    EXPECT_EQ(solution.lower_bound, optimum) << name;
  }
}

}  // namespace
}  // namespace shardplan::solver
