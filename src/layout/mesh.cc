#include "shardplan/layout/mesh.h"

#include <algorithm>
#include <numeric>

#include "layout/scanner.h"
#include "shardplan/layout/names.h"

namespace shardplan {
namespace {

constexpr std::string_view kWholeMesh = "rank";

std::vector<int64_t> scan_ranks(Scanner& scanner) {
  std::vector<int64_t> ranks;
  do {
    const int64_t first = scanner.number();
    const int64_t last = scanner.take('-') ? scanner.number() : first;
    if (last < first) fail("the rank range {}-{} runs backwards", first, last);
    if (last - first >= Mesh::kMaxDevices - std::ssize(ranks)) fail("more than {} ranks", Mesh::kMaxDevices);
    for (int64_t step = 0; step <= last - first; ++step) ranks.push_back(first + step);
  } while (scanner.take(','));
  return ranks;
}

void check_axis(const Mesh::Axis& axis, const std::vector<Mesh::Axis>& all) {
  if (axis.name.empty() || Scanner::is_digit(axis.name[0]) ||
      !std::ranges::all_of(axis.name, Scanner::is_name_character)) {
    fail("'{}' cannot name an axis: use letters, digits and _, and do not start with a digit", axis.name);
  }
  if (axis.name == kWholeMesh && all.size() > 1)
    fail("'rank' means the whole mesh, so it cannot name one axis");
  if (std::ranges::count(all, axis.name, &Mesh::Axis::name) > 1) fail("axis '{}' appears twice", axis.name);
  if (axis.size < 1) fail("axis '{}' must have at least 1 device, not {}", axis.name, axis.size);
}

}  // namespace

std::vector<DeviceAxis> join_adjacent(std::vector<DeviceAxis> axes) {
  std::erase_if(axes, [](const DeviceAxis& axis) { return axis.count == 1; });
  std::ranges::sort(axes, std::greater());
  size_t kept = 0;
  for (const DeviceAxis axis : axes) {
    if (kept > 0 && axes[kept - 1].stride == axis.span()) {
      axes[kept - 1] = {axis.stride, axis.count * axes[kept - 1].count};
    } else {
      axes[kept++] = axis;
    }
  }
  axes.resize(kept);
  return axes;
}

int64_t group_size(std::span<const DeviceAxis> axes) {
  int64_t size = 1;
  for (const DeviceAxis& axis : axes) size = checked_multiply(size, axis.count);
  return size;
}

std::vector<int64_t> group_of(int64_t position, std::span<const DeviceAxis> axes) {
  std::vector<int64_t> group(group_size(axes), position);
  int64_t repeats = std::ssize(group);
  for (const DeviceAxis& axis : axes) {
    repeats /= axis.count;
    const int64_t own = axis.coordinate(position);
    for (int64_t member = 0; member < std::ssize(group); ++member) {
      group[member] += (member / repeats % axis.count - own) * axis.stride;
    }
  }
  return group;
}

Mesh::Mesh() {
  static const Mesh single = of({});
  data_ = single.data_;
}

Mesh::Mesh(std::vector<Axis> axes, std::vector<int64_t> ranks) {
  if (axes.empty()) fail("a mesh needs at least one axis");
  constexpr size_t kMostAxes = 64;
  if (axes.size() > kMostAxes) fail("a mesh may have at most {} axes", kMostAxes);
  auto data = std::make_shared<Data>();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    check_axis(*axis, axes);
    if (axis->size > kMaxDevices / data->size) fail("a mesh may have at most {} devices", kMaxDevices);
    if (axis->size > 1) data->device_axes.insert(data->device_axes.begin(), {data->size, axis->size});
    data->size *= axis->size;
  }
  data->axes = std::move(axes);
  if (!ranks.empty()) {
    if (std::ssize(ranks) != data->size) fail("{} ranks are listed for {} devices", ranks.size(), data->size);
    std::vector<int64_t> positions(data->size);
    std::iota(positions.begin(), positions.end(), 0);
    if (ranks != positions) {
      const auto rank_of = [&](int64_t position) { return ranks[position]; };
      std::ranges::sort(positions, {}, rank_of);
      if (ranks[positions[0]] < 0) fail("rank {} is negative", ranks[positions[0]]);
      const auto twin = std::ranges::adjacent_find(positions, {}, rank_of);
      if (twin != positions.end()) fail("rank {} is listed twice", ranks[*twin]);
      data->ranks = std::move(ranks);
      data->positions_by_rank = std::move(positions);
    }
  }
  data_ = std::move(data);
}

Mesh Mesh::of(const Arrangement& device_matrix, std::vector<int64_t> ranks) {
  std::vector<Axis> axes;
  axes.reserve(device_matrix.rank());
  for (size_t i = 0; i < device_matrix.rank(); ++i) {
    axes.push_back({fmt::format("d{}", device_matrix.rank() - 1 - i), device_matrix[i]});
  }
  if (axes.empty()) axes.push_back({"d0", 1});
  return Mesh(std::move(axes), std::move(ranks));
}

Mesh Mesh::parse(std::string_view text) {
  return within(fmt::format("mesh '{}'", text), [&] {
    Scanner scanner(text);
    std::vector<Axis> axes;
    do {
      std::string name(scanner.name());
      scanner.expect('=');
      axes.push_back({std::move(name), scanner.positive_number()});
    } while (scanner.take(','));
    std::vector<int64_t> ranks = scanner.take('@') ? scan_ranks(scanner) : std::vector<int64_t>();
    scanner.expect_end();
    return Mesh(std::move(axes), std::move(ranks));
  });
}

DeviceAxis Mesh::axis(std::string_view name) const {
  if (name == kWholeMesh) return {1, size()};
  std::vector<std::string_view> names;
  int64_t stride = size();
  for (const Axis& axis : axes()) {
    stride /= axis.size;
    if (axis.name == name) return {stride, axis.size};
    names.push_back(axis.name);
  }
  throw Error(unknown_name("mesh axis", name, names));
}

std::optional<int64_t> Mesh::position_of(int64_t rank) const {
  if (data_->ranks.empty()) return rank >= 0 && rank < size() ? std::optional(rank) : std::nullopt;
  const auto& positions = data_->positions_by_rank;
  const auto found = std::ranges::lower_bound(positions, rank, {}, [&](int64_t at) { return rank_at(at); });
  return found != positions.end() && rank_at(*found) == rank ? std::optional(*found) : std::nullopt;
}

bool Mesh::same_devices(const Mesh& other) const {
  return data_ == other.data_ || (size() == other.size() && rank_list() == other.rank_list());
}

std::vector<int64_t> ranks_of_both(const Mesh& first, const Mesh& second) {
  std::vector<int64_t> ranks;
  ranks.reserve(first.size() + second.size());
  for (int64_t position = 0; position < first.size(); ++position) ranks.push_back(first.rank_at(position));
  for (int64_t position = 0; position < second.size(); ++position) {
    if (!first.position_of(second.rank_at(position))) ranks.push_back(second.rank_at(position));
  }
  return ranks;
}

std::string to_string(const Mesh& mesh) {
  std::string text;
  for (const Mesh::Axis& axis : mesh.axes()) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",", axis.name, axis.size);
  }
  return mesh.rank_list().empty() ? text : text + "@" + rank_list_text(mesh.rank_list());
}

std::string rank_list_text(std::span<const int64_t> ranks) {
  std::string text;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", ranks[first]);
    if (last > first) text += fmt::format("-{}", ranks[last]);
  }
  return text;
}

}  // namespace shardplan
