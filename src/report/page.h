#pragma once

#include "common/json_line.h"
#include "shardplan/layout/tensor_layout.h"

namespace shardplan {

// A page whose scripts draw the data. Users' names reach it only there, and so stay text.
std::string page_of(const SortedJson& data, std::initializer_list<std::string_view> scripts);

// A layout's text, shape and picture.
SortedJson json_of(const TensorLayout& layout);

}  // namespace shardplan
