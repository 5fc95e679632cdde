// From ONNX's messages to our tensors and ops.
#pragma once

#include <onnx/onnx_pb.h>

#include "frontend/assembler.h"

namespace shardplan::frontend {

template <class Message>
Message parse_message(std::string_view bytes, std::string_view what) {
  Message message;
  if (bytes.size() > INT_MAX || !message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    fail("it is not {}, or it is damaged", what);
  }
  return message;
}

inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// A parameter, with its value or else the place of its external data.
Tensor stored_tensor(const onnx::TensorProto& proto, const std::filesystem::path& folder);

// The nodes of the model's graph, with each call of a local function replaced by its body.
std::vector<WrittenOp> written_ops(const onnx::ModelProto& model, const std::filesystem::path& folder);

}  // namespace shardplan::frontend
