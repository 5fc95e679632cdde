#pragma once

#include <span>
#include <string>
#include <string_view>

namespace shardplan {

// "unknown op 'Tiel'; did you mean 'Tile'?"
std::string unknown_name(std::string_view what, std::string_view name,
                         std::span<const std::string_view> known);

// The position of `name` among the `known`. Throws Error with that message if it is not there.
size_t find_name(std::string_view what, std::string_view name, std::span<const std::string_view> known);

}  // namespace shardplan
