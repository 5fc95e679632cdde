// A user's own runtime, which knows only what rank_step says.
#include "shardplan/redistribute/rank_step.h"

#include <cstring>

#include "redistribute/problems.h"
#include "support.h"

namespace shardplan {
namespace {

using Buffer = std::vector<int64_t>;

// Copies regions of a buffer to or from consecutive memory, and returns the end of that.
int64_t* transfer(const Region& region, int64_t* buffer, int64_t* wire, bool pack, size_t dim = 0) {
  if (dim + 1 < region.shape.size()) {
    for (int64_t i = 0; i < region.shape[dim]; ++i)
      wire = transfer(region, buffer + i * region.strides[dim], wire, pack, dim + 1);
    return wire;
  }
  int64_t* row = buffer + region.offset;
  std::memcpy(pack ? wire : row, pack ? row : wire, region.shape[dim] * sizeof(int64_t));
  return wire + region.shape[dim];
}

Buffer& transfer(const Message& message, Buffer& buffer, Buffer& wire, bool pack) {
  int64_t* next = wire.data();
  for (const Region& region : message.regions) next = transfer(region, buffer.data(), next, pack);
  return wire;
}

std::map<int64_t, Buffer> carry_out(const Step& step, std::map<int64_t, Buffer> input) {
  std::map<int64_t, Buffer> output;
  std::map<int64_t, RankStep> parts;
  for (const int64_t rank : ranks_of_both(step.from.mesh(), step.to.mesh())) {
    parts[rank] = rank_step(step, rank);  // Each rank plans alone.
    if (const auto position = step.to.mesh().position_of(rank)) {
      output[rank].assign(element_count(step.to.shape_at(*position)), parts[rank].fills_identity ? 0 : -1);
    }
    for (const Copy& copy : parts[rank].copies) {
      Buffer wire(element_count(copy.from.shape));
      transfer(copy.from, input[rank].data(), wire.data(), true);
      transfer(copy.to, output[rank].data(), wire.data(), false);
    }
  }
  for (size_t turn = 0; turn < parts.begin()->second.rounds.size(); ++turn) {
    std::map<std::pair<int64_t, int64_t>, Buffer> wires;
    for (const auto& [rank, part] : parts) {
      for (const Message& send : part.rounds.at(turn).sends) {
        Buffer wire(send.size);
        transfer(send, part.rounds[turn].forwards ? output[rank] : input[rank], wire, true);
        EXPECT_TRUE(wires.emplace(std::pair(rank, send.peer), wire).second);
        EXPECT_THAT(part.group, testing::Contains(send.peer));
      }
    }
    for (const auto& [rank, part] : parts) {
      for (const Message& receive : part.rounds[turn].receives) {
        Buffer wire = wires.at({receive.peer, rank}), before(receive.size);
        wires.erase({receive.peer, rank});
        EXPECT_EQ(wire.size(), receive.size);
        if (part.rounds[turn].merges) transfer(receive, output[rank], before, true);
        std::ranges::transform(wire, before, wire.begin(), std::plus());
        transfer(receive, output[rank], wire, false);
      }
    }
    EXPECT_THAT(wires, testing::IsEmpty());
  }
  return output;
}

TEST(RankSteps, AreEnoughToCarryOutAnyPlan) {
  std::mt19937_64 random(7);
  for (int trial = 0; trial < 1500; ++trial) {
    const Problem problem = random_problem(random);
    const TensorLayout &from = problem.from, to = problem.to.merged();
    std::map<int64_t, Buffer> buffers;
    for (const int64_t rank : ranks_of_both(from.mesh(), from.mesh()))
      buffers[rank] = elements_of(from, rank);
    for (const Step& step : redistribute(from, to, every_mode()[trial % 6]).steps)
      buffers = carry_out(step, buffers);
    for (const int64_t rank : ranks_of_both(to.mesh(), to.mesh())) {
      Buffer expected = elements_of(to, rank);
      for (int64_t& value : expected) value *= group_size(from.pending());
      ASSERT_EQ(buffers[rank], expected) << problem;
    }
  }
}

TEST(RankSteps, DescribeABlockAsOneRegion) {
  const Step step = make_step(StepKind::kAllToAll, layout("x=2,y=2@5,9,7,3", {4, 6}, "[x,-]"),
                              layout("x=2,y=2@5,9,7,3", {4, 6}, "[-,x]"));
  const RankStep part = rank_step(step, 3);
  EXPECT_THAT(part.group, testing::ElementsAre(9, 3));
  ASSERT_EQ(part.rounds.size(), 1);
  ASSERT_EQ(part.rounds[0].sends.size(), 1);
  const Message& send = part.rounds[0].sends[0];
  EXPECT_EQ(send.peer, 9);
  ASSERT_EQ(send.regions.size(), 1);
  EXPECT_EQ(send.regions[0].offset, 0);
  EXPECT_THAT(send.regions[0].shape, testing::ElementsAre(2, 3));
  EXPECT_THAT(send.regions[0].strides, testing::ElementsAre(6, 1));
  EXPECT_TRUE(rank_step(step, 4).copies.empty());
}

}  // namespace
}  // namespace shardplan
