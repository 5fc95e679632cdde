#pragma once

#include <nlohmann/json.hpp>

namespace shardplan {

// Keys come out sorted, which stays fast for the layouts of a large graph.
using SortedJson = nlohmann::json;

// Bytes that are not UTF-8 are replaced. A braced list makes a SortedJson.
template <class AnyJson = SortedJson>
std::string json_line(const AnyJson& json) {
  return json.dump(-1, ' ', false, AnyJson::error_handler_t::replace);
}

}  // namespace shardplan
