// JaxMeshes and PartitionSpecs, as JSON.
#include <algorithm>

#include "export/contents.h"
#include "export/cuts.h"
#include "export/exporters.h"
#include "export/json_text.h"

namespace shardplan {
namespace {

// A PartitionSpec names whole axes, so the plan's mesh is cut wherever a layout uses part of one. Layouts
// that cut it in clashing ways, as 2 x 3 and 3 x 2 do, get further meshes of the same devices.
class JaxMeshes {
 public:
  explicit JaxMeshes(const Mesh& mesh) : mesh_(mesh), all_{*refined({1}, mesh.device_axes())} {}

  // The number of the first mesh that can take the layout.
  size_t admit(const TensorLayout& layout) {
    const std::vector<DeviceAxis> used = layout.used_axes();
    for (size_t index = 0; index < all_.size(); ++index) {
      if (auto cuts = refined(all_[index], used)) {
        all_[index] = *std::move(cuts);
        return index;
      }
    }
    const Cuts own = *refined({1, mesh_.size()}, used);
    all_.push_back(refined(own, mesh_.device_axes()).value_or(own));
    return all_.size() - 1;
  }

  std::vector<Mesh> named() const {
    std::vector<Mesh> meshes;
    meshes.reserve(all_.size());
    for (const Cuts& cuts : all_) {
      const bool keeps_axes = refined(cuts, mesh_.device_axes()) == cuts;
      meshes.push_back(cut(keeps_axes ? mesh_ : Mesh({{"rank", mesh_.size()}}), cuts));
    }
    return meshes;
  }

 private:
  Mesh mesh_;
  std::vector<Cuts> all_;
};

Json jax_mesh_json(const Mesh& mesh) {
  Json names = Json::array(), sizes = Json::array();
  for (const auto& [name, size] : mesh.axes()) {
    names.push_back(name);
    sizes.push_back(size);
  }
  return {{"axis_names", names}, {"axis_sizes", sizes}};
}

// For each dimension: null, the name of an axis, or a list of names, major first.
Json spec_json(const TensorLayout& layout, const Mesh& mesh) {
  Json spec = Json::array();
  for (const Split& dim : layout.dims()) {
    Json names;
    for (const DeviceAxis& used : dim.axes()) {
      for (const auto& [name, size] : mesh.axes()) {
        const DeviceAxis axis = mesh.axis(name);
        if (size > 1 && axis.stride >= used.stride && axis.span() <= used.span()) names.push_back(name);
      }
    }
    spec.push_back(names.size() == 1 ? names[0] : names);
  }
  return spec;
}

struct Section {
  const char* key;
  std::vector<Placed>& tensors;
  // What to call those that are left out, if any may be. The rest cross the boundary of a jitted function.
  const char* optional_as = nullptr;
};

// Removes the tensors that JAX cannot express, and says which they are.
Members leave_out(const Section& section, std::vector<std::string>& not_carried) {
  Members reasons;
  std::map<std::string, std::vector<std::string>> names_by_reason;
  std::erase_if(section.tensors, [&](const Placed& placed) {
    const auto reason = why_inexpressible(*placed.layout, Target::kJax);
    if (reason) {
      reasons.emplace_back(placed.tensor->name, *reason);
      names_by_reason[*reason].push_back(placed.tensor->name);
    }
    return reason.has_value();
  });
  for (const auto& [reason, names] : names_by_reason)
    not_carried.push_back(fmt::format("the {} of {}: {}", section.optional_as, some_of(names), reason));
  return reasons;
}

}  // namespace

Json export_jax(const Plan& plan) {
  PlacedTensors contents = contents_of(plan);
  const std::vector<Section> sections = {{"inputs", contents.inputs},
                                         {"parameters", contents.parameters},
                                         {"optimizer_state", contents.optimizer_state},
                                         {"outputs", contents.outputs},
                                         {"compute", contents.compute, "compute layout"},
                                         {"gradients", contents.gradients, "gradient's layout"},
                                         {"intermediates", contents.intermediates, "layout"}};
  const Mesh& mesh = plan.program.mesh;
  std::vector<std::string> not_carried;
  Json left_out = Json::object();
  JaxMeshes meshes(mesh);
  for (const Section& section : sections) {
    if (section.optional_as == nullptr) {
      require_expressible(section.tensors, Target::kJax);
    } else {
      left_out[section.key] = object_of(leave_out(section, not_carried));
    }
    for (const Placed& placed : section.tensors) meshes.admit(*placed.layout);
  }
  std::ranges::move(decisions_beyond_layouts(plan), std::back_inserter(not_carried));

  Json json = {{"format", "shardplan-jax"}, {"version", 1}, {"not_carried", not_carried}};
  const std::vector<Mesh> named = meshes.named();
  json["ranks"] = mesh.rank_list().empty() ? Json() : Json(mesh.rank_list());
  for (const Mesh& one : named) json["meshes"].push_back(jax_mesh_json(one));
  for (const Section& section : sections) {
    Members members;
    for (const auto& [tensor, layout] : section.tensors) {
      const size_t index = meshes.admit(*layout);
      members.emplace_back(
          tensor->name,
          Json{{"shape", tensor->shape}, {"mesh", index}, {"spec", spec_json(*layout, named[index])}});
    }
    json[section.key] = object_of(members);
  }
  json["left_out"] = left_out;
  return json;
}

}  // namespace shardplan
