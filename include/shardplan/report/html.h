// Pages and pictures. Each is one self-contained text in UTF-8 that loads nothing.
#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// The verdict, memory and time over the step, the costliest collectives with their reasons, and every layer.
std::string plan_html(const Plan& plan);

// The layout before and after each step.
std::string redistribution_html(const TensorLayout& from, const TensorLayout& to,
                                const Redistribution& redistribution, DType dtype = DType::kFloat32);

// Which ranks hold which block, as the pages draw it.
std::string layout_svg(const TensorLayout& layout);

}  // namespace shardplan
