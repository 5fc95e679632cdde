// ONNX's own node tests, whose expected values owe nothing to our kernels.
#include "common/read_file.h"
#include "graphs.h"

#include <onnx/onnx_pb.h>

namespace shardplan {
namespace {

namespace fs = std::filesystem;

// What a case may use that we do not claim.
bool is_claimed(const onnx::ModelProto& model) {
  std::vector<std::string_view> ops = op_names();
  ops.insert(ops.end(), {"If", "Loop", "ConcatFromSequence", "SequenceAt", "SequenceConstruct",
                         "SequenceEmpty", "SequenceInsert", "SequenceLength", "SplitToSequence"});
  const auto is_number_tensor = [](const onnx::ValueInfoProto& info) {
    const int type = info.type().tensor_type().elem_type();
    return info.type().has_tensor_type() && type != onnx::TensorProto::STRING &&
           type <= onnx::TensorProto::BFLOAT16;
  };
  return std::ranges::all_of(model.graph().node(),
                             [&](auto& node) {
                               return node.domain().empty() && std::ranges::count(ops, node.op_type()) > 0;
                             }) &&
         std::ranges::all_of(model.graph().input(), is_number_tensor) &&
         std::ranges::all_of(model.graph().output(), is_number_tensor);
}

// The cases that use a feature which we refuse, and what the error must say.
std::optional<std::string> refusal_for(std::string_view name) {
  for (const char* prefix : {"test_batchnorm_epsilon_training_mode", "test_batchnorm_example_training_mode",
                             "test_training_dropout"}) {
    if (name.starts_with(prefix)) return "training mode is not supported";
  }
  if (name == "test_attention_4d_with_qk_matmul_softcap" ||
      name == "test_attention_3d_with_past_and_present_qk_matmul_softcap")
    return "is not supported with both softcap and a mask";
  return std::nullopt;
}

// ONNX 1.19.0 stored wrong outputs for these, and has corrected them since: it dealt key heads to query heads
// in turn, hid the cache from causal queries, and divided a vector of zeros by 0. ops_test.cc has the right
// meaning.
bool has_erratum(std::string_view name) {
  return name.starts_with("test_attention_3d_gqa") || name.starts_with("test_attention_4d_gqa") ||
         (name.starts_with("test_attention_4d_with_past") && name.ends_with("_mask_causal")) ||
         name == "test_l2normalization_axis_0";
}

// The data files keep bfloat16 as the bits of a uint16.
Value read_tensor(const fs::path& path, const onnx::ValueInfoProto& info) {
  onnx::TensorProto tensor;
  EXPECT_TRUE(tensor.ParseFromString(read_file(path)));
  if (info.type().tensor_type().elem_type() == onnx::TensorProto::BFLOAT16)
    tensor.set_data_type(onnx::TensorProto::BFLOAT16);
  return std::make_shared<Array>(parse_onnx_tensor(tensor.SerializeAsString()));
}

// Every run must match the unsharded one. Returns how they differ from the stored outputs.
std::string run_case(const fs::path& folder, onnx::ModelProto model) {
  const auto file = [&](const char* kind, int index) {
    return folder / "test_data_set_0" / fmt::format("{}_{}.pb", kind, index);
  };
  LoadOptions load;
  for (int i = 0; i < model.graph().input_size(); ++i) {
    load.values[model.graph().input(i).name()] = read_tensor(file("input", i), model.graph().input(i));
  }
  // Some CastLike cases declare one shape for an input and supply another, so the shapes come from the
  // values.
  for (auto& input : *model.mutable_graph()->mutable_input())
    input.mutable_type()->mutable_tensor_type()->clear_shape();
  const Graph graph = parse_onnx(model.SerializeAsString(), folder, load);
  std::string differences;
  for (const PlanOptions& options : {on("x=1"), at_random(on("x=2,y=3"), 1), at_random(on("x=2,y=2"), 2)}) {
    const RunResult result = run_checked(plan(graph, options), load.values);
    if (std::ssize(result.outputs) != model.graph().output_size()) return "the number of outputs";
    for (int i = 0; i < model.graph().output_size(); ++i) {
      // ONNX's own tolerances. Its bfloat16 values are truncated, not rounded, so they may be one place off.
      const double relative = result.outputs[i]->dtype() == DType::kBFloat16 ? 0x1p-7 : 1e-3;
      const auto agrees =
          close(*result.outputs[i], *read_tensor(file("output", i), model.graph().output(i)), relative, 1e-7);
      if (!agrees) differences += fmt::format("output {}: {}; ", i, agrees.message());
    }
  }
  return differences;
}

TEST(OnnxNodeTests, PassUnshardedAndShardedAtRandom) {
  const char* chosen = std::getenv("SHARDPLAN_ONNX_TESTS");
  const fs::path root = chosen != nullptr ? chosen : "/usr/share/libonnx-testdata/data/node";
  if (!fs::exists(root)) GTEST_SKIP() << root << " is missing; install libonnx-testdata";
  int count = 0, refused = 0, differing = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(root)) {
    onnx::ModelProto model;
    ASSERT_TRUE(model.ParseFromString(read_file(entry.path() / "model.onnx")));
    if (!is_claimed(model)) continue;
    const std::string name = entry.path().filename();
    SCOPED_TRACE(name);
    const std::optional<std::string> refusal = refusal_for(name);
    std::string differences;
    EXPECT_THAT(error_of([&] { differences = run_case(entry.path(), model); }),
                testing::HasSubstr(refusal.value_or("(no error)")));
    EXPECT_TRUE(differences.empty() || has_erratum(name)) << differences;
    if (!differences.empty()) std::cout << name << " differs from its stored output\n";
    ++(refusal ? refused : differences.empty() ? count : differing);
  }
  std::cout << fmt::format("Of ONNX's node tests, {} passed, {} were refused and {} differ\n", count, refused,
                           differing);
  EXPECT_GT(count, 700);
}

}  // namespace
}  // namespace shardplan
