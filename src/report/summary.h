// The parts of a report that say how good a plan is.
#pragma once

#include "shardplan/program/plan.h"

namespace shardplan {

// "auto search, proven best on this mesh"
std::string gap_text(const Findings& findings);
std::string summary(const Plan& plan, const Forecast& forecast);
// These are empty if the plan has none.
std::string recipes_text(const Plan& plan, const Forecast& forecast);
std::string explanations_text(const Plan& plan);

// Each kind's name in JSON, and its bytes.
inline std::array<std::pair<std::string_view, int64_t>, 5> kinds_of(const MemoryUse& use) {
  return {{{"parameters", use.parameters},
           {"gradients", use.gradients},
           {"optimizer_state", use.optimizer_state},
           {"activations", use.activations},
           {"temporaries", use.temporaries}}};
}

}  // namespace shardplan
