#include "frontend/onnx_marks.h"

#include "frontend/assembler.h"

namespace shardplan::frontend {

void follow_mark(std::string_view doc_string, WrittenOp& op) {
  constexpr std::string_view kStart = "shardplan:";
  if (op.type != "Identity" || !doc_string.starts_with(kStart)) return;
  doc_string.remove_prefix(kStart.size());
  const size_t end = doc_string.find('\n');
  op.type = doc_string.substr(0, end);
  if (end != std::string_view::npos) op.attributes.set("refusal", std::string(doc_string.substr(end + 1)));
}

void follow_note(std::string_view key, const std::string& value, Graph& graph) {
  if (key.starts_with("shardplan:frozen:")) graph.frozen.insert(value);
  if (key.starts_with("shardplan:assumes:")) graph.assumptions.push_back(value);
}

}  // namespace shardplan::frontend
