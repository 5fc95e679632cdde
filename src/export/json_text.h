#pragma once

#include "common/json.h"

namespace shardplan {

// Members in order, without the search for an equal key that makes adding each to a Json slow.
using Members = std::vector<std::pair<std::string, Json>>;
inline Json object_of(const Members& members) { return Json::object_t(members.begin(), members.end()); }

// Each of the `levels` outermost has a line for each member. Throws Error if a name is not UTF-8.
std::string json_text(const Json& json, int levels = 2);

}  // namespace shardplan
