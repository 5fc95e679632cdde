// Tensors whose bytes are in a file beside the model.
#pragma once

#include <filesystem>

#include "shardplan/graph/evaluate.h"

namespace shardplan {

// Both throw Error if the file is missing, too short, or outside the model's folder.
std::filesystem::path weights_file(const Tensor& tensor);
Value read_external(const Tensor& tensor);

}  // namespace shardplan
