// Valid inputs of each reader, which between them use all that it reads.
#pragma once

#include "fuzz/mutators.h"

namespace shardplan::fuzz {

// Three lines: a mesh, the sizes of a shape, and a layout.
Inputs notation_seeds();
Inputs spec_seeds();
Inputs onnx_seeds();
Inputs plan_seeds();
Inputs npy_seeds();
Inputs safetensors_seeds();
Inputs iopddl_seeds();
Inputs cluster_seeds();
Inputs strategy_seeds();
Inputs layout_list_seeds();

}  // namespace shardplan::fuzz
