// Sharded training steps against the unsharded reference. They run in float64, since Adam magnifies rounding.
#include "shardplan/executor/training.h"

#include "common/read_file.h"
#include "graph/steps.h"
#include "shardplan/kernels/npy.h"

namespace shardplan {
namespace {

Value widened(const Value& value) {
  return value && is_float(value->dtype()) ? array(value->shape(), value->to_doubles(), DType::kFloat64)
                                           : value;
}

Graph in_float64(const Graph& model) {
  Graph wide;
  for (TensorId id = 0; id < std::ssize(model.tensors()); ++id) {
    Tensor tensor = model[id];
    if (tensor.producer < 0) {
      if (is_float(tensor.dtype())) tensor.element.dtype = DType::kFloat64;
      tensor.value = widened(tensor.value);
      wide.add_source(std::move(tensor));
      continue;
    }
    if (id == std::ssize(wide.tensors())) {
      const Node& node = model.nodes()[tensor.producer];
      while (std::ssize(wide.ops()) <= node.op) {
        const Op& op = model.ops()[wide.ops().size()];
        wide.begin_op(op.name, op.type);
      }
      Attributes attributes = node.attributes;
      if (attributes.has("dtype") && is_float(parse_dtype(attributes.text("dtype"))))
        attributes.set("dtype", "float64");
      wide.add_node(node.primitive->name, node.inputs, std::move(attributes));
    }
    if (!tensor.internal) wide.set_name(id, tensor.name);
  }
  for (const TensorId id : model.outputs()) wide.add_output(id);
  return wide;
}

struct Subject {
  Graph model;
  Loss loss;
  NamedValues inputs;
};

Subject shared_network(const std::string& name) {
  const std::filesystem::path folder = data_folder() / "models/small" / name;
  LoadOptions load;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string stem = entry.path().stem();
    if (stem.starts_with("input_"))
      load.values[stem.substr(6)] = std::make_shared<Array>(parse_npy(read_file(entry)));
  }
  Subject subject = {in_float64(load_graph(folder / "model.onnx", load))};
  subject.loss =
      subject.model[subject.model.outputs()[0]].name == "logits" ? Loss::kCrossEntropy : Loss::kMse;
  for (const auto& [input, value] : load.values) subject.inputs[input] = widened(value);
  return subject;
}

Subject written_network(const std::string& name) {
  if (name != "mlp") return {Transformer{.is_llama = name == "decoder"}.model(), Loss::kCrossEntropy};
  return {in_float64(model_of(
              spec("x:6,5 W:5,12 B:12 V:12,7", {node("MatMul", "x W", "p"), node("Add", "p B", "q"),
                                                node("Tanh", "q", "h"), node("MatMul", "h V", "y")}))),
          Loss::kMse};
}

class Training : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    is_written = std::set<std::string>{"mlp", "decoder", "encoder"}.contains(GetParam());
    if (!is_written) SKIP_WITHOUT_DATA();
    subject_ = is_written ? written_network(GetParam()) : shared_network(GetParam());
  }

  // Each side goes on from its own parameters and state. The plan goes through its file on the way.
  void expect_reference_steps(PlanOptions options, TrainingOptions training) {
    training.step.loss = subject_.loss;
    options.training = training;
    const Plan stored = parse_plan(serialize_plan(plan(subject_.model, options)));
    const Graph& graph = stored.imported;
    const Forecast forecast = stored.forecast();
    EXPECT_EQ(forecast.at_peak.total(), forecast.peak_bytes);

    Values sharded = gather_sources(graph, inputs_for(graph.microbatches)).values, whole = sharded;
    std::vector<std::vector<Value>>& reference = references_[graph.microbatches];
    for (size_t step = 0; step < kSteps; ++step) {
      if (reference.size() == step) reference.push_back(run_unsharded(graph, whole));
      const RunResult result = execute(stored, sharded);
      ASSERT_EQ(result.peak_bytes, forecast.peak_bytes);
      ASSERT_LE(result.received_bytes, forecast.received_bytes);
      if (forecast.expected_bytes == forecast.received_bytes) {
        ASSERT_EQ(result.received_bytes, forecast.received_bytes);
      }
      for (size_t i = 0; i < result.outputs.size(); ++i) {
        ASSERT_TRUE(close(*result.outputs[i], *reference[step][i], 1e-7, 1e-9))
            << graph[graph.outputs()[i]].name << " in step " << step + 1;
      }
      feed_back(graph, result.outputs, sharded);
      feed_back(graph, reference[step], whole);
    }
    EXPECT_LT(reference.back()[0]->to_doubles()[0], reference.front()[0]->to_doubles()[0]) << "the loss";
  }

  bool is_written = false;

 private:
  static constexpr size_t kSteps = 3;

  // Each microbatch has the rows of the stored inputs in another order.
  NamedValues inputs_for(int64_t microbatches) const {
    NamedValues inputs = subject_.inputs;
    if (microbatches == 1) return inputs;
    for (auto& [name, value] : inputs) {
      Numbers one = value->to_doubles(), all;
      Shape shape = value->shape();
      for (int64_t index = 0; index < microbatches; ++index) {
        all.insert(all.end(), one.begin(), one.end());
        std::rotate(one.begin(), one.begin() + value->size() / shape[0], one.end());
      }
      shape.insert(shape.begin(), microbatches);
      value = array(shape, all, value->dtype());
    }
    return inputs;
  }

  Subject subject_;
  std::map<int64_t, std::vector<std::vector<Value>>> references_;  // By microbatches, then by step.
};

TEST_P(Training, TheDefaultSearchMatchesTheReference) {
  expect_reference_steps({.devices = 4}, {});
  if (is_written) expect_reference_steps(on("x=3"), {.step = {.microbatches = 2}});
}

TEST_P(Training, EachRecipeMatchesTheReference) {
  for (const Recipe recipe : {Recipe::kDdp, Recipe::kFsdp, Recipe::kTp, Recipe::kTpSp, Recipe::kFsdpTp}) {
    SCOPED_TRACE(name_of(recipe));
    const PlanOptions options = on(recipe == Recipe::kFsdpTp ? "dp=2,tp=2" : "x=2");
    expect_reference_steps(options, {.recompute = Recompute::kNone, .recipe = recipe});
    if (is_written) expect_reference_steps(options, {.step = {.microbatches = 3}, .recipe = recipe});
  }
}

TEST_P(Training, RandomPlansMatchTheReferenceWithEachRecomputation) {
  for (uint64_t seed = 0; seed < (is_written ? 6 : 3); ++seed) {
    SCOPED_TRACE(seed);
    const StepOptions step = {.microbatches = seed % 2 == 1 ? 2 : 1, .eager = seed % 5 == 4};
    expect_reference_steps(at_random(on(!is_written    ? "x=3"
                                        : seed % 4 < 2 ? "x=2,y=2"
                                                       : "x=3,y=2"),
                                     seed),
                           {.step = step, .recompute = static_cast<Recompute>(seed % 3)});
  }
}

// The first output of kmeans is an index, so no loss can be added to it.
INSTANTIATE_TEST_SUITE_P(Networks, Training,
                         testing::Values("mlp", "decoder", "encoder", "dlrm", "gpt2", "llama", "mixtral",
                                         "bert", "vit", "resnet"),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace shardplan
