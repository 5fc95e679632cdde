// Verification must fail when a run is wrong. These faults get past any check of the program's structure, and
// are there again when it is audited, so that none can pass for magnified rounding.
#include <algorithm>

#include "executor/runner.h"
#include "executor/transport.h"
#include "executor/verify.h"
#include "graph/steps.h"

namespace shardplan {
namespace {

using testing::ContainsRegex;

enum class Sabotage : uint8_t { kDrop, kShift };

// In one step, either nothing arrives from any device but the first, or the last one's data is read from one
// element further on. Copies still agree afterwards.
class FaultyTransport : public Transport {
 public:
  FaultyTransport(const Mesh& mesh, const Step* victim, Sabotage sabotage)
      : sound_(one_process().connect(mesh)), victim_(victim), sabotage_(sabotage) {}

  Range held() const override { return sound_->held(); }
  int process_at(int64_t position) const override { return sound_->process_at(position); }
  void prepare(const Step& step) override { sound_->prepare(step); }
  void swap_letters(std::span<const DeviceAxis> peers, std::span<std::vector<Letter>> letters) override {
    sound_->swap_letters(peers, letters);
  }

  void move(const Step& step, const Elements& elements, std::span<const std::byte* const> from,
            std::span<std::byte* const> to) override {
    if (&step != victim_) return sound_->move(step, elements, from, to);
    std::vector<const std::byte*> sent(from.begin(), from.end());
    std::vector<std::byte> wrong(step.from.tile_size() * elements.bytes);
    if (sabotage_ == Sabotage::kDrop) {
      std::fill(sent.begin() + 1, sent.end(), wrong.data());
    } else {
      std::rotate_copy(sent.back(), sent.back() + elements.bytes, sent.back() + wrong.size(), wrong.begin());
      sent.back() = wrong.data();
    }
    sound_->move(step, elements, sent, to);
  }

 private:
  std::unique_ptr<Transport> sound_;
  const Step* victim_;
  Sabotage sabotage_;
};

class FaultyWorld : public World {
 public:
  FaultyWorld(const Step* victim, Sabotage sabotage) : victim_(victim), sabotage_(sabotage) {}

  bool simulates() const override { return true; }
  int rank() const override { return 0; }
  int size() const override { return 1; }
  void barrier() override {}
  void broadcast(std::string&) override {}
  void maximize(std::span<int64_t>) override {}
  double sum_on_host(double value) override { return value; }
  void send(int, std::span<const std::byte>) override {}
  void receive(int, std::span<std::byte>) override {}
  std::unique_ptr<Transport> connect(const Mesh& mesh) override {
    return std::make_unique<FaultyTransport>(mesh, victim_, sabotage_);
  }
  [[noreturn]] void abort(const std::string& message, int) override { throw Failure(message); }
  void leave() override {}

 private:
  const Step* victim_;
  Sabotage sabotage_;
};

struct Depth {
  int layers;
  int width;
};

class Faults : public testing::TestWithParam<std::tuple<const char*, Depth, bool>> {
 protected:
  // Residual layers whose products are split on their inner size. One of them may add its bias twice.
  static Plan planned(int faulty_layer = -1) {
    const auto& [dtype, depth, trains] = GetParam();
    std::string sources = fmt::format("h0:{0}:4,{1} zero:{0}:{1}", dtype, depth.width);
    std::vector<std::string> nodes;
    for (int i = 0; i < depth.layers; ++i) {
      sources += fmt::format(" G{0}:{1}:{2} W{0}:{1}:{2},{2} b{0}:{1}:{2}", i, dtype, depth.width);
      const auto add = [&](const char* op, const std::string& inputs, const char* output) {
        nodes.push_back(
            node(op, fmt::format(fmt::runtime(inputs), i), fmt::format(fmt::runtime(output), i, i + 1)));
      };
      add("LayerNormalization", "h{0} G{0}", "n{0}");
      add("MatMul", "n{0} W{0}", "p{0}");
      add("Sum", i == faulty_layer ? "p{0} zero b{0} b{0}" : "p{0} zero b{0} zero", "q{0}");
      add("Add", "h{0} q{0}", "h{1}");
    }
    PlanOptions options = on("x=4", {{"h*", "[x,-]"}, {"n*", "[-,x]"}, {"W?", "[x,-]"}, {"p*", "[-,-]"}});
    options.search = Search::kPropagate;
    if (trains) options.training = {.step = {.loss = Loss::kMse, .optimizer = Optimizer::kSgd}};
    return plan(model_of(spec(sources, nodes)), options);
  }

  static std::string verdict(const Plan& plan, World& world) {
    const auto& [dtype, depth, trains] = GetParam();
    const Value zero = array({depth.width}, Numbers(depth.width), parse_dtype(dtype));
    const Values sources = gather_sources(plan.imported, {{"zero", zero}}).values;
    const RunResult run = Runner(plan, supplies_of(sources), world).run(Runner::kAllOutputs, false);
    return error_of([&] { verify(plan, sources, run, world); });
  }

  static constexpr char kWrongNumbers[] = "element .* but should be|off by about";
};

TEST_P(Faults, ADroppedCollectiveOrAShiftedOffsetIsCaught) {
  const Plan plan = planned();
  ASSERT_EQ(verdict(plan, one_process()), "(no error)");
  std::vector<const Instruction*> collectives;
  for (const Instruction& instruction : plan.program.instructions) {
    const Move* move = instruction.move();
    if (move != nullptr && communicates(move->step.kind) && move->step.from.tile_size() > 1)
      collectives.push_back(&instruction);
  }
  ASSERT_GE(collectives.size(), 2);
  for (size_t i = 0; i < collectives.size(); i += 1 + collectives.size() / 7) {
    const Step& step = collectives[i]->move()->step;
    for (const Sabotage sabotage : {Sabotage::kDrop, Sabotage::kShift}) {
      FaultyWorld world(&step, sabotage);
      EXPECT_THAT(verdict(plan, world), ContainsRegex(kWrongNumbers))
          << (sabotage == Sabotage::kDrop ? "dropping the " : "shifting the ") << name_of(step.kind) << " of "
          << plan.graph.describe(plan.program.buffers[collectives[i]->inputs[0]].tensor);
    }
  }
}

TEST_P(Faults, ABiasAddedTwiceIsCaught) {
  const int layers = std::get<Depth>(GetParam()).layers;
  const Graph right = planned().imported;
  for (const int layer : std::set{0, layers / 2, layers - 1}) {
    Plan plan = planned(layer);
    plan.imported = right;
    EXPECT_THAT(verdict(plan, one_process()), ContainsRegex(kWrongNumbers)) << "in layer " << layer;
  }
}

// They are float16 in the frameworks too, so this is what a user would get there.
TEST(Verify, CatchesPartialSumsThatOverflowFloat16) {
  const std::string product = node("MatMul", "a b", "y", R"("strategy": [[1,2],[2,1]])");
  const Plan plan = plan_spec(spec("a:float16:1,2 b:float16:2,1", {product}), on("x=2"));
  const NamedValues given = {{"a", array({1, 2}, {300, 300}, DType::kFloat16)},
                             {"b", array({2, 1}, {300, -299}, DType::kFloat16)}};
  EXPECT_THAT(error_of([&] { run_checked(plan, given); }),
              ContainsRegex("wrong after node 'y' .MatMul.: element .0,0. is -?nan, but should be 300"));
}

std::string name_of_faults(const testing::TestParamInfo<Faults::ParamType>& info) {
  const auto& [dtype, depth, trains] = info.param;
  return fmt::format("{}_{}x{}_{}", dtype, depth.layers, depth.width, trains ? "training" : "inference");
}

INSTANTIATE_TEST_SUITE_P(Verify, Faults,
                         testing::Combine(testing::Values("float32", "float16", "bfloat16"),
                                          testing::Values(Depth{1, 8}, Depth{24, 16}, Depth{2, 256}),
                                          testing::Bool()),
                         name_of_faults);

}  // namespace
}  // namespace shardplan
