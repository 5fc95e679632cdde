// Device meshes and placements, as JSON.
#include <algorithm>
#include <unordered_map>

#include "common/fail.h"
#include "export/contents.h"
#include "export/dtensor_modules.h"
#include "export/dtensor_placements.h"
#include "export/exporters.h"
#include "export/json_text.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

// An op's operands must share a DeviceMesh, so the first serves as many layouts as it can. But a finer mesh
// nests an uneven split otherwise, and cuts may clash, so a layout can need a further mesh of the same
// devices.
class DeviceMeshes {
 public:
  void admit(const TensorLayout& layout) {
    if (places_.contains(layout)) return;
    size_t index = 0;
    while (index < all_.size() && !join(all_[index], layout)) ++index;
    if (index == all_.size()) all_.push_back({*cuts_for(layout), {layout}});
    places_[layout] = index;
  }

  size_t size() const { return all_.size(); }
  size_t index_of(const TensorLayout& layout) const { return places_.at(layout); }
  const Cuts& cuts(size_t index) const { return all_[index].cuts; }

 private:
  struct Shared {
    Cuts cuts;
    std::vector<TensorLayout> layouts;
  };

  static bool join(Shared& mesh, const TensorLayout& layout) {
    const std::optional<Cuts> finer = refined(mesh.cuts, layout.used_axes());
    const auto fits = [&](const TensorLayout& one) { return placements_of(one, *finer).has_value(); };
    if (!finer || !fits(layout) || (*finer != mesh.cuts && !std::ranges::all_of(mesh.layouts, fits)))
      return false;
    mesh.cuts = *finer;
    mesh.layouts.push_back(layout);
    return true;
  }

  std::vector<Shared> all_;
  std::unordered_map<TensorLayout, size_t> places_;
};

Json device_mesh_json(const Mesh& mesh) {
  Json json = {{"names", Json::array()}, {"shape", Json::array()}};
  for (const auto& [name, size] : mesh.axes()) {
    json["names"].push_back(name);
    json["shape"].push_back(size);
  }
  return json;
}

// The name of a class of torch.distributed.tensor, and its arguments.
Json placement_json(const AxisPlacement& placement, Merge merge) {
  if (placement.kind == AxisPlacement::Kind::kReplicate) return {{"type", "Replicate"}};
  if (placement.kind == AxisPlacement::Kind::kPartial)
    return {{"type", "Partial"}, {"reduce_op", merge == Merge::kProduct ? "product" : name_of(merge)}};
  if (placement.split_factor == 1) return {{"type", "Shard"}, {"dim", placement.dim}};
  return {{"type", "_StridedShard"}, {"dim", placement.dim}, {"split_factor", placement.split_factor}};
}

class Exporter {
 public:
  explicit Exporter(const Plan& plan)
      : plan_(plan), contents_(contents_of(plan)), calls_(module_calls(plan)) {
    for (const auto& [tensor, layout] : contents_.parameters) stored_[tensor] = compute_[tensor] = layout;
    for (const auto& [tensor, layout] : contents_.compute) compute_[tensor] = layout;
    // A weight's first reader may be just a view of it.
    for (size_t index = calls_.size(); index-- > 0;) compute_[calls_[index].weight] = &calls_[index].compute;
  }

  Json run() {
    admit_all();
    note_what_is_left_out();
    const Mesh& mesh = plan_.program.mesh;
    Json json = {{"format", "shardplan-dtensor"}, {"version", 1}, {"not_carried", not_carried_}};
    json["ranks"] = mesh.rank_list().empty() ? Json() : Json(mesh.rank_list());
    for (size_t index = 0; index < meshes_.size(); ++index)
      json["meshes"].push_back(device_mesh_json(cut(mesh, meshes_.cuts(index))));
    json["inputs"] = ends_json(contents_.inputs);
    json["outputs"] = ends_json(contents_.outputs);
    Members parameters;
    for (const auto& [tensor, layout] : contents_.parameters) {
      parameters.emplace_back(tensor->name,
                              Json{{"stored", json_of(*layout)}, {"compute", json_of(*compute_[tensor])}});
    }
    json["parameters"] = object_of(parameters);
    Json& modules = json["modules"] = Json::array();
    for (const ModuleCall& call : calls_) {
      modules.push_back({{"weight", call.weight->name},
                         {"kind", call.kind},
                         {"keeps_compute", call.is_kept},
                         {"compute", json_of(call.compute)},
                         {"input", call.input ? json_of(*call.input) : Json()},
                         {"output", call.output ? json_of(*call.output) : Json()}});
    }
    return json;
  }

 private:
  void admit_all() {
    std::vector<Placed> required = contents_.parameters;
    for (const Placed& stored : contents_.parameters)
      required.push_back({stored.tensor, compute_[stored.tensor]});
    for (const ModuleCall& call : calls_) required.push_back({call.weight, &call.compute});
    for (const auto* ends : {&contents_.inputs, &contents_.outputs})
      required.insert(required.end(), ends->begin(), ends->end());
    require_expressible(required, Target::kDTensor);
    meshes_.admit(TensorLayout::replicated(plan_.program.mesh, {}));
    for (const Placed& placed : required) meshes_.admit(*placed.layout);
    for (ModuleCall& call : calls_) {
      admit_if_possible(call.input, "input", call);
      admit_if_possible(call.output, "output", call);
    }
  }

  void admit_if_possible(std::optional<TensorLayout>& layout, std::string_view side, const ModuleCall& call) {
    const std::optional<std::string> reason =
        layout ? why_dtensor_cannot(*layout) : "the plan has no layout for it in the model's own shape";
    if (!reason) return meshes_.admit(*layout);
    left_out_[{fmt::format("the {} layout of the module with", side), *reason}].push_back(call.weight->name);
    layout.reset();
  }

  void note_what_is_left_out() {
    for (const auto& [tensor, layout] : contents_.gradients)
      note_unless_stored("the gradient's layout of", *tensor, *layout);
    for (const auto& [tensor, layout] : contents_.optimizer_state) {
      if (tensor->parameter >= 0)
        note_unless_stored("the layout of the optimizer state of", plan_.graph[tensor->parameter], *layout);
    }
    for (const auto& [why, names] : left_out_)
      not_carried_.push_back(fmt::format("{} {}: {}", why.first, some_of(names), why.second));
    if (plan_.program.mesh.size() > 1 && !contents_.intermediates.empty())
      not_carried_.emplace_back("the layouts of activations between modules");
    std::ranges::move(decisions_beyond_layouts(plan_), std::back_inserter(not_carried_));
  }

  void note_unless_stored(const char* what, const Tensor& parameter, const TensorLayout& layout) {
    if (layout == *stored_.at(&parameter)) return;
    std::vector<std::string>& names = left_out_[{what, "PyTorch keeps it as the parameter is stored"}];
    if (names.empty() || names.back() != parameter.name) names.push_back(parameter.name);
  }

  Json json_of(const TensorLayout& layout) const {
    const size_t mesh = meshes_.index_of(layout);
    const std::vector<AxisPlacement> found = *placements_of(layout, meshes_.cuts(mesh));
    Json placements = Json::array();
    for (const AxisPlacement& placement : found)
      placements.push_back(placement_json(placement, layout.merge()));
    return {
        {"shape", layout.shape()}, {"layout", to_string(layout)}, {"mesh", mesh}, {"placements", placements}};
  }

  Json ends_json(std::span<const Placed> ends) const {
    Members members;
    members.reserve(ends.size());
    for (const auto& [tensor, layout] : ends) members.emplace_back(tensor->name, json_of(*layout));
    return object_of(members);
  }

  const Plan& plan_;
  PlacedTensors contents_;
  std::vector<ModuleCall> calls_;
  std::map<const Tensor*, const TensorLayout*> stored_;
  std::map<const Tensor*, const TensorLayout*> compute_;
  DeviceMeshes meshes_;
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> left_out_;  // By what and why.
  std::vector<std::string> not_carried_;
};

}  // namespace

Json export_dtensor(const Plan& plan) { return Exporter(plan).run(); }

}  // namespace shardplan
