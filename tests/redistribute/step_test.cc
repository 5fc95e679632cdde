// Single steps, the mailbox, and the check that the other tests rely on.
#include <cstring>

#include "executor/check_redistribution.h"
#include "executor/rounds.h"
#include "redistribute/problems.h"
#include "support.h"

namespace shardplan {
namespace {

using testing::HasSubstr;

Step step_of(StepKind kind, const Shape& shape, std::string_view from, std::string_view to) {
  return make_step(kind, layout("x=4,y=2", shape, from), layout("x=4,y=2", shape, to));
}

Redistribution plan_of(const Step& step) {
  return {{step}, step.received, step.sent, std::max(step.from.tile_size(), step.to.tile_size())};
}

TEST(Steps, FollowTheMeasure) {
  EXPECT_EQ(step_of(StepKind::kAllGather, {8, 8}, "[x,y]", "[-,y]").received, 3 * 8);
  EXPECT_EQ(step_of(StepKind::kAllToAll, {8, 8}, "[x,-]", "[-,x]").received, 16 * 3 / 4);
  EXPECT_EQ(step_of(StepKind::kReduceScatter, {8, 8}, "[y,-]+x", "[y,x]").received, 32 * 3 / 4);
  EXPECT_EQ(step_of(StepKind::kAllReduce, {8, 8}, "[y,-]+x", "[y,-]").received, 2 * 32 * 3 / 4);
  EXPECT_EQ(step_of(StepKind::kPermute, {8, 8}, "[x.y,-]", "[y.x,-]").received, 8);
}

TEST(Steps, PadRaggedPartsToTheLargest) {
  EXPECT_EQ(step_of(StepKind::kAllGather, {5}, "[x]", "[-]").received, 3 * 2);
  EXPECT_EQ(step_of(StepKind::kReduceScatter, {5}, "[-]+x", "[x]").received, 3 * 2);
  EXPECT_EQ(step_of(StepKind::kAllToAll, {5, 9}, "[x,-]", "[-,x]").received, 3 * 2 * 3);
  EXPECT_EQ(step_of(StepKind::kAllReduce, {5}, "[-]+x", "[-]").received, 8);  // 7.5, rounded up.
  EXPECT_EQ(step_of(StepKind::kExchange, {5}, "[x]", "[-]").received, 5);
}

TEST(Steps, SayWhyTheyCannotBe) {
  const auto refusal = [](StepKind kind, const char* from, const char* to) {
    return error_of([&] { step_of(kind, {8, 8}, from, to); });
  };
  EXPECT_EQ(refusal(StepKind::kSlice, "[x,-]", "[-,-]"),
            "no slice turns [x,-] into [-,-]: some device lacks elements of its new tile");
  EXPECT_THAT(refusal(StepKind::kExchange, "[-,-]+x", "[-,-]"), HasSubstr("cannot change what is pending"));
  EXPECT_THAT(refusal(StepKind::kPermute, "[x,-]", "[-,x]"), HasSubstr("tiles are not the same"));
  EXPECT_THAT(refusal(StepKind::kAllReduce, "[x,-]", "[x,-]"), HasSubstr("no axes"));
}

// A plan file can name any kind for any two layouts.
TEST(Steps, ThatAreAcceptedRunCorrectly) {
  std::mt19937_64 random(5);
  std::array<int, 8> accepted = {};
  for (int trial = 0; trial < 6000; ++trial) {
    const Problem problem = random_problem(random, trial % 2 == 0);
    if (element_count(problem.from.shape()) == 0) continue;
    for (size_t kind = 0; kind < accepted.size(); ++kind) {
      Step step;
      if (error_of([&] { step = make_step(static_cast<StepKind>(kind), problem.from, problem.to); }) !=
          "(no error)")
        continue;
      ++accepted[kind];
      ASSERT_NO_THROW(check_redistribution(problem.from, problem.to, plan_of(step)))
          << name_of(step.kind) << " " << problem;
    }
  }
  EXPECT_THAT(accepted, testing::Each(testing::Gt(10)));
}

TEST(Steps, LeaveCopiesOfAFloatSumIdentical) {
  // Records of 50 floats of very different sizes, so that the order of addition shows.
  using Record = std::array<float, 50>;
  const Elements records = {sizeof(Record), [](Merge, const std::byte* from, std::byte* into, int64_t count) {
                              for (int64_t i = 0; i < 50 * count; ++i) {
                                reinterpret_cast<float*>(into)[i] += reinterpret_cast<const float*>(from)[i];
                              }
                            }};
  const Step step = make_step(StepKind::kAllReduce, layout("x=7", {10}, "[-]+x"), layout("x=7", {10}, "[-]"));
  std::mt19937_64 random(6);
  std::vector<std::array<Record, 10>> input(7), output(7);
  std::vector<const std::byte*> from;
  std::vector<std::byte*> to;
  for (int device = 0; device < 7; ++device) {
    for (Record& record : input[device]) {
      for (float& value : record)
        value = std::ldexp(static_cast<float>(pick(random, -999, 999)), pick(random, -20, 20));
    }
    from.push_back(reinterpret_cast<const std::byte*>(&input[device]));
    to.push_back(reinterpret_cast<std::byte*>(&output[device]));
  }
  Mailbox mailbox;
  play_rounds(step, records, from, to, mailbox);
  EXPECT_THAT(output, testing::Each(output[0]));
  EXPECT_NE(output[0], input[0]);
  EXPECT_EQ(mailbox.received_bytes(), 18 * sizeof(Record));
}

TEST(Mailbox, KeepsOrderAndAddsUpTheBusiestOfEachStep) {
  Mailbox mailbox;
  mailbox.send(0, 2, Mailbox::Message(3));
  mailbox.send(0, 2, Mailbox::Message(4));
  mailbox.send(1, 2, Mailbox::Message(5));
  EXPECT_EQ(mailbox.receive(0, 2).size(), 3);
  EXPECT_EQ(mailbox.receive(0, 2).size(), 4);
  EXPECT_THROW(mailbox.receive(0, 2), std::logic_error);
  EXPECT_THROW(mailbox.end_step(), std::logic_error);
  mailbox.receive(1, 2);
  mailbox.end_step();
  mailbox.send(2, 0, Mailbox::Message(1));
  mailbox.receive(2, 0);
  mailbox.end_step();
  EXPECT_EQ(mailbox.received_bytes(), 12 + 1);
  EXPECT_EQ(mailbox.sent_bytes(), 7 + 1);
}

TEST(Check, CatchesWrongDataAndWrongCounts) {
  const Step good = step_of(StepKind::kAllReduce, {8}, "[-]+x+y", "[-]");
  const auto complaint = [&](const Redistribution& plan) {
    return error_of([&] { check_redistribution(good.from, good.to, plan); });
  };
  Redistribution plan = plan_of(good);
  EXPECT_EQ(complaint(plan), "(no error)");
  plan.steps[0].axes = {good.from.mesh().axis("x")};
  plan.steps[0].group = 4;
  EXPECT_THAT(complaint(plan), HasSubstr("wrong value"));
  plan = plan_of(good);
  --plan.received;
  EXPECT_EQ(complaint(plan), "the plan says received 13, but the run counted 14");
  EXPECT_THAT(complaint({}), HasSubstr("does not end in the target"));
}

TEST(Check, RefusesWhatCannotFitInMemory) {
  const Step huge = step_of(StepKind::kAllGather, {int64_t{1} << 50}, "[x]", "[-]");
  EXPECT_THAT(error_of([&] { check_redistribution(huge.from, huge.to, plan_of(huge)); }),
              HasSubstr("memory"));
}

}  // namespace
}  // namespace shardplan
