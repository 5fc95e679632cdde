#include "cli/fixture.h"

namespace shardplan {
namespace {

TEST_F(Cli, PlanShowsTotalsOpsAndCollectives) {
  ASSERT_EQ(run("plan kmeans.json --pin 'label=[-]'"), 0) << err;
  EXPECT_THAT(
      out,
      AllOf(HasSubstr("step time"), HasSubstr("assumed      the h100 cluster"),
            testing::ContainsRegex(R"(diff = Sub\(tiled, centroids\) +\[dp,tp,-\] \[tp,-\] -> \[dp,tp,-\])"),
            testing::ContainsRegex("all-gather .* KiB")));
}

TEST_F(Cli, PlanJsonAddsUp) {
  const Json plan = json("plan kmeans.json --pin 'label=[-]' --for portable");
  EXPECT_EQ(plan["mesh"], "dp=2,tp=4");
  EXPECT_EQ(plan["layouts"]["label"], "[-]");
  EXPECT_GT(plan["step_seconds"], 0);
  EXPECT_LE(plan["gap"], 0.001);
  int64_t bytes = 0, collectives = 0;
  for (const Json& redistribution : plan["redistributions"]) {
    EXPECT_EQ(redistribution["to"], redistribution["steps"].back()["layout"]);
    for (const Json& step : redistribution["steps"]) {
      bytes += step["received_bytes"].get<int64_t>();
      collectives += step["received"] > 0 ? 1 : 0;
    }
  }
  EXPECT_GT(bytes, 0);
  EXPECT_EQ(plan["received_bytes"], bytes);
  EXPECT_EQ(plan["collectives"], collectives);
}

TEST_F(Cli, APlanFileRunsOnItsOwnAndCannotBeChanged) {
  const Json planned = json("plan kmeans.json -o k.plan --for portable");
  fs::remove(folder / "kmeans.json");
  const Json ran = json("run k.plan --verify");
  EXPECT_THAT(err, HasSubstr("seeded values"));
  EXPECT_EQ(ran["verified"], true);
  EXPECT_EQ(ran["measured"]["peak_bytes"], planned["peak_bytes"]);
  EXPECT_EQ(ran["measured"]["received_bytes"], planned["received_bytes"]);
  EXPECT_EQ(json("run k.plan")["verified"], false);
  EXPECT_EQ(run("run k.plan --devices 4"), 2);
  EXPECT_THAT(err, HasSubstr("cannot be changed by --devices"));
}

TEST_F(Cli, RunWritesOutputsInsideTheirFolderWhateverTheirNames) {
  write_look_up("../y");
  ASSERT_EQ(run("run look.json --devices 7 --input t=t.npy --input i=i.npy --output-dir out"), 0) << err;
  EXPECT_THAT(parse_npy(read_file(folder / "out/%2E.%2Fy.npy")).to_doubles(), testing::ElementsAre(50, 20));
  EXPECT_FALSE(fs::exists(folder / "y.npy"));
}

TEST_F(Cli, AFailedCommandLeavesOldFilesAlone) {
  write_look_up("y");
  write("i.npy", Array::of_integers(DType::kInt64, {2}, {0, 5}));
  write("y.npy", "old");
  EXPECT_EQ(run("run look.json --devices 2 --input i=i.npy --output-dir ."), 1);
  EXPECT_THAT(err, AllOf(HasSubstr("node 'look'"), HasSubstr("index 5")));
  EXPECT_EQ(run("plan look.json --memory 1 -o y.npy"), 1);
  EXPECT_EQ(read_file(folder / "y.npy"), "old");
  EXPECT_EQ(run("plan look.json -o look.json"), 2);
  EXPECT_EQ(run("plan look.json -o missing/look.plan"), 1);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 5);
}

TEST_F(Cli, AnOutputFolderIsCheckedBeforeTheRun) {
  write_look_up("y");
  fs::rename(folder / "t.npy", folder / "y.npy");
  const std::string table = read_file(folder / "y.npy");
  EXPECT_EQ(run("run look.json --devices 2 --input t=y.npy --output-dir ."), 2);
  EXPECT_THAT(err, HasSubstr("would overwrite ./y.npy, the input 't'"));
  EXPECT_EQ(read_file(folder / "y.npy"), table);
  EXPECT_EQ(run("run look.json --devices 2 --output-dir y.npy/inner"), 1);
  EXPECT_EQ(err, "shardplan: cannot make the folder y.npy/inner: Not a directory\n");
}

TEST_F(Cli, ItSaysWhenASizeOrAVerdictCountsForNothing) {
  write("root.json", R"({"inputs": {"x": {"shape": ["n"]}}, "outputs": ["y"],
      "nodes": [{"op": "Sqrt", "inputs": ["x"], "outputs": ["y"]}]})");
  write("x.npy", Array::of(DType::kFloat32, {2}, {-1, -2}));
  const Json result = json(
      "run root.json --cluster h100 --devices 2 --memory 1GB --dim n=2 --dim m=3 --input x=x.npy --verify");
  EXPECT_EQ(result["assumptions"], Json({"no use for 'm', which is no dimension of this graph (--dim)"}));
  EXPECT_EQ(result["never_finite"], Json({"y"}));
  write("x.npy", Array::of(DType::kFloat32, {2}, {-1, 2}));
  EXPECT_FALSE(json("run root.json --input x=x.npy --verify").contains("never_finite"));
}

TEST_F(Cli, NoFileIsWrittenOverTheWeightsOrOverAnother) {
  // An ONNX model, field by field: y = Neg(w), where w is one float in the file w.bin.
  const auto field = [](int number, const std::string& bytes) {
    return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
  };
  const std::string weight =
      "\x08\x01\x10\x01" + field(8, "w") + field(13, field(1, "location") + field(2, "w.bin")) + "\x70\x01";
  const std::string graph =
      field(1, field(1, "w") + field(2, "y") + field(4, "Neg")) + field(5, weight) + field(12, field(1, "y"));
  write("m.onnx", "\x08\x08" + field(7, graph) + field(8, "\x10\x0d"));
  write("w.bin", "abcd");
  for (const char* arguments : {"plan m.onnx -o w.bin", "run m.onnx --trace ./w.bin"}) {
    EXPECT_EQ(run(arguments), 2);
    EXPECT_THAT(err, HasSubstr("would overwrite the model's weights"));
  }
  EXPECT_EQ(read_file(folder / "w.bin"), "abcd");
  for (const char* arguments :
       {"plan m.onnx -o both --trace ./both", "run m.onnx --output-dir . --trace y.npy"}) {
    EXPECT_EQ(run(arguments), 2);
    EXPECT_THAT(err, HasSubstr("two of the files to write"));
  }
}

TEST_F(Cli, BadUsageAndBadInputExitWith2) {
  write("bad.json", R"({"inputs": {}, "nodes": [{"op": "Tiel", "outputs": ["y"]}], "outputs": ["y"]})");
  write("bad.onnx", "not a model");
  for (const auto& [arguments, message] : std::vector<std::pair<const char*, const char*>>{
           {"", "Usage"},
           {"plan", "GRAPH"},
           {"plan gone.json", "gone.json"},
           {"plan bad.json", "bad.json: node 'y' (Tiel): unknown op"},
           {"plan bad.onnx", "not an ONNX model"},
           {"plan kmeans.json --memory lots", "--memory 'lots'"},
           {"plan kmeans.json --devices 0", "at least 1 device"},
           {"plan kmeans.json --search bset", "unknown search"},
           {"plan kmeans.json --pin points", "GLOB=LAYOUT"},
           {"plan kmeans.json -o ''", "cannot be empty"},
           {"layout --shape 1000000000000 --mesh x=2 '[500000000000.x]' --json", "too many to list"},
           {"layout --shape 6,8 --mesh x=2 '[2,1]'", "tensor map"}}) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_THAT(err, HasSubstr(message));
    EXPECT_EQ(out, "");
  }
}

TEST_F(Cli, SizesAndGzipAreRead) {
  ASSERT_EQ(std::system(fmt::format("gzip '{}/kmeans.json'", folder.string()).c_str()), 0);
  EXPECT_EQ(json("plan kmeans.json.gz --memory '1.5 GiB'")["memory_limit"], 3 << 29);
  EXPECT_EQ(json("plan kmeans.json.gz --memory 80GB")["memory_limit"], 80'000'000'000);
}

TEST_F(Cli, LayoutDrawsTheBlocks) {
  ASSERT_EQ(run("layout --shape 3,6 --mesh x=2,y=4 '[x,y]'"), 0) << err;
  EXPECT_EQ(out, R"([x,y] of shape [3,6] on x=2,y=4
  the largest tile is [2,2], with no copies
  nothing is on ranks 3,7

        0:2   2:4   4:6
      +-----+-----+-----+
  0:2 |  0  |  1  |  2  |
      +-----+-----+-----+
  2:3 |  4  |  5  |  6  |
      +-----+-----+-----+
)");
  EXPECT_EQ(json("layout --shape 12 --mesh x=2 '[3.x]'")["ranks"][1]["ranges"],
            Json::parse("[[[2,4],[6,8],[10,12]]]"));
}

TEST_F(Cli, RedistributeVerifiesItsSteps) {
  const Json plan =
      json("redistribute --shape 16,16,16 --mesh x=4,y=2 --from '[y,-,x]' --to '[-,x.y,-]' --verify");
  EXPECT_EQ(plan["peak"], 512);
  EXPECT_LE(plan["received"], 640);
  EXPECT_EQ(plan["steps"].back()["layout"], "[-,x.y,-]");
}

TEST_F(Cli, SolveEndsWithTheContestsAnswer) {
  write(
      "p.json",
      R"({"problem": {"nodes": {"intervals": [[0,2],[1,3]], "costs": [[1,5],[1,3]], "usages": [[9,1],[9,1]]},
                      "edges": {"nodes": [[0,1]], "costs": [[0,1,0,0]]}, "usage_limit": 10}})");
  ASSERT_EQ(run("solve p.json"), 0) << err;
  EXPECT_THAT(out, testing::EndsWith("[0, 1]\n"));
  EXPECT_EQ(json("solve p.json --time-limit 5")["cost"], 5);
}

TEST_F(Cli, SolveRefusesAMisplacedLimit) {
  write("p.json", R"({"problem": {"nodes": {"intervals": [[0,2]], "costs": [[1,2]], "usages": [[10,6]]},
                      "edges": {"nodes": [], "costs": []}}, "usage_limit": 7})");
  EXPECT_EQ(run("solve p.json"), 2);
  EXPECT_THAT(err, HasSubstr("inside \"problem\""));
}

TEST_F(Cli, EveryCommandHasHelp) {
  for (const char* command : {"plan", "run", "redistribute", "layout", "solve", "calibrate"}) {
    EXPECT_EQ(run(std::string(command) + " --help"), 0);
    EXPECT_THAT(out, HasSubstr("--json"));
  }
}

class CliTraining : public Cli {
 protected:
  void SetUp() override {
    Cli::SetUp();
    fs::copy(SHARDPLAN_SOURCE "/tests/program/version2.json", folder / "mlp.json");
  }

  const std::string mlp = " mlp.json --train --loss mse --mesh dp=2 --dim batch=4";
};

TEST_F(CliTraining, PlanGivesTheVerdictThenRecipesParametersAndPasses) {
  ASSERT_EQ(run("plan" + mlp + " --explain w1"), 0) << err;
  size_t at = 0;
  for (const char* part :
       {"it fits", "step time", "exposed", "recompute", "optimizer state", "Recipes", "fsdp", "Parameters",
        "Forward pass", "Backward pass", "Update", "Layouts for", "chosen"}) {
    ASSERT_NE(at = out.find(part, at), std::string::npos) << part << " in\n" << out;
  }
}

TEST_F(CliTraining, JsonHasTheMemoryTheRecipesAndEachLayoutOfAParameter) {
  const Json plan = json("plan" + mlp + " --recipe fsdp --recompute none --accumulate 2 --freeze b1");
  EXPECT_EQ(plan["recipe"], "fsdp");
  EXPECT_EQ(plan["recompute"], "none");
  EXPECT_EQ(plan["microbatches"], 2);
  const Json& layouts = plan["layouts"];
  for (const char* name : {"w1", "w1:grad", "w1:state"}) EXPECT_EQ(layouts[name], "[dp,-]") << name;
  EXPECT_EQ(layouts["w1:use"], "[-,-]");
  EXPECT_FALSE(layouts.contains("b1:grad"));
  int64_t total = 0;
  for (const Json& bytes : plan["memory"]) total += bytes.get<int64_t>();
  EXPECT_EQ(plan["memory"].size(), 5);
  EXPECT_EQ(plan["peak_bytes"], total);
  EXPECT_LT(plan["compute_seconds"], plan["step_seconds"]);

  const Json searched = json("plan" + mlp + " --explain w1");
  EXPECT_GT(searched["explanations"][0]["alternatives"].size(), 1);
  const Json& recipes = searched["recipes"];
  EXPECT_GE(recipes.size(), 4);
  for (const Json& recipe : recipes) EXPECT_GE(recipe["ratio"], 1 - 1e-9) << recipe;
}

TEST_F(CliTraining, TracesHaveEachInstructionOnEachDeviceAndNoSpansThatCross) {
  for (const std::string command : {"plan", "run"}) {
    const Json report = json(command + mlp + " --recipe fsdp --trace t.json");
    const Json trace = Json::parse(read_file(folder / "t.json"));
    EXPECT_EQ(trace["otherData"]["times"], command == "plan" ? "predicted" : "measured");
    std::map<std::pair<int, int>, double> busy_until;
    std::map<int, int64_t> received;
    double end = 0;
    for (const Json& event : trace["traceEvents"]) {
      if (event["ph"] != "X") continue;
      double& until = busy_until[{event["pid"], event["tid"]}];
      EXPECT_GE(event["ts"].get<double>(), until - 0.002) << event;
      end = std::max(end, until = event["ts"].get<double>() + event["dur"].get<double>());
      received[event["pid"]] += event["args"].value("received_bytes", 0);
    }
    EXPECT_EQ(received,
              (std::map<int, int64_t>{{0, report["received_bytes"]}, {1, report["received_bytes"]}}));
    if (command == "plan") {
      EXPECT_NEAR(end, report["step_seconds"].get<double>() * 1e6, 0.01);
    } else {
      EXPECT_LE(end, report["measured"]["seconds"].get<double>() * 1e6 + 0.01);
    }
  }
  EXPECT_EQ(run("plan" + mlp + " --trace mlp.json"), 2);
  EXPECT_THAT(err, HasSubstr("would overwrite the file being planned"));
}

TEST_F(CliTraining, RepeatsChangeNoResult) {
  const Json once = json("run" + mlp + " --output-dir once"),
             thrice = json("run" + mlp + " --repeat 3 --verify --output-dir thrice");
  EXPECT_EQ(once["losses"], thrice["losses"]);
  EXPECT_EQ(read_file(folder / "once/w1.npy"), read_file(folder / "thrice/w1.npy"));
}

TEST_F(CliTraining, NothingOverlapsOnAClusterThatCannot) {
  std::ofstream(folder / "serial.json") << R"({"overlaps": false})";
  const Json serial = json("plan" + mlp + " --recipe fsdp --cluster serial.json");
  const double sum = serial["compute_seconds"].get<double>() + serial["communication_seconds"].get<double>();
  EXPECT_NEAR(serial["step_seconds"].get<double>(), sum, 1e-12);
  EXPECT_LT(json("plan" + mlp + " --recipe fsdp")["step_seconds"].get<double>(), sum - 1e-7);
}

TEST_F(CliTraining, OutputsCanBeGivenBackToGoOn) {
  ASSERT_EQ(run("plan" + mlp + " --learning-rate 0.01 -o mlp.plan"), 0) << err;
  const Json three = json("run mlp.plan --steps 3 --verify");
  EXPECT_LT(three["losses"][2], three["losses"][0]);
  EXPECT_EQ(three["measured"]["peak_bytes"], three["peak_bytes"]);

  const Json one = json("run mlp.plan --output-dir out");
  std::string inputs;
  for (const auto& [name, file] : one["files"].items()) {
    if (name != "loss" && !name.ends_with(":grad"))
      inputs += " --input " + name + "=" + file.get<std::string>();
  }
  EXPECT_TRUE(fs::exists(folder / "out/w1:grad.npy"));
  EXPECT_EQ(json("run mlp.plan --steps 2" + inputs)["losses"],
            Json({three["losses"][1], three["losses"][2]}));
}

TEST_F(CliTraining, InputsHaveADimensionForTheMicrobatches) {
  const std::string command = "run mlp.json --train --loss mse --devices 2 --accumulate 4 --verify --input ";
  write("stacked.npy", Array::of(DType::kFloat32, {4, 6, 4}, std::vector(96, 0.5)));
  write("w1.npy", Array::of(DType::kFloat32, {4, 8}, std::vector(32, 0.1)));
  EXPECT_EQ(run(command + "x=stacked.npy --input target=stacked.npy --input w1=w1.npy"), 0) << err;
  for (const int64_t batch : {4, 6}) {
    write("one.npy", Array::of(DType::kFloat32, {batch, 4}, std::vector(batch * 4, 0.5)));
    EXPECT_EQ(run(command + "x=one.npy"), 2);
    EXPECT_THAT(err, HasSubstr("leading dimension for the 4 microbatches"));
  }
}

TEST_F(CliTraining, MisusedFlagsAreNamed) {
  ASSERT_EQ(run("plan kmeans.json -o k.plan"), 0) << err;
  for (const auto& [command, complaint] : std::vector<std::pair<std::string, std::string>>{
           {"plan kmeans.json --loss mse", "--loss needs --train"},
           {"plan kmeans.json --eager", "--eager needs --train"},
           {"run kmeans.json --steps 2", "--steps needs --train"},
           {"run k.plan --steps 2", "a plan made with --train"},
           {"run k.plan --train --recipe ddp", "cannot be changed by --train, --recipe"},
           {"run" + mlp + " --steps 0", "--steps must be at least 1"},
           {"plan" + mlp + " --accumulate 0", "--accumulate must be at least 1"},
           {"plan" + mlp + " --learning-rate -1", "learning rate"},
           {"plan" + mlp + " --overlap weight", "did you mean 'weights'"},
           {"plan" + mlp + " --recompute some", "auto"}}) {
    EXPECT_EQ(run(command), 2) << command;
    EXPECT_THAT(err, HasSubstr(complaint));
  }
}

TEST_F(Cli, WorksOrRunsOutOfMemoryUnderAnAddressSpaceLimit) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer cannot start under a cap on memory";
  const auto write_square = [&](const char* op, int side) {
    write("square.json", Json{{"inputs", {{"x", {{"shape", {side, side}}}}}},
                              {"nodes", {{{"op", op}, {"inputs", {"x", "x"}}, {"outputs", {"y"}}}}},
                              {"outputs", {"y"}}}
                             .dump());
  };
  const std::string command = "run square.json --devices 2 --threads 1";
  launcher = "ulimit -v 131072 && timeout 20";
  EXPECT_EQ(run("--version"), 0) << err;
  write_square("Add", 256);
  EXPECT_EQ(run(command), 0) << err;
  write_square("Add", 8192);
  EXPECT_EQ(run(command), 1);
  EXPECT_THAT(err, HasSubstr("available"));
  write_square("MatMul", 256);
  EXPECT_EQ(run(command), 1);
  EXPECT_THAT(err, HasSubstr("out of memory"));
  launcher = "ulimit -v 262144 && timeout 20";
  EXPECT_EQ(run(command), 0) << err;
}

}  // namespace
}  // namespace shardplan
