#include "random_layout.h"
#include "support.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TensorLayout layout(const char* text, const Shape& shape, const char* mesh) {
  return parse_layout(text, shape, Mesh::parse(mesh));
}

std::vector<size_t> sizes(const TensorLayout& layout) {
  std::vector<size_t> all;
  all.reserve(layout.mesh().size());
  for (int64_t rank = 0; rank < layout.mesh().size(); ++rank) all.push_back(elements_of(layout, rank).size());
  return all;
}

TEST(Notation, AdjacentAxesAreOneSplitAndABlockSizeNests) {
  EXPECT_THAT(sizes(layout("[dp.tp]", {10}, "dp=2,tp=4")), ElementsAre(2, 2, 2, 2, 2, 0, 0, 0));
  EXPECT_THAT(sizes(layout("[dp:5.tp]", {10}, "dp=2,tp=4")), ElementsAre(2, 2, 1, 0, 2, 2, 1, 0));
  EXPECT_THAT(sizes(layout("[dp:8]", {10}, "dp=2,tp=4")), ElementsAre(8, 8, 8, 8, 2, 2, 2, 2));
}

TEST(Notation, FusedHeadsStayWhole) {
  const TensorLayout fused = layout("[3.tp:256]", {4800}, "tp=8");
  EXPECT_THAT(sizes(fused), ElementsAre(768, 768, 768, 768, 768, 768, 192, 0));
  EXPECT_THAT(fused.ranges_of(6)[0], ElementsAre(Range{1536, 1600}, Range{3136, 3200}, Range{4736, 4800}));
  EXPECT_EQ(fused.reshaped({3, 25, 64}), layout("[-,tp,-]", {3, 25, 64}, "tp=8"));
}

TEST(Notation, PartsOfAnAxisAreArithmeticOnTheCoordinate) {
  EXPECT_THAT(layout("[tp/2]", {4}, "tp=8").ranks_holding({1}), ElementsAre(2, 3));
  EXPECT_THAT(layout("[tp%2]", {2}, "tp=4").ranks_holding({1}), ElementsAre(1, 3));
  EXPECT_THAT(layout("[tp/2%2]", {2}, "tp=8").ranks_holding({1}), ElementsAre(2, 3, 6, 7));
  EXPECT_THAT(layout("[rank/2,rank%2]", {3, 2}, "a=2,b=3").ranks_holding({1, 1}), ElementsAre(3));
}

TEST(Notation, RankListsPlaceRanks) {
  EXPECT_THAT(layout("[x]", {2}, "x=2,y=2@0,2,1,3").ranks_holding({0}), ElementsAre(0, 2));
  EXPECT_THAT(elements_of(layout("[tp]", {8}, "tp=8@256-263"), 259), ElementsAre(3));
  EXPECT_EQ(to_string(Mesh::parse(" x = 2, y=3 @ 4,5,6, 0-1,9")), "x=2,y=3@4-6,0-1,9");
}

TEST(Notation, PrintsTheShortestSpelling) {
  for (const char* text : {"[dp,-]", "[tp.dp,-]", "[3.tp,dp]", "[dp:30.tp,-]", "[tp/2,tp%2]+dp",
                           "[-,-]+dp+tp", "[dp,-]+max(tp)", "[dp.tp/2,-]", "[dp.3.tp:4,-]"}) {
    EXPECT_EQ(to_string(layout(text, {54, 8}, "dp=2,tp=4")), text);
  }
  EXPECT_EQ(to_string(layout("[ rank , - ]", {8, 8}, "dp=2,tp=4")), "[dp.tp,-]");
  EXPECT_EQ(to_string(layout("[]", {}, "x=2")), "[]");
}

TEST(Notation, MindSporeFormNeedsNoMesh) {
  const char* text = R"({"device_matrix": [2,4], "tensor_map": [1,-1]})";
  const TensorLayout parsed = parse_layout(text, {4, 4}, std::nullopt);
  EXPECT_EQ(parsed, layout("[dp,-]", {4, 4}, "dp=2,tp=4"));
  EXPECT_EQ(to_string(parsed, Notation::kMindSpore), text);
  EXPECT_EQ(to_string(layout("[x]", {3}, "x=2"), Notation::kMindSpore), "[x]");
}

TEST(Notation, ErrorsNameTheCause) {
  const auto error = [](const char* text) { return error_of([&] { layout(text, {8, 8}, "dp=2,tp=4"); }); };
  EXPECT_THAT(error("[2,1]"), HasSubstr("tensor map"));
  EXPECT_THAT(error("[-1,0]"), HasSubstr("tensor map"));
  EXPECT_THAT(error("[tp.2,-]"), HasSubstr("cannot end in a number"));
  EXPECT_THAT(error("[pt,-]"), HasSubstr("did you mean 'tp'"));
  EXPECT_THAT(error("[tp,tp]"), HasSubstr("twice"));
  EXPECT_THAT(error("[tp,-]+tp%2"), HasSubstr("overlap"));
  EXPECT_THAT(error("[tp]"), HasSubstr("[8,8] has 2 dimensions"));
  EXPECT_THAT(error("[tp:1,-]"), HasSubstr("4 blocks of 1 do not cover 8"));
  EXPECT_THAT(error("[tp/3,-]"), HasSubstr("3 divides"));
  EXPECT_THAT(error("[-,-]+dp+max(tp)"), HasSubstr("mixes"));
  EXPECT_THAT(error("[dp,-"), HasSubstr("expected ']'"));
  EXPECT_THAT(error_of([] { Mesh::parse("x=2,x=2"); }), HasSubstr("twice"));
  EXPECT_THAT(error_of([] { Mesh::parse("x=2@1,1"); }), HasSubstr("rank 1 is listed twice"));
  EXPECT_THAT(error_of([] { Mesh::parse("x=2@0-2"); }), HasSubstr("3 ranks are listed for 2"));
}

TEST(Layout, EqualPlacementsAreEqualAcrossMeshes) {
  const TensorLayout a = layout("[dp.tp]", {10}, "dp=2,tp=4"), b = layout("[x]", {10}, "x=8");
  EXPECT_EQ(a, b);
  EXPECT_EQ(a.hash(), b.hash());
  EXPECT_EQ(layout("[2.2.x]", {16}, "x=2"), layout("[4.x]", {16}, "x=2"));
  EXPECT_EQ(layout("[x.y]", {1}, "x=2,y=2"), layout("[y.x:7]", {1}, "x=2,y=2"));
  EXPECT_NE(a, layout("[dp:5.tp]", {10}, "dp=2,tp=4"));
  EXPECT_NE(b, layout("[x]", {10}, "x=8@1-8"));
}

TEST(Layout, HugeSizesAreExactOrRefused) {
  constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(layout("[x.y]", {kMax}, "x=2,y=3").ranges_of(5)[0].back().end, kMax);
  EXPECT_THAT(sizes(layout("[x.y:9223372036854775807]", {3}, "x=2,y=2")), ElementsAre(3, 0, 0, 0));
  EXPECT_THAT(error_of([] { layout("[x,-]", {kMax, 2}, "x=2"); }), HasSubstr("overflows"));
}

TEST(Layout, RandomLayoutsObeyTheLaws) {
  std::mt19937_64 random(1);
  int reshapes = 0;
  for (int round = 0; round < 5000; ++round) {
    const Mesh mesh = Mesh::parse(std::array{"x=4", "x=2,y=3", "x=2,y=4", "x=2,y=2,z=3", "x=7"}[round % 5]);
    const Shape shape = {pick(random, 0, 12), pick(random, 1, 12)};
    const TensorLayout drawn = random_layout(random, mesh, shape, true);
    for (const Notation notation : {Notation::kNative, Notation::kMindSpore}) {
      ASSERT_EQ(parse_layout(to_string(drawn, notation), shape, mesh), drawn);
    }

    const Shape other = round % 2 == 0 ? Shape{shape[1], shape[0]} : Shape{shape[0] * shape[1]};
    const auto reshaped = drawn.reshaped(other);
    reshapes += reshaped ? 1 : 0;
    std::vector<std::vector<int64_t>> holders(shape[0] * shape[1]);
    for (int64_t rank = 0; rank < mesh.size(); ++rank) {
      const std::vector<int64_t> held = elements_of(drawn, rank);
      ASSERT_EQ(held.size(), element_count(drawn.shape_at(rank)));
      ASSERT_LE(held.size(), drawn.tile_size());
      if (reshaped) {
        ASSERT_EQ(elements_of(*reshaped, rank), held) << testing::PrintToString(drawn);
      }
      for (const int64_t element : held) holders[element].push_back(rank);
    }
    for (int64_t element = 0; element < std::ssize(holders); ++element) {
      ASSERT_EQ(drawn.ranks_holding({element / shape[1], element % shape[1]}), holders[element]);
      ASSERT_EQ(holders[element].size(), holders[0].size());
      ASSERT_FALSE(holders[element].empty());
    }
  }
  EXPECT_GT(reshapes, 2500);
}

TEST(Split, JoinsLocalDigitsAcrossOneThatDropsOut) {
  const DeviceAxis pair = {1, 2};
  EXPECT_EQ(Split(144, std::vector<Digit>{{16}, {6}, {2}, {1, pair}}),
            Split(144, std::vector<Digit>{{2}, {1, pair}}));
}

}  // namespace
}  // namespace shardplan
