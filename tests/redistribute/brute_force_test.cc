// Portable plans against a shortest path through every layout of a small mesh, which shares no code with
// them.
#include <bit>
#include <queue>

#include "redistribute/problems.h"
#include "support.h"

namespace shardplan {
namespace {

// Each mesh axis splits a dimension of its own size, holds copies, or is pending.
constexpr int kCopies = -1, kAddends = -2;
using Roles = std::vector<int>;

class LayoutGraph {
 public:
  LayoutGraph(Shape axes, Shape shape) : axes_(std::move(axes)), shape_(std::move(shape)) {
    list_layouts({});
    edges_.resize(layouts_.size());
    for (size_t a = 0; a < layouts_.size(); ++a) {
      for (size_t b = 0; b < layouts_.size(); ++b) {
        if (const auto cost = step_cost(layouts_[a], layouts_[b])) edges_[a].emplace_back(*cost, b);
      }
    }
  }

  const std::vector<Roles>& layouts() const { return layouts_; }

  std::vector<int64_t> least_received_from(size_t source) const {
    std::vector<int64_t> least(layouts_.size(), -1);
    std::priority_queue<Edge, std::vector<Edge>, std::greater<>> queue;
    for (queue.emplace(0, source); !queue.empty();) {
      const auto [received, at] = queue.top();
      queue.pop();
      if (least[at] >= 0) continue;
      least[at] = received;
      for (const auto& [cost, next] : edges_[at]) {
        if (least[next] < 0) queue.emplace(received + cost, next);
      }
    }
    return least;
  }

  TensorLayout layout_of(const Roles& roles) const {
    const Mesh mesh = Mesh::of(Arrangement(axes_));
    std::vector<Split> dims(shape_.begin(), shape_.end());
    std::vector<DeviceAxis> pending;
    for (size_t axis = 0; axis < roles.size(); ++axis) {
      const DeviceAxis& along = mesh.device_axes()[axis];
      if (roles[axis] == kAddends) pending.push_back(along);
      if (roles[axis] >= 0) dims[roles[axis]] = Split::over(along.count, {&along, 1});
    }
    return {mesh, dims, pending};
  }

 private:
  using Edge = std::pair<int64_t, size_t>;

  void list_layouts(const Roles& start) {
    if (start.size() == axes_.size()) return layouts_.push_back(start);
    for (int role = kAddends; role < std::ssize(shape_); ++role) {
      if (role >= 0 && (shape_[role] != axes_[start.size()] || std::ranges::count(start, role) > 0)) continue;
      Roles longer = start;
      longer.push_back(role);
      list_layouts(longer);
    }
  }

  // The measure of each kind of step, for an input buffer of m and groups of k.
  std::optional<int64_t> step_cost(const Roles& a, const Roles& b) const {
    enum Change : uint8_t { kSliced = 1, kGathered = 2, kMoved = 4, kScattered = 8, kReduced = 16 };
    int changes = 0;
    uint32_t before = 0, after = 0, entered = 0;
    int64_t m = elements_, k = 1;
    for (size_t axis = 0; axis < a.size(); ++axis) {
      before |= a[axis] >= 0 ? 1U << a[axis] : 0;
      after |= b[axis] >= 0 ? 1U << b[axis] : 0;
      if (a[axis] == b[axis]) continue;
      if (b[axis] == kAddends) return std::nullopt;
      entered |= b[axis] >= 0 ? 1U << b[axis] : 0;
      k *= axes_[axis];
      if (a[axis] == kAddends) changes |= b[axis] >= 0 ? kScattered : kReduced;
      if (a[axis] != kAddends)
        changes |= a[axis] == kCopies ? kSliced : b[axis] == kCopies ? kGathered : kMoved;
    }
    const bool permutes = before == after && changes < kScattered;
    if (!permutes && ((before & entered) != 0 || !std::has_single_bit(static_cast<uint32_t>(changes))))
      return std::nullopt;
    for (size_t axis = 0; axis < a.size(); ++axis) m /= a[axis] >= 0 ? axes_[axis] : 1;
    if (permutes) return m;
    if (changes == kSliced) return 0;
    if (changes == kGathered) return (k - 1) * m;
    return (changes == kReduced ? 2 : 1) * (k - 1) * m / k;
  }

  Shape axes_;
  Shape shape_;
  int64_t elements_ = element_count(shape_);
  std::vector<Roles> layouts_;
  std::vector<std::vector<Edge>> edges_;
};

// Dimensions of one size are interchangeable, so it is enough that axis i starts on dimension i or none, and
// ends on one of those, or on the i-th after them. Enough dimensions are then left over for a plan to use.
void compare_all(const Shape& axes) {
  const int count = static_cast<int>(axes.size());
  Shape shape = axes;
  shape.insert(shape.end(), axes.begin(), axes.end());
  const LayoutGraph graph(axes, shape);
  const auto all_axes = [&](const Roles& roles, const auto& allowed) {
    int axis = 0;
    return std::ranges::all_of(roles, [&](int role) { return allowed(axis++, role); });
  };
  int compared = 0;
  for (size_t a = 0; a < graph.layouts().size(); ++a) {
    if (!all_axes(graph.layouts()[a], [](int axis, int role) { return role < 0 || role == axis; })) continue;
    const std::vector<int64_t> least = graph.least_received_from(a);
    const TensorLayout from = graph.layout_of(graph.layouts()[a]);
    for (size_t b = 0; b < graph.layouts().size(); ++b) {
      const auto allowed = [&](int axis, int role) {
        return role != kAddends && (role < count || role == count + axis);
      };
      if (!all_axes(graph.layouts()[b], allowed)) continue;
      const Problem problem = {from, graph.layout_of(graph.layouts()[b])};
      const Redistribution plan = redistribute(problem.from, problem.to, kPortable);
      EXPECT_EQ(plan.received, least[b]) << problem << ": " << outline(plan);
      ASSERT_EQ(plan.peak, std::max(from.tile_size(), problem.to.tile_size()))
          << problem << ": " << outline(plan);
      // These tensors are so small that latency is all that counts.
      ASSERT_EQ(redistribute(problem.from, problem.to, {.portable = true}).peak, plan.peak) << problem;
      ++compared;
    }
  }
  EXPECT_GT(compared, 80);
}

TEST(BruteForce, FourDevices) { compare_all({2, 2}); }
TEST(BruteForce, SixDevices) { compare_all({2, 3}); }
TEST(BruteForce, EightDevices) { compare_all({2, 2, 2}); }
TEST(BruteForce, TwelveDevices) { compare_all({2, 3, 2}); }
TEST(BruteForce, TwentyFourDevices) { compare_all({2, 2, 3, 2}); }
TEST(BruteForce, ThirtySixDevices) { compare_all({3, 2, 2, 3}); }

}  // namespace
}  // namespace shardplan
