// Finds all the nodes that cannot be imported, so that one message can list them.
#include <fmt/ranges.h>

#include <algorithm>

#include "frontend/assembler.h"

namespace shardplan::frontend {
namespace {

// For each tensor whose value is not known on import, an input that it comes from.
using Unknowns = std::unordered_map<std::string_view, std::string_view>;

bool reads_values(const WrittenOp& op, size_t input) {
  static const std::set<std::string_view> shape_only = {"EyeLike", "SequenceLength", "Shape", "Size"};
  return !shape_only.contains(op.type) && (op.type != "CastLike" || input == 0);
}

// The name of the input, if its value must be known on import.
std::string_view known_operand(const WrittenOp& op, size_t input) {
  if (const OpDefinition* definition = find_op(op.type)) return definition->shape_operand(input);
  if (op.type == "Loop") return input == 0 ? "M" : input == 1 ? "cond" : "";
  return op.type == "If" ? "cond" : "";
}

// The op's type, with the reason if it is not simply missing.
std::optional<std::string> objection(const WrittenOp& op, const Unknowns& unknowns) {
  static const std::set<std::string_view> shaped_by_data = {"Compress", "NonMaxSuppression", "NonZero",
                                                            "Unique"};
  if (shaped_by_data.contains(op.type)) return op.type + " (its shape depends on the data)";
  if (find_op(op.type) == nullptr && op.subgraphs.empty() && !is_sequence_op(op.type)) return op.type;
  for (size_t index = 0; index < op.inputs.size(); ++index) {
    const auto unknown = unknowns.find(op.inputs[index]);
    if (unknown == unknowns.end()) continue;
    const std::string_view operand = known_operand(op, index);
    if (operand.empty()) continue;
    return fmt::format(
        "{} ('{}' fixes a shape, but depends on the data in '{}'; --input can give it a value)", op.type,
        operand, unknown->second);
  }
  return std::nullopt;
}

}  // namespace

void require_supported(const std::vector<WrittenOp>& ops, const std::vector<std::string>& unknown_inputs) {
  Unknowns unknowns;
  for (const std::string& name : unknown_inputs) unknowns[name] = name;
  std::map<std::string, std::vector<std::string>> refused;
  for (const WrittenOp& op : ops) {
    if (const auto why = objection(op, unknowns)) refused[*why].push_back("'" + op.own_name() + "'");
    for (size_t index = 0; index < op.inputs.size(); ++index) {
      const auto unknown = unknowns.find(op.inputs[index]);
      if (unknown == unknowns.end() || !reads_values(op, index)) continue;
      const std::string_view source = unknown->second;
      for (const std::string& output : op.outputs) {
        if (!output.empty()) unknowns.try_emplace(output, source);
      }
    }
  }
  if (refused.empty()) return;
  constexpr size_t kShown = 3;
  std::string list;
  for (const auto& [why, nodes] : refused) {
    list += fmt::format("\n  {} at {}", why,
                        fmt::join(std::span(nodes).first(std::min(kShown, nodes.size())), ", "));
    if (nodes.size() > kShown) list += fmt::format(" and {} more nodes", nodes.size() - kShown);
  }
  fail("it has ops that are not supported:{}", list);
}

}  // namespace shardplan::frontend
