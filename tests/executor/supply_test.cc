#include <cstring>
#include <fstream>

#include "executor/shards.h"
#include "executor/sources.h"
#include "graphs.h"
#include "shardplan/kernels/npy.h"

namespace shardplan {
namespace {

// Each device reads its own shard, and all read theirs together.
void expect_shards(const Supply& supply, const Array& whole, int64_t index = 0) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 40; ++trial) {
    const TensorLayout layout = random_layout(random, Mesh::parse("x=2,y=3"), whole.shape(), true);
    const Shards expected = scatter(whole, layout, {whole.dtype()}),
                 all = load_shards(supply, index, layout, {0, 6});
    for (int64_t at = 0; at < 6; ++at) {
      ASSERT_TRUE(close(all[at], expected[at], 0, 0)) << to_string(layout);
      ASSERT_TRUE(close(load_shards(supply, index, layout, {at, at + 1})[0], expected[at], 0, 0))
          << to_string(layout);
    }
  }
}

TEST(Supply, GivesShardsOfFilesInAnyOrder) {
  const std::string path = testing::TempDir() + "supply.npy";
  std::mt19937_64 random(2);
  Array stored(DType::kInt16, {3, 7, 600});
  std::generate_n(stored.data<int16_t>(), stored.size(), std::ref(random));
  for (const auto& [usual, other] : {std::pair("<i2", "<i2"), {"<i2", ">i2"}, {"False", "True "}}) {
    std::string bytes = npy_header(stored);
    bytes.replace(bytes.find(usual), std::strlen(usual), other)
        .append(stored.data<char>(), stored.byte_size());
    std::ofstream(path, std::ios::binary) << bytes;
    const Supply supply = Supply::from_npy(path);
    const Array whole = parse_npy(bytes);
    EXPECT_EQ(supply.value, nullptr);
    expect_shards(supply, whole);
    expect_shards(supply, whole.view({7, 600}, 2 * 7 * 600), 2);
  }
}

TEST(Supply, GivesShardsOfSeededValuesAndOfThoseInMemory) {
  const Graph graph = parse_spec(spec("a:float16:3,7,600", {node("Abs", "a", "y")}));
  const Supply seeded = supply_sources(graph, {}, 4, one_process()).supplies.at(0);
  const Value whole = seeded.whole();
  expect_shards(seeded, *whole);
  expect_shards(Supply::of(whole), whole->view({7, 600}, 7 * 600), 1);
}

TEST(Supply, ADeviceReadsOnlyItsShard) {
  int64_t elements = 0;
  Supply::Reader count = [&](int64_t, int64_t size, std::byte*) { elements += size; };
  const Supply supply = {DType::kFloat32, {64, 1024}, nullptr, [&] { return count; }};
  for (const char* text : {"[x,-]", "[-,x]"}) {
    load_shards(supply, 0, parse_layout(text, supply.shape, Mesh::parse("x=4")), {2, 3});
    EXPECT_EQ(std::exchange(elements, 0), 64 * 1024 / 4) << text;
  }
}

TEST(Supply, DevicesShareWhatTheyHoldAlike) {
  const Supply supply = Supply::of(iota({4, 4}));
  const auto load = [&](const char* text) {
    return load_shards(supply, 0, parse_layout(text, supply.shape, Mesh::parse("x=2,y=2")), {0, 4});
  };
  EXPECT_EQ(load("[x,-]")[3].data<float>(), supply.value->data<float>() + 8);
  const Shards columns = load("[-,x]");
  EXPECT_EQ(columns[3].bytes(), columns[2].bytes());
}

}  // namespace
}  // namespace shardplan
