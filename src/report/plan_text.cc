#include "common/units.h"
#include "report/listing.h"
#include "report/parameters.h"
#include "report/summary.h"
#include "report/tally.h"
#include "shardplan/report/report.h"

namespace shardplan {
namespace {

// No more tensors or files than this are shown in full.
constexpr size_t kFewTensors = 40;

// Tables of tensors, in which those of equal layers share a row.
class Tables {
 public:
  Tables(const Plan& plan, Notation notation, bool unfolded)
      : graph_(plan.graph), program_(plan.program), notation_(notation), unfolded_(unfolded) {}

  std::string sources() const {
    const bool trains = graph_.is_training_step();
    std::vector<Row> rows;
    for (const BufferId id : program_.sources) {
      const Tensor& tensor = tensor_of(id);
      const bool is_shown = tensor.role == Role::kConstant ? element_count(tensor.shape) != 1
                                                           : tensor.role == Role::kInput || !trains;
      if (is_shown && !tensor.internal) rows.push_back(row_of(id));
    }
    return text(rows);
  }

  std::string results() const {
    std::vector<Row> rows;
    for (const BufferId id : program_.results) {
      if (!tensor_of(id).internal) rows.push_back(row_of(id));
    }
    return text(rows);
  }

  std::string parameters() const {
    std::vector<Row> rows = {{"", "", "stored", "use", "grad", "state", "stored bytes"}};
    for (const auto& [tensor, buffers] : buffers_by_parameter(graph_, program_)) {
      Row& row = rows.emplace_back(row_of(buffers.stored));
      row.insert(row.end() - 1,
                 {layout_of(buffers.use), layout_of(buffers.gradient), layout_of(buffers.state)});
    }
    return text(rows);
  }

 private:
  const Tensor& tensor_of(BufferId id) const { return graph_[program_.buffers[id].tensor]; }
  std::string layout_of(BufferId id) const {
    return id < 0 ? "none" : to_string(program_.buffers[id].layout, notation_);
  }

  Row row_of(BufferId id) const {
    return {tensor_of(id).name, type_of(tensor_of(id)), layout_of(id),
            format_bytes(bytes_of(graph_, program_.buffers[id]))};
  }

  std::string text(const std::vector<Row>& rows) const {
    const bool folds = !unfolded_ && rows.size() > kFewTensors;
    Tally tally;
    for (const Row& row : rows) tally.add(folds ? without_numbers(row[0]) : row[0], row);
    Table table;
    tally.write(table);
    return table.text();
  }

  const Graph& graph_;
  const Program& program_;
  Notation notation_;
  bool unfolded_;
};

std::string losses_text(const std::vector<double>& losses) {
  Table table;
  for (size_t step = 0; step < losses.size(); ++step)
    table.add({fmt::format("step {}", step + 1), fmt::format("{:.7g}", losses[step])});
  return table.text();
}

std::string verdict(const RunRecord& run) {
  if (!run.verified) return "";
  if (!run.never_finite.empty() && run.magnified.empty()) {
    return fmt::format(
        "\nVerified, but '{}' is NaN or infinite throughout, so that shows little. Try other inputs.\n",
        printable(run.never_finite.front()));
  }
  if (run.magnified.empty()) return "\nVerified: the outputs match the unsharded run.\n";
  return fmt::format(
      "\nVerified op by op: each matches its unsharded form to within rounding. But the graph magnifies\n"
      "that rounding, as a near tie does, so {}.\n",
      printable(run.magnified));
}

}  // namespace

std::string run_text(const Plan& plan, const RunRecord& run, Notation notation) {
  const bool trains = plan.graph.is_training_step();
  Table facts;
  facts.add({"peak memory", format_bytes(run.peak_bytes)});
  facts.add({"received", format_bytes(run.received_bytes)});
  facts.add({"took", format_seconds(run.seconds)});
  if (trains && run.files.size() > kFewTensors) {
    facts.add(
        {"wrote", fmt::format("{} and {} other files", run.files.begin()->second, run.files.size() - 1)});
  } else {
    for (const auto& [name, file] : run.files) facts.add({"wrote", file});
  }
  return fmt::format(
      "{}{}\n{}\nCounted on {}{}\n{}{}", summary(plan, plan.forecast()), explanations_text(plan),
      trains ? "Loss\n" + losses_text(run.losses) : "Outputs\n" + Tables(plan, notation, true).results(),
      count_of(plan.program.mesh.size(), run.is_simulated ? "simulated device" : "MPI rank"),
      trains ? ", in one step" : "", facts.text(), verdict(run));
}

std::string plan_text(const Plan& plan, Notation notation, bool unfolded) {
  const Forecast forecast = plan.forecast();
  const Tables tables(plan, notation, unfolded);
  const std::string ops = listing(plan, forecast, notation, unfolded);
  const std::string body =
      plan.graph.is_training_step()
          ? fmt::format("{}\nInputs (bytes per device)\n{}\nParameters\n{}{}", recipes_text(plan, forecast),
                        tables.sources(), tables.parameters(), ops)
          : fmt::format("\nInputs and parameters (bytes per device)\n{}{}\nOutputs\n{}", tables.sources(),
                        ops, tables.results());
  return summary(plan, forecast) + body + explanations_text(plan);
}

}  // namespace shardplan
