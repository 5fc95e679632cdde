#include "planner/variants.h"

#include "graph/copier.h"
#include "shardplan/graph/fuse.h"

namespace shardplan {
namespace {

Rewritten for_inference(const Graph& model, const std::vector<bool>& kept) {
  const Rewritten folded = rewrite(model, kept);
  Rewritten fused = fuse_inference(folded.graph, carried(kept, folded.origins));
  trace_back(fused.origins, folded.origins);
  return fused;
}

}  // namespace

Variants::Variants(Graph model, const PlanOptions& options)
    : model_(std::move(model)), kept_(pinned_tensors(model_)) {
  if (options.training) step_.emplace(model_, kept_, options.training->step);
  pins_ = match_pins(reference());
  for (const Recompute recompute : {Recompute::kNone, Recompute::kSelective, Recompute::kFull}) {
    if (step_ ? options.training->recompute.value_or(recompute) == recompute : slots_.empty())
      slots_.emplace_back().recompute = recompute;
  }
}

const Variant& Variants::operator[](size_t index) const {
  Slot& slot = slots_[index];
  std::call_once(slot.once, [&] {
    Rewritten rewritten = step_ ? step_->realistic(slot.recompute) : for_inference(model_, kept_);
    Factorings factorings(rewritten.graph);
    MatchedPins pins = inherit(pins_, rewritten.origins);
    slot.variant = {std::move(rewritten), std::move(factorings), std::move(pins),
                    std::string(step_ ? name_of(slot.recompute) : "")};
  });
  return *slot.variant;
}

void Variants::hand_over(size_t index, Plan& plan) {
  Variant& variant = *slots_[index].variant;
  plan.graph = std::move(variant.rewritten.graph);
  plan.origins = std::move(variant.rewritten.origins);
  plan.imported = step_ ? Graph(step_->reference()) : std::move(model_);
}

}  // namespace shardplan
