// From ONNX's messages to our tensors and ops.
#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include "frontend/assembler.h"

namespace shardplan::frontend {

template <class Message>
Message parse_message(std::string_view bytes, std::string_view what) {
  if (bytes.size() > INT_MAX) fail("it is above Protobuf's limit of 2 GiB");
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A subgraph is three messages deep, so Protobuf's own limit of 100 would come before ours.
  stream.SetRecursionLimit(400);
  Message message;
  if (!message.ParseFromCodedStream(&stream) || !stream.ConsumedEntireMessage())
    fail("it is not {}, or it is damaged or nested too deeply", what);
  return message;
}

inline bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

// A parameter, with its value or else the place of its external data.
Tensor stored_tensor(const onnx::TensorProto& proto, const std::filesystem::path& folder);

// The nodes of the model's graph, with each call of a local function replaced by its body.
std::vector<WrittenOp> written_ops(const onnx::ModelProto& model, const std::filesystem::path& folder);

}  // namespace shardplan::frontend
