// A plan that is made for a target exports to it, and DTensor's placements say what they should.
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "graphs.h"
#include "shardplan/export/export.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

using Json = nlohmann::json;
using testing::AllOf;
using testing::Contains;
using testing::HasSubstr;
using testing::Not;

constexpr std::array kFrameworks = {Target::kMindSpore, Target::kDTensor, Target::kJax};

// A vocabulary that divides by nothing, a fused product with a bias, and tokens that are flattened.
std::string model() {
  return spec(
      "ids:int64:6,4",
      {node("Gather", "table ids", "x"), node("Reshape", "x", "rows", R"("attrs": {"shape": [24, 8]})"),
       node("Gemm", "rows fused bias", "both"),
       node("Split", "both", "a b", R"("attrs": {"axis": 1, "num_outputs": 2})"), node("Mul", "a b", "gated"),
       node("Transpose", "head", "turned"), node("MatMul", "gated turned", "y")},
      R"("parameters": {"table": {"shape": [13, 8], "dtype": "float32"},
                                "fused": {"shape": [8, 24], "dtype": "float32"},
                                "bias": {"shape": [24], "dtype": "float32"},
                                "head": {"shape": [13, 12], "dtype": "float32"}})");
}

PlanOptions made_for(Target target, PlanOptions options) {
  options.target = target;
  return options;
}

PlanOptions training(PlanOptions options, std::optional<Recipe> recipe = std::nullopt) {
  options.training = {.step = {.loss = Loss::kMse}, .recipe = recipe};
  return options;
}

int inexpressible_operands(const Plan& planned, Target target) {
  int count = 0;
  for (const Instruction& instruction : planned.program.instructions) {
    if (instruction.compute() == nullptr) continue;
    for (const auto* buffers : {&instruction.inputs, &instruction.outputs}) {
      for (const BufferId id : *buffers)
        count += why_inexpressible(planned.program.buffers[id].layout.merged(), target) ? 1 : 0;
    }
  }
  return count;
}

void expect_exports(Target target, const PlanOptions& options) {
  const Plan planned = plan_spec(model(), made_for(target, options));
  SCOPED_TRACE(fmt::format("{}, {} {} on {}", name_of(target), name_of(options.search), options.seed,
                           to_string(planned.program.mesh)));
  EXPECT_EQ(inexpressible_operands(planned, target), 0);
  for (const Cost& cost : planned.forecast().costs) EXPECT_NE(cost.collective, StepKind::kExchange);
  EXPECT_FALSE(export_plan(planned, target).bytes.empty());
  if (!options.training) run_checked(planned);
}

TEST(For, RandomPlansExport) {
  for (const Target target : kFrameworks) {
    int without = 0;
    for (uint64_t seed = 0; seed < 6; ++seed) {
      for (const char* mesh : {"x=2,y=4", "x=6", "x=3,y=2"})
        expect_exports(target, at_random(on(mesh), seed));
      expect_exports(target, training(at_random({.devices = 4}, seed)));
      without += inexpressible_operands(plan_spec(model(), at_random(on("x=2,y=4"), seed)), target);
    }
    EXPECT_GT(without, 0);
  }
}

TEST(For, EverySearchAndRecipeExports) {
  for (const Target target : kFrameworks) {
    for (const Search search : {Search::kAuto, Search::kPropagate, Search::kDataParallel}) {
      expect_exports(target, {.devices = 4, .search = search});
      expect_exports(target,
                     {.mesh = Mesh::parse("x=2,y=4"), .pins = {{"fused", "[-,y]"}}, .search = search});
    }
    for (const Recipe recipe : {Recipe::kDdp, Recipe::kFsdp, Recipe::kTp, Recipe::kTpSp, Recipe::kFsdpTp})
      expect_exports(target, training(on("dp=2,tp=2"), recipe));
    PlanOptions accumulating = training({.devices = 4});
    accumulating.training->step.microbatches = 2;
    expect_exports(target, accumulating);
  }
}

TEST(For, APinThatTheTargetCannotExpressIsNamed) {
  const auto error = [](Target target, const PlanOptions& options) {
    return error_of([&] { plan_spec(model(), made_for(target, options)); });
  };
  EXPECT_THAT(error(Target::kJax, on("x=2", {{"table", "[x,-]"}})),
              AllOf(HasSubstr("'table'"), HasSubstr("jax"), HasSubstr("unevenly")));
  EXPECT_THAT(error(Target::kMindSpore, training(on("x=2", {{"fused:use", "[-,2.x]"}}), Recipe::kTp)),
              AllOf(HasSubstr("'fused:use'"), HasSubstr("several ranges")));
  EXPECT_THAT(error(Target::kDTensor, training(on("x=2,y=2", {{"table:state", "[x.y,-]"}}))),
              AllOf(HasSubstr("'table:state'"), HasSubstr("torch.chunk")));
  EXPECT_THAT(error(Target::kJax, {.devices = 4, .pins = {{"table", "[rank,-]"}}}), HasSubstr("'table'"));
  EXPECT_THAT(error(Target::kMindSpore, on("x=2@1,0")), HasSubstr("rank list"));
  const std::string strategy = spec("a:5,4", {node("Relu", "a", "y", R"("strategy": ["[x,-]"])")});
  EXPECT_THAT(error_of([&] { plan_spec(strategy, made_for(Target::kJax, on("x=2"))); }), HasSubstr("'a'"));
}

TEST(For, TheMeshIsOneOnWhichThePinsCanBeExpressed) {
  const PlanOptions options = made_for(Target::kDTensor, {.devices = 4, .pins = {{"table", "[rank,-]"}}});
  for (const PlanOptions& each : {options, training(options), at_random(options, 1), at_random(options, 2)})
    EXPECT_EQ(plan_spec(model(), each).program.mesh.axes().size(), 1);
}

TEST(For, DTensorKeepsGradientsAndStateAsTheParameterIsStored) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    PlanOptions options = training(at_random(on("x=2,y=2"), seed));
    options.training->step.microbatches = 1 + static_cast<int64_t>(seed % 2);
    const auto left_out = [&](const PlanOptions& each) {
      return export_plan(plan_spec(model(), each), Target::kDTensor).not_carried;
    };
    EXPECT_THAT(left_out(made_for(Target::kDTensor, options)),
                Not(Contains(HasSubstr("as the parameter is stored"))));
  }
}

TEST(For, ThePlanSaysWhatItWasMadeFor) {
  const auto saved = [](const PlanOptions& options) {
    return parse_plan(serialize_plan(plan_spec(model(), options))).findings.target;
  };
  EXPECT_EQ(saved(made_for(Target::kJax, on("x=2"))), "jax");
  EXPECT_EQ(saved({.devices = 2, .portable = true}), "portable");
  EXPECT_EQ(saved(on("x=2")), "");
}

Json exported(const std::string& json, const PlanOptions& options) {
  return Json::parse(export_plan(plan_spec(json, options), Target::kDTensor).bytes);
}

// "S0 R" or "S0/2 S0", where 2 is a split factor.
std::string brief(const Json& entry) {
  std::vector<std::string> words;
  for (const Json& placement : entry["placements"]) {
    words.push_back(placement.contains("dim") ? "S" + placement["dim"].dump()
                                              : placement.value("reduce_op", "R"));
    if (placement.contains("split_factor")) words.back() += "/" + placement["split_factor"].dump();
  }
  return fmt::format("{}", fmt::join(words, " "));
}

TEST(DTensor, Placements) {
  const auto placed = [](const char* mesh, const char* shape, const char* layout) {
    return brief(exported(spec(fmt::format("a:{}", shape), {node("Neg", "a", "y")}),
                          on(mesh, {{"[ay]", layout}}))["inputs"]["a"]);
  };
  EXPECT_EQ(placed("dp=2,tp=4", "16", "[dp.tp]"), "S0 S0");
  EXPECT_EQ(placed("dp=2,tp=4", "16", "[tp.dp]"), "S0/4 S0");
  EXPECT_EQ(placed("dp=2,tp=4", "10", "[dp:5.tp]"), "S0 S0");
  EXPECT_EQ(placed("dp=2,tp=4", "5,24", "[dp,3.tp]"), "S0 S1/3");
  EXPECT_EQ(placed("tp=8", "4", "[tp/2]"), "S0 R");
  EXPECT_EQ(placed("dp=2,pp=1,tp=4", "4", "[-]+max(tp)"), "R R max");
  EXPECT_THAT(error_of([&] { placed("dp=2,tp=4", "10", "[dp.tp]"); }),
              AllOf(HasSubstr("'a'"), HasSubstr("torch.chunk")));
  EXPECT_THAT(error_of([&] { placed("tp=8", "1600", "[tp:256]"); }), HasSubstr("torch.chunk"));
  EXPECT_THAT(error_of([&] { placed("dp=2,tp=4", "24", "[3.tp.dp]"); }), HasSubstr("_StridedShard"));
  EXPECT_THAT(error_of([&] { placed("x=3,y=2", "2", "[rank/3]"); }), HasSubstr("across the axes"));
}

TEST(DTensor, AnUnevenSplitKeepsItsMeshWhenAnotherNeedsAFinerOne) {
  const Json json = exported(model(), on("tp=4", {{"table", "[tp,-]"}, {"bias", "[tp/2]"}}));
  const auto mesh_of = [&](const char* name) {
    return json["meshes"][json["parameters"][name]["stored"]["mesh"].get<size_t>()]["shape"];
  };
  EXPECT_EQ(mesh_of("table"), Json({4}));
  EXPECT_EQ(mesh_of("bias"), Json({2, 2}));
}

TEST(DTensor, ModulesHaveTheLayoutsOfTheirOwnOperands) {
  const Json json = exported(model(), training(on("dp=2,tp=2", {{"ids", "[dp,-]"},
                                                                {"gated", "[dp,tp]"},
                                                                {"head", "[-,tp.dp]"},
                                                                {"head:use", "[-,tp]"},
                                                                {"y", "[dp.tp,-]"},
                                                                {"bias", "[-]"},
                                                                {"bias:state", "[dp]"}}),
                                               Recipe::kFsdpTp));
  EXPECT_EQ(brief(json["parameters"]["head"]["stored"]), "S1/2 S1");
  EXPECT_EQ(brief(json["parameters"]["head"]["compute"]), "R S1");
  ASSERT_EQ(json["modules"].size(), 3);
  EXPECT_EQ(json["modules"][0]["kind"], "lookup");
  const Json& head = json["modules"][2];
  EXPECT_EQ(head["weight"], "head");
  EXPECT_EQ(brief(head["input"]), "S0 S1");
  EXPECT_EQ(brief(head["output"]), "S0 S0");
  EXPECT_THAT(json["not_carried"].get<std::vector<std::string>>(),
              Contains(AllOf(HasSubstr("optimizer state"), HasSubstr("'bias'"))));
}

}  // namespace
}  // namespace shardplan
