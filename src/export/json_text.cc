#include "export/json_text.h"

#include "common/json_line.h"

namespace shardplan {
namespace {

std::string one_line(const Json& json) {
  try {
    return json.dump();
  } catch (const Json::type_error&) {
    fail("JSON cannot hold {}, which is not UTF-8", json_line(json));
  }
}

void append(const Json& json, int levels, const std::string& indent, std::string& text) {
  if (levels == 0 || !json.is_structured() || json.empty()) {
    text += one_line(json);
    return;
  }
  const std::string deeper = indent + "  ";
  text += json.is_object() ? '{' : '[';
  for (const auto& item : json.items()) {
    text += deeper;
    if (json.is_object()) text += one_line(item.key()) + ": ";
    append(item.value(), levels - 1, deeper, text);
    text += ',';
  }
  text.pop_back();
  text += indent + (json.is_object() ? '}' : ']');
}

}  // namespace

std::string json_text(const Json& json, int levels) {
  std::string text;
  append(json, levels, "\n", text);
  return text + '\n';
}

}  // namespace shardplan
