#pragma once

#include <string_view>

namespace shardplan {

// The text of a file in src/report/web.
std::string_view web_file(std::string_view name);

}  // namespace shardplan
