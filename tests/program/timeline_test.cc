#include "program/bench.h"

namespace shardplan {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Move kBeside = {.overlaps = true};

std::pair<double, double> span(const Forecast& forecast, int instruction) {
  return {forecast.spans[instruction].start, forecast.spans[instruction].end};
}

// A weight is gathered while `kernels` others run.
Forecast prefetch(std::string_view stored, const Move& marks, int kernels) {
  Bench b;
  BufferId x = b.source(Role::kInput);
  const BufferId weight = b.gather(b.source(Role::kParameter, stored), marks);
  for (int i = 0; i < kernels; ++i) x = b.neg(x);
  return b.finish({b.add(x, weight)});
}

TEST(Timeline, AMoveBlocksUnlessItOverlaps) {
  EXPECT_EQ(prefetch("[x]", {}, 3).seconds, 4 + 3 * 2 + 3);
  const Forecast hidden = prefetch("[x]", kBeside, 3);
  EXPECT_EQ(hidden.seconds, 3 * 2 + 3);
  EXPECT_EQ(hidden.compute_seconds, 9);
  EXPECT_EQ(hidden.communication_seconds, 4);
  EXPECT_EQ(span(hidden, 0), std::pair(0.0, 4.0));
  EXPECT_EQ(span(hidden, 2), std::pair(2.0, 4.0));
  EXPECT_EQ(prefetch("[x]", kBeside, 1).seconds, 4 + 3);
}

TEST(Timeline, TheStreamWaitsAtAFreeAndAtTheEnd) {
  Bench b;
  const BufferId x = b.source(Role::kInput), addends = b.source(Role::kInput, "[-]+x");
  const BufferId total = b.reduce(addends, kBeside);
  EXPECT_EQ(b.finish({total, b.neg(b.neg(x))}).seconds, 8 + 2 + 2);
  for (const int holder : {1, 2}) {
    std::erase(b.program.instructions[holder - 1].frees, addends);
    b.program.instructions[holder].frees.push_back(addends);
    EXPECT_EQ(b.checked_forecast().seconds, holder == 1 ? 8 + 2 : 8);
  }
  std::erase(b.program.instructions[2].frees, addends);
  EXPECT_EQ(b.checked_forecast().seconds, 8);
}

TEST(Timeline, ALinkServesTheEarliestNeedFirst) {
  for (const bool overlaps : {false, true}) {
    Bench b;
    const BufferId late = b.gather(b.source(Role::kParameter, "[x]"), kBeside);
    BufferId x = b.neg(b.source(Role::kInput));
    x = b.add(x, b.gather(b.source(Role::kParameter, "[x]"), {.overlaps = overlaps}));
    const Forecast forecast = b.finish({b.add(x, late)});
    EXPECT_EQ(span(forecast, 2), std::pair(2.0, 6.0));
    EXPECT_EQ(span(forecast, 0), std::pair(0.0, 8.0));
    EXPECT_EQ(forecast.seconds, 2 + 4 + 3 + 3);
  }
}

TEST(Timeline, LinksWorkAtOnceButEachOnOneThing) {
  for (const auto& [second, seconds] : {std::pair("[y]", 4 + 3), std::pair("[x]", 4 + 4 + 3)}) {
    Bench b;
    const BufferId first = b.gather(b.source(Role::kParameter, "[x]"), kBeside);
    EXPECT_EQ(b.finish({b.add(first, b.gather(b.source(Role::kParameter, second), kBeside))}).seconds,
              seconds);
  }
}

TEST(Timeline, AChainRunsInOrderWithItsLocalSteps) {
  Bench b;
  const BufferId half = b.move(b.source(Role::kParameter, "[-]+x"), StepKind::kSlice, "[y]+x", kBeside);
  const BufferId total = b.move(half, StepKind::kAllReduce, "[y]", {.continues = true, .overlaps = true});
  const Forecast forecast = b.finish({b.gather(total, {.continues = true, .overlaps = true})});
  EXPECT_EQ(span(forecast, 1), std::pair(1.0, 5.0));
  EXPECT_EQ(span(forecast, 2), std::pair(5.0, 6.0));
  EXPECT_EQ(forecast.compute_seconds, 0);
}

Bench two_in_a_bucket(std::string_view second) {
  Bench b;
  b.cluster.collective_latency = 10;
  const BufferId first = b.gather(b.source(Role::kParameter, "[y]"), {.bucket = 7});
  const BufferId x = b.neg(b.source(Role::kInput));
  b.program.results = {b.add(b.add(x, b.gather(b.source(Role::kParameter, second), {.bucket = 7})), first)};
  return b;
}

TEST(Timeline, ABucketIsOneCollective) {
  Bench b = two_in_a_bucket("[y]");
  const Forecast forecast = b.finish(b.program.results);
  EXPECT_DOUBLE_EQ(forecast.seconds, 2 + (10 + 1 + 1) + 3 + 3);
  EXPECT_EQ(forecast.spans[0].start, 2);
  EXPECT_EQ(forecast.collectives, 1);
  EXPECT_EQ(forecast.received_bytes, kKiB);
}

TEST(Timeline, AnInconsistentBucketIsRefused) {
  Bench mixed = two_in_a_bucket("[x]");
  EXPECT_THAT(error_of([&] { mixed.finish(mixed.program.results); }), HasSubstr("cannot go as one"));
  Bench early;
  const BufferId x = early.neg(early.gather(early.source(Role::kParameter, "[y]"), {.bucket = 0}));
  const BufferId y = early.add(x, early.gather(early.source(Role::kParameter, "[y]"), {.bucket = 0}));
  EXPECT_THAT(error_of([&] { early.finish({y}); }), HasSubstr("before that is complete"));
}

TEST(Frees, ASourceLivesUntilItIsReplaced) {
  Bench b;
  const BufferId weight = b.source(Role::kParameter), view = b.reshape(weight), step = b.neg(view);
  const BufferId next = b.replace(weight, b.neg(step));
  EXPECT_EQ(b.finish({next}).peak_bytes, 3 * kKiB);
  EXPECT_FALSE(b.program.instructions[0].in_place());
  EXPECT_THAT(b.program.instructions[2].frees, ElementsAre(weight, step));
  b.program.instructions[2].frees = {step};
  b.program.instructions[0].frees = {weight};
  EXPECT_THAT(error_of([&] { b.checked_forecast(); }), HasSubstr("freed before it is replaced"));
}

TEST(Frees, AViewTakesNoMemoryOrTimeAndKeepsItsOwnerAlive) {
  Bench b;
  const BufferId owner = b.neg(b.source(Role::kInput)), view = b.reshape(owner), second = b.reshape(view);
  // The owner's last reader may not take it in place, since the views still need it.
  const BufferId third = b.reshape(owner), y = b.add(second, third);
  const Forecast forecast = b.finish({y});
  EXPECT_EQ(forecast.peak_bytes, 2 * kKiB);
  for (const int index : {1, 2, 3}) {
    EXPECT_TRUE(b.program.instructions[index].is_view()) << index;
    EXPECT_EQ(forecast.costs[index].seconds, 0);
  }
  EXPECT_THAT(b.program.instructions[4].frees, ElementsAre(owner, second, third));
  b.program.instructions[4].frees = {second, third};
  b.program.instructions[3].frees = {owner};
  EXPECT_THAT(error_of([&] { b.checked_forecast(); }), HasSubstr("before a view of it"));
  b.program.instructions[3].frees = {};
  auto& last_reader = std::get<Compute>(b.program.instructions[3].action);
  std::swap(last_reader.is_view, last_reader.in_place);
  EXPECT_THAT(error_of([&] { b.checked_forecast(); }), HasSubstr("before a view of it"));
}

TEST(Frees, OnlyAReshapeIsAViewAndNeverANewValue) {
  Bench b;
  const BufferId weight = b.source(Role::kParameter), x = b.neg(weight);
  const BufferId next = b.replace(weight, b.reshape(x));
  b.finish({x, next});
  for (Instruction& instruction : b.program.instructions) {
    bool& is_view = std::get<Compute>(instruction.action).is_view;
    EXPECT_FALSE(std::exchange(is_view, true));
    EXPECT_THAT(error_of([&] { b.checked_forecast(); }), HasSubstr("cannot be a view"));
    is_view = false;
  }
}

TEST(Frees, AReplacementEndsInItsSourcesLayout) {
  Bench b;
  const BufferId weight = b.source(Role::kParameter, "[y]");
  const BufferId next = b.replace(weight, b.neg(b.gather(weight)));
  EXPECT_THAT(error_of([&] { b.finish({next}); }), HasSubstr("layout of what it replaces"));
}

TEST(Timeline, MicrobatchesRepeat) {
  Bench b;
  b.graph.microbatches = 5;
  const BufferId weight = b.source(Role::kParameter, "[y]"), sum = b.source(Role::kSum);
  const BufferId x = b.source(Role::kInput);
  const BufferId total = b.replace(sum, b.add(sum, b.add(x, b.gather(weight))));
  b.begin(Pass::kUpdate);
  const Forecast forecast = b.finish({b.replace(weight, b.neg(b.move(total, StepKind::kSlice, "[y]")))});
  EXPECT_EQ(forecast.seconds, 5 * (1 + 3 + 3) + 1 + 1);
  EXPECT_EQ(forecast.communication_seconds, 5);
  EXPECT_EQ(forecast.collectives, 5);
  EXPECT_EQ(forecast.received_bytes, 5 * kKiB / 2);
  EXPECT_EQ(span(forecast, 0), std::pair(28.0, 29.0));
  EXPECT_THAT(b.program.instructions[2].frees, testing::Contains(sum));
}

TEST(Frees, WhatTheNextMicrobatchNeedsStays) {
  Bench b;
  b.graph.microbatches = 2;
  const BufferId weight = b.source(Role::kParameter), sum = b.source(Role::kSum);
  const BufferId next = b.replace(weight, b.neg(weight)), total = b.replace(sum, b.add(sum, next));
  b.finish({next, b.neg(total)});
  EXPECT_THAT(b.program.instructions[2].frees, ElementsAre(weight, total));
  b.program.instructions[2].frees = {total};
  b.program.instructions[0].frees = {weight};
  EXPECT_THAT(error_of([&] { b.checked_forecast(); }), HasSubstr("before the next microbatch"));
}

TEST(Memory, ThePeakIsBrokenDownByKind) {
  Bench b;
  const BufferId weight = b.source(Role::kParameter, "[y]"), x = b.source(Role::kInput);
  b.source(Role::kOptimizerState, "[x.y]");
  const BufferId saved = b.neg(x), copy = b.gather(weight), y = b.add(saved, copy);
  b.begin(Pass::kBackward);
  const BufferId gradient = b.gradient(b.move(b.neg(y), StepKind::kSlice, "[y]"), weight);
  const BufferId rest = b.add(b.add(b.add(b.add(b.neg(copy), y), saved), copy), x);
  const Forecast forecast = b.finish({gradient, rest});
  EXPECT_EQ(forecast.at_peak.parameters, kKiB / 2);
  EXPECT_EQ(forecast.at_peak.optimizer_state, kKiB / 4);
  EXPECT_EQ(forecast.at_peak.gradients, kKiB / 2);
  EXPECT_EQ(forecast.at_peak.activations, 3 * kKiB);
  EXPECT_EQ(forecast.at_peak.temporaries, 3 * kKiB);
  EXPECT_EQ(forecast.at_peak.total(), forecast.peak_bytes);
}

}  // namespace
}  // namespace shardplan
