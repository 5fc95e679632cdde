#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/table.h"
#include "common/units.h"
#include "report.h"
#include "shardplan/redistribute/rank_step.h"

namespace shardplan::cli {
namespace {

// "1,048,576"
std::string count_text(int64_t count) { return fmt::format("{}", fmt::group_digits(count)); }

std::string region_text(const Region& region) {
  const std::string strides = region.shape.size() > 1 ? " strides " + to_string(region.strides) : "";
  return fmt::format("offset {} shape {}{}", region.offset, to_string(region.shape), strides);
}

std::string message_text(std::string_view verb, const Message& message, std::string_view buffer) {
  std::vector<std::string> parts;
  int64_t padding = message.size;
  for (const Region& region : message.regions) {
    parts.push_back(fmt::format("{} {}", buffer, region_text(region)));
    padding -= element_count(region.shape);
  }
  if (padding > 0) parts.push_back(fmt::format("{} of padding", padding));
  return fmt::format("       {} {}: {}\n", verb, message.peer, fmt::join(parts, ", then "));
}

std::string buffer_text(const TensorLayout& layout, int64_t rank) {
  const auto position = layout.mesh().position_of(rank);
  return position ? to_string(layout.shape_at(*position)) : "none";
}

std::string rank_text(const Step& step, int64_t rank) {
  const RankStep part = rank_step(step, rank);
  std::string text = fmt::format("{}: input {}, output {}{}\n", name_of(step.kind),
                                 buffer_text(step.from, rank), buffer_text(step.to, rank),
                                 part.group.empty() ? "" : ", group " + rank_list_text(part.group));
  if (part.fills_identity)
    text += fmt::format("       fill the output with the identity of {}\n", name_of(step.to.merge()));
  for (const Copy& copy : part.copies) {
    text += fmt::format("       copy input {} to output {}\n", region_text(copy.from), region_text(copy.to));
  }
  for (const Round& round : part.rounds) {
    for (const Message& send : round.sends)
      text += message_text("send to", send, round.forwards ? "output" : "input");
    for (const Message& receive : round.receives) {
      text += message_text(round.merges ? "merge from" : "receive from", receive, "output");
    }
  }
  return text;
}

class TextReport {
 public:
  explicit TextReport(const RedistributionReport& report) : report_(report), plan_(report.plan) {}

  std::string text() const {
    std::string text = fmt::format("{}{}\nfrom {} on {}\nto   {} on {}{}\n\n", name_of(report_.dtype),
                                   to_string(report_.from.shape()), layout_text(report_.from),
                                   to_string(report_.from.mesh()), layout_text(report_.to),
                                   to_string(report_.to.mesh()), reshaping(report_.from, report_.to));
    text += plan_.steps.empty() ? "No steps: the layouts are the same.\n" : table();
    text += fmt::format(
        "\nSummed over the steps, the busiest devices receive {} and send {}.\nThe largest buffer holds "
        "{}.\n",
        amount(plan_.received), amount(plan_.sent), amount(plan_.peak));
    if (report_.verified)
      text += "Verified: simulated devices ended with the right data, and counted the same.\n";
    for (size_t i = 0; report_.rank && i < plan_.steps.size(); ++i) {
      if (i == 0) text += fmt::format("\nRank {}, in elements of its own buffers:\n", *report_.rank);
      text += fmt::format("  {}  {}", i + 1, rank_text(plan_.steps[i], *report_.rank));
    }
    text +=
        fmt::format("\nPlanned for least {}{} on {}.{}\n",
                    report_.options.objective == Objective::kTime ? "time" : "traffic",
                    report_.options.portable ? " with portable collectives" : "",
                    printable(report_.cluster.name), report_.cluster.assumptions.empty() ? "" : " Assumed:");
    for (const std::string& assumption : report_.cluster.assumptions)
      text += "  - " + printable(assumption) + "\n";
    return text;
  }

 private:
  std::string layout_text(const TensorLayout& layout) const { return to_string(layout, report_.notation); }
  static std::string reshaping(const TensorLayout& from, const TensorLayout& to) {
    return from.shape() == to.shape() ? "" : ", reshaped to " + to_string(to.shape());
  }
  std::string bytes(int64_t elements) const {
    return format_bytes(checked_multiply(elements, size_of(report_.dtype)));
  }
  std::string amount(int64_t elements) const {
    return fmt::format("{} element{} ({})", count_text(elements), elements == 1 ? "" : "s", bytes(elements));
  }

  std::string table() const {
    Table table;
    table.add({"", "step", "group", "layout after", "received", "bytes", "time"});
    int number = 0;
    for (const Step& step : plan_.steps) {
      const Mesh &before = step.from.mesh(), &after = step.to.mesh();
      const std::string along =
          step.axes.empty() || !before.same_devices(after) ? "" : " along " + to_string(step.axes, before);
      const std::string on = before == after ? "" : " on " + to_string(after);
      table.add({std::to_string(++number), std::string(name_of(step.kind)),
                 std::to_string(step.group) + along,
                 layout_text(step.to) + on + reshaping(step.from, step.to), count_text(step.received),
                 bytes(step.received), format_seconds(step.seconds)});
    }
    table.add({"", "total", "", "", count_text(plan_.received), bytes(plan_.received),
               format_seconds(plan_.seconds)});
    return table.text();
  }

  const RedistributionReport& report_;
  const Redistribution& plan_;
};

}  // namespace

std::string report_as_text(const RedistributionReport& report) { return TextReport(report).text(); }

}  // namespace shardplan::cli
