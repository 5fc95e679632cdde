#include "shardplan/report/trace.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "common/json_line.h"
#include "report/tensor_name.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

// Viewers struggle with more.
constexpr int64_t kMostEvents = 500'000;

class TraceWriter {
 public:
  TraceWriter(const Plan& plan, const Forecast& forecast) : program_(plan.program) {
    for (size_t index = 0; index < program_.instructions.size(); ++index)
      labels_.push_back(label_of(plan.graph, program_.instructions[index], forecast.costs[index]));
  }

  template <class SpansAt>
  std::string write(std::string_view kind, const SpansAt& spans_at) {
    const int64_t all = program_.mesh.size();
    const int64_t shown =
        std::clamp<int64_t>(kMostEvents / std::max<int64_t>(1, std::ssize(labels_)), 1, all);
    for (int64_t position = 0; position < shown; ++position)
      add_device(program_.mesh.rank_at(position), spans_at(position));
    const SortedJson about = {
        {"times", kind}, {"mesh", to_string(program_.mesh)}, {"devices", all}, {"devices_shown", shown}};
    return fmt::format("{{\"otherData\":{},\"traceEvents\":[\n{}\n]}}\n", json_line(about), events_);
  }

 private:
  // All of an event but its place and time.
  std::string label_of(const Graph& graph, const Instruction& instruction, const Cost& cost) const {
    const Buffer& made = program_.buffers[instruction.outputs[0]];
    SortedJson event = {{"args",
                         {{"tensor", name_of_tensor(graph, made.tensor)},
                          {"layout", to_string(made.layout)},
                          {"predicted_us", cost.seconds * 1e6}}}};
    if (cost.received_bytes > 0) event["args"]["received_bytes"] = cost.received_bytes;
    if (const Move* move = instruction.move()) {
      event["cat"] = name_of(move->step.kind);
      event["name"] = fmt::format("{} {}", name_of(move->step.kind), name_of_tensor(graph, made.tensor));
      event["args"]["from"] = to_string(move->step.from);
    } else {
      const Node& node = graph.nodes()[instruction.compute()->node];
      event["cat"] = node.primitive->name;
      event["name"] = fmt::format("{} {}", graph.ops()[node.op].type, graph.ops()[node.op].name);
    }
    return json_line(event).substr(1);
  }

  template <class... Values>
  void add(fmt::format_string<Values...> format, Values&&... values) {
    if (!events_.empty()) events_ += ",\n";
    fmt::format_to(std::back_inserter(events_), format, std::forward<Values>(values)...);
  }

  void name_track(int64_t rank, size_t track) {
    add(R"({{"ph":"M","name":"thread_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})", rank, track,
        track == 0 ? "compute" : "communication");
  }

  void add_device(int64_t rank, const std::vector<Span>& spans) {
    add(R"({{"ph":"M","name":"process_name","pid":{0},"args":{{"name":"rank {0}"}}}})", rank);
    name_track(rank, 0);
    std::vector<size_t> order(spans.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t index) { return spans[index].start; });
    // Spans on one track must not cross, as those of collectives can.
    std::vector<double> busy_until = {0};
    for (const size_t index : order) {
      const auto [start, end] = spans[index];
      const Move* move = program_.instructions[index].move();
      size_t track =
          move != nullptr && (move->overlaps || move->bucket >= 0 || communicates(move->step.kind)) ? 1 : 0;
      while (track > 0 && track < busy_until.size() && busy_until[track] > start) ++track;
      if (track == busy_until.size()) name_track(rank, track);
      busy_until.resize(std::max(busy_until.size(), track + 1));
      busy_until[track] = end;
      add(R"({{"ph":"X","pid":{},"tid":{},"ts":{:.3f},"dur":{:.3f},{})", rank, track, start * 1e6,
          (end - start) * 1e6, labels_[index]);
    }
  }

  const Program& program_;
  std::vector<std::string> labels_;  // By instruction.
  std::string events_;
};

}  // namespace

std::string predicted_trace(const Plan& plan) {
  const Forecast forecast = plan.forecast();
  return TraceWriter(plan, forecast)
      .write(
          "predicted", [&](int64_t) -> const auto& { return forecast.spans; });
}

std::string measured_trace(const Plan& plan, const std::vector<std::vector<Span>>& spans) {
  return TraceWriter(plan, plan.forecast())
      .write(
          "measured", [&](int64_t position) -> const auto& { return spans.at(position); });
}

}  // namespace shardplan
