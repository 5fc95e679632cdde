// Exported models against the outputs that ONNX Runtime gave for them.
#include "common/read_file.h"
#include "graphs.h"
#include "shardplan/kernels/npy.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

class Model : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_DATA();
    folder_ = data_folder() / "models/small" / GetParam();
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      const std::string stem = entry.path().stem();
      if (stem.starts_with("input_"))
        load_.values[stem.substr(6)] = std::make_shared<Array>(parse_npy(read_file(entry)));
    }
    graph_ = load_graph(folder_ / "model.onnx", load_);
  }

  // The plan goes through its file on the way.
  Forecast expect_stored_outputs(const PlanOptions& options) {
    const Plan stored = parse_plan(serialize_plan(plan(graph_, options)));
    const RunResult result = run_checked(stored, load_.values);
    for (size_t i = 0; i < result.outputs.size(); ++i) {
      const std::string& name = graph_[graph_.outputs()[i]].name;
      EXPECT_TRUE(
          close(*result.outputs[i], parse_npy(read_file(folder_ / ("output_" + name + ".npy"))), 0, 1e-4))
          << name << " with seed " << options.seed;
    }
    return stored.forecast();
  }

 private:
  std::filesystem::path folder_;
  LoadOptions load_;
  Graph graph_;
};

TEST_P(Model, GivesItsStoredOutputsUnderEverySearch) {
  for (const int64_t devices : {1, 2, 6, 7, 8, 16}) {
    const double best = expect_stored_outputs({.devices = devices}).seconds;
    EXPECT_LE(best,
              1.001 * expect_stored_outputs({.devices = devices, .search = Search::kDataParallel}).seconds);
  }
}

TEST_P(Model, GivesItsStoredOutputsUnderRandomPlans) {
  const bool is_light = std::set<std::string>{"kmeans", "dlrm", "gpt2"}.contains(GetParam());
  for (uint64_t seed = 0; seed < (is_light ? 20 : 3); ++seed) {
    for (const int64_t devices : {6, 8}) expect_stored_outputs(at_random({.devices = devices}, seed));
  }
  for (const int64_t devices : {1, 2, 16}) expect_stored_outputs(at_random({.devices = devices}, 0));
}

TEST_P(Model, GivesItsStoredOutputsInTheLeastMemoryThatTheErrorSuggests) {
  for (const int64_t devices : {2, 6, 8, 16}) {
    PlanOptions options = {.devices = devices};
    const int64_t roomy = expect_stored_outputs(options).peak_bytes;
    options.memory_bytes = 1;
    const std::string message = error_of([&] { expect_stored_outputs(options); });
    const int64_t least = std::stoll(message.substr(message.rfind('(', message.find(" bytes)")) + 1));
    EXPECT_LT(least, roomy);
    // The very least is the slowest to search for, so it is tried on the two smaller meshes.
    for (const int64_t limit :
         devices <= 6 ? Shape{least, (least + roomy) / 2} : Shape{(least + roomy) / 2}) {
      options.memory_bytes = limit;
      EXPECT_LE(expect_stored_outputs(options).peak_bytes, limit);
    }
  }
}

Graph full_model(const std::string& name, int64_t batch, int64_t sequence) {
  return load_graph(data_folder() / "models/full" / name / "model.onnx.gz",
                    {.dims = {{"batch", batch}, {"sequence", sequence}}});
}

TEST(FullModel, MemoryAloneLeadsToMegatronsSplitOrBetter) {
  SKIP_WITHOUT_DATA();
  const Graph graph = full_model("llama3-70b", 1, 128);
  const Plan found = plan(graph, {.devices = 8, .memory_bytes = int64_t{24} << 30});
  PlanOptions by_hand = on(
      "tp=8", {{"*_proj.weight", "[tp,-]"}, {"*o_proj.weight", "[-,tp]"}, {"*down_proj.weight", "[-,tp]"}});
  by_hand.memory_bytes = found.memory_limit;
  const Forecast megatron = plan(graph, by_hand).forecast();
  EXPECT_LE(found.forecast().seconds, megatron.seconds * (1 + found.findings.gap + 1e-9));
  EXPECT_LE(found.findings.gap, 0.01);
  by_hand.search = Search::kPropagate;
  const std::vector<Cost> costs = plan(graph, by_hand).forecast().costs;
  EXPECT_GE(std::ranges::count(costs, StepKind::kAllReduce, &Cost::collective) +
                std::ranges::count(costs, StepKind::kReduceScatter, &Cost::collective),
            2 * 80);
}

TEST(FullModel, SeventyBillionParametersFitWithoutScoresAndReadOnTwoScreens) {
  SKIP_WITHOUT_DATA();
  const Plan found = plan(full_model("llama3-70b", 64, 4096), on("dp=8,tp=8"));
  EXPECT_LE(found.findings.gap, 0.01);
  EXPECT_LE(found.forecast().peak_bytes, found.memory_limit);
  for (const Tensor& tensor : found.graph.tensors())
    EXPECT_LT(std::ranges::count(tensor.shape, 4096), 2) << tensor.name;
  EXPECT_LE(std::ranges::count(plan_text(found), '\n'), 120);
}

INSTANTIATE_TEST_SUITE_P(Small, Model,
                         testing::Values("kmeans", "dlrm", "gpt2", "llama", "mixtral", "bert", "vit",
                                         "resnet"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace shardplan
