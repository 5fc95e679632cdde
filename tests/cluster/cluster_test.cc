#include "shardplan/cluster/cluster.h"

#include <fstream>

#include "support.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// Round figures, so that times can be worked out by hand.
constexpr std::string_view kRacks = R"({
  "name": "racks", "memory_bytes": 16e9, "memory_bandwidth": 1000, "memory_efficiency": 0.5,
  "flops16": 400, "flops32": 200, "flops64": 100, "flops_efficiency": 0.5,
  "kernel_latency": 1, "collective_latency": 10,
  "levels": [{"name": "node", "devices": 4, "bandwidth": 100, "latency": 2},
             {"name": "rack", "devices": 16, "bandwidth": 10, "latency": 20},
             {"name": "hall", "devices": 64, "bandwidth": 1, "latency": 200}]})";

std::vector<int64_t> joined(std::string_view mesh_text, std::initializer_list<std::string_view> names) {
  const Mesh mesh = Mesh::parse(mesh_text);
  std::vector<DeviceAxis> axes;
  for (const std::string_view name : names) axes.push_back(mesh.axis(name));
  const Reach reach = Cluster::from_json(kRacks).reach(mesh, axes);
  return {reach.joined.begin(), reach.joined.begin() + reach.outermost + 1};
}

TEST(Reach, CountsTheMembersThatEachLevelJoins) {
  EXPECT_THAT(joined("a=4,b=4,c=4", {"c"}), ElementsAre(4));
  EXPECT_THAT(joined("a=4,b=4,c=4", {"b"}), ElementsAre(1, 4));
  EXPECT_THAT(joined("a=4,b=4,c=4", {"a", "c"}), ElementsAre(4, 4, 16));
  EXPECT_THAT(joined("a=2,b=8", {"b"}), ElementsAre(4, 8));
  EXPECT_THAT(joined("a=3", {"a"}), ElementsAre(3));
  EXPECT_THAT(joined("a=2,b=3", {"b"}), ElementsAre(1, 3));  // Ranks 3, 4 and 5 are on two nodes.
}

TEST(Reach, FollowsTheRankList) {
  EXPECT_THAT(joined("a=4@20-23", {"a"}), ElementsAre(4));
  EXPECT_THAT(joined("a=4@2-5", {"a"}), ElementsAre(2, 4));
  EXPECT_THAT(joined("a=2,b=2@0,4,1,5", {"a"}), ElementsAre(2));
  EXPECT_THAT(joined("a=2,b=2@0,4,1,5", {"b"}), ElementsAre(1, 2));
  const Cluster cluster = Cluster::from_json(kRacks);
  EXPECT_EQ(cluster.reach(Mesh::parse("a=2"), Mesh::parse("a=3@1-3")).outermost, 0);
  EXPECT_EQ(cluster.reach(Mesh::parse("a=2"), Mesh::parse("a=3@1-3")).size(), 4);
  EXPECT_EQ(cluster.reach(Mesh::parse("a=4"), Mesh::parse("a=4@16-19")).outermost, 2);
  EXPECT_THAT(error_of([] { joined("a=2@63,64", {"a"}); }),
              HasSubstr("has 64 devices, so it has no rank 64"));
}

TEST(Times, WithTheFiguresThatAProcessorNeeds) {
  Cluster cluster = Cluster::from_json(kRacks);
  cluster.cache_bytes = 2000;
  cluster.cache_bandwidth = 4000;
  cluster.overlaps = false;
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(0, 1000, DType::kFloat32), 1 + 0.25);
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(0, 3000, DType::kFloat32), 1 + 0.5 + 2);
  cluster.operation_rate = 10;
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(2000, 1000, DType::kFloat32, 50), 1 + 20 + 5);
  cluster.levels[0].all_to_all_gain = 0.5;
  cluster.levels[0].reduce_scatter_gain = 0.25;
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kReduceScatter, {{4}}, 700), 10 + 3 * 2 + 28);
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kAllToAll, {{4}}, 700), 10 + 2 * 2 + 14);
  EXPECT_EQ(Cluster::from_json(cluster.to_json()), cluster);
}

TEST(Times, OfCollectives) {
  const Cluster cluster = Cluster::from_json(kRacks);
  const Reach node = {{4}}, two_nodes = {{4, 8}, 1};
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kRing, node, 700), 10 + 3 * 2 + 7);
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kAllReduce, node, 700), 10 + 6 * 2 + 7);
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kAllToAll, node, 700), 10 + 2 * 2 + 7);
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kPermute, two_nodes, 700), 10 + 20 + 70);
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kRing, two_nodes, 700), 10 + 3 * 2 + 20 + 70);
  // Only 4 of the 7 parts come from the other node.
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kAllToAll, two_nodes, 700), 10 + 2 * 2 + 20 + 40);
  EXPECT_EQ(cluster.seconds(Pattern::kRing, Reach(), 700), 0);
  const Mesh mesh = Mesh::parse("a=4");
  EXPECT_DOUBLE_EQ(cluster.seconds(Pattern::kExchange, cluster.reach(mesh, mesh.device_axes()), 500),
                   10 + 2 * 2 + 5 + (1 + 2));
}

TEST(Times, OfKernelsAreBoundByArithmeticOrByMemory) {
  const Cluster cluster = Cluster::from_json(kRacks);
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(2000, 500, DType::kBFloat16), 1 + 10);
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(2000, 500, DType::kFloat32), 1 + 20);
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(2000, 500, DType::kFloat64), 1 + 40);
  EXPECT_DOUBLE_EQ(cluster.kernel_seconds(2000, 50000, DType::kFloat32), 1 + 100);
}

TEST(Presets, LoadByNameAndSurviveJson) {
  for (const char* name : {"h100", "a100", "tpu-v5e", "tpu-v5p", "ascend-910b"}) {
    const Cluster preset = Cluster::load(name);
    EXPECT_EQ(preset.name, name);
    EXPECT_FALSE(preset.assumptions.empty());
    EXPECT_EQ(Cluster::from_json(preset.to_json()), preset) << name;
  }
  EXPECT_EQ(Cluster::load("h100").node_size(), 8);
  EXPECT_EQ(Cluster::load("h100").memory_bytes, int64_t{80} << 30);
  EXPECT_THAT(error_of([] { Cluster::load("H100"); }), HasSubstr("did you mean 'h100'?"));
}

TEST(ClusterFiles, MayHaveCommentsAByteOrderMarkAndWindowsLineEnds) {
  const std::string path = testing::TempDir() + "two_levels.json";
  std::ofstream(path) << "\xEF\xBB\xBF// ours\r\n{\"base\": \"a100\", /* links */\r\n\"levels\": "
                         "[{\"devices\": 4.0, \"bandwidth\": 1e11, \"latency\": 0}, {\"bandwidth\": 1e9, "
                         "\"latency\": 1e-5}]}\r\n";
  const Cluster cluster = Cluster::load(path);
  std::filesystem::remove(path);
  EXPECT_EQ(cluster.node_size(), 4);
  EXPECT_EQ(cluster.levels[1].pair_bandwidth, 1e9);
  EXPECT_EQ(cluster.flops16, Cluster::load("a100").flops16);
  EXPECT_THAT(cluster.assumptions,
              ElementsAre(testing::AllOf(HasSubstr("flops16"), HasSubstr("as on a100"))));
  EXPECT_THAT(error_of([&] { Cluster::load(path); }), HasSubstr("cannot read the cluster file"));
}

TEST(ClusterFiles, NameTheirFaults) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "not valid JSON"},
      {"[]", "expected an object"},
      {R"({"level": []})", "unknown key 'level'; did you mean 'levels'?"},
      {R"({"name": "a", "name": "b"})", "\"name\" appears twice"},
      {R"({"base": "h10"})", "did you mean 'h100'?"},
      {R"({"memory_bytes": "80 gigs"})", "memory_bytes '80 gigs': expected a size such as 80GiB"},
      {R"({"memory_bytes": "0GB"})", "\"memory_bytes\" must be a positive whole number"},
      {R"({"flops_efficiency": 70})", "at most 1, not 70"},
      {R"({"memory_bandwidth": 1e-320})", "must lie between 1e-30 and 1e30"},
      {R"({"levels": []})", "must list 1 to 8 levels"},
      {R"({"levels": [{"latency": 0}]})", "level 1: \"bandwidth\" is missing"},
      {R"({"levels": [{"bandwidth": 0, "latency": 0}]})", "\"bandwidth\" must be a number above 0"},
      {R"({"levels": [{"bandwidth": 1, "latency": "1us"}]})", "\"latency\" must be a number of 0 or more"},
      {R"({"levels": [{"bandwidth": 1, "latency": 0}, {"bandwidth": 1, "latency": 0}]})",
       "level 1: \"devices\" is missing"},
      {R"({"levels": [{"devices": 8, "bandwidth": 1, "latency": 0}, {"devices": 4, "bandwidth": 1, "latency": 0}]})",
       "level 2: its 4 devices are not a multiple of the 8"}};
  for (const auto& test : cases)
    EXPECT_THAT(error_of([&] { Cluster::from_json(test.first); }), HasSubstr(test.second));
}

}  // namespace
}  // namespace shardplan
