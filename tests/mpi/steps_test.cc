// The transports, against every rank's part played to the letter.
#include <cstring>

#include "executor/rounds.h"
#include "executor/shards.h"
#include "executor/transport.h"
#include "executor/world.h"
#include "redistribute/problems.h"
#include "support.h"

namespace shardplan {
namespace {

// These merge to the same bits in any order. 8-bit sums wrap, and some floats are NaN.
Array drawn(std::mt19937_64& random, const ElementType& type, const Shape& shape, Merge merge) {
  const int64_t size = element_count(shape);
  std::vector<double> numbers(type.list ? 3 * size : size);
  for (double& number : numbers) {
    number = merge == Merge::kProduct ? pick(random, 0, 1) * 2 - 1
                                      : pick(random, 1, type.dtype == DType::kInt8 ? 127 : 9);
    if ((merge == Merge::kMax || merge == Merge::kMin) && pick(random, 0, 9) == 0) number = NAN;
  }
  if (!type.list) return Array::of(type.dtype, shape, numbers);
  Array lists = allocate(type, shape);
  kernels::rank(*type.list, Array::of(type.dtype, {size, 3}, numbers), 1, 3 * pick(random, 0, 1 << 30),
                lists.bytes());
  return lists;
}

ElementType random_type(std::mt19937_64& random, Merge merge) {
  constexpr std::array kTypes = {DType::kFloat64,  DType::kFloat32, DType::kFloat16,
                                 DType::kBFloat16, DType::kInt64,   DType::kInt8};
  const DType dtype = kTypes[pick(random, 0, kTypes.size() - 1)];
  if (merge != Merge::kBest) return {dtype};
  return {dtype, kernels::Ranking{.dtype = dtype, .count = pick(random, 1, 3)}};
}

struct Buffers {
  Shards shards;
  std::vector<std::byte*> bytes;

  Buffers(const TensorLayout& layout, const std::function<Array(const Shape&)>& make) {
    for (int64_t position = 0; position < layout.mesh().size(); ++position)
      bytes.push_back(shards.emplace_back(make(layout.shape_at(position))).bytes());
  }
};

void expect_as_played(const Step& step, const ElementType& type, std::mt19937_64& random) {
  const auto junk = [&](const Shape& shape) {
    Array array = allocate(type, shape);
    std::fill_n(array.bytes(), array.byte_size(), std::byte{0x5A});
    return array;
  };
  const Buffers input(step.from,
                      [&](const Shape& shape) { return drawn(random, type, shape, step.from.merge()); });
  const Buffers expected(step.to, junk), got(step.to, junk);
  const std::vector<const std::byte*> from(input.bytes.begin(), input.bytes.end());
  Mailbox mailbox;
  play_rounds(step, elements_of(type), from, expected.bytes, mailbox);

  const std::unique_ptr<Transport> transport = current_world().connect(step.from.mesh());
  const auto [begin, end] = transport->held();
  transport->prepare(step);
  transport->move(step, elements_of(type), std::span(from).subspan(begin, end - begin),
                  std::span(got.bytes).subspan(begin, end - begin));
  for (int64_t position = begin; position < end; ++position) {
    const Array& shard = got.shards[position];
    EXPECT_TRUE(std::equal(shard.bytes(), shard.bytes() + shard.byte_size(), expected.bytes[position]))
        << position;
  }
  current_world().maximize(transport->received);
  EXPECT_THAT(transport->received, testing::ElementsAre(mailbox.received_bytes()));
}

TEST(Transport, MovesAndCountsEveryKindOfStepAndMerge) {
  World& world = current_world();
  const int64_t usual_limit = world.message_limit;
  std::mt19937_64 random(5);
  std::set<StepKind> kinds;
  std::set<std::pair<StepKind, Merge>> merges;
  for (int trial = 0; trial < (world.simulates() ? 3000 : 600); ++trial) {
    const Mesh mesh =
        random_mesh(random, world.simulates() ? random_device_count(random) : world.size(), trial % 4 == 0);
    const Shape shape = random_shape(random);
    const bool reshapes = trial % 5 == 0 && element_count(shape) > 0;
    const auto merge = static_cast<Merge>(pick(random, 0, 5));
    const auto side = [&](const Shape& extents, bool is_pending) {
      TensorLayout sum = random_layout(random, mesh, extents, is_pending);
      if (is_pending && sum.used_axes().empty() && mesh.size() > 1)
        sum = {mesh, sum.dims(), {mesh.axis("rank")}};
      return TensorLayout(mesh, sum.dims(), sum.pending(), merge);
    };
    const TensorLayout from = side(shape, trial % 2 == 0);
    const TensorLayout to =
        side(reshapes ? random_factors(random, element_count(shape), 2) : shape, trial % 7 == 0);
    const ElementType type = random_type(random, merge);
    // A third of the steps take several calls, as those over 2 GiB must.
    world.message_limit =
        trial % 3 == 0 ? 1 + element_count(shape) * type.bytes() / pick(random, 2, 8) : usual_limit;
    for (const Step& step : redistribute(from, to, every_mode()[pick(random, 0, 5)]).steps) {
      SCOPED_TRACE(testing::Message() << name_of(step.kind) << " " << (Problem{step.from, step.to}));
      expect_as_played(step, type, random);
      kinds.insert(step.kind);
      if (step.kind == StepKind::kAllReduce || step.kind == StepKind::kReduceScatter)
        merges.emplace(step.kind, merge);
    }
  }
  world.message_limit = usual_limit;
  EXPECT_THAT(kinds, testing::IsSupersetOf({StepKind::kSlice, StepKind::kReshape, StepKind::kAllGather,
                                            StepKind::kAllToAll, StepKind::kExchange}));
  EXPECT_THAT(merges, testing::SizeIs(2 * 6));
}

TEST(Transport, PermutesRaggedTiles) {
  if (!current_world().simulates() && current_world().size() != 4) GTEST_SKIP() << "it takes 4 devices";
  std::mt19937_64 random(6);
  const auto on_square = [](const char* text) { return layout("x=2,y=2@5,3,9,4", {5, 3}, text); };
  expect_as_played(make_step(StepKind::kPermute, on_square("[x,y]"), on_square("[y,x]")), {DType::kFloat16},
                   random);
}

}  // namespace
}  // namespace shardplan
