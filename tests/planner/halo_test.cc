// Convolution and pooling on split space: what moves, what it costs, and the values by their definition.
#include "graphs.h"
#include "shardplan/graph/primitive.h"

namespace shardplan {
namespace {

using testing::HasSubstr;

std::string one(const char* op, const char* inputs, const char* names, const std::string& attrs) {
  return spec(inputs, {node(op, names, "y", "\"attrs\": {" + attrs + "}")});
}

// The elements that the busiest device receives, as predicted and as counted.
int64_t halo_of(const std::string& json, const char* mesh, const char* layout) {
  const Plan planned = plan_spec(json, on(mesh, {{"[ay]", layout}}));
  return run_checked(parse_plan(serialize_plan(planned))).received_bytes / 4;
}

TEST(Halo, ADeviceReceivesOnlyTheRowsAndCornersThatItLacks) {
  const std::string blur = one("Conv", "a:1,4,96,96 w:4,4,3,3", "a w", R"("pads": [1, 1, 1, 1])");
  EXPECT_EQ(halo_of(blur, "x=2", "[-,-,x,-]"), 4 * 96);
  EXPECT_EQ(halo_of(blur, "x=4", "[-,-,x,-]"), 2 * 4 * 96);
  EXPECT_EQ(halo_of(blur, "x=3,y=3", "[-,-,x,y]"), 4 * (34 * 34 - 32 * 32));
}

TEST(Halo, StridesAndDilationsSetItsWidth) {
  const auto pool = [](const char* attrs) {
    return halo_of(one("MaxPool", "a:1,2,64,64", "a", attrs), "x=4", "[-,-,x,-]") / (2 * 64);
  };
  EXPECT_EQ(pool(R"("kernel_shape": [2, 2], "strides": [2, 2])"), 0);
  EXPECT_EQ(pool(R"("kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1])"), 1);
  EXPECT_EQ(pool(R"("kernel_shape": [3, 1], "dilations": [5, 1], "pads": [5, 0, 5, 0])"), 10);
  const std::string doubling =
      one("ConvTranspose", "a:1,2,4096 w:2,2,4", "a w", R"("strides": [2], "pads": [1, 1])");
  EXPECT_EQ(halo_of(doubling, "x=4", "[-,-,x]"), 2 * 2);
}

TEST(Halo, TheBiasIsAddedOnceWhenInputChannelsAreSplit) {
  expect_outputs(
      one("Conv", "a:1,2,5 w:1,2,2 b:1", "a w b", R"("pads": [1, 0], "strides": [2])"),
      on("x=2,y=3", {{"a", "[-,x,y]"}}),
      {{"a", iota({1, 2, 5})}, {"w", array({1, 2, 2}, {1, 10, 100, 1000})}, {"b", array({1}, {0.5})}},
      {array({1, 1, 3}, {5000.5, 7621.5, 9843.5})});
}

TEST(Halo, PaddingNeverWinsAMaximum) {
  expect_outputs(
      spec("a:int8:1,1,4",
           {node("MaxPool", "a", "y i", R"("attrs": {"kernel_shape": [2], "pads": [1, 1]})")}),
      on("x=3"), {{"a", integers({1, 1, 4}, {-128, -5, -5, -7}, DType::kInt8)}},
      {integers({1, 1, 5}, {-128, -5, -5, -5, -7}, DType::kInt8), integers({1, 1, 5}, {0, 1, 1, 2, 3})});
}

TEST(Halo, FlopsCountEachWeightOncePerWindow) {
  const auto flops = [](const std::string& json) {
    const Graph graph = parse_spec(json);
    const Node& only = graph.nodes().front();
    const MatrixProduct product = work_of({graph, only}, replicated(graph, only, Mesh())).products.at(0);
    return 2 * product.count * product.rows * product.columns * product.inner;
  };
  EXPECT_EQ(flops(one("Conv", "a:5,6,9 w:4,3,3", "a w", R"("group": 2, "strides": [2])")), 2 * 5 * 4 * 36);
  EXPECT_EQ(flops(one("ConvTranspose", "a:5,4,9 w:4,3,3", "a w", R"("strides": [2])")), 2 * 5 * 9 * 36);
}

TEST(Halo, BadGeometryIsRefused) {
  const auto error = [](const char* inputs, const char* attrs) {
    return error_of([&] { parse_spec(one("Conv", inputs, "a w", attrs)); });
  };
  EXPECT_THAT(error("a:1,4,8 w:2,3,3", ""), HasSubstr("weights [2,3,3] do not suit the input [1,4,8]"));
  EXPECT_THAT(error("a:1,4,8 w:2,4,3", R"("group": 0)"), HasSubstr("group=0"));
  EXPECT_THAT(error("a:1,4,8 w:2,4,3", R"("strides": [0])"), HasSubstr("strides [0]"));
  EXPECT_THAT(error("a:1,4,2 w:2,4,3", ""), HasSubstr("a window of [3] does not fit in [2]"));
  EXPECT_THAT(error("a:1,4 w:2,4", ""), HasSubstr("at least one of space"));
}

}  // namespace
}  // namespace shardplan
