#include "checkpoint/layout_list.h"

#include "common/json.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

constexpr int kRecordVersion = 1;

int64_t size_from(const Json& json) {
  const auto size = whole_number(json);
  if (!size || *size < 0) fail("expected a size, not {}", excerpt(json));
  return *size;
}

const Json& list_at(const Json& object, const char* key) {
  const Json& list = required(object, key);
  if (!list.is_array()) fail("\"{}\" must be a list, not {}", key, excerpt(list));
  return list;
}

bool is_matrix_form(const Json& json) {
  return json.contains("device_matrix") || json.contains("tensor_map");
}

std::string layout_text(const Json& json) {
  if (is_matrix_form(json)) return json.dump();
  if (!json.is_string()) fail(R"(expected a layout such as "[tp,-]", not {})", excerpt(json));
  return text_of(json);
}

std::optional<Mesh> mesh_in(const Json& object) {
  if (!object.contains("mesh")) return std::nullopt;
  return Mesh::parse(within("mesh", [&] { return text_of(object["mesh"]); }));
}

// Returns the layout of each part.
std::vector<std::string> read_parts(const Json& entry, LayoutRule& rule) {
  const auto dim = whole_number(required(entry, "dim"));
  if (!dim) fail("\"dim\" must be the number of a dimension, not {}", excerpt(entry["dim"]));
  rule.dim = *dim;
  std::vector<std::string> texts;
  for (const Json& part : list_at(entry, "parts")) {
    within(fmt::format("part {}", texts.size()), [&] {
      require_keys_among(part, {"name", "size", "layout"});
      rule.part_sizes.push_back(size_from(required(part, "size")));
      texts.push_back(layout_text(required(part, "layout")));
    });
  }
  if (texts.empty()) fail("it has no parts");
  return texts;
}

LayoutRule rule_of(const Json& entry, std::optional<Mesh> mesh) {
  LayoutRule rule;
  std::vector<std::string> texts;
  if (!entry.is_object() || is_matrix_form(entry)) {
    texts = {layout_text(entry)};
  } else {
    require_keys_among(entry, {"layout", "dim", "parts", "shape", "mesh"});
    if (entry.contains("layout") == (entry.contains("parts") || entry.contains("dim"))) {
      fail(R"(it needs either a "layout", or a "dim" and "parts")");
    }
    texts = entry.contains("layout") ? std::vector{layout_text(entry["layout"])} : read_parts(entry, rule);
    if (entry.contains("mesh")) mesh = mesh_in(entry);
    if (entry.contains("shape")) {
      rule.shape.emplace();
      for (const Json& size : list_at(entry, "shape")) rule.shape->push_back(size_from(size));
    }
  }
  const std::optional<Mesh> own = mesh_within(texts.front());
  if (!mesh && !own) fail(R"(it needs a "mesh", such as "dp=2,tp=4")");
  rule.mesh = mesh ? *mesh : *own;
  rule.must_divide = own.has_value();
  rule.layout = [texts, mesh = rule.mesh](size_t part, const Shape& shape) {
    return parse_layout(texts[part], shape, mesh);
  };
  return rule;
}

void require_within(const Mesh& part, const Mesh& all) {
  if (part.same_devices(all) || std::ssize(ranks_of_both(all, part)) == all.size()) return;
  fail("its mesh {} has ranks that {} lacks", to_string(part), to_string(all));
}

Json entry_of(const PlacedTensor& tensor, const Mesh& mesh) {
  const Placement& placement = tensor.placement;
  Json entry = {{"dtype", tensor.type.dtype}, {"shape", tensor.type.shape}};
  if (placement.mesh() != mesh) entry["mesh"] = to_string(placement.mesh());
  if (placement.parts().size() == 1) {
    entry["layout"] = to_string(placement.parts().front());
    return entry;
  }
  entry["dim"] = placement.dim();
  for (const TensorLayout& part : placement.parts()) {
    entry["parts"].push_back({{"size", part.shape()[placement.dim()]}, {"layout", to_string(part)}});
  }
  return entry;
}

}  // namespace

LayoutRules parse_layout_list(std::string_view json) {
  const Json list = parse_json(json);
  require_keys_among(list, {"mesh", "layouts", "even"});
  const Json& entries = required(list, "layouts");
  if (!entries.is_object()) fail("\"layouts\" must map names to layouts, not be {}", excerpt(entries));
  const Json even = list.value("even", Json(false));
  if (!even.is_boolean()) fail("\"even\" must be true or false, not {}", excerpt(even));

  std::optional<Mesh> mesh = mesh_in(list);
  std::vector<LayoutRule> rules;
  for (const auto& item : entries.items()) {
    within("the layout of '" + item.key() + "'", [&] {
      LayoutRule& rule = rules.emplace_back(rule_of(item.value(), mesh));
      rule.glob = item.key();
      if (!mesh) mesh = rule.mesh;
      require_within(rule.mesh, *mesh);
    });
  }
  if (!mesh) fail("\"mesh\" is missing");
  return {.mesh = *mesh, .rules = std::move(rules), .are_even = even.get<bool>()};
}

std::string record_of(const Contents& contents) {
  Json groups = Json::array();
  std::map<std::string, size_t> indices;
  for (const PlacedTensor& tensor : contents.tensors) {
    Json entry = entry_of(tensor, contents.mesh);
    const auto [found, is_new] = indices.try_emplace(entry.dump(), groups.size());
    if (is_new) groups.push_back(std::move(entry));
    groups[found->second]["names"].push_back(tensor.name);
  }
  return Json{{"version", kRecordVersion}, {"mesh", to_string(contents.mesh)}, {"tensors", std::move(groups)}}
      .dump();
}

Contents parse_record(std::string_view json) {
  const Json record = parse_json(json);
  if (required(record, "version") != kRecordVersion) {
    fail("it has version {}, and this shardplan reads {}", excerpt(record["version"]), kRecordVersion);
  }
  Contents contents{Mesh::parse(text_of(required(record, "mesh")))};
  for (const Json& group : list_at(record, "tensors")) {
    const std::string dtype = text_of(required(group, "dtype"));
    Json entry = group;
    entry.erase("dtype");
    entry.erase("names");
    const LayoutRule rule = rule_of(entry, contents.mesh);
    if (!rule.shape) fail("\"shape\" is missing");
    require_within(rule.mesh, contents.mesh);
    const Placement placement = rule.place(*rule.shape);
    for (const Json& name : list_at(group, "names")) {
      contents.tensors.push_back({text_of(name), {dtype, *rule.shape}, placement});
    }
  }
  return contents;
}

}  // namespace shardplan
