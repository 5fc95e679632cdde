// What the pages are drawn from. tests/frameworks/report_test.py tests the pages themselves.
#include <fmt/ranges.h>

#include "graphs.h"
#include "report/activity.h"
#include "report/layer_groups.h"
#include "report/reasons.h"
#include "shardplan/layout/notation.h"
#include "shardplan/program/memory.h"
#include "shardplan/report/html.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Graph stack_of(int layers) {
  std::vector<std::string> nodes, weights;
  for (int i = 0; i < layers; ++i) {
    weights.push_back(
        fmt::format(R"("up{0}": {{"shape": [64, 256]}}, "down{0}": {{"shape": [256, 64]}})", i));
    nodes.push_back(node("MatMul", fmt::format("x{0} up{0}", i), fmt::format("wide{}", i)));
    nodes.push_back(node("Gelu", fmt::format("wide{}", i), fmt::format("active{}", i)));
    nodes.push_back(node("MatMul", fmt::format("active{0} down{0}", i), fmt::format("change{}", i)));
    nodes.push_back(node("Add", fmt::format("x{0} change{0}", i), fmt::format("x{}", i + 1)));
  }
  return parse_spec(
      spec("x0:4096,64", nodes, fmt::format(R"("parameters": {{{}}})", fmt::join(weights, ", "))));
}

// With and without training, microbatches, buckets and overlap, on two levels of links.
const std::vector<Plan>& varied_plans() {
  static const std::vector<Plan> plans = [] {
    std::vector<Plan> made = {plan(stack_of(2), on("x=1"))};
    for (uint64_t seed = 0; seed < 12; ++seed) {
      PlanOptions options = at_random(on("dp=4,tp=4"), seed);
      if (seed % 4 > 0) {
        options.training = {.step = {.loss = Loss::kMse, .microbatches = seed % 2 == 0 ? 3 : 1},
                            .recompute = Recompute::kSelective,
                            .overlap = static_cast<Overlap>(seed % 3)};
      }
      made.push_back(plan(stack_of(2), options));
    }
    PlanOptions fsdp = on("dp=16");
    fsdp.training = {.step = {.loss = Loss::kMse, .microbatches = 2}, .recipe = Recipe::kFsdp};
    made.push_back(plan(stack_of(3), fsdp));
    return made;
  }();
  return plans;
}

TEST(MemoryHistory, PeaksWhereTheForecastDoes) {
  for (const Plan& made : varied_plans()) {
    const MemoryHistory history = memory_history(made.graph, made.program, made.cluster);
    ASSERT_EQ(history.uses.size(), made.program.instructions.size() + 1);
    const auto fullest = std::ranges::max_element(history.uses, {}, &MemoryUse::total);
    EXPECT_EQ(fullest->total(), made.forecast().peak_bytes);
    EXPECT_EQ(fullest - history.uses.begin(), history.peak);
    MemoryUse listed;
    for (const auto& [id, kind] : history.live_at_peak)
      listed.*kind += bytes_of(made.graph, made.program.buffers[id]);
    EXPECT_EQ(listed.total(), fullest->total());
    EXPECT_EQ(listed.activations, fullest->activations);
  }
}

TEST(MemoryHistory, FollowsEachInstruction) {
  const Plan made = plan_spec(spec("a:2,8 b:8,16 c:16,1", {node("MatMul", "a b", "d"), node("Relu", "d", "e"),
                                                           node("MatMul", "e c", "y")}),
                              on("x=1"));
  const MemoryHistory history = memory_history(made.graph, made.program, made.cluster);
  constexpr int64_t kInputs = 4L * (16 + 128 + 16);
  EXPECT_EQ(history.uses[0].activations, kInputs);
  EXPECT_EQ(history.uses[0].temporaries, 0);
  EXPECT_EQ(history.uses[1].temporaries, 4 * 32);
  EXPECT_EQ(history.uses.back().temporaries, 4 * (32 + 2));
}

TEST(Activities, AccountForAllOfTheStep) {
  for (const Plan& made : varied_plans()) {
    const Forecast forecast = made.forecast();
    double compute = 0, sending = 0, exposed = 0;
    for (const Activity& one : activities_of(made, forecast).of) {
      if (one.kernel) compute += static_cast<double>(one.runs) * (one.kernel->end - one.kernel->start);
      sending += one.link_seconds;
      exposed += one.exposed_seconds;
    }
    const double rounding = 1e-7 * forecast.seconds;
    EXPECT_NEAR(compute, forecast.compute_seconds, rounding);
    EXPECT_NEAR(sending, forecast.communication_seconds, rounding);
    EXPECT_NEAR(exposed, forecast.seconds - forecast.compute_seconds, rounding);
  }
}

TEST(PlanHtml, IsTheSameFromAPlanFile) {
  for (const Plan& made : varied_plans())
    EXPECT_TRUE(plan_html(made) == plan_html(parse_plan(serialize_plan(made))));
}

// Of its only collective, after a trip through a plan file.
Reason reason_in(const std::string& json, const PlanOptions& options) {
  const Plan made = parse_plan(serialize_plan(plan_spec(json, options)));
  std::vector<Reason> found;
  for (const Instruction& instruction : made.program.instructions) {
    if (instruction.move() != nullptr && communicates(instruction.move()->step.kind))
      found.push_back(Reasons(made).of(instruction));
  }
  EXPECT_EQ(found.size(), 1);
  return found.at(0);
}

TEST(Reasons, NameTheOpAndThePins) {
  const Reason reason = reason_in(spec("a:8,4096 b:4096,8", {node("MatMul", "a b", "y", R"("name": "mix")")}),
                                  on("tp=4", {{"a", "[-,tp]"}, {"b*", "[tp,-]"}, {"y", "[-,-]"}}));
  EXPECT_EQ(
      reason.cause,
      "MatMul 'mix' leaves it as [-,-]+tp, since it reads 'a' as [-,tp] (by the pin 'a=[-,tp]') and 'b' as "
      "[tp,-] (by the pin 'b*=[tp,-]'). So each device along tp has only a partial sum.");
  EXPECT_EQ(reason.need, "It has to be [-,-], because of the pin 'y=[-,-]'.");
  EXPECT_EQ(reason.effect, "The 4 devices along tp add up their values, and each gets all of the result.");
}

TEST(Reasons, NameAStrategy) {
  const Reason reason =
      reason_in(spec("a:8,8", {node("Neg", "a", "y", R"("name": "flip", "strategy": [[1, 4]])")}),
                on("tp=4", {{"a", "[tp,-]"}, {"y", "[-,tp]"}}));
  EXPECT_EQ(reason.cause, "'a' arrives as [tp,-], because of the pin 'a=[tp,-]'.");
  EXPECT_EQ(reason.need, "Neg 'flip' needs it as [-,tp], as its strategy asks.");
}

TEST(Reasons, FollowAParameterThroughTraining) {
  PlanOptions options = on("dp=4", {{"up0", "[dp,-]"}, {"up0:use", "[-,-]"}});
  options.training = {.step = {.loss = Loss::kMse}, .recipe = Recipe::kFsdp};
  const Plan made = plan(stack_of(1), options);
  std::vector<std::string> told;
  for (const Instruction& instruction : made.program.instructions) {
    if (instruction.move() == nullptr) continue;
    const Reason reason = Reasons(made).of(instruction);
    told.push_back(reason.cause + ' ' + reason.need);
  }
  EXPECT_THAT(told,
              testing::Contains("'up0' is stored as [dp,-], because of the pin 'up0=[dp,-]'. It has to be "
                                "[-,-], because of the pin 'up0:use=[-,-]'."));
  EXPECT_THAT(told, testing::Contains(
                        HasSubstr("'down0' is stored as [dp,-], so that each device holds 1/4 of it.")));
  EXPECT_THAT(told, testing::Contains(HasSubstr("partial sum. The finished gradient is kept as [dp,-]")));
}

std::vector<std::vector<int>> numbers_in(const std::vector<LayerGroup>& groups) {
  std::vector<std::vector<int>> numbers;
  for (const LayerGroup& group : groups) {
    if (group[0].number < 0) continue;
    numbers.emplace_back();
    for (const Layer& layer : group) numbers.back().push_back(layer.number);
  }
  return numbers;
}

TEST(LayerGroups, FoldOnlyLayersThatRunAlike) {
  const Plan made = plan(stack_of(5), on("tp=4", {{"x*", "[-,-]"},
                                                  {"up*", "[-,-]"},
                                                  {"down*", "[-,-]"},
                                                  {"wide*", "[-,-]"},
                                                  {"active*", "[-,-]"},
                                                  {"up2", "[-,tp]"}}));
  EXPECT_THAT(numbers_in(layer_groups(made, made.forecast())[0]),
              ElementsAre(ElementsAre(0, 1, 3, 4), ElementsAre(2)));
}

TEST(LayerGroups, HoldEveryStepAndAllTheKernelsTime) {
  for (const Plan& made : varied_plans()) {
    const Forecast forecast = made.forecast();
    double listed = 0, all = 0;
    for (const Cost& cost : forecast.costs) all += cost.seconds;
    for (const std::vector<LayerGroup>& pass : layer_groups(made, forecast)) {
      for (const LayerGroup& group : pass) {
        for (const Layer& layer : group) {
          for (const Entry& entry : layer.entries)
            listed += entry.op != nullptr ? entry.seconds : forecast.costs[entry.steps[0]].seconds;
        }
      }
    }
    EXPECT_NEAR(listed, all, 1e-9 * all);
  }
}

std::string svg_of(std::string_view layout, const Shape& shape, std::string_view mesh) {
  return layout_svg(parse_layout(layout, shape, Mesh::parse(mesh)));
}

// The holders of each block, row by row.
std::vector<std::string> blocks_in(const std::string& svg) {
  std::vector<std::string> blocks;
  for (size_t at = svg.find("<title>"); at != std::string::npos; at = svg.find("<title>", at + 1)) {
    const size_t begin = svg.find(' ', at) + 1;
    blocks.push_back(svg.substr(begin, svg.find('<', begin) - begin));
  }
  return blocks;
}

TEST(LayoutSvg, ShowsWhoHoldsEachBlock) {
  EXPECT_THAT(blocks_in(svg_of("[y,x]", {4, 6}, "x=2,y=2")), ElementsAre("0", "2", "1", "3"));
  EXPECT_THAT(blocks_in(svg_of("[]", {}, "x=4@4-7")), ElementsAre("4-7"));
  EXPECT_THAT(blocks_in(svg_of("[3.x]", {12}, "x=2")), ElementsAre("0", "1", "0", "1", "0", "1"));
  EXPECT_THAT(blocks_in(svg_of("[x,-,-,y,-]", {2, 3, 4, 4, 5}, "x=2,y=2")), ElementsAre("0", "1", "2", "3"));
  EXPECT_THAT(blocks_in(svg_of("[x,-]", {0, 3}, "x=2")), testing::IsEmpty());
}

TEST(LayoutSvg, SaysWhatThePictureCannot) {
  EXPECT_THAT(svg_of("[x]", {5}, "x=4"), HasSubstr("nothing is on rank 3"));
  EXPECT_THAT(svg_of("[x]+y", {4}, "x=2,y=2"), HasSubstr("the sum of what the 2 ranks along y hold"));
  EXPECT_THAT(svg_of("[x,y,z]", {4, 4, 4}, "x=2,y=2,z=2"), HasSubstr("dim 0 at 0:2"));
}

TEST(LayoutSvg, StaysSmall) {
  const std::string wide = svg_of("[x,y]", {8192, 8192}, "x=32,y=32");
  EXPECT_EQ(blocks_in(wide).back(), "1023");
  EXPECT_LT(wide.size(), 10'000);
  EXPECT_LT(svg_of("[500000000000.x]", {1'000'000'000'000}, "x=2").size(), 10'000);
}

TEST(LayoutSvg, DrawsAnyLayout) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape(pick(random, 0, 5));
    for (int64_t& extent : shape) extent = pick(random, 1, 40);
    const TensorLayout layout = random_layout(random, Mesh::parse("x=6,y=4"), shape, true);
    const std::string svg = layout_svg(layout);
    EXPECT_THAT(blocks_in(svg).at(0), testing::StartsWith("0")) << to_string(layout);
    for (const char* fault : {"nan", "inf", "=\"-"}) EXPECT_EQ(svg.find(fault), std::string::npos) << svg;
  }
}

}  // namespace
}  // namespace shardplan
