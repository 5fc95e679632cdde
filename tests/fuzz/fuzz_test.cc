// A short run of each fuzzer, the same every time. tools/fuzz runs them for longer, guided by coverage.
#include "fuzz/readers.h"
#include "support.h"

namespace shardplan::fuzz {
namespace {

class Fuzz : public testing::TestWithParam<size_t> {};

TEST_P(Fuzz, ChangedInputsAreReadOrRefused) {
  const Reader& reader = readers()[GetParam()];
  const Inputs seeds = reader.seeds();
  const Mutator mutate = reader.mutator(seeds);
  for (const std::string& seed : seeds) ASSERT_EQ(error_of([&] { reader.read(seed); }), "(no error)") << seed;
  constexpr int kRuns = 600;
  Random random(1);
  int accepted = 0;
  for (int run = 0; run < kRuns; ++run) {
    std::string input = mutate(one_of(seeds, random), random);
    if (one_in(2, random)) input = mutate(input, random);
    ASSERT_NO_THROW(accepted += accepts(reader, input) ? 1 : 0) << testing::PrintToString(input);
  }
  // Otherwise the changes are too coarse, or too slight, to test much.
  EXPECT_GT(accepted, kRuns / 20);
  EXPECT_LT(accepted, kRuns - kRuns / 20);
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::Range<size_t>(0, readers().size()),
                         [](const auto& test) { return std::string(readers()[test.param].name); });

}  // namespace
}  // namespace shardplan::fuzz
