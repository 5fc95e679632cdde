#include "frontend/onnx_marks.h"

#include <google/protobuf/wire_format_lite.h>

#include "frontend/onnx_protos.h"

namespace shardplan::frontend {

void follow_mark(std::string_view doc_string, WrittenOp& op) {
  constexpr std::string_view kStart = "shardplan:";
  if (op.type != "Identity" || !doc_string.starts_with(kStart)) return;
  doc_string.remove_prefix(kStart.size());
  const size_t end = doc_string.find('\n');
  op.type = doc_string.substr(0, end);
  if (end != std::string_view::npos) op.attributes.set("refusal", std::string(doc_string.substr(end + 1)));
}

std::vector<std::string> onnx_notes(std::string_view bytes, std::string_view kind) {
  using Wire = google::protobuf::internal::WireFormatLite;
  const std::string start = fmt::format("shardplan:{}:", kind);
  const uint32_t metadata =
      Wire::MakeTag(onnx::ModelProto::kMetadataPropsFieldNumber, Wire::WIRETYPE_LENGTH_DELIMITED);
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               static_cast<int>(std::min<size_t>(bytes.size(), INT_MAX)));
  std::vector<std::string> notes;
  for (uint32_t tag = input.ReadTag(); tag != 0; tag = input.ReadTag()) {
    onnx::StringStringEntryProto entry;
    if (!(tag == metadata ? Wire::ReadMessage(&input, &entry) : Wire::SkipField(&input, tag))) break;
    if (entry.key().starts_with(start)) notes.push_back(entry.value());
  }
  return notes;
}

}  // namespace shardplan::frontend
