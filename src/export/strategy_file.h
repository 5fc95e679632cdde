// The two forms of MindSpore's strategy file.
#pragma once

#include <mindspore_strategy.pb.h>

#include "shardplan/export/mindspore.h"

namespace shardplan {

// The protobuf form, and the shapes that JSON adds, in the order of the layouts.
struct StrategyDocument {
  strategy::ParallelStrategyMap map;
  std::vector<Shape> shapes;
};

StrategyDocument parse_strategy_document(std::string_view bytes);
// Takes the stage off the front of a name such as "1-head.weight", if it has one.
std::optional<int64_t> take_stage(std::string& name);
// Each layout must have one plain tensor map.
std::string strategy_json(const StrategyDocument& document);

template <class Message>
Shape dims_of(const Message& message) {
  return {message.dim().begin(), message.dim().end()};
}

template <class Message>
void set_dims(Message* message, const Shape& dims) {
  message->mutable_dim()->Add(dims.begin(), dims.end());
}

}  // namespace shardplan
