// Top-k and sorting.
#include <algorithm>

#include "kernels/best.h"
#include "kernels/order.h"

namespace shardplan::kernels {
namespace {

// Ties go to the earlier turn, which makes the order total and any sort by it stable.
struct Candidate {
  int64_t key;
  int64_t turn;

  bool operator<(const Candidate& other) const {
    return key != other.key ? key < other.key : turn < other.turn;
  }
};

// Leaves the best `count` of the candidates, with the worst of them last.
void keep_best(std::vector<Candidate>& candidates, int64_t count) {
  std::nth_element(candidates.begin(), candidates.begin() + count - 1, candidates.end());
  candidates.resize(count);
}

// The best `count` of line[turn * step], best first, for 0 < count <= extent. Candidates pile up to twice
// that number and are then halved, which raises the bar that later elements must pass.
template <class Order>
void select(const Order order, const typename Order::Key* line, int64_t extent, int64_t step, int64_t count,
            std::vector<Candidate>& best) {
  const int64_t capacity = std::min(extent, 2 * count);
  best.resize(capacity);
  int64_t turn = 0;
  for (; turn < capacity; ++turn) best[turn] = {order.key(line[turn * step]), turn};
  while (std::ssize(best) > count) {
    keep_best(best, count);
    for (const int64_t bar = best.back().key; turn < extent && std::ssize(best) < capacity; ++turn) {
      const auto key = order.key(line[turn * step]);
      if (key < bar) best.push_back({key, turn});
    }
  }
  std::sort(best.begin(), best.end());
}

}  // namespace

void rank(const Ranking& ranking, const Array& in, int axis, int64_t first, std::byte* lists) {
  const Lines lines(in.shape(), axis);
  const int64_t count = std::min(ranking.count, lines.extent);
  if (count < ranking.count) fill_blank_lists(ranking, lists, lines.count());
  if (count == 0 || in.size() == 0) return;
  if (ranking.count == 1) return rank_best(ranking, in.bytes(), lines, first, lists);

  const int64_t origin = ranking.last_index_wins ? lines.extent - 1 : 0;
  const int64_t direction = ranking.last_index_wins ? -1 : 1;
  std::vector<Candidate> best;
  with_order(ranking, [&]<class Order>(const Order order) {
    using Bits = typename Order::Key;
    lines.for_each([&](int64_t line, int64_t start) {
      const Bits* elements = in.data<Bits>() + start;
      select(order, elements + origin * lines.inner, lines.extent, direction * lines.inner, count, best);
      auto* list = reinterpret_cast<Entry<Bits>*>(lists) + line * ranking.count;
      for (const Candidate& candidate : best) {
        const int64_t position = origin + direction * candidate.turn;
        *list++ = {elements[position * lines.inner], first + position};
      }
    });
  });
}

void sort(const Array& in, int axis, bool descending, Array* values, Array* indices) {
  if (in.size() == 0) return;
  const Ranking ranking = {.dtype = in.dtype(), .count = in.shape()[axis], .largest = descending};
  Array lists(DType::kUInt8, {in.size() / ranking.count, ranking.list_bytes()});
  rank(ranking, in, axis, 0, lists.bytes());
  unpack_lists(ranking, lists.bytes(), axis, values, indices);
}

}  // namespace shardplan::kernels
