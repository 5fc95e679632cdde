#include "shardplan/checkpoint/reshard.h"

#include <sys/resource.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/parallel.h"
#include "common/read_file.h"
#include "random_layout.h"
#include "support.h"

namespace shardplan {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Stored {
  std::string dtype;
  Shape shape;
  std::string bytes;
  bool operator==(const Stored&) const = default;
};
using Tensors = std::map<std::string, Stored>;

void PrintTo(const Stored& stored, std::ostream* out) {
  *out << stored.dtype << to_string(stored.shape) << testing::PrintToString(stored.bytes.substr(0, 40));
}

Stored text(const std::string& bytes) { return {"U8", {std::ssize(bytes)}, bytes}; }

// Element by element.
Stored shard_of(const Stored& whole, const TensorLayout& layout, int64_t rank) {
  Stored shard{whole.dtype, layout.shape_at(*layout.mesh().position_of(rank))};
  const size_t size = whole.bytes.size() / std::max<int64_t>(1, element_count(whole.shape));
  for (const int64_t element : elements_of(layout, rank))
    shard.bytes.append(whole.bytes, element * size, size);
  return shard;
}

class Reshard : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "shardplan-XXXXXX";
    folder = mkdtemp(name.data());
  }
  void TearDown() override { fs::remove_all(folder); }

  static std::string rank_file(const std::string& name, int64_t rank) {
    return fmt::format("{}/rank_{}.safetensors", name, rank);
  }

  Stored noise(const std::string& dtype, int bits, const Shape& shape) {
    Stored stored{dtype, shape, std::string(element_count(shape) * bits / 8, '\0')};
    for (char& byte : stored.bytes) byte = static_cast<char>(random());
    return stored;
  }

  void write(const std::string& name, const std::string& bytes) const {
    fs::create_directories((folder / name).parent_path());
    std::ofstream(folder / name, std::ios::binary) << bytes;
  }
  void write(const std::string& name, const std::string& header, const std::string& data) const {
    const uint64_t length = header.size();
    write(name, std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
  }
  void save(const std::string& name, const Tensors& tensors, const Json& metadata = nullptr) const {
    Json header = {{"__metadata__", metadata}};
    std::string data;
    for (const auto& [key, stored] : tensors) {
      header[key] = {{"dtype", stored.dtype},
                     {"shape", stored.shape},
                     {"data_offsets", {data.size(), data.size() + stored.bytes.size()}}};
      data += stored.bytes;
    }
    write(name, header.dump(), data);
  }

  Tensors load(const std::string& name, Json* metadata = nullptr) const {
    const std::string bytes = read_file(folder / name);
    uint64_t length = 0;
    std::memcpy(&length, bytes.data(), sizeof length);
    Json header = Json::parse(bytes.substr(8, length));
    if (metadata != nullptr) *metadata = header["__metadata__"];
    header.erase("__metadata__");
    Tensors tensors;
    for (const auto& [key, entry] : header.items()) {
      const size_t begin = entry["data_offsets"][0], end = entry["data_offsets"][1];
      tensors[key] = {entry["dtype"], entry["shape"], bytes.substr(8 + length + begin, end - begin)};
    }
    return tensors;
  }

  Resharded run(const std::string& source, const std::string& target, const std::string& from,
                const std::string& to, ReshardOptions options = {}) const {
    if (!from.empty()) options.from = parse_checkpoint_layouts(from);
    if (!to.empty()) options.to = parse_checkpoint_layouts(to);
    return reshard(folder / source, folder / target, options);
  }

  // The message, where nothing was written.
  std::string refusal(const std::string& source, const std::string& from, const std::string& to = "",
                      const ReshardOptions& options = {}) const {
    const std::string message = error_of([&] { run(source, "refused", from, to, options); });
    EXPECT_FALSE(fs::exists(folder / "refused")) << message;
    fs::remove_all(folder / "refused");
    return message;
  }

  static std::string list(const std::string& mesh, const Json& layout) {
    return Json{{"mesh", mesh}, {"layouts", {{"w", layout}}}}.dump();
  }
  static std::string rows(int ranks) { return list(fmt::format("tp={}", ranks), "[tp]"); }

  void expect_shards(const std::string& name, const Stored& whole, const TensorLayout& layout) const {
    for (int64_t position = 0; position < layout.mesh().size(); ++position) {
      const int64_t rank = layout.mesh().rank_at(position);
      ASSERT_EQ(load(rank_file(name, rank))["w"], shard_of(whole, layout, rank)) << "rank " << rank;
    }
  }

  // From shards that another tool wrote: all at once, one rank alone, and back.
  void expect_right(const Stored& whole, const TensorLayout& from, const TensorLayout& to) {
    SCOPED_TRACE(testing::PrintToString(from) + " to " + testing::PrintToString(to));
    for (const char* name : {"a", "b", "one", "whole"}) fs::remove_all(folder / name);
    for (int64_t position = 0; position < from.mesh().size(); ++position) {
      const int64_t rank = from.mesh().rank_at(position);
      save(rank_file("a", rank), {{"w", shard_of(whole, from, rank)}});
    }
    const std::string source = list(to_string(from.mesh()), to_string(from));
    const std::string target = list(to_string(to.mesh()), to_string(to));
    run("a", "b", source, target);
    expect_shards("b", whole, to);
    const int64_t rank = to.mesh().rank_at(pick(random, 0, to.mesh().size() - 1));
    run("a", "one", source, target, {.rank = rank});
    EXPECT_TRUE(read_file(folder / rank_file("one", rank)) == read_file(folder / rank_file("b", rank)));
    run("b", "whole", "", "");
    EXPECT_EQ(load("whole/model.safetensors")["w"], whole);
  }

  fs::path folder;
  std::mt19937_64 random;
};

TEST_F(Reshard, AnyLayoutBecomesAnyOther) {
  const std::vector<std::string> meshes = {"x=1", "x=8", "x=3,y=4", "x=2,y=3", "x=2,y=2@7,2,1,5"};
  const auto mesh = [&] { return Mesh::parse(meshes[pick(random, 0, 4)]); };
  for (int round = 0; round < 150 && !HasFailure(); ++round) {
    Shape shape(pick(random, 0, 4));
    for (int64_t& extent : shape) extent = pick(random, round % 10 == 0 ? 0 : 1, 11);
    const int bits = 8 << pick(random, 0, 3);
    const Stored whole = noise(fmt::format("U{}", bits), bits, shape);
    const TensorLayout from = random_layout(random, mesh(), shape);
    expect_right(whole, from, random_layout(random, mesh(), shape));
  }
}

TEST_F(Reshard, TensorsOfManySlabsAreCutAlongEachDimension) {
  for (const Shape& shape : std::vector<Shape>{{300'007}, {2, 150'001}, {50'021, 5}, {3, 2, 301, 251}}) {
    for (int round = 0; round < 3; ++round) {
      const TensorLayout from = random_layout(random, Mesh::parse("x=2,y=2"), shape);
      expect_right(noise("F64", 64, shape), from, random_layout(random, Mesh::parse("x=6"), shape));
    }
  }
}

TEST_F(Reshard, ColumnsThatBothSidesCutAlikeAreMovedApart) {
  const Stored whole = noise("U32", 32, {1201, 3, 190});
  const auto on = [&](const char* mesh, const char* text) {
    return parse_layout(text, whole.shape, Mesh::parse(mesh));
  };
  expect_right(whole, on("x=2", "[-,-,x:96]"), on("x=32", "[-,-,x]"));
  expect_right(whole, on("x=3,y=6", "[-,x,y]"), on("x=3,y=4", "[-,x,y:48]"));
  expect_right(whole, on("x=2,y=5", "[x,-,y]"), on("x=5,y=3", "[-,-,x.2.y]"));
}

// 64 query heads and 8 key heads, each of 2 rows or columns.
std::string fused(int ranks, int dim) {
  const std::string key = ranks > 8 ? fmt::format("tp/{}", ranks / 8) : "tp";
  const auto part = [&](int size, const std::string& axis) {
    return Json{{"size", size}, {"layout", dim == 0 ? "[" + axis + ",-]" : "[-," + axis + "]"}};
  };
  const Json entry = {{"dim", dim}, {"parts", {part(128, "tp"), part(16, key), part(16, key)}}};
  return Json{{"mesh", fmt::format("tp={}", ranks)}, {"layouts", {{"w", entry}}}}.dump();
}

TEST_F(Reshard, UnequalPartsKeepWholeHeadsAndCopyKeyHeads) {
  const Stored whole = noise("U8", 8, {160, 1});
  save("1/model.safetensors", {{"w", whole}});
  run("1", "8", "", fused(8, 0));
  run("8", "16", "", fused(16, 0));
  const auto at = [&](int begin, int count) { return whole.bytes.substr(begin, count); };
  EXPECT_EQ(load(rank_file("8", 3))["w"].bytes, at(48, 16) + at(134, 2) + at(150, 2));
  for (int rank = 0; rank < 16; ++rank) {
    EXPECT_EQ(load(rank_file("16", rank))["w"].bytes,
              at(8 * rank, 8) + at(128 + rank / 2 * 2, 2) + at(144 + rank / 2 * 2, 2));
    save(rank_file("plain", rank), load(rank_file("16", rank)));
  }
  run("plain", "back", fused(16, 0), "");
  EXPECT_EQ(load("back/model.safetensors")["w"], whole);

  Tensors changed = load(rank_file("plain", 5));
  ++changed["w"].bytes.back();
  save(rank_file("plain", 5), changed);
  EXPECT_THAT(refusal("plain", fused(16, 0)),
              AllOf(HasSubstr("rank_4."), HasSubstr("rank_5."), HasSubstr("differ")));

  // Rank 5 has the key head that rank 4 would give.
  for (int rank = 0; rank < 16; ++rank) {
    if (rank != 5) fs::remove(folder / rank_file("16", rank));
  }
  run("16", "32", "", fused(32, 0), {.rank = 11});
  EXPECT_EQ(load(rank_file("32", 11))["w"].bytes, at(44, 4) + at(132, 2) + at(148, 2));
}

TEST_F(Reshard, PartsMayBeColumns) {
  const Stored whole = noise("U8", 8, {5000, 160});
  save("1/model.safetensors", {{"w", whole}});
  run("1", "16", "", fused(16, 1));
  run("16", "8", "", fused(8, 1));
  std::string expected;
  for (size_t row = 0; row < whole.bytes.size(); row += 160) {
    expected += whole.bytes.substr(row + 48, 16) + whole.bytes.substr(row + 134, 2) +
                whole.bytes.substr(row + 150, 2);
  }
  EXPECT_EQ(load(rank_file("8", 3))["w"], (Stored{"U8", {5000, 20}, expected}));
  EXPECT_THAT(refusal("1", "", fused(8, 0)), HasSubstr("its parts add up to 160, but dimension 0"));
}

TEST_F(Reshard, PackedDtypesAreCutOnlyBetweenBytes) {
  save("4/model.safetensors", {{"w", {"F4", {2, 4}, "abcd"}}});
  run("4", "halves", "", list("x=2", "[-,x]"));
  EXPECT_EQ(load(rank_file("halves", 1))["w"], (Stored{"F4", {2, 2}, "bd"}));
  EXPECT_THAT(refusal("4", "", list("x=4", "[-,x]")), AllOf(HasSubstr("'w'"), HasSubstr("F4[2,4]")));
  save("6/model.safetensors", {{"w", {"F6_E2M3", {8}, "abcdef"}}});
  run("6", "sixes", "", rows(2));
  EXPECT_EQ(load(rank_file("sixes", 1))["w"].bytes, "def");
  EXPECT_THAT(refusal("6", "", rows(4)), HasSubstr("cut a byte in two"));
}

TEST_F(Reshard, UnnamedTensorsAreCopiedAndOptimizerStateFollowsItsParameter) {
  const Tensors tensors = {{"w", text("abcd")},
                           {"adam_m.w", text("efgh")},
                           {"optimizer.state.w.exp_avg", text("ijkl")},
                           {"optimizer.state.w.step", {"U8", {}, "7"}},
                           {"../\"odd\"\n", text("mn")}};
  save("1/model.safetensors", tensors, {{"format", "pt"}});
  EXPECT_THAT(run("1", "2", "", rows(2)).unnamed, ElementsAre("../\"odd\"\n", "optimizer.state.w.step"));
  Json metadata;
  Tensors second = load(rank_file("2", 1), &metadata);
  EXPECT_EQ(second["adam_m.w"].bytes + second["optimizer.state.w.exp_avg"].bytes, "ghkl");
  EXPECT_EQ(metadata["format"], "pt");
  run("2", "back", "", "");
  EXPECT_EQ(load("back/model.safetensors", &metadata), tensors);
  EXPECT_EQ(metadata, (Json{{"format", "pt"}}));
}

TEST_F(Reshard, OptimizerStateHasItsParametersShape) {
  const auto save_both = [&](const std::string& first, const std::string& second) {
    fs::remove_all(folder / "b");
    save(rank_file("a", 0), {{"w", text("ab")}, {"adam_m.w", text(first)}});
    save(rank_file("a", 1), {{"w", text("cd")}, {"adam_m.w", text(second)}});
  };
  const char* strategy = R"({"parallel_layout_item": {"w": {"dev_matrix": [2], "tensor_map": [0]}}})";
  for (const std::string& from : {rows(2), std::string(strategy)}) {
    for (const auto& [first, second] : {std::pair("ef", "gh"), {"efgh", "efgh"}}) {
      save_both(first, second);
      run("a", "b", from, "");
      EXPECT_EQ(load("b/model.safetensors")["adam_m.w"], text("efgh")) << from;
    }
    save_both("efgh", "ijkl");
    EXPECT_THAT(refusal("a", from), AllOf(HasSubstr("'adam_m.w'"), HasSubstr("differ")));
    save_both("e", "f");
    EXPECT_THAT(refusal("a", from), AllOf(HasSubstr("'adam_m.w'"), HasSubstr("as U8[4]")));
  }
  run("a", "b", R"({"mesh": "x=2", "layouts": {"w": "[x]", "adam_m.*": "[x]"}})", "");
  EXPECT_EQ(load("b/model.safetensors")["adam_m.w"], text("ef"));
}

TEST_F(Reshard, CopiesMustBeEqual) {
  save("a/rank_0.safetensors", {{"w", text("ab")}, {"epoch", text("3")}, {"v", text("xy")}});
  save("a/rank_1.safetensors", {{"w", text("cd")}, {"v", text("xz")}});
  const auto names_both = AllOf(HasSubstr("'v'"), HasSubstr("rank_0."), HasSubstr("rank_1."));
  EXPECT_THAT(refusal("a", rows(2)), names_both);
  EXPECT_THAT(refusal("a", rows(2), rows(4), {.rank = 0}), names_both);
  save("a/rank_1.safetensors", {{"w", text("cd")}, {"v", text("x")}});
  EXPECT_THAT(refusal("a", rows(2)), names_both);
  save("a/rank_1.safetensors", {{"w", text("cd")}, {"v", text("xy")}});
  run("a", "b", rows(2), "");
  EXPECT_EQ(load("b/model.safetensors"),
            (Tensors{{"w", text("abcd")}, {"epoch", text("3")}, {"v", text("xy")}}));
}

TEST_F(Reshard, BadLayoutsAreRefused) {
  save("a/model.safetensors", {{"h.w", text("abcd")}});
  const auto named = [](const char* glob, const char* layout) {
    return Json{{"mesh", "x=2"}, {"layouts", {{glob, layout}}}}.dump();
  };
  EXPECT_THAT(refusal("a", "", named("transformer.h.*", "[x]")), HasSubstr("try --prefix transformer."));
  EXPECT_THAT(refusal("a", "", named("w", "[x]")), HasSubstr("did you mean 'h.w'"));
  EXPECT_THAT(refusal("a", "", named("*", "[-]+x")), HasSubstr("pending"));
  EXPECT_THAT(refusal("a", "", named("*", "[x,-]")), HasSubstr("tensor 'h.w'"));
  EXPECT_THAT(refusal("a", "", named("*", "[x]"), {.rank = 2}), HasSubstr("rank 2 is not in the target"));
  EXPECT_THAT(refusal("a", "", R"({"layouts": {"*": "[x]"}})"), HasSubstr("needs a \"mesh\""));
  run("a", "b", "", named("transformer.h.*", "[x]"), {.prefix = "transformer."});
  EXPECT_EQ(load(rank_file("b", 1))["h.w"], text("cd"));
}

TEST_F(Reshard, ATensorMayBeOnSomeRanksOnly) {
  const Tensors tensors = {{"first", text("abcd")}, {"last", text("efgh")}};
  save("a/model.safetensors", tensors);
  run("a", "b", "", R"({"mesh": "pp=2,tp=2", "layouts": {"first": {"mesh": "tp=2", "layout": "[tp]"},
                                                         "last": {"mesh": "tp=2@2,3", "layout": "[tp]"}}})");
  EXPECT_EQ(load(rank_file("b", 3)), (Tensors{{"last", text("gh")}}));
  run("b", "c", "", "");
  EXPECT_EQ(load("c/model.safetensors"), tensors);
}

TEST_F(Reshard, ReadsTheFileNamesOfOtherTools) {
  for (const std::string pattern :
       {"rank_{}/net-5_100.safetensors", "rank{}.safetensors", "model{}-mp12.safetensors",
        "model-rank-{}-part-0.safetensors", "consolidated.{:02}.safetensors", "tp{}/model.safetensors",
        "model-tp{:05}-of-00012.safetensors", "lora_rank16_tp{}.safetensors",
        "lora_rank16_tp{}/adapter.safetensors", "rank-{}-of-12.safetensors",
        "rank_{0}/model-{0:05}-of-00012.safetensors", "tp{}-00001-of-00001.safetensors"}) {
    for (const char* name : {"a", "b"}) fs::remove_all(folder / name);
    for (int rank = 0; rank < 12; ++rank) {
      save("a/" + fmt::format(fmt::runtime(pattern), rank), {{"w", text({static_cast<char>('a' + rank)})}});
    }
    write("a/._rank_0.safetensors", "not weights");
    run("a", "b", R"({"layouts": {"w": {"device_matrix": [12], "tensor_map": [0]}}})", "");
    EXPECT_EQ(load("b/model.safetensors")["w"], text("abcdefghijkl")) << pattern;
    EXPECT_THAT(refusal("a", ""), HasSubstr("give --from")) << pattern;
  }
}

constexpr const char* kIndex =
    R"({"weight_map": {"v": "model-00001-of-00002.safetensors", "w": "model-00002-of-00002.safetensors"}})";

TEST_F(Reshard, ReadsAnUnshardedCheckpointOfSeveralFiles) {
  save("a/model-00001-of-00002.safetensors", {{"v", text("ab")}});
  EXPECT_THAT(refusal("a", ""), HasSubstr("model-00002-of-00002.safetensors is missing"));
  save("a/model-00002-of-00002.safetensors", {{"w", text("cd")}});
  save("a/consolidated.safetensors", {{"w", text("xx")}});
  EXPECT_THAT(refusal("a", ""), HasSubstr("both"));
  write("a/model.safetensors.index.json", kIndex);
  EXPECT_THAT(refusal("a", ""), AllOf(HasSubstr("both"), HasSubstr("index as the source")));
  run("a/model.safetensors.index.json", "b", "", rows(2));
  EXPECT_EQ(load(rank_file("b", 1)), (Tensors{{"v", text("ab")}, {"w", text("d")}}));
  write("a/model.safetensors.index.json", R"({"weight_map": {"v": "../b/rank_0.safetensors"}})");
  EXPECT_THAT(refusal("a", ""), HasSubstr("not a file beside it"));
}

TEST_F(Reshard, AnIndexHidesNoOtherFile) {
  write("a/model.safetensors.index.json", kIndex);
  save("a/value_head.safetensors", {{"head", text("h")}});
  EXPECT_THAT(refusal("a", ""), HasSubstr("00001-of-00002.safetensors is missing, but the index"));
  save("a/model-00001-of-00002.safetensors", {{"v", text("old")}});
  save("a/model-00002-of-00002.safetensors", {{"w", text("old")}});
  save("a/2_Dense/model.safetensors", {{"dense", text("d")}});
  EXPECT_THAT(run("a", "b", "", "").warnings,
              ElementsAre(HasSubstr("2_Dense are left out"), HasSubstr("value_head")));
  EXPECT_EQ(load("b/model.safetensors"),
            (Tensors{{"v", text("old")}, {"w", text("old")}, {"head", text("h")}}));

  save("a/model.safetensors", {{"renamed", text("new")}});
  EXPECT_THAT(refusal("a", ""), HasSubstr("index.json are two checkpoints"));
  fs::remove(folder / "a/model-00001-of-00002.safetensors");
  EXPECT_THAT(refusal("a", ""), HasSubstr("index.json are two checkpoints"));
  fs::remove(folder / "a/model-00002-of-00002.safetensors");
  EXPECT_THAT(run("a", "c", "", "").warnings, testing::Contains(HasSubstr("index.json is passed over")));
  EXPECT_EQ(load("c/model.safetensors"), (Tensors{{"renamed", text("new")}, {"head", text("h")}}));
}

TEST_F(Reshard, EachRanksSeriesAndIndexMustBeComplete) {
  const auto part = [](const char* pattern, int rank, int number) {
    return fmt::format(fmt::runtime(pattern), rank) + fmt::format("-0000{}-of-00002.safetensors", number);
  };
  for (const char* pattern : {"a/tp{}/model", "a/model-rank-{}", "a/tp{}", "a/rank_{}/model"}) {
    for (const char* name : {"a", "b"}) fs::remove_all(folder / name);
    for (const int rank : {0, 1}) save(part(pattern, rank, 1), {{"w", text(rank == 0 ? "ab" : "cd")}});
    for (const int rank : {0, 1}) {
      EXPECT_THAT(refusal("a", rows(2)), HasSubstr(part(pattern, rank, 2) + " is missing"));
      save(part(pattern, rank, 2), {{"v", text("v")}});
    }
    run("a", "b", rows(2), "");
    EXPECT_EQ(load("b/model.safetensors"), (Tensors{{"w", text("abcd")}, {"v", text("v")}})) << pattern;
  }
  write("a/rank_1/model.safetensors.index.json", R"({"weight_map": {"u": "more.safetensors"}})");
  EXPECT_THAT(refusal("a", rows(2)), HasSubstr("rank_1/more.safetensors is missing, but the index"));
  save("a/rank_1/more.safetensors", {{"other", text("o")}});
  EXPECT_THAT(refusal("a", rows(2)), AllOf(HasSubstr("rank_1"), HasSubstr("lists 'u'")));
}

TEST_F(Reshard, OneRanksShardsAreNotTakenForTheWhole) {
  save("a/rank_0/m.safetensors", {{"w", text("ab")}});
  for (const char* source : {"a", "a/rank_0", "a/rank_0/", "a/rank_0/."})
    EXPECT_THAT(refusal(source, ""), AllOf(HasSubstr("give --from"), HasSubstr("given as the source")));
  run("a/rank_0/m.safetensors", "b", "", "");
  EXPECT_EQ(load("b/model.safetensors")["w"], text("ab"));

  for (const char* rank : {"00", "01", "12"})
    save(fmt::format("mp/mp_rank_{}/m.safetensors", rank), {{"w", text(rank)}});
  for (const char* source : {"mp/mp_rank_01", "mp/mp_rank_12", "mp/mp_rank_00/m.safetensors"})
    EXPECT_THAT(refusal(source, ""), HasSubstr("give --from")) << source;
  run("mp/mp_rank_01", "c", list("tp=2", {{"layout", "[tp]"}, {"shape", {4}}}), rows(4), {.rank = 3});
  EXPECT_EQ(load(rank_file("c", 3))["w"], text("1"));
}

TEST_F(Reshard, NotEveryRankInANameIsOfADevice) {
  for (const std::string name :
       {"lora_rank16", "lora_rank32", "bge-rerank-2", "rerank-0.6b", "rank8_lora", "q_rank4_v_rank8"}) {
    const std::string file = fmt::format("{0}/{0}.safetensors", name);
    save(file, {{"w", text("ab")}});
    for (const std::string& source : {name, file}) {
      fs::remove_all(folder / "b");
      EXPECT_THAT(run(source, "b", "", rows(2)).warnings, IsEmpty());
      EXPECT_EQ(load(rank_file("b", 1))["w"], text("b")) << source;
    }
  }
  save("lone/rank_3.safetensors", {{"w", text("ab")}});
  EXPECT_THAT(refusal("lone", ""), AllOf(HasSubstr("names such as"), HasSubstr("rank_3.safetensors")));
  save("lora_rank16/lora_rank8.safetensors", {{"w", text("cd")}});
  EXPECT_THAT(refusal("lora_rank16", ""), HasSubstr("rename the files"));
  save("unsaid/consolidated.01.safetensors", {{"w", text("cd")}});
  EXPECT_THAT(refusal("unsaid", list("x=2", {{"layout", "[x]"}, {"shape", {4}}}), rows(2), {.rank = 0}),
              HasSubstr("does not say which rank"));
}

TEST_F(Reshard, AnAliasGivesATensorTheLayoutOfAnotherName) {
  const Tensors tensors = {{"0.moe.gate", text("ab")},
                           {"0.moe.gate.exp_avg", text("cd")},
                           {"out", text("ef")},
                           {"adam_m.out", text("gh")},
                           {"w", text("ij")}};
  save("a/model.safetensors", tensors);
  const std::string layouts = R"({"mesh": "x=2", "layouts": {"0.mlp.gate": "[x]", "w": "[x]"}})";
  const ReshardOptions aliased = {.aliases = {{"*.moe.*", "*.mlp.*"}, {"out", "nothing"}, {"out", "w"}}};
  EXPECT_THAT(run("a", "b", "", layouts, aliased).unnamed, IsEmpty());
  for (const auto& [name, shard] : load(rank_file("b", 1)))
    EXPECT_EQ(shard.bytes, tensors.at(name).bytes.substr(1));
  for (const int rank : {0, 1}) save(rank_file("plain", rank), load(rank_file("b", rank)));
  run("plain", "c", layouts, "", aliased);
  EXPECT_EQ(load("c/model.safetensors"), tensors);

  EXPECT_THAT(refusal("a", "", rows(2), {.aliases = {{"*.moe", "*.mlp"}}}),
              HasSubstr("'*.moe' has an alias, but"));
  EXPECT_THAT(refusal("a", "", rows(2), {.aliases = {{"out", "*"}}}), HasSubstr("as many stars"));
}

TEST_F(Reshard, AHintNamesOnlyATensorThatFits) {
  save("a/model.safetensors", {{"w2", text("abc")}, {"wide", text("abcd")}});
  EXPECT_THAT(refusal("a", "", list("x=2", {{"layout", "[x]"}, {"shape", {4}}})),
              AllOf(HasSubstr("'wide'"), testing::Not(HasSubstr("w2"))));
  EXPECT_THAT(refusal("a", "", list("x=2", "[x,-]")), HasSubstr("fits none"));
}

TEST_F(Reshard, NamesTheShardThatIsWrong) {
  for (const int rank : {0, 1, 3}) save(rank_file("a", rank), {{"w", text("ab")}});
  EXPECT_THAT(refusal("a", rows(4)), HasSubstr("rank 2 (rank_2) is missing"));
  for (const Tensors& wrong : {Tensors{{"w", text("abc")}}, Tensors{{"w", {"I8", {2}, "ab"}}},
                               Tensors{{"w", {"U8", {}, "a"}}}, Tensors{{"v", text("ab")}}}) {
    save(rank_file("a", 2), wrong);
    EXPECT_THAT(refusal("a", rows(4)), AllOf(HasSubstr("'w'"), HasSubstr("rank_2.safetensors")));
  }
  EXPECT_THAT(refusal("a", rows(3)), HasSubstr("rank_3.safetensors is of rank 3"));
  EXPECT_THAT(refusal("a", ""), HasSubstr("give --from"));
}

TEST_F(Reshard, ItsOwnShardsCannotBeMixedUp) {
  save("one/model.safetensors", {{"w", text("abcd")}});
  save("two/model.safetensors", {{"w", text("efgh")}});
  run("one", "a", "", rows(2));
  run("two", "b", "", rows(2));
  run("one", "c", "", rows(4));
  EXPECT_THAT(refusal("a", list("tp=2", "[2.tp]")), HasSubstr("was written as [tp]"));
  const auto with_second = [&](const std::string& file) {
    write(rank_file("a", 1), read_file(folder / file));
    return refusal("a", "");
  };
  EXPECT_THAT(with_second(rank_file("b", 1)), HasSubstr("rank_1.safetensors are of different checkpoints"));
  EXPECT_THAT(with_second(rank_file("c", 1)), HasSubstr("not written with the same layouts"));
  EXPECT_THAT(with_second(rank_file("a", 0)), HasSubstr("rank_1.safetensors is misnamed"));
}

TEST_F(Reshard, FilesThatCannotShowTheirCheckpointAreReported) {
  const std::string halves = list("tp=2", {{"layout", "[tp]"}, {"shape", {4}}});
  save(rank_file("first", 0), {{"w", text("ab")}});
  save(rank_file("second", 1), {{"w", text("cd")}});
  run("first", "a", halves, halves, {.rank = 0});
  run("second", "a", halves, halves, {.rank = 1});
  EXPECT_THAT(run("a", "b", "", "").warnings,
              ElementsAre(HasSubstr("nothing shows that the files are of one")));
  EXPECT_EQ(load("b/model.safetensors")["w"], text("abcd"));
  run("b", "c", "", halves);
  EXPECT_THAT(run("c", "d", "", "").warnings, IsEmpty());
}

TEST_F(Reshard, OneRankNeedsOnlyTheShardsThatItReads) {
  save("1/model.safetensors", {{"w", text("abcdefgh")}, {"v", text("v")}});
  run("1", "4", "", rows(4));
  for (const int rank : {0, 1}) fs::remove(folder / rank_file("4", rank));
  run("4", "2", "", rows(2), {.rank = 1});
  EXPECT_EQ(load(rank_file("2", 1)), (Tensors{{"w", text("efgh")}, {"v", text("v")}}));
  EXPECT_THAT(refusal("4", "", rows(2), {.rank = 0}), HasSubstr("ranks 0-1 are missing"));

  // Without the last shard, there might be 7 elements or 8.
  for (const int rank : {0, 1}) save(rank_file("plain", rank), {{"w", text(rank == 0 ? "ab" : "cd")}});
  EXPECT_THAT(refusal("plain", rows(4), rows(2), {.rank = 0}), HasSubstr("its shape is not known"));
  run("plain", "first", list("tp=4", {{"layout", "[tp]"}, {"shape", {8}}}), rows(2), {.rank = 0});
  EXPECT_EQ(load(rank_file("first", 0))["w"], text("abcd"));
}

TEST_F(Reshard, DamagedFilesAreRefused) {
  const auto entry = [](const char* dtype, const char* shape, const char* offsets) {
    return fmt::format(R"("w":{{"dtype":"{}","shape":{},"data_offsets":{}}})", dtype, shape, offsets);
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {entry("U8", "[5]", "[0,5]"), "truncated"},
      {entry("U8", "[3]", "[0,3]"), "too long"},
      {entry("U8", "[3]", "[1,4]"), "starts at byte 1"},
      {entry("U16", "[4]", "[0,4]"), "takes 8 bytes"},
      {entry("Q4", "[4]", "[0,4]"), "unknown dtype 'Q4'"},
      {entry("U8", "[-4]", "[0,4]"), "negative"},
      {entry("U8", "[[4]]", "[0,4]"), "a list"},
      {entry("U8", "[4294967296,4294967296]", "[0,0]"), "tensor 'w'"},
      {entry("U8", "[4]", "[4]"), "two \"data_offsets\""},
      {entry("U8", "[2]", "[0,2]") + "," + entry("U8", "[2]", "[2,4]"), "'w' twice"},
      {entry("U8", R"([2],"shape":[2])", "[0,4]"), "\"shape\" twice"},
      {entry("U8", R"([2],"other":{"shape":2})", "[0,4]"), "takes 2 bytes"},
      {R"("__metadata__":{"a":1})", "a number"},
      {R"("w":3)", "a number for 'w'"},
      {"\"w", "not valid JSON"}};
  for (const auto& [members, cause] : cases) {
    write("a/model.safetensors", "{" + members + "}", "abcd");
    EXPECT_THAT(refusal("a", ""), AllOf(HasSubstr("model.safetensors"), HasSubstr(cause)));
  }
  write("a/model.safetensors", "version https://git-lfs.github.com/spec/v1");
  EXPECT_THAT(refusal("a", ""), HasSubstr("Git LFS"));
  write("a/model.safetensors", "");
  EXPECT_THAT(refusal("a", ""), HasSubstr("truncated"));
}

TEST_F(Reshard, NothingIsWrittenOver) {
  save("a/model.safetensors", {{"w", text("abcd")}});
  fs::create_directory_symlink(folder / "a", folder / "link");
  for (const char* target : {"a", "a/", "a/new/deep", "link", "link/new", "new/../a", "new/../link/new"}) {
    EXPECT_THAT(error_of([&] { run("a", target, "", rows(2)); }), HasSubstr("within the source")) << target;
  }
  write("b/config.json", "{}");
  run("a", "b", "", rows(2), {.rank = 1});
  run("a", "b", "", rows(2));
  EXPECT_THAT(error_of([&] { run("a", "b", "", rows(4)); }), HasSubstr("remove it"));
  EXPECT_THAT(error_of([&] { run("a", "b", "", ""); }), HasSubstr("remove it"));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "b"), {}), 3);
  EXPECT_EQ(load(rank_file("b", 0))["w"], text("ab"));

  save("c/model.safetensors", {{"w", text("mine")}});
  EXPECT_THAT(error_of([&] { run("a", "c", "", ""); }), HasSubstr("remove it"));
  EXPECT_EQ(load("c/model.safetensors")["w"], text("mine"));
}

TEST_F(Reshard, TheTargetMayNotHoldTheSource) {
  save("a/model.safetensors", {{"w", text("abcd")}});
  write("a/model.safetensors.index.json", R"({"weight_map": {"w": "model.safetensors"}})");
  fs::create_directory(folder / "links");
  fs::create_symlink(folder / "a/model.safetensors", folder / "links/m.safetensors");
  for (const char* source : {"a/model.safetensors", "a/model.safetensors.index.json", "links"}) {
    for (const std::string& to : {rows(2), std::string()})
      EXPECT_THAT(error_of([&] { run(source, "a", "", to); }), HasSubstr("holds the source")) << source;
  }
}

TEST_F(Reshard, ARunClearsWhatKilledRunsLeftOfItsFiles) {
  save("a/model.safetensors", {{"w", text("abcd")}});
  write("b/.partial-all/rank_0.partial", "");
  write("b/.partial-rank-1/rank_1.partial", "");
  run("a", "b", "", rows(2), {.rank = 0});
  EXPECT_FALSE(fs::exists(folder / "b/.partial-all"));
  EXPECT_TRUE(fs::exists(folder / "b/.partial-rank-1/rank_1.partial"));
  // A run that is under way keeps its files.
  const auto progress = [&](int64_t, int64_t) {
    if (fs::exists(folder / "b/.partial-all")) run("a", "b", "", rows(2), {.rank = 0});
  };
  run("a", "b", "", rows(2), {.progress = progress});
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "b"), {}), 2);
}

TEST_F(Reshard, AStoppedRunLeavesNoFiles) {
  save("a/model.safetensors", {{"w", noise("U8", 8, {8'000'000})}});
  std::atomic<bool> stop = false;
  const auto progress = [&](int64_t, int64_t) {
    if (!fs::exists(folder / "b")) return;  // Still checking.
    EXPECT_THAT(error_of([&] { run("a", "b", "", rows(2)); }), HasSubstr("another run"));
    stop = true;
  };
  EXPECT_THROW(run("a", "b", "", rows(2), {.progress = progress, .stop = &stop}), Failure);
  EXPECT_TRUE(fs::is_empty(folder / "b"));
}

TEST_F(Reshard, ARunThatFindsNoRoomLeavesNoFiles) {
  save("a/model.safetensors", {{"w", noise("U8", 8, {2'000'000})}});
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  set_thread_count(1);  // So that nothing is written before the first report of progress.
  // Before space is set aside, and after, as where a file system sets none aside.
  for (const bool is_late : {false, true}) {
    const auto shrink = [&] {
      const rlimit low = {100'000, limit.rlim_max};
      setrlimit(RLIMIT_FSIZE, &low);
    };
    if (!is_late) shrink();
    const auto progress = [&](int64_t, int64_t) {
      if (fs::exists(folder / "b/.partial-all")) shrink();
    };
    std::string message;
    try {
      run("a", "b", "", rows(2), {.progress = progress});
    } catch (const Failure& failure) {
      message = failure.what();
    }
    setrlimit(RLIMIT_FSIZE, &limit);
    EXPECT_THAT(message, AllOf(HasSubstr("cannot write"), HasSubstr("File too large")));
    EXPECT_TRUE(fs::is_empty(folder / "b"));
  }
  set_thread_count(0);
  std::signal(SIGXFSZ, handler);
}

TEST_F(Reshard, IfOneFileCannotBeNamedThenNoneIs) {
  save("a/model.safetensors", {{"w", text("abcd")}});
  const auto progress = [&](int64_t, int64_t) { fs::remove(folder / "b/.partial-all/rank_1.partial"); };
  EXPECT_THROW(run("a", "b", "", rows(2), {.progress = progress}), Failure);
  EXPECT_TRUE(fs::is_empty(folder / "b"));
}

TEST_F(Reshard, ThereMayBeMoreRanksThanOpenFiles) {
  const Stored whole = noise("U16", 16, {3, 2000});
  save("a/model.safetensors", {{"w", whole}});
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit low = {64, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  const std::string error = error_of([&] {
    run("a", "b", "", list("x=1024", "[-,x]"));
    run("b", "c", "", list("x=100", "[-,x]"));
  });
  setrlimit(RLIMIT_NOFILE, &limit);
  EXPECT_EQ(error, "(no error)");
  expect_shards("c", whole, parse_layout("[-,x]", whole.shape, Mesh::parse("x=100")));
}

}  // namespace
}  // namespace shardplan
