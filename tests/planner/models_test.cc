// Exported models against the outputs that ONNX Runtime gave for them.
#include "common/read_file.h"
#include "graphs.h"
#include "shardplan/kernels/npy.h"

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
  for (const int64_t devices : {1, 6, 7, 8}) {
    const double best = expect_stored_outputs({.devices = devices}).seconds;
    EXPECT_LE(best,
              1.001 * expect_stored_outputs({.devices = devices, .search = Search::kDataParallel}).seconds);
  }
}

TEST_P(Model, GivesItsStoredOutputsUnderRandomPlans) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    for (const int64_t devices : {6, 8}) expect_stored_outputs(at_random({.devices = devices}, seed));
  }
}

TEST_P(Model, GivesItsStoredOutputsInTheLeastMemoryThatTheErrorSuggests) {
  PlanOptions options = on("dp=2,tp=4");
  const int64_t roomy = expect_stored_outputs(options).peak_bytes;
  options.memory_bytes = 1;
  const std::string message = error_of([&] { expect_stored_outputs(options); });
  const int64_t least = std::stoll(message.substr(message.rfind('(', message.find(" bytes)")) + 1));
  EXPECT_LT(least, roomy);
  for (const int64_t limit : {least, (least + roomy) / 2}) {
    options.memory_bytes = limit;
    EXPECT_LE(expect_stored_outputs(options).peak_bytes, limit);
  }
}

INSTANTIATE_TEST_SUITE_P(Small, Model, testing::Values("kmeans", "dlrm", "gpt2"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace shardplan
