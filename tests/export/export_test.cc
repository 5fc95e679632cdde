#include "shardplan/export/export.h"

#include "cli/fixture.h"
#include "graphs.h"
#include "shardplan/export/mindspore.h"

namespace shardplan {
namespace {

using testing::Contains;
using testing::Not;

constexpr const char* kMlp = R"({
  "inputs": {"x": {"shape": [48, 24]}},
  "parameters": {"up": {"shape": [24, 96]}, "down": {"shape": [96, 24]}},
  "nodes": [{"op": "MatMul", "inputs": ["x", "up"], "outputs": ["wide"]},
            {"op": "Gelu", "inputs": ["wide"], "outputs": ["active"]},
            {"op": "MatMul", "inputs": ["active", "down"], "outputs": ["y"]}],
  "outputs": ["y"]})";

Plan plan_mlp(std::string_view mesh, std::vector<Pin> pins) {
  PlanOptions options = on(mesh, std::move(pins));
  options.search = Search::kPropagate;
  return plan_spec(kMlp, options);
}

Json jax_of(const Plan& plan) { return Json::parse(export_plan(plan, Target::kJax).bytes); }

TEST(Target, JaxAndMindSporeTakeOnlyEqualRanges) {
  const auto why = [](const char* text, Target target, const char* mesh = "dp=2,tp=4") {
    return why_inexpressible(parse_layout(text, {24, 10}, Mesh::parse(mesh)), target).value_or("");
  };
  for (const Target target : {Target::kJax, Target::kMindSpore}) {
    EXPECT_EQ(why("[tp.dp,-]", target), "");
    EXPECT_EQ(why("[tp%2,tp/2]", target), "");
    EXPECT_EQ(why("[-,tp]", target), "dimension 1 is split unevenly");
    EXPECT_EQ(why("[tp:8,-]", target), "dimension 0 is split unevenly");
    EXPECT_EQ(why("[dp:24,-]", target), "dimension 0 is split unevenly");
    EXPECT_EQ(why("[3.tp,-]", target), "a device holds several ranges of dimension 0");
    EXPECT_EQ(why("[-,-]+tp", target), "it holds a pending sum");
  }
  EXPECT_EQ(why("[3.tp,-]+dp", Target::kPortable), "");
  EXPECT_EQ(why("[x,-]", Target::kJax, "x=2@1,0"), "");
  EXPECT_THAT(why("[x,-]", Target::kMindSpore, "x=2@1,0"), HasSubstr("rank list"));
}

TEST(Export, JaxCutsAnAxisThatIsUsedInParts) {
  const Json json = jax_of(plan_mlp("dp=2,tp=4@8-15", {{"up", "[tp%2,dp.tp/2]"}, {"down", "[tp,-]"}}));
  EXPECT_EQ(json["meshes"],
            Json::parse(R"([{"axis_names": ["dp", "tp_0", "tp_1"], "axis_sizes": [2, 2, 2]}])"));
  EXPECT_EQ(json["ranks"], Json::parse("[8, 9, 10, 11, 12, 13, 14, 15]"));
  EXPECT_EQ(json["parameters"]["up"]["spec"], Json::parse(R"(["tp_1", ["dp", "tp_0"]])"));
  EXPECT_EQ(json["parameters"]["down"]["spec"], Json::parse(R"([["tp_0", "tp_1"], null])"));
}

TEST(Export, JaxGivesClashingLayoutsAnotherMesh) {
  const Json json = jax_of(plan_mlp("x=2,y=3", {{"up", "[x,y]"}, {"down", "[rank/2,rank%2]"}}));
  EXPECT_EQ(json["meshes"], Json::parse(R"([{"axis_names": ["x", "y"], "axis_sizes": [2, 3]},
                                            {"axis_names": ["rank_0", "rank_1"], "axis_sizes": [3, 2]}])"));
  EXPECT_EQ(json["parameters"]["up"]["mesh"], 0);
  EXPECT_EQ(json["parameters"]["down"]["mesh"], 1);
}

TEST(Export, NamesWhatItMustCarryAndCannot) {
  const auto error = [](const char* name, const char* layout, Target target) {
    return error_of([&] { export_plan(plan_mlp("tp=4", {{"*", "[-,-]"}, {name, layout}}), target); });
  };
  for (const char* name : {"x", "up", "y"}) {
    EXPECT_THAT(
        error(name, "[3.tp,-]", Target::kJax),
        AllOf(HasSubstr(fmt::format("'{}'", name)), HasSubstr("several ranges"), HasSubstr("--for jax")));
  }
  EXPECT_THAT(error("y", "[-,-]+tp", Target::kJax), HasSubstr("pending sum"));
  EXPECT_THAT(error("up", "[tp:7,-]", Target::kMindSpore),
              AllOf(HasSubstr("'up'"), HasSubstr("unevenly"), HasSubstr("--for mindspore")));
  EXPECT_THAT(error("up", "[-,-]", Target::kPortable), HasSubstr("export to mindspore, dtensor or jax"));
  EXPECT_THAT(error_of([] { export_plan(plan_mlp("x=2@1,0", {}), Target::kMindSpore); }),
              HasSubstr("rank list"));
  EXPECT_THAT(error_of([] {
                export_plan(plan_mlp("x=2,y=2", {{"up", "[-,y.x]"}}), Target::kMindSpore, "s.json");
              }),
              AllOf(HasSubstr("'up'"), HasSubstr("protobuf")));
}

TEST(Export, ListsALayoutThatItMayLeaveOut) {
  const Json json = jax_of(plan_mlp("tp=4", {{"*", "[-,-]"}, {"wide", "[-,3.tp]"}}));
  EXPECT_FALSE(json["intermediates"].contains("wide"));
  EXPECT_TRUE(json["intermediates"].contains("active"));
  EXPECT_EQ(json["left_out"]["intermediates"],
            Json({{"wide", "a device holds several ranges of dimension 1"}}));
  EXPECT_THAT(json["not_carried"].get<std::vector<std::string>>(),
              Contains("the layout of 'wide': a device holds several ranges of dimension 1"));
  EXPECT_THAT(
      export_plan(plan_mlp("tp=4", {{"*", "[-,-]"}, {"x", "[3.tp,-]"}}), Target::kMindSpore).not_carried,
      Contains(HasSubstr("because of 'x'")));
}

TEST(Export, ListsOnlyTheDecisionsThatThePlanMade) {
  PlanOptions options = on("dp=4");
  options.training = {.step = {.loss = Loss::kMse, .microbatches = 2},
                      .recompute = Recompute::kFull,
                      .recipe = Recipe::kFsdp};
  const Plan training = plan_spec(read_file(SHARDPLAN_SOURCE "/examples/mlp.json"), options);
  const Plan alone = plan_mlp("x=1", {});
  for (const Target target : {Target::kJax, Target::kMindSpore}) {
    for (const char* part : {"collectives (all-gather", "beside compute", "full recomputation",
                             "2 microbatches", "backward pass"}) {
      EXPECT_THAT(export_plan(training, target).not_carried, Contains(HasSubstr(part)));
      EXPECT_THAT(export_plan(alone, target).not_carried, Not(Contains(HasSubstr(part))));
    }
  }
  EXPECT_THAT(export_plan(training, Target::kMindSpore).not_carried,
              Contains("the compute layout of 'up', 'down'"));
}

TEST(Export, OptimizerStateHasMindSporesNamesOrIsListed) {
  Json model = Json::parse(kMlp);
  for (const char* kind : {"inputs", "parameters"}) {
    for (Json& tensor : model[kind]) tensor["dtype"] = "bfloat16";
  }
  PlanOptions options = on("dp=4");
  options.training = {.step = {.loss = Loss::kMse}, .recipe = Recipe::kFsdp};
  const Export made = export_plan(plan_spec(model.dump(), options), Target::kMindSpore);
  EXPECT_THAT(StrategyFile(made.bytes).names(),
              testing::IsSupersetOf({"adam_m.up", "adam_v.up", "up:master"}));
  EXPECT_THAT(made.not_carried, Contains(AllOf(HasSubstr("name in MindSpore"), HasSubstr("'up:master'"))));
}

TEST(Export, AnOpHasAStrategyOnlyIfItsInputsTellItsSplit) {
  const auto strategies = [](const std::string& json) {
    const Export made = export_plan(plan_spec(json, on("x=4")), Target::kMindSpore, "s.json");
    return Json::parse(made.bytes)["parallel_strategy_item"];
  };
  const auto tile = [](const std::string& strategy) {
    return spec("a:4,8",
                {node("Tile", "a", "b", R"("attrs": {"repeats": [4, 1]}, "strategy": )" + strategy)});
  };
  EXPECT_EQ(strategies(tile("[[1, 4]]"))["b"]["parallel_strategy"], Json::parse("[[1, 4]]"));
  EXPECT_FALSE(strategies(tile("[[2, 2]]")).contains("b"));
  const std::string product =
      spec("a:4,8 b:8,4", {node("MatMul", "a b", "c", R"("name": "m", "strategy": [[1, 2], [2, 2]])")});
  EXPECT_EQ(strategies(product)["m"]["parallel_strategy"], Json::parse("[[1, 2], [2, 2]]"));
}

TEST(Export, AStrategyFileReadsBackExactlyOrIsRefused) {
  std::mt19937_64 random(1);
  int carried = 0;
  for (int round = 0; round < 150; ++round) {
    const char* mesh = round % 2 == 0 ? "a=2,b=4" : "a=3,b=4";
    const TensorLayout layout = random_layout(random, Mesh::parse(mesh), {24, 96});
    const Plan made = plan_mlp(mesh, {{"*", "[-,-]"}, {"up", to_string(layout)}});
    for (const char* name : {"s.ckpt", "s.json"}) {
      std::string bytes;
      const std::string error = error_of([&] { bytes = export_plan(made, Target::kMindSpore, name).bytes; });
      if (why_inexpressible(layout, Target::kMindSpore)) {
        EXPECT_THAT(error, HasSubstr("cannot express 'up'"));
      } else if (error.find("JSON form") == std::string::npos) {
        ASSERT_TRUE(is_strategy_file(bytes)) << error;
        const StrategyFile file(bytes);
        EXPECT_EQ(file.layout("up", layout.shape()), layout);
        EXPECT_EQ(file.whole_shape("up", layout.tile_shape()), layout.shape());
        ++carried;
      }
    }
  }
  EXPECT_GT(carried, 80);
}

TEST_F(Cli, ExportWritesTheFileAndSaysWhatItLacks) {
  write("mlp.json", kMlp);
  ASSERT_EQ(run("plan mlp.json --mesh tp=4 --pin 'up=[-,tp]' --pin 'down=[tp,-]' -o p.plan"), 0) << err;
  const Json printed = json("export p.plan --to jax -o p.json");
  EXPECT_EQ(printed["not_carried"], Json::parse(read_file(folder / "p.json"))["not_carried"]);
  ASSERT_EQ(run("export p.plan --to mindspore -o s.ckpt"), 0) << err;
  EXPECT_THAT(out, HasSubstr("  - the choice of collectives"));
  EXPECT_EQ(StrategyFile(read_file(folder / "s.ckpt")).devices(), 4);
}

TEST_F(Cli, AFailedExportChangesNoFile) {
  write("mlp.json", kMlp);
  write("old.json", "old");
  ASSERT_EQ(run("plan mlp.json --mesh tp=4 --pin 'up=[-,3.tp]' -o p.plan"), 0) << err;
  fs::create_symlink("p.plan", folder / "link");
  const std::string before = read_file(folder / "p.plan");
  for (const auto& [arguments, cause] : {std::pair("p.plan --to jax -o old.json", "'up'"),
                                         {"p.plan --to jax -o link", "would overwrite"},
                                         {"p.plan --to jaks -o old.json", "did you mean 'jax'"},
                                         {"mlp.json --to jax -o old.json", "not a plan file"}}) {
    EXPECT_EQ(run(std::string("export ") + arguments), 2);
    EXPECT_THAT(err, HasSubstr(cause));
  }
  EXPECT_EQ(read_file(folder / "old.json"), "old");
  EXPECT_EQ(read_file(folder / "p.plan"), before);
}

TEST_F(Cli, AStrategyFileGivesThePinsAndTheDevices) {
  write("mlp.json", kMlp);
  write("s.json", R"({"parallel_layout_item": {
    "up": {"dev_matrix": [2, 3], "tensor_map": [0, -1], "opt_weight_shard_step": 3, "opt_weight_shard_size": -1},
    "down": {"dev_matrix": [3, 2], "tensor_map": [-1, 0]},
    "adam_m.down": {"dev_matrix": [6], "tensor_map": [0, -1]},
    "global_step": {"dev_matrix": [6], "tensor_map": [-1]}}})");
  const Json trained = json("run mlp.json --strategy s.json --train --loss mse --verify");
  const auto placed = [&](const Json& plan, const char* name, const Shape& shape) {
    const Mesh mesh = Mesh::parse(plan["mesh"].get<std::string>());
    return to_string(
        parse_layout(plan["layouts"][name].get<std::string>(), shape, mesh).on(Mesh::parse("x=6")));
  };
  EXPECT_EQ(placed(trained, "up", {24, 96}), "[x%3.x/3,-]");
  EXPECT_EQ(placed(trained, "up:use", {24, 96}), "[x%3,-]");
  EXPECT_EQ(placed(trained, "down", {96, 24}), "[-,x%2]");
  EXPECT_EQ(placed(trained, "down:state", {96, 24}), "[x,-]");
  EXPECT_THAT(trained["assumptions"].dump(), HasSubstr("'global_step'"));
  EXPECT_EQ(placed(json("plan mlp.json --strategy s.json --mesh x=6 --pin 'up=[-,x]'"), "up", {24, 96}),
            "[-,x]");

  for (const auto& [arguments, cause] : {std::pair("mlp.json --devices 8", "for 6 devices, not 8"),
                                         {"kmeans.json", "none of the model's parameters"},
                                         {"mlp.json -o s.json", "would overwrite"}}) {
    EXPECT_EQ(run(std::string("plan --strategy s.json ") + arguments), 2);
    EXPECT_THAT(err, HasSubstr(cause));
  }
}

}  // namespace
}  // namespace shardplan
