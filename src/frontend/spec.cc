#include "common/json.h"
#include "frontend/assembler.h"

namespace shardplan {
namespace {

using namespace frontend;

int64_t integer_of(const Json& json) {
  const auto number = whole_number(json);
  if (!number) fail("expected an integer, not {}", excerpt(json));
  return *number;
}

// Reads each entry of the list under `key`, if there is one.
template <class Read>
auto list_of(const Json& object, const char* key, const Read& read) {
  std::vector<decltype(read(object))> entries;
  if (!object.contains(key)) return entries;
  if (!object[key].is_array()) fail("\"{}\" must be a list, not {}", key, excerpt(object[key]));
  within(key, [&] {
    for (const Json& entry : object[key]) entries.push_back(read(entry));
  });
  return entries;
}

// Visits each entry of the object under `key`, if there is one.
template <class Visit>
void for_each_item(const Json& object, const char* key, std::string_view what, const Visit& visit) {
  if (!object.contains(key)) return;
  if (!object[key].is_object()) fail("\"{}\" must be an object, not {}", key, excerpt(object[key]));
  for (const auto& item : object[key].items()) {
    within(fmt::format("{} '{}'", what, item.key()), [&] { visit(item.key(), item.value()); });
  }
}

DType dtype_of(const Json& object) {
  return object.contains("dtype") ? parse_dtype(text_of(object["dtype"])) : DType::kFloat32;
}

std::vector<WrittenDim> written_shape(const Json& tensor) {
  require_keys_among(tensor, {"shape", "dtype"});
  required(tensor, "shape");
  return list_of(tensor, "shape", [](const Json& dim) {
    if (dim.is_string() && std::ranges::all_of(text_of(dim), [](char c) { return c >= '0' && c <= '9'; })) {
      fail("the size {} must not be in quotes", excerpt(dim));
    }
    return dim.is_string() ? WrittenDim(text_of(dim)) : WrittenDim(integer_of(dim));
  });
}

void flatten(const Json& json, std::span<const int64_t> shape, std::vector<const Json*>& leaves) {
  if (json.is_array() == shape.empty() || (json.is_array() && std::ssize(json) != shape.front())) {
    fail("its nested lists differ in length");
  }
  if (shape.empty()) return leaves.push_back(&json);
  for (const Json& entry : json) flatten(entry, shape.subspan(1), leaves);
}

double real_of(const Json& json) {
  if (json.is_number()) return json.get<double>();
  static const std::map<Json, double> special = {{"inf", INFINITY}, {"-inf", -INFINITY}, {"nan", NAN}};
  if (!special.contains(json)) fail(R"(expected a number, "inf", "-inf" or "nan", not {})", excerpt(json));
  return special.at(json);
}

int64_t integer_in(DType dtype, const Json& json) {
  if (dtype == DType::kUInt64 && json.is_number_unsigned()) return static_cast<int64_t>(json.get<uint64_t>());
  const int64_t value = json.is_boolean() ? int64_t{json.get<bool>()} : integer_of(json);
  if (Array::of_integers(dtype, {}, {value}).to_integers()[0] != value || (value < 0 && !is_signed(dtype))) {
    fail("{} cannot hold {}", name_of(dtype), value);
  }
  return value;
}

Value literal(const Json& json) {
  require_keys_among(json, {"dtype", "value"});
  const DType dtype = dtype_of(json);
  Shape shape;
  for (const Json* level = &required(json, "value"); level->is_array(); level = &level->front()) {
    shape.push_back(std::ssize(*level));
    if (level->empty()) break;
  }
  std::vector<const Json*> leaves;
  flatten(json["value"], shape, leaves);
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Json* leaf : leaves) {
    is_float(dtype) ? reals.push_back(real_of(*leaf)) : integers.push_back(integer_in(dtype, *leaf));
  }
  if (!is_float(dtype)) return std::make_shared<Array>(Array::of_integers(dtype, shape, integers));
  const auto value = std::make_shared<Array>(Array::of(dtype, shape, reals));
  const std::vector<double> held = value->to_doubles();
  for (size_t i = 0; i < held.size(); ++i) {
    if (std::isinf(held[i]) && !std::isinf(reals[i])) fail("{} cannot hold {}", name_of(dtype), reals[i]);
  }
  return value;
}

Attributes::Value attribute_value(const Json& json, Assembler& assembler) {
  if (json.is_boolean()) return int64_t{json.get<bool>()};
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number()) return integer_of(json);
  if (json == "inf" || json == "-inf") return real_of(json);
  if (json.is_object()) return literal(json);
  if (!json.is_array())
    return assembler.has_dim(text_of(json)) ? Attributes::Value(assembler.size_of_dim(text_of(json)))
                                            : text_of(json);
  if (std::any_of(json.begin(), json.end(),
                  [](const Json& entry) { return entry.is_number() && !whole_number(entry); })) {
    return literal({{"value", json}});
  }
  Shape list;
  for (const Json& entry : json)
    list.push_back(entry.is_string() ? assembler.size_of_dim(text_of(entry)) : integer_of(entry));
  return list;
}

std::string layout_text(const Json& json) {
  if (json.is_object()) return json.dump();
  if (!json.is_string()) fail(R"(expected a layout such as "[dp,-]", not {})", excerpt(json));
  return text_of(json);
}

StrategyEntry strategy_entry(const Json& json) {
  if (json.is_number()) fail("expected a list of counts for each operand, such as [[2,4],[4,1]]");
  if (!json.is_array()) return layout_text(json);
  Shape counts;
  for (const Json& count : json) counts.push_back(integer_of(count));
  return counts;
}

WrittenOp written_op(const Json& json, size_t index, Assembler& assembler) {
  const auto name_of_operand = [](const Json& name) { return name.is_null() ? "" : text_of(name); };
  WrittenOp op;
  within(fmt::format("node number {}", index + 1), [&] {
    if (!json.is_object()) fail("expected an object, not {}", excerpt(json));
    if (json.contains("name")) op.name = text_of(json["name"]);
    if (json.contains("op")) op.type = text_of(json["op"]);
    op.outputs = list_of(json, "outputs", name_of_operand);
  });
  if (op.own_name().empty()) op.name = fmt::format("number {}", index + 1);
  within(op.label(), [&] {
    require_keys_among(json, {"op", "name", "inputs", "outputs", "attrs", "strategy", "out_strategy"});
    required(json, "op");
    op.inputs = list_of(json, "inputs", name_of_operand);
    op.strategy = list_of(json, "strategy", strategy_entry);
    op.out_strategy = list_of(json, "out_strategy", strategy_entry);
    for_each_item(json, "attrs", "attribute", [&](const std::string& name, const Json& value) {
      op.attributes.set(name, attribute_value(value, assembler));
    });
  });
  return op;
}

}  // namespace

Graph parse_spec(std::string_view json, const LoadOptions& options) {
  const Json spec = parse_json(json);
  if (spec.contains("model_type")) fail("it is a Hugging Face config; make a graph of it with shardplan-hf");
  require_keys_among(spec,
                     {"mesh", "inputs", "parameters", "constants", "nodes", "outputs", "layouts", "$schema"});
  for (const char* key : {"inputs", "nodes", "outputs"}) required(spec, key);

  Assembler assembler(options, kNewestOpset);
  const auto for_each_source = [&](const auto& visit) {
    for_each_item(spec, "inputs", "input",
                  [&](auto& name, auto& tensor) { visit(name, tensor, Role::kInput); });
    for_each_item(spec, "parameters", "parameter",
                  [&](auto& name, auto& tensor) { visit(name, tensor, Role::kParameter); });
  };
  for_each_source([&](const std::string& name, const Json& tensor, Role) {
    assembler.learn_dims(name, written_shape(tensor));
  });
  for_each_source([&](const std::string& name, const Json& tensor, Role role) {
    assembler.add_source({name, role, {dtype_of(tensor)}, assembler.bind(name, written_shape(tensor))});
  });
  for_each_item(spec, "constants", "constant", [&](const std::string& name, const Json& tensor) {
    const Value value = literal(tensor);
    assembler.add_source({name, Role::kConstant, {value->dtype()}, value->shape(), value});
  });

  if (!spec["nodes"].is_array()) fail("\"nodes\" must be a list, not {}", excerpt(spec["nodes"]));
  std::vector<WrittenOp> ops;
  for (const Json& node : spec["nodes"]) ops.push_back(written_op(node, ops.size(), assembler));
  assembler.add_ops(ops);

  Graph graph = assembler.finish(list_of(spec, "outputs", text_of));
  if (spec.contains("mesh")) graph.mesh = within("mesh", [&] { return text_of(spec["mesh"]); });
  for_each_item(spec, "layouts", "the layout of", [&](const std::string& glob, const Json& layout) {
    graph.pins.push_back({glob, layout_text(layout)});
  });
  return graph;
}

}  // namespace shardplan
