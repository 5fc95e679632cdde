#pragma once

#include <memory>
#include <string_view>

#include "shardplan/layout/arrangement.h"

namespace shardplan {

// One digit of a device's position in its mesh. It may be a named axis, part of one, or several adjacent
// ones.
struct DeviceAxis {
  int64_t stride = 1;
  int64_t count = 1;

  int64_t coordinate(int64_t position) const { return position < stride ? 0 : position / stride % count; }
  // The stride of the next axis up.
  int64_t span() const { return stride * count; }
  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 takes the 0 that this compares with for a pointer.
  auto operator<=>(const DeviceAxis&) const = default;
};

// Major first, with adjacent axes joined and those of one device dropped.
std::vector<DeviceAxis> join_adjacent(std::vector<DeviceAxis> axes);
// The number of coordinates that the axes have together.
int64_t group_size(std::span<const DeviceAxis> axes);
// The positions that differ from `position` along these axes only, in row-major order of the axes.
std::vector<int64_t> group_of(int64_t position, std::span<const DeviceAxis> axes);

// Named axes, major to minor. Positions fill them in row-major order, and the device at a position has the
// same number as its rank unless a rank list says otherwise. Cheap to copy.
class Mesh {
 public:
  static constexpr int64_t kMaxDevices = int64_t{1} << 20;
  struct Axis {
    std::string name;
    int64_t size;
    bool operator==(const Axis&) const = default;
  };

  // One device.
  Mesh();
  explicit Mesh(std::vector<Axis> axes, std::vector<int64_t> ranks = {});
  // Axes named as a tensor map counts them: d0 is the last.
  static Mesh of(const Arrangement& device_matrix, std::vector<int64_t> ranks = {});
  // "dp=2,tp=4", "tp=8@256-263" or "x=2,y=2@0,2,1,3"
  static Mesh parse(std::string_view text);

  const std::vector<Axis>& axes() const { return data_->axes; }
  int64_t size() const { return data_->size; }
  // The named axes that have more than one device, major first.
  const std::vector<DeviceAxis>& device_axes() const { return data_->device_axes; }
  // A named axis; "rank" is the whole mesh.
  DeviceAxis axis(std::string_view name) const;

  // Empty when each position is its own rank.
  const std::vector<int64_t>& rank_list() const { return data_->ranks; }
  int64_t rank_at(int64_t position) const { return data_->ranks.empty() ? position : data_->ranks[position]; }
  std::optional<int64_t> position_of(int64_t rank) const;
  // The same ranks at the same positions, whatever the axes.
  bool same_devices(const Mesh& other) const;

  bool operator==(const Mesh& other) const { return same_devices(other) && axes() == other.axes(); }

 private:
  struct Data {
    std::vector<Axis> axes;
    std::vector<DeviceAxis> device_axes;
    int64_t size = 1;
    std::vector<int64_t> ranks;
    std::vector<int64_t> positions_by_rank;
  };
  std::shared_ptr<const Data> data_;
};

// The ranks of the first mesh in its order, then those that only the second has.
std::vector<int64_t> ranks_of_both(const Mesh& first, const Mesh& second);

std::string to_string(const Mesh& mesh);
// "0-3,8,10"
std::string rank_list_text(std::span<const int64_t> ranks);

}  // namespace shardplan
