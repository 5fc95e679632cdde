// What the entries of a strategy file mean.
#include <algorithm>
#include <numeric>

#include "common/fail.h"
#include "export/strategy_file.h"

namespace shardplan {
namespace {

using Entry = StrategyFile::Entry;

Entry entry_of(const strategy::ParallelLayouts& layout, const Shape& shape) {
  if (layout.dev_matrix_size() != 1 || layout.tensor_map_size() == 0)
    fail("it needs one device matrix and a tensor map");
  Entry entry = {.matrix = dims_of(layout.dev_matrix(0)), .shape = shape, .fields = layout.field()};
  if (layout.tensor_map_size() == 1) {
    for (const int64_t axis : layout.tensor_map(0).dim()) entry.axes_of_dims.push_back({axis});
  } else {
    for (const auto& axes : layout.tensor_map()) {
      if (axes.dim_size() > 0) entry.axes_of_dims.push_back(dims_of(axes));
    }
  }
  Shape all;
  for (Shape& axes : entry.axes_of_dims) {
    all.insert(all.end(), axes.begin(), axes.end());
    std::erase(axes, TensorMap::kWhole);
  }
  TensorMap(all).require_axes(Arrangement(entry.matrix).rank());
  if (layout.param_split_shape_size() > 0) entry.rows = dims_of(layout.param_split_shape(0));
  // The step is only the mean distance between the copies, so it cannot tell which they are.
  if (layout.opt_weight_shard_step() != 0) entry.optimizer_shards = layout.opt_weight_shard_size();
  return entry;
}

bool splits_anything(const Entry& entry) {
  return entry.optimizer_shards != 0 || !std::ranges::all_of(entry.axes_of_dims, &Shape::empty);
}

DeviceAxis axis_of(const Entry& entry, int64_t from_right) {
  return {element_count(std::span(entry.matrix).last(from_right)), entry.matrix.rbegin()[from_right]};
}

std::vector<DeviceAxis> axes_of(const Entry& entry, size_t dim) {
  std::vector<DeviceAxis> axes;
  for (const int64_t axis : entry.axes_of_dims[dim]) axes.push_back(axis_of(entry, axis));
  return axes;
}

// The copies that share out a tile are consecutive in the order of their ranks.
std::vector<DeviceAxis> optimizer_axes(const Entry& entry) {
  if (entry.optimizer_shards == 0) return {};
  std::vector<DeviceAxis> copies;
  for (int64_t axis = 0; axis < std::ssize(entry.matrix); ++axis) {
    const auto uses = [&](const Shape& axes) { return std::ranges::count(axes, axis) > 0; };
    if (std::ranges::none_of(entry.axes_of_dims, uses)) copies.push_back(axis_of(entry, axis));
  }
  copies = join_adjacent(std::move(copies));
  int64_t left = entry.optimizer_shards == -1 ? group_size(copies) : entry.optimizer_shards;
  const int64_t count = group_size(copies);
  for (size_t index = copies.size(); index-- > 0 && left > 0;) {
    const int64_t taken = std::min(left, copies[index].count);
    if (copies[index].count % taken != 0 || left % taken != 0) break;
    copies[index].count = taken;
    left /= taken;
    if (left == 1) return {copies.begin() + static_cast<int64_t>(index), copies.end()};
  }
  if (left != 1)
    fail("its {} copies do not form groups of {} for optimizer sharding", count, entry.optimizer_shards);
  return {};
}

void require_rank(const Entry& entry, const Shape& shape) {
  if (entry.axes_of_dims.size() != shape.size())
    fail("its tensor map has {} dimensions, but its shape is {}", entry.axes_of_dims.size(),
         to_string(shape));
}

Split equal_slices(int64_t extent, std::span<const DeviceAxis> axes) {
  if (extent % group_size(axes) != 0) fail("{} does not divide into {} slices", extent, group_size(axes));
  return Split::over(extent, axes);
}

Split rows_by_hand(const Entry& entry, int64_t extent) {
  const std::vector<DeviceAxis> axes = axes_of(entry, 0);
  if (std::ssize(entry.rows) != group_size(axes))
    fail("param_split_shape {} does not list {} slices", to_string(entry.rows), group_size(axes));
  const int64_t block = std::max<int64_t>(entry.rows[0], 1);
  const int64_t total = std::accumulate(entry.rows.begin(), entry.rows.end(), int64_t{0}, checked_add);
  if (total != extent) fail("param_split_shape {} does not add up to {} rows", to_string(entry.rows), extent);
  for (int64_t slice = 0; slice < std::ssize(entry.rows); ++slice) {
    if (entry.rows[slice] == block_of({0, extent}, block, slice).size()) continue;
    fail("param_split_shape {} is no layout: only the last slices may be smaller than the first",
         to_string(entry.rows));
  }
  std::vector<Digit> digits;
  append_digits(digits, axes, block, extent);
  return {extent, digits};
}

Split rows_by_field(const Entry& entry, int64_t extent) {
  const std::vector<DeviceAxis> axes = axes_of(entry, 0);
  if (group_size(axes) != element_count(entry.matrix) || !std::ranges::is_sorted(axes, std::greater()))
    fail("it has {} fields, but its rows are not split over all the devices in order", entry.fields);
  if (extent % entry.fields != 0) fail("{} rows do not divide into {} fields", extent, entry.fields);
  return Split::join(Split(entry.fields), equal_slices(extent / entry.fields, axes));
}

// Before any optimizer sharding.
TensorLayout sliced(const Entry& entry, const Shape& shape, const Mesh& mesh) {
  if (!entry.shape.empty() && entry.shape != shape) {
    // JSON spells stacked axes as a dimension for each.
    const bool is_finer = element_count(entry.shape) == element_count(shape) && element_count(shape) > 0 &&
                          std::ranges::includes(Arrangement(entry.shape).prefix_products(),
                                                Arrangement(shape).prefix_products());
    if (!is_finer) fail("the file has the shape {}, not {}", to_string(entry.shape), to_string(shape));
    return sliced(entry, entry.shape, mesh).reshaped(shape).value();
  }
  require_rank(entry, shape);
  std::vector<Split> dims;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (dim == 0 && !entry.rows.empty()) {
      dims.push_back(rows_by_hand(entry, shape[0]));
    } else if (dim == 0 && entry.fields > 0) {
      dims.push_back(rows_by_field(entry, shape[0]));
    } else {
      dims.push_back(equal_slices(shape[dim], axes_of(entry, dim)));
    }
  }
  return {mesh, std::move(dims)};
}

TensorLayout with_rows_shared(const TensorLayout& layout, const std::vector<DeviceAxis>& copies) {
  if (copies.empty()) return layout;
  std::vector<Split> dims = layout.dims();
  if (dims.empty() || !dims[0].is_even() || !dims[0].is_contiguous())
    fail("optimizer sharding needs each device to hold one equal range of rows");
  std::vector<DeviceAxis> axes = dims[0].axes();
  axes.insert(axes.end(), copies.begin(), copies.end());
  dims[0] = equal_slices(dims[0].extent(), axes);
  return {layout.mesh(), std::move(dims)};
}

std::string in_quotes(const std::string& name) { return fmt::format("'{}'", name); }

}  // namespace

std::optional<int64_t> take_stage(std::string& name) {
  constexpr size_t kMostDigits = 6;
  const size_t digits = name.find_first_not_of("0123456789");
  if (digits == 0 || digits > kMostDigits || name[digits] != '-') return std::nullopt;
  const int64_t stage = std::stoll(name);
  name.erase(0, digits + 1);
  return stage;
}

StrategyFile::StrategyFile(std::string_view bytes) {
  const auto [map, shapes] = parse_strategy_document(bytes);
  if (shapes.empty()) fail("the strategy file has no layouts of parameters");
  // The file of a single stage has its number only in the strategies.
  const int64_t own_stage =
      map.parallel_strategy_item().empty() ? 0 : map.parallel_strategy_item(0).parallel_strategys().stage();
  std::set<int64_t> stages;
  for (size_t index = 0; index < shapes.size(); ++index) {
    const auto& item = map.parallel_layout_item(static_cast<int>(index));
    const Shape& shape = shapes[index];
    std::string name = item.param_name();
    const int64_t stage = take_stage(name).value_or(own_stage);
    const Entry read = within(in_quotes(name), [&] { return entry_of(item.parallel_layouts(), shape); });
    if (!entries_[name].try_emplace(stage, read).second) fail("'{}' is listed twice", item.param_name());
    stages.insert(stage);
    stage_devices_ = std::max(stage_devices_, element_count(read.matrix));
  }
  stages_ = std::ssize(stages);
  if (*stages.rbegin() != stages_ - 1) {
    fail(
        "it has pipeline stage {} but not all those before it; join the stages' files with MindSpore's "
        "merge_pipeline_strategys",
        *stages.rbegin());
  }
  if (stage_devices_ > Mesh::kMaxDevices / stages_) fail("it has more than {} devices", Mesh::kMaxDevices);
  for (const auto& [name, by_stage] : entries_) {
    for (const auto& [stage, read] : by_stage) {
      if (splits_anything(read) && element_count(read.matrix) != stage_devices_)
        fail("'{}' is on {} devices, and others on {}", name, element_count(read.matrix), stage_devices_);
    }
  }
}

std::vector<std::string> StrategyFile::names() const {
  std::vector<std::string> all;
  all.reserve(entries_.size());
  for (const auto& named : entries_) all.push_back(named.first);
  return all;
}

const Entry& StrategyFile::entry(const std::string& name) const {
  if (!contains(name)) fail("the strategy file does not have it");
  const auto& by_stage = entries_.at(name);
  const auto& [first_stage, first] = *by_stage.begin();
  for (const auto& [stage, other] : by_stage) {
    if (other != first) fail("pipeline stages {} and {} lay it out differently", first_stage, stage);
  }
  return first;
}

bool StrategyFile::splits(const std::string& name) const {
  return std::ranges::any_of(entries_.at(name),
                             [](const auto& held) { return splits_anything(held.second); });
}

TensorLayout StrategyFile::on_its_stages(const std::string& name, const TensorLayout& layout) const {
  if (stages_ == 1) return layout;
  std::vector<int64_t> ranks;
  for (const auto& held : entries_.at(name)) {
    for (int64_t position = 0; position < stage_devices_; ++position)
      ranks.push_back(held.first * stage_devices_ + position);
  }
  const int64_t count = std::ssize(ranks);
  return {Mesh({{"rank", count}}, std::move(ranks)), layout.dims()};
}

TensorLayout StrategyFile::layout(const std::string& name, const Shape& shape) const {
  return within(in_quotes(name), [&] {
    const Entry& read = entry(name);
    const TensorLayout computed = sliced(read, shape, Mesh({{"rank", stage_devices_}}));
    return on_its_stages(name, with_rows_shared(computed, optimizer_axes(read)));
  });
}

std::optional<TensorLayout> StrategyFile::compute_layout(const std::string& name, const Shape& shape) const {
  return within(in_quotes(name), [&]() -> std::optional<TensorLayout> {
    const Entry& read = entry(name);
    if (optimizer_axes(read).empty()) return std::nullopt;
    return on_its_stages(name, sliced(read, shape, Mesh({{"rank", stage_devices_}})));
  });
}

Shape StrategyFile::whole_shape(const std::string& name, const Shape& shard) const {
  return within(in_quotes(name), [&] {
    const Entry& read = entry(name);
    require_rank(read, shard);
    Shape shape = shard;
    for (size_t dim = 0; dim < shape.size(); ++dim)
      shape[dim] = checked_multiply(shape[dim], group_size(axes_of(read, dim)));
    if (shape.empty()) return shape;
    shape[0] = read.rows.empty()
                   ? checked_multiply(shape[0], group_size(optimizer_axes(read)))
                   : std::accumulate(read.rows.begin(), read.rows.end(), int64_t{0}, checked_add);
    return shape;
  });
}

}  // namespace shardplan
