// The data of a plan's page. Its tables refer to each other by index.
#include <fmt/format.h>

#include <unordered_map>

#include "report/activity.h"
#include "report/json.h"
#include "report/layer_groups.h"
#include "report/page.h"
#include "report/parameters.h"
#include "report/reasons.h"
#include "report/summary.h"
#include "report/tally.h"
#include "report/tensor_name.h"
#include "shardplan/layout/notation.h"
#include "shardplan/program/memory.h"
#include "shardplan/report/html.h"

namespace shardplan {
namespace {

// Gives equal keys one row.
template <class Key>
struct Rows {
  SortedJson rows = SortedJson::array();
  std::unordered_map<Key, size_t> places;

  template <class Make>
  size_t place_of(const Key& key, const Make& make) {
    const auto [entry, is_new] = places.try_emplace(key, rows.size());
    if (is_new) rows.push_back(make());
    return entry->second;
  }
};

class PageData {
 public:
  explicit PageData(const Plan& plan)
      : plan_(plan),
        graph_(plan.graph),
        program_(plan.program),
        forecast_(plan.forecast()),
        activities_(activities_of(plan, forecast_)),
        reasons_(plan) {
    operands_.reserve(program_.buffers.size());
    for (const Buffer& buffer : program_.buffers)
      operands_.push_back(operand_of({&graph_, buffer.tensor, buffer.layout}));
  }

  SortedJson json() {
    SortedJson data = {{"totals", totals_json(plan_, forecast_)},
                       {"origin", graph_.origin},
                       {"trains", graph_.is_training_step()},
                       {"gap_text", gap_text(plan_.findings)},
                       {"seconds", activities_.seconds}};
    for (const Level& level : plan_.cluster.levels) data["levels"].push_back(level.name);
    data["memory"] = memory();
    data["instructions"] = instructions();
    data["waits"] = waits();
    data["sources"] = sources();
    data["passes"] = passes();
    data["collectives"] = std::move(collectives_.rows);
    data["tensors"] = std::move(tensors_.rows);
    data["layouts"] = std::move(layouts_.rows);
    data["ops"] = std::move(ops_.rows);
    return data;
  }

 private:
  using Place = std::array<size_t, 2>;  // A tensor, and its layout.

  Place operand_of(const ListedTensor& operand) {
    const std::string name = name_of_tensor(*operand.graph, operand.tensor);
    const std::string_view dtype = name_of((*operand.graph)[operand.tensor].dtype());
    return {tensors_.place_of(name,
                              [&] {
                                return SortedJson::array({name, dtype});
                              }),
            layouts_.place_of(operand.layout, [&] { return json_of(operand.layout); })};
  }

  SortedJson operands_of(const std::vector<ListedTensor>& operands) {
    SortedJson list = SortedJson::array();
    for (const ListedTensor& operand : operands) list.push_back(operand_of(operand));
    return list;
  }

  SortedJson operands_of(const std::vector<BufferId>& ids) const {
    SortedJson list = SortedJson::array();
    for (const BufferId id : ids) list.push_back(id < 0 ? SortedJson() : SortedJson(operands_[id]));
    return list;
  }

  size_t place_of(const Op& op) {
    return ops_.place_of(&op, [&] { return SortedJson::array({op.name, op.type, op.pass, op.layer}); });
  }

  int64_t bytes_in(BufferId id) const { return bytes_of(graph_, program_.buffers[id]); }

  SortedJson memory() const {
    const MemoryHistory history = memory_history(graph_, program_, plan_.cluster);
    const auto names = kinds_of({});
    std::vector<std::vector<int64_t>> series(names.size());
    for (const MemoryUse& use : history.uses) {
      const auto kinds = kinds_of(use);
      for (size_t kind = 0; kind < kinds.size(); ++kind) series[kind].push_back(kinds[kind].second);
    }
    SortedJson memory = {{"series", series}, {"peak", history.peak}, {"live", SortedJson::array()}};
    for (const auto& [name, bytes] : names) memory["kinds"].push_back(name);
    for (const auto& [id, member] : history.live_at_peak) {
      MemoryUse alone;
      alone.*member = 1;
      const auto kinds = kinds_of(alone);
      const auto kind =
          std::ranges::find_if(kinds, [](const auto& one) { return one.second > 0; }) - kinds.begin();
      memory["live"].push_back({operands_[id], kind, bytes_in(id)});
    }
    return memory;
  }

  SortedJson instructions() {
    std::vector<size_t> passes(program_.instructions.size());
    const auto by = by_pass(graph_, program_);
    for (size_t pass = 0; pass < by.size(); ++pass) {
      for (const int index : by[pass]) passes[index] = pass;
    }
    SortedJson list = SortedJson::array();
    for (size_t index = 0; index < passes.size(); ++index) {
      const Instruction& instruction = program_.instructions[index];
      const Activity& activity = activities_.of[index];
      SortedJson row;
      row["at"] = activity.reached;
      row["pass"] = passes[index];
      row["in"] = operands_of(instruction.inputs);
      row["out"] = operands_of(instruction.outputs);
      if (activity.kernel) row["kernel"] = {activity.kernel->start, activity.kernel->end};
      if (activity.link) row["link"] = {activity.link->start, activity.link->end, activity.level};
      const Compute* compute = instruction.compute();
      if (compute != nullptr) row["op"] = place_of(graph_.ops()[graph_.nodes()[compute->node].op]);
      if (compute == nullptr || forecast_.costs[index].collective) add_step(index, passes[index], row);
      list.push_back(std::move(row));
    }
    return list;
  }

  void add_step(size_t index, size_t pass, SortedJson& row) {
    const Instruction& instruction = program_.instructions[index];
    const Cost& cost = forecast_.costs[index];
    const Move* move = instruction.move();
    const StepKind kind = move != nullptr ? move->step.kind : *cost.collective;
    const std::vector<DeviceAxis>& axes =
        move != nullptr ? move->step.axes : instruction.compute()->sharding.peers;
    row["step"] = name_of(kind);
    row["seconds"] = move != nullptr ? cost.seconds : 0;
    if (move != nullptr && move->bucket >= 0) row["bucket"] = move->bucket;
    if (!communicates(kind)) return;
    row["axes"] = axes.empty() ? "" : to_string(axes, program_.mesh);
    row["bytes"] = cost.received_bytes;

    // Equal layers share a row.
    const Reason reason = reasons_.of(instruction);
    const BufferId input = instruction.inputs[0];
    const std::string subject = reasons_.name_of_buffer(input);
    const std::string key = fmt::format("{} {} {} {} {}", name_of(kind), pass, operands_[input][1],
                                        operands_[instruction.outputs[0]][1],
                                        without_numbers(subject + reason.cause + reason.need));
    const size_t place = collectives_.place_of(key, [&] {
      return SortedJson{{"first", index},
                        {"subject", subject},
                        {"cause", reason.cause},
                        {"need", reason.need},
                        {"effect", reason.effect}};
    });
    row["collective"] = place;
    SortedJson& total = collectives_.rows[place];
    const Activity& activity = activities_.of[index];
    const auto add = [&](const char* name, auto amount) {
      total[name] = total.value(name, decltype(amount)()) + amount;
    };
    add("count", activity.runs);
    add("bytes", activity.runs * cost.received_bytes);
    add("seconds", activity.link_seconds);
    add("exposed", activity.exposed_seconds);
  }

  SortedJson waits() const {
    SortedJson list = SortedJson::array();
    for (const auto& [span, instruction] : activities_.waits)
      list.push_back({span.start, span.end, instruction});
    return list;
  }

  SortedJson sources() const {
    SortedJson tables = {{"inputs", SortedJson::array()},
                         {"parameters", SortedJson::array()},
                         {"outputs", SortedJson::array()}};
    const auto add = [&](const char* table, const std::vector<BufferId>& ids) {
      if (!graph_[program_.buffers[ids[0]].tensor].internal)
        tables[table].push_back({operands_of(ids), bytes_in(ids[0])});
    };
    for (const BufferId id : program_.sources) {
      if (graph_[program_.buffers[id].tensor].role == Role::kInput) add("inputs", {id});
    }
    const bool trains = graph_.is_training_step();
    for (const auto& [tensor, one] : buffers_by_parameter(graph_, program_))
      add("parameters",
          trains ? std::vector{one.stored, one.use, one.gradient, one.state} : std::vector{one.stored});
    for (const BufferId id : program_.results) {
      const Tensor& tensor = graph_[program_.buffers[id].tensor];
      if (tensor.parameter < 0 && tensor.replaces < 0) add("outputs", {id});
    }
    return tables;
  }

  // A step is the index of its instruction.
  SortedJson row_of(const Entry& entry) {
    if (entry.op == nullptr) return entry.steps[0];
    SortedJson row;
    row["op"] = place_of(*entry.op);
    row["in"] = operands_of(entry.inputs);
    row["out"] = operands_of(entry.results.empty() ? std::vector{entry.last} : entry.results);
    row["seconds"] = entry.seconds == 0 && entry.is_fused ? SortedJson() : SortedJson(entry.seconds);
    return row;
  }

  SortedJson passes() {
    SortedJson passes = SortedJson::array();
    for (const std::vector<LayerGroup>& pass : layer_groups(plan_, forecast_)) {
      SortedJson& groups = passes.emplace_back(SortedJson::array());
      for (const LayerGroup& group : pass) {
        SortedJson& layers = groups.emplace_back(SortedJson::array());
        for (const Layer& layer : group) {
          SortedJson& written = layers.emplace_back(SortedJson{{"number", layer.number}});
          for (const Entry& entry : layer.entries) written["rows"].push_back(row_of(entry));
        }
      }
    }
    return passes;
  }

  const Plan& plan_;
  const Graph& graph_;
  const Program& program_;
  Forecast forecast_;
  Activities activities_;
  Reasons reasons_;
  Rows<std::string> tensors_;
  Rows<TensorLayout> layouts_;
  Rows<const Op*> ops_;
  Rows<std::string> collectives_;
  std::vector<Place> operands_;  // By buffer.
};

}  // namespace

std::string plan_html(const Plan& plan) {
  return page_of(PageData(plan).json(), {"charts.js", "layers.js", "plan.js"});
}

}  // namespace shardplan
