#include "export/cuts.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardplan {

std::optional<Cuts> refined(Cuts cuts, std::span<const DeviceAxis> axes) {
  for (const DeviceAxis& axis : axes) cuts.insert({axis.stride, axis.span()});
  const auto clash = [](int64_t minor, int64_t major) { return major % minor != 0; };
  if (std::ranges::adjacent_find(cuts, clash) != cuts.end()) return std::nullopt;
  return cuts;
}

Mesh cut(const Mesh& mesh, const Cuts& cuts) {
  std::set<std::string> taken;
  for (const Mesh::Axis& axis : mesh.axes()) taken.insert(axis.name);
  std::vector<Mesh::Axis> axes;
  for (const Mesh::Axis& axis : mesh.axes()) {
    const DeviceAxis whole = mesh.axis(axis.name);
    const Shape within(cuts.find(whole.stride), std::next(cuts.find(whole.span())));
    const size_t parts = within.size() - 1;
    if (parts <= 1) axes.push_back(axis);
    for (size_t part = 0; parts > 1 && part < parts; ++part) {
      std::string name = fmt::format("{}_{}", axis.name, part);
      while (!taken.insert(name).second) name += '_';
      axes.push_back({name, within[parts - part] / within[parts - part - 1]});
    }
  }
  return Mesh(std::move(axes));
}

}  // namespace shardplan
