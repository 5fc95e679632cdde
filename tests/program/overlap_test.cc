#include <random>

#include "program/bench.h"

namespace shardplan {
namespace {

// Each layer gathers a weight, in 4 s, and computes for 5 s.
Bench sharded_weights(int layers, Role role) {
  Bench b;
  BufferId x = b.source(Role::kInput);
  for (int layer = 0; layer < layers; ++layer) x = b.neg(b.add(x, b.gather(b.source(role, "[x]"))));
  b.finish({x});
  return b;
}

TEST(Overlap, TransfersAreStartedALayerAhead) {
  const Bench b = sharded_weights(6, Role::kInput);
  const Forecast plain = b.checked_forecast(), best = b.overlapped();
  EXPECT_EQ(plain.seconds, 6 * (4 + 5));
  EXPECT_EQ(best.seconds, 4 + 6 * 5);
  EXPECT_LE(best.peak_bytes, plain.peak_bytes + 2 * kKiB);
}

TEST(Overlap, MemoryLimitsIt) {
  const Bench b = sharded_weights(6, Role::kParameter);
  const Forecast plain = b.checked_forecast();
  for (const int64_t limit : {plain.peak_bytes, int64_t{0}}) {
    EXPECT_EQ(b.overlapped(Overlap::kAll, limit).peak_bytes, plain.peak_bytes);
  }
}

TEST(Overlap, OnlyWhatIsAskedFor) {
  const Bench b = sharded_weights(6, Role::kInput);
  EXPECT_EQ(b.overlapped(Overlap::kWeights).seconds, 6 * (4 + 5));
  EXPECT_EQ(b.overlapped(Overlap::kNone).seconds, 6 * (4 + 5));
  EXPECT_EQ(parse_overlap("weights"), Overlap::kWeights);
}

TEST(Overlap, SmallWeightsShareABucket) {
  Bench b = sharded_weights(6, Role::kParameter);
  b.cluster.collective_latency = 100;
  for (Instruction& instruction : b.program.instructions) {
    if (auto* move = std::get_if<Move>(&instruction.action)) move->step.seconds += 100;
  }
  const Forecast bucketed = b.overlapped(Overlap::kNone);
  EXPECT_EQ(bucketed.collectives, 1);
  EXPECT_DOUBLE_EQ(bucketed.seconds, 100 + 6 * (4 + 5));
}

// The backward pass of one layer, and then 12 s of other work. The gradient is added to a sum at once.
TEST(Overlap, AGradientIsReducedBehindLaterWorkOfItsMicrobatch) {
  Bench b;
  b.graph.microbatches = 3;
  const BufferId weight = b.source(Role::kParameter), sum = b.source(Role::kSum);
  const BufferId other_sum = b.source(Role::kSum);
  BufferId x = b.source(Role::kInput);
  const BufferId addends = b.source(Role::kInput, "[-]+x");
  b.begin(Pass::kBackward);
  const BufferId total = b.replace(sum, b.add(sum, b.reduce(b.neg(addends))));
  b.begin(Pass::kForward);
  for (int i = 0; i < 6; ++i) x = b.neg(x);
  const BufferId other_total = b.replace(other_sum, b.add(other_sum, x));
  b.begin(Pass::kUpdate);
  EXPECT_EQ(b.finish({other_total, b.replace(weight, b.add(weight, total))}).seconds,
            3 * (2 + 8 + 3 + 12 + 3) + 3);
  EXPECT_EQ(b.overlapped(Overlap::kWeights).seconds, 3 * (2 + 12 + 3 + 3) + 3);
}

TEST(Overlap, AReductionRunsBesideTheKernelThatFollowsItsProducer) {
  Bench b;
  const BufferId addends = b.neg(b.source(Role::kInput, "[-]+y"));
  const BufferId other = b.neg(b.source(Role::kInput));
  EXPECT_EQ(b.finish({b.add(b.reduce(addends), other)}).seconds, 2 + 2 + 2 + 3);
  EXPECT_EQ(b.overlapped().seconds, 2 + 2 + 3);
}

TEST(Overlap, AddendsAreAddedEarlyForTheirReduction) {
  Bench b;
  const BufferId first = b.source(Role::kInput, "[-]+y"), second = b.source(Role::kInput, "[-]+y");
  const BufferId other = b.neg(b.source(Role::kInput));
  EXPECT_EQ(b.finish({b.add(b.reduce(b.add(first, second)), other)}).seconds, 2 + 3 + 2 + 3);
  EXPECT_EQ(b.overlapped().seconds, 3 + 2 + 3);
}

// Any mix of kernels, views, weights and sums.
Bench random_step(uint64_t seed) {
  std::mt19937_64 random(seed);
  Bench b;
  b.graph.microbatches = 1 + static_cast<int64_t>(seed % 2);
  b.cluster.collective_latency = static_cast<double>(seed % 3);
  const BufferId parameter = b.source(Role::kParameter);
  std::vector<BufferId> whole = {b.source(Role::kInput), parameter}, ends;
  const auto any = [&] { return whole[whole.size() - 1 - random() % std::min<size_t>(whole.size(), 5)]; };
  const auto split = [&] { return random() % 2 == 0 ? "[x]" : "[y]"; };
  for (int i = 0; i < 60; ++i) {
    if (i == 25) b.begin(Pass::kBackward);
    const uint64_t choice = random() % 6;
    if (choice == 0) whole.push_back(b.gather(b.source(Role::kParameter, split())));
    if (choice == 1) whole.push_back(b.gather(b.move(any(), StepKind::kSlice, split()), {.continues = true}));
    if (choice == 2) whole.push_back(b.reshape(any()));
    if (choice == 3) whole.push_back(b.gather(b.reshape(b.source(Role::kParameter, split()))));
    if (choice == 4 || i < 25) whole.push_back(b.add(any(), any()));
    if (choice < 5 || i < 25) continue;
    const BufferId gradient = b.reshape(b.reduce(b.neg(b.move(any(), StepKind::kSlice, "[-]+x"))));
    const BufferId sum = b.source(b.graph.microbatches > 1 ? Role::kSum : Role::kInput);
    ends.push_back(b.gradient(b.add(sum, gradient), parameter));
    if (b.graph.microbatches > 1) b.replace(sum, ends.back());
  }
  b.begin(Pass::kUpdate);
  BufferId next = b.neg(parameter);
  for (const BufferId id : ends) next = b.add(next, id);
  b.finish({b.replace(parameter, next)});
  return b;
}

TEST(Overlap, AnyProgramStaysValidAndGetsNoSlower) {
  int faster = 0;
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const Bench b = random_step(seed);
    const Forecast plain = b.checked_forecast();
    for (const Overlap overlap : {Overlap::kAll, Overlap::kWeights, Overlap::kNone}) {
      const int64_t limit = plain.peak_bytes + static_cast<int64_t>(seed % 5 * 16) * kKiB;
      const Forecast best = b.overlapped(overlap, limit);
      ASSERT_LE(best.seconds, plain.seconds * 1.001) << seed;
      ASSERT_LE(best.peak_bytes, limit) << seed;
      ASSERT_EQ(best.received_bytes, plain.received_bytes) << seed;
      faster += best.seconds < plain.seconds ? 1 : 0;
    }
  }
  EXPECT_GT(faster, 300);
}

}  // namespace
}  // namespace shardplan
