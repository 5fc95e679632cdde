#pragma once

#include "shardplan/redistribute/redistribute.h"

namespace shardplan {

// Portable steps for layouts whose ragged blocks fit each other nowhere, where a grid offers only gathering.
//
// Indices dealt out in turn, like cards, meet any block in nearly equal parts. So one all-to-all deals the
// tensor out and a second collects the target's blocks, with little padding. Empty if this does not apply.
std::vector<Step> detour_by_dealing(const TensorLayout& from, const TensorLayout& to,
                                    const RedistributeOptions& options);

}  // namespace shardplan
