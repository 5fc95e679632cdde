#include <nlohmann/json.hpp>

#include "graphs.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

// The first output of each kernel.
std::vector<std::string> stored(const Plan& plan) {
  run_checked(plan);
  std::vector<std::string> names;
  for (const Node& node : plan.graph.nodes()) names.push_back(plan.graph[node.outputs[0]].name);
  return names;
}

std::string cast(const char* from, const char* to, const char* dtype) {
  return node("Cast", from, to, fmt::format(R"("attrs": {{"to": "{}"}})", dtype));
}

const std::string kChain = spec("a:8,1 b:6",
                                {node("Sub", "a b", "d"), node("Mul", "d ten", "m"), node("Abs", "m", "size"),
                                 node("ReduceSum", "size", "y", R"("attrs": {"axes": [1]})")},
                                R"("constants": {"ten": {"value": 10}})");

TEST(Fusion, AChainIsOneKernelUpToAPin) {
  EXPECT_THAT(stored(plan_spec(kChain, on("x=2"))), ElementsAre("y"));
  EXPECT_THAT(stored(plan_spec(kChain, on("x=2", {{"m", "[x,-]"}}))), ElementsAre("m", "y"));
}

TEST(Fusion, ReportsKeepEveryTensorAndOp) {
  PlanOptions options = on("x=2,z=3", {{"a", "[x,-]"}, {"b", "[z]"}, {"y", "[x,-]"}});
  options.search = Search::kPropagate;
  options.explain = {"m"};
  const Plan planned = parse_plan(serialize_plan(plan_spec(kChain, options)));
  EXPECT_EQ(nlohmann::json::parse(plan_json(planned, {}))["layouts"].dump(),
            R"({"a":"[x,-]","b":"[z]","d":"[x,z]","m":"[x,z]","size":"[x,z]","ten":"[]","y":"[x,-]"})");
  EXPECT_THAT(plan_text(planned, {}),
              ContainsRegex("d = Sub.a, b. +.x,-. .z. -> .x,z. +fused\n +m = Mul.d, ten. [^\n]*fused\n"
                            " +size = Abs.m. [^\n]*fused\n +y = ReduceSum.size. [^\n]* us"));
  EXPECT_THAT(planned.findings.explanations.at(0).subject, HasSubstr("m, within"));
}

TEST(Fusion, TheNarrowestTensorOfAChainIsStillTheOneThatMoves) {
  const Plan planned =
      plan_spec(spec("a:512,512", {node("Neg", "a", "n"), cast("n", "narrow", "bfloat16"),
                                   cast("narrow", "wide", "float32"), node("Abs", "wide", "y")}),
                on("x=2", {{"a", "[x,-]"}, {"y", "[-,-]"}}));
  EXPECT_THAT(stored(planned), ElementsAre("narrow", "y"));
  EXPECT_EQ(planned.forecast().received_bytes, 256 * 512 * 2);
}

TEST(Fusion, OneTensorMovesRatherThanTwo) {
  const Plan planned =
      plan_spec(spec("a:64,64 b:64,64 c:64,64", {node("Mul", "a b", "m"), node("Mul", "m c", "y")}),
                on("x=2", {{"a", "[x,-]"}, {"b", "[x,-]"}, {"c", "[-,x]"}, {"y", "[-,x]"}}));
  EXPECT_EQ(planned.forecast().collectives, 1);
}

TEST(Fusion, PendingSumsStillShareOneCollective) {
  const std::vector<std::vector<std::string>> chains = {
      {node("Add", "p q", "s"), node("Relu", "s", "y")},
      {node("Relu", "a", "r"), node("Add", "r p", "s"), node("Add", "s q", "y")},
      {node("Add", "p half", "s"), node("Add", "s q", "y")},
      {node("Mul", "p halves", "s"), node("Add", "s q", "y")},
      {node("Neg", "p", "n"), node("Mul", "n half", "s"), node("Sub", "s q", "y")}};
  for (const std::vector<std::string>& chain : chains) {
    const Plan planned =
        plan_spec(spec("a:64,2 p:64,2 q:64,2", chain,
                       R"("constants": {"half": {"value": 0.5}, "halves": {"value": [0.5, 0.25]}})"),
                  on("x=4", {{"p", "[-,-]+x"}, {"q", "[-,-]+x"}}));
    run_checked(planned);
    EXPECT_EQ(planned.forecast().collectives, 1) << chain[0];
  }
}

TEST(Fusion, AnErrorNamesTheOpThatDividedByZero) {
  const Plan planned =
      plan_spec(spec("a:int64:2", {node("Div", "a a", "d"), node("Neg", "d", "y")}), on("x=2"));
  EXPECT_THAT(error_of([&] { run_checked(planned, {{"a", integers({2}, {1, 0})}}); }), HasSubstr("(Div)"));
}

}  // namespace
}  // namespace shardplan
