#include "export/strategy_file.h"

#include <climits>

#include "export/json_text.h"

namespace shardplan {
namespace {

constexpr const char* kStrategies = "parallel_strategy_item";
constexpr const char* kLayouts = "parallel_layout_item";

// Every writer begins with the tag of current_stage, which no text does.
bool is_protobuf(std::string_view bytes) { return bytes.starts_with('\x08'); }

int32_t small_number(const Json& json, const char* key) {
  const auto number = whole_number(json);
  if (!number || *number < -1 || *number > INT32_MAX) fail("\"{}\" cannot have {}", key, excerpt(json));
  return static_cast<int32_t>(*number);
}

int32_t number_at(const Json& object, const char* key) {
  return object.contains(key) ? small_number(object[key], key) : 0;
}

Shape list_at(const Json& object, const char* key) {
  if (!object.contains(key)) return {};
  if (!object[key].is_array()) fail("\"{}\" must be a list, not {}", key, excerpt(object[key]));
  Shape list;
  for (const Json& entry : object[key]) {
    const auto number = whole_number(entry);
    if (!number) fail("\"{}\" must list whole numbers, not {}", key, excerpt(entry));
    list.push_back(*number);
  }
  return list;
}

// Returns the shape.
Shape read_layout(const Json& json, strategy::ParallelLayouts& layout) {
  require_keys_among(json, {"dev_matrix", "tensor_map", "tensor_shape", "param_split_shape", "indices_offset",
                            "field", "opt_weight_shard_step", "opt_weight_shard_size"});
  for (const char* key : {"dev_matrix", "tensor_map"}) required(json, key);
  set_dims(layout.add_dev_matrix(), list_at(json, "dev_matrix"));
  strategy::TensorMap& map = *layout.add_tensor_map();
  for (const int64_t axis : list_at(json, "tensor_map")) map.add_dim(small_number(axis, "tensor_map"));
  set_dims(layout.add_param_split_shape(), list_at(json, "param_split_shape"));
  layout.set_field(number_at(json, "field"));
  layout.set_opt_weight_shard_step(number_at(json, "opt_weight_shard_step"));
  layout.set_opt_weight_shard_size(number_at(json, "opt_weight_shard_size"));
  return list_at(json, "tensor_shape");
}

// Of the strategies, only the stages are read.
StrategyDocument from_json(const Json& json) {
  if (!json.is_object()) fail("it is not a strategy file");
  StrategyDocument document;
  for (const char* key : {kStrategies, kLayouts}) {
    if (json.contains(key) && !json[key].is_object()) fail("\"{}\" must be an object", key);
  }
  for (const Json& item : json.value(kStrategies, Json::object())) {
    document.map.add_parallel_strategy_item()->mutable_parallel_strategys()->set_stage(
        number_at(item, "stage"));
  }
  for (const auto& item : required(json, kLayouts).items()) {
    strategy::ParallelLayoutItem& added = *document.map.add_parallel_layout_item();
    added.set_param_name(item.key());
    within(fmt::format("'{}'", item.key()),
           [&] { document.shapes.push_back(read_layout(item.value(), *added.mutable_parallel_layouts())); });
  }
  return document;
}

}  // namespace

bool is_strategy_file(std::string_view bytes) {
  return is_protobuf(bytes) || bytes.find(fmt::format("\"{}\"", kLayouts)) != std::string_view::npos ||
         bytes.find(fmt::format("\"{}\"", kStrategies)) != std::string_view::npos;
}

StrategyDocument parse_strategy_document(std::string_view bytes) {
  if (!is_protobuf(bytes))
    return from_json(within("the strategy file, which is not protobuf", [&] { return parse_json(bytes); }));
  StrategyDocument document;
  if (bytes.size() > INT_MAX ||
      !document.map.ParsePartialFromArray(bytes.data(), static_cast<int>(bytes.size())) ||
      !document.map.IsInitialized()) {
    fail("the strategy file is damaged");
  }
  document.shapes.resize(document.map.parallel_layout_item_size());
  return document;
}

std::string strategy_json(const StrategyDocument& document) {
  Members strategies, layouts;
  for (const auto& item : document.map.parallel_strategy_item()) {
    Json inputs = Json::array();
    for (const auto& input : item.parallel_strategys().parallel_strategy()) inputs.push_back(dims_of(input));
    strategies.emplace_back(
        item.node_name(), Json{{"stage", item.parallel_strategys().stage()}, {"parallel_strategy", inputs}});
  }
  for (const auto& item : document.map.parallel_layout_item()) {
    const strategy::ParallelLayouts& layout = item.parallel_layouts();
    const Json json = {{"dev_matrix", dims_of(layout.dev_matrix(0))},
                       {"tensor_map", dims_of(layout.tensor_map(0))},
                       {"tensor_shape", document.shapes[layouts.size()]},
                       {"field", layout.field()},
                       {"opt_weight_shard_step", layout.opt_weight_shard_step()},
                       {"opt_weight_shard_size", layout.opt_weight_shard_size()}};
    layouts.emplace_back(item.param_name(), json);
  }
  return json_text({{"current_stage", document.map.current_stage()},
                    {kStrategies, object_of(strategies)},
                    {kLayouts, object_of(layouts)}});
}

}  // namespace shardplan
