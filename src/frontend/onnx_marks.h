// What the Python package knows of a module and ONNX cannot say. Other readers of the file ignore it.
#pragma once

#include "shardplan/graph/graph.h"

namespace shardplan::frontend {

struct WrittenOp;

// An Identity with the doc string "shardplan:StopGradient" or "shardplan:Trainable" is that op. Any further
// lines are its `refusal`.
void follow_mark(std::string_view doc_string, WrittenOp& op);

// The model's metadata under "shardplan:frozen:..." and "shardplan:assumes:...".
void follow_note(std::string_view key, const std::string& value, Graph& graph);

}  // namespace shardplan::frontend
