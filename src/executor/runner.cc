#include "executor/runner.h"

#include <algorithm>

#include "common/fail.h"
#include "executor/audit.h"
#include "executor/microbatches.h"
#include "executor/verify.h"

namespace shardplan {
namespace {

const Plan& checked(const Plan& plan) {
  check_program(plan.graph, plan.program);
  return plan;
}

}  // namespace

Runner::Runner(const Plan& plan, Supplies supplies, World& world)
    : plan_(checked(plan)),
      supplies_(std::move(supplies)),
      world_(world),
      devices_(plan, world,
               [this](const Buffer& source, int64_t microbatch) { return load(source, microbatch); }) {}

Shards Runner::load(const Buffer& source, int64_t microbatch) const {
  const auto supply = supplies_.find(plan_.origins[source.tensor]);
  if (supply == supplies_.end()) fail("{} has no value", plan_.graph.describe(source.tensor));
  require_suits_source(plan_.graph, source.tensor, supply->second.dtype, supply->second.shape);
  return load_shards(supply->second, microbatch, source.layout, devices_.transport().held());
}

RunResult Runner::run(size_t outputs, bool records_spans) {
  const Program& program = plan_.program;
  RunResult result;
  if (records_spans)
    result.spans.assign(devices_.transport().held().size(), std::vector<Span>(program.instructions.size()));
  devices_.start_step();
  world_.barrier();
  Timesheet timesheet;
  devices_.play([&](const Instruction& instruction) {
    devices_.run(instruction, records_spans ? &timesheet : nullptr);
    for (size_t device = 0; device < timesheet.spans.size(); ++device)
      result.spans[device][&instruction - program.instructions.data()] = timesheet.spans[device];
  });

  constexpr double kNanoseconds = 1e9;
  std::vector<int64_t> figures = {static_cast<int64_t>(timesheet.now() * kNanoseconds) + 1,
                                  devices_.peak_bytes()};
  figures.insert(figures.end(), devices_.transport().received.begin(), devices_.transport().received.end());
  world_.maximize(figures);
  result.seconds = static_cast<double>(figures[0]) / kNanoseconds;
  result.peak_bytes = figures[1];
  for (const int64_t bytes : std::span(figures).subspan(2)) result.received_bytes += bytes;

  if (records_spans && !world_.simulates()) gather_spans(result.spans);
  for (size_t i = 0; i < std::min(outputs, program.results.size()); ++i) {
    if (Value value = devices_.release(program.results[i])) result.outputs.push_back(std::move(value));
  }
  return result;
}

void Runner::repeat(RunResult& result, int64_t more, bool records_spans) {
  std::vector<double> times = {result.seconds};
  while (std::ssize(times) <= more) {
    RunResult again = run(0, records_spans);
    times.push_back(again.seconds);
    result.spans = std::move(again.spans);
  }
  std::ranges::sort(times);
  result.seconds = times[(times.size() - 1) / 2];
}

void Runner::gather_spans(std::vector<std::vector<Span>>& spans) const {
  const std::vector<Span> own = std::move(spans[0]);
  spans.assign(world_.leads() ? world_.size() : 0, own);
  if (!world_.leads()) world_.send(0, std::as_bytes(std::span(own)));
  for (int64_t position = 0; position < std::ssize(spans); ++position) {
    if (const int process = devices_.transport().process_at(position); process != 0)
      world_.receive(process, std::as_writable_bytes(std::span(spans[position])));
  }
}

JobResult run_job(const Plan& plan, Supplies supplies, World& world, const Job& job) {
  Values sources;
  if (job.verifies && world.leads()) supplies = supplies_of(sources = values_of(supplies));
  auto runner = std::make_unique<Runner>(plan, std::move(supplies), world);
  JobResult result;
  const auto take_step = [&](bool is_last) {
    result.last = {};
    result.last =
        runner->run(is_last || job.verifies ? Runner::kAllOutputs : 1, is_last && job.records_spans);
    if (is_last) {
      runner->repeat(result.last, job.repeats - 1, job.records_spans);
      runner.reset();
    }
    if (!job.verifies) return;
    if (!world.leads()) return serve_audits(plan, world);
    result.magnified = verify(plan, sources, result.last, world);
    dismiss_auditors(world);
    feed_back(plan.imported, result.last.outputs, sources);
  };
  if (!plan.imported.is_training_step()) {
    take_step(true);
    return result;
  }
  for (int64_t step = 1; step <= job.steps; ++step) {
    within(fmt::format("step {}", step), [&] { take_step(step == job.steps); });
    if (world.leads()) result.losses.push_back(result.last.outputs[0]->to_doubles()[0]);
  }
  return result;
}

RunResult execute(const Plan& plan, const Values& sources, bool records_spans) {
  return Runner(plan, supplies_of(sources), one_process()).run(Runner::kAllOutputs, records_spans);
}

TrainingRun take_steps(const Plan& plan, const Values& sources, int64_t steps, bool verifies) {
  if (!plan.imported.is_training_step()) fail("the plan is not of a training step");
  if (steps < 1) fail("there must be at least one step");
  JobResult result = run_job(plan, supplies_of(sources), one_process(), {steps, verifies});
  return {std::move(result.losses), std::move(result.last)};
}

}  // namespace shardplan
