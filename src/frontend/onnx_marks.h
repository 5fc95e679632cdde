// What the Python package knows of a module and ONNX cannot say. Other readers of the file ignore it.
#pragma once

#include <string>
#include <vector>

namespace shardplan::frontend {

struct WrittenOp;

// An Identity with the doc string "shardplan:StopGradient" or "shardplan:Trainable" is that op. Any further
// lines are its `refusal`.
void follow_mark(std::string_view doc_string, WrittenOp& op);

// The values of the model's metadata whose keys start with "shardplan:KIND:". The graph is not parsed.
std::vector<std::string> onnx_notes(std::string_view bytes, std::string_view kind);

}  // namespace shardplan::frontend
