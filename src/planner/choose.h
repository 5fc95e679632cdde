// The loops around the search: over meshes, recomputation and recipes. They go by the lowered programs.
#pragma once

#include "planner/outcome.h"
#include "planner/variants.h"

namespace shardplan {

struct Choice {
  Outcome outcome;
  // How it was found.
  size_t variant = 0;
  std::optional<Recipe> recipe;
  double exposure = 1;
};

// What all the searches for one plan share. The options have their defaults filled in.
struct Brief {
  const Variants& variants;
  const PlanOptions& options;
  Deadline deadline;
  size_t first_variant = 0;
  // Without this, the smallest plan is sought if none fits.
  bool must_fit = false;

  std::shared_ptr<Catalog> catalog_for(const Mesh& mesh, size_t variant) const;
  Task task_for(Catalog& catalog, size_t variant, std::optional<Recipe> recipe, double exposure) const;
  Alternative describe(std::string name, const Choice& choice) const;
};

// The fastest plan that fits. It is never slower than any recipe, and those go into `recipes`.
std::optional<Choice> choose(const Brief& brief, std::vector<Alternative>& recipes);

}  // namespace shardplan
