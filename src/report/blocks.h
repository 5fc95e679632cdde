// What every drawing of a layout is made of.
#pragma once

#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// The stretch of a dimension around an index, within which the holders do not change.
Range block_at(const Split& split, int64_t index);
// The first blocks, and one more if there are more.
std::vector<Range> first_blocks(const Split& split, size_t most);

// "0:512"
std::string label_of(const Range& range);
// "0-3,8", cut short if it is long.
std::string list_of(const std::vector<int64_t>& ranks);

// What each rank holds, what is pending, and which ranks hold nothing.
std::vector<std::string> facts_of(const TensorLayout& layout);

}  // namespace shardplan
