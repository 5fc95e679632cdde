#include <fmt/ranges.h>

#include <algorithm>

#include "common/fail.h"
#include "shardplan/layout/notation.h"

namespace shardplan {
namespace {

std::string name_part(std::string_view name, DeviceAxis whole, DeviceAxis part) {
  std::string text(name);
  if (part.stride > whole.stride) text += fmt::format("/{}", part.stride / whole.stride);
  if (part.span() < whole.span()) text += fmt::format("%{}", part.count);
  return text;
}

// The named axes, or parts of them, that make up `axis`, major first.
std::vector<std::string> names_of(DeviceAxis axis, const Mesh& mesh) {
  std::vector<std::string> names;
  for (const Mesh::Axis& named : mesh.axes()) {
    const DeviceAxis whole = mesh.axis(named.name);
    const int64_t low = std::max(axis.stride, whole.stride), high = std::min(axis.span(), whole.span());
    if (low >= high) continue;
    if (low % whole.stride != 0 || low % axis.stride != 0 || high % low != 0 || whole.span() % high != 0 ||
        axis.span() % high != 0) {
      return {name_part("rank", {1, mesh.size()}, axis)};
    }
    names.push_back(name_part(named.name, whole, {low, high / low}));
  }
  return names;
}

std::string entry_of(const Split& dim, const Mesh& mesh) {
  if (dim.is_whole()) return "-";
  const std::vector<Digit>& digits = dim.digits();
  std::vector<std::string> words;
  int64_t outer = dim.extent();
  for (size_t first = 0, end = 0; first < digits.size(); first = end) {
    // The longest run of axes that reads back as one split.
    std::vector<DeviceAxis> run = {digits[first].axis};
    const auto axis_follows = [&] {
      return !digits[first].is_local() && end < digits.size() && !digits[end].is_local();
    };
    for (end = first + 1; axis_follows(); ++end) {
      const Digit& next = digits[end];
      const int64_t spanned = next.block > outer / next.axis.count ? outer : next.block * next.axis.count;
      if (spanned != digits[end - 1].block) break;
      run.push_back(next.axis);
    }
    const int64_t block = digits[end - 1].block;
    words.push_back(digits[first].is_local() ? std::to_string(run[0].count) : to_string(run, mesh));
    if (block != ceil_div(outer, group_size(run)) || axis_follows())
      words.back() += fmt::format(":{}", block);
    outer = block;
  }
  return fmt::to_string(fmt::join(words, "."));
}

}  // namespace

std::string to_string(std::span<const DeviceAxis> axes, const Mesh& mesh) {
  std::vector<std::string> names;
  for (const DeviceAxis& axis : axes) std::ranges::move(names_of(axis, mesh), std::back_inserter(names));
  return fmt::to_string(fmt::join(names, "."));
}

std::string to_string(const TensorLayout& layout, Notation notation) {
  if (notation == Notation::kMindSpore && element_count(layout.shape()) > 0) {
    if (const auto map = layout.tensor_map()) {
      return fmt::format(R"({{"device_matrix": {}, "tensor_map": {}}})",
                         to_string(layout.device_matrix().entries()), to_string(map->entries()));
    }
  }
  std::vector<std::string> entries;
  for (const Split& dim : layout.dims()) entries.push_back(entry_of(dim, layout.mesh()));
  std::string text = fmt::format("[{}]", fmt::join(entries, ","));
  for (const DeviceAxis& axis : layout.pending()) {
    for (const std::string& name : names_of(axis, layout.mesh())) {
      text +=
          layout.merge() == Merge::kSum ? "+" + name : fmt::format("+{}({})", name_of(layout.merge()), name);
    }
  }
  return text;
}

}  // namespace shardplan
