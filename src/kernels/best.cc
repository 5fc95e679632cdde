// The search behind ArgMin and ArgMax. Highway compiles this file once for each instruction set.
#include "kernels/best.h"

#include <bit>
#include <utility>

#include "kernels/order.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/best.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class Order>
class Search {
 public:
  using Key = typename Order::Key;

  Search(const Order& order, bool last_wins, int64_t first)
      : order_(order), last_wins_(last_wins), first_(first) {}

  void run(const Key* in, const Lines lines, Entry<Key>* best) const {
    const int64_t slab_size = lines.extent * lines.inner;
    for (int64_t slab = 0; slab < lines.outer; ++slab, in += slab_size, best += lines.inner) {
      if (slab_size < lanes()) {
        for (int64_t i = 0; i < lines.inner; ++i)
          best[i] = entry(in + i, lines.inner, scan(in + i, lines.extent, lines.inner));
      } else if (lines.inner == 1) {
        *best = entry(in, 1, search_row(in, lines.extent));
      } else {
        search_columns(in, lines.extent, lines.inner, best);
      }
    }
  }

 private:
  // A word has one bit for each lane.
  static constexpr int64_t kWordBits = 64;
  using Tag = hn::CappedTag<Key, kWordBits>;
  using Vector = hn::Vec<Tag>;

  // A row is searched for its lowest key block by block, and then just one block for the position.
  static constexpr int64_t kBlock = 2048 / sizeof(Key);
  // The columns whose running minima are kept at once.
  static constexpr int64_t kStrip = 8192 / sizeof(Key);
  // Narrower rows are joined into one of about this size.
  static constexpr int64_t kJoinedRow = 256 / sizeof(Key);

  static int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Tag())); }

  Entry<Key> entry(const Key* line, int64_t stride, int64_t position) const {
    return {line[position * stride], first_ + position};
  }

  // Whether a later element takes the lead from an earlier one.
  bool overtakes(Key later, Key earlier) const { return last_wins_ ? later <= earlier : later < earlier; }

  // Order::key, for a vector of elements.
  HWY_INLINE Vector keys(const Key* elements) const {
    const Tag d;
    const Vector bits = hn::LoadU(d, elements);
    const Vector flipped = hn::Xor(bits, hn::Set(d, order_.flip));
    if constexpr (!Order::kIsFloat) return flipped;
    const Vector magnitude = hn::And(bits, hn::Set(d, Order::kWorst));
    const Vector sign = hn::BroadcastSignBit(flipped);
    return hn::IfThenElse(hn::Gt(magnitude, hn::Set(d, order_.infinity)), hn::Set(d, order_.nan_key),
                          hn::Sub(hn::Xor(magnitude, sign), sign));
  }

  int64_t scan(const Key* line, int64_t extent, int64_t stride) const {
    Key lowest = Order::kWorst;
    int64_t position = 0;
    for (int64_t i = 0; i < extent; ++i) {
      const Key key = order_.key(line[i * stride]);
      position = overtakes(key, lowest) ? i : position;
      lowest = std::min(lowest, key);
    }
    return position;
  }

  // From here on, a range is at least one vector long, and its last vector may overlap the one before.

  HWY_INLINE Key lowest_key(const Key* elements, int64_t count) const {
    const int64_t n = lanes();
    Vector lowest = keys(elements + count - n);
    int64_t i = 0;
    for (; i + 4 * n <= count; i += 4 * n) {
      const Key* at = elements + i;
      lowest = hn::Min(lowest,
                       hn::Min(hn::Min(keys(at), keys(at + n)), hn::Min(keys(at + 2 * n), keys(at + 3 * n))));
    }
    for (; i + n < count; i += n) lowest = hn::Min(lowest, keys(elements + i));
    if constexpr (sizeof(Key) > 1) {
      return hn::GetLane(hn::MinOfLanes(Tag(), lowest));
    } else {  // Highway has no such reduction for bytes.
      std::array<Key, kWordBits> stored;
      hn::StoreU(lowest, Tag(), stored.data());
      Key result = Order::kWorst;
      for (int64_t lane = 0; lane < n; ++lane) result = std::min(result, stored[lane]);
      return result;
    }
  }

  // Bit i says whether element i has this key.
  HWY_INLINE uint64_t matches(const Key* elements, int64_t count, Key key) const {
    const Tag d;
    uint64_t word = 0;
    for (int64_t i = 0; i < count; i += lanes()) {
      const int64_t at = std::min(i, count - lanes());
      uint64_t bits = 0;
      hn::StoreMaskBits(d, hn::Eq(keys(elements + at), hn::Set(d, key)), reinterpret_cast<uint8_t*>(&bits));
      word |= bits << at;
    }
    return word;
  }

  // The first or last position of a key that is known to be there.
  HWY_INLINE int64_t find(const Key* elements, int64_t count, Key key) const {
    const int64_t size = std::min(count, kWordBits);
    for (int64_t skipped = 0;; skipped = std::min(skipped + size, count - size)) {
      const int64_t start = last_wins_ ? count - size - skipped : skipped;
      const uint64_t word = matches(elements + start, size, key);
      if (word != 0)
        return start + (last_wins_ ? kWordBits - 1 - std::countl_zero(word) : std::countr_zero(word));
    }
  }

  HWY_INLINE int64_t search_row(const Key* row, int64_t extent) const {
    const int64_t size = std::min(extent, kBlock);
    Key lowest = lowest_key(row, size);
    int64_t best_start = 0;
    for (int64_t next = size; next < extent; next += size) {
      const int64_t start = std::min(next, extent - size);
      const Key key = lowest_key(row + start, size);
      if (overtakes(key, lowest)) best_start = start;
      lowest = std::min(lowest, key);
    }
    return best_start + find(row + best_start, size, lowest);
  }

  // For each of `width` adjacent columns, the best of the rows that start at row_start(0 ... rows - 1).
  template <class RowStart>
  void search_strip(const RowStart& row_start, int64_t rows, int64_t width, int64_t* best_rows) const {
    const Tag d;
    const auto row_of = [&](int64_t turn) { return last_wins_ ? rows - 1 - turn : turn; };
    std::array<Key, kStrip> lowest;
    std::array<Key, kStrip> turns;
    std::fill_n(lowest.begin(), width, Order::kWorst);
    std::fill_n(best_rows, width, row_of(0));
    // Turns are counted in lanes as narrow as the keys, and so must be collected before they overflow.
    for (int64_t done = 0, batch = 0; done < rows; done += batch) {
      batch = std::min<int64_t>(rows - done, Order::kWorst);
      std::fill_n(turns.begin(), width, -1);
      for (int64_t turn = 0; turn < batch; ++turn) {
        const Key* row = row_start(row_of(done + turn));
        const Vector this_turn = hn::Set(d, static_cast<Key>(turn));
        for (int64_t i = 0; i < width; i += lanes()) {
          const int64_t at = std::min(i, width - lanes());
          const Vector key = keys(row + at);
          const Vector before = hn::LoadU(d, &lowest[at]);
          const auto better = hn::Lt(key, before);
          hn::StoreU(hn::IfThenElse(better, key, before), d, &lowest[at]);
          hn::StoreU(hn::IfThenElse(better, this_turn, hn::LoadU(d, &turns[at])), d, &turns[at]);
        }
      }
      for (int64_t i = 0; i < width; ++i)
        best_rows[i] = turns[i] < 0 ? best_rows[i] : row_of(done + turns[i]);
    }
  }

  void search_columns(const Key* slab, int64_t extent, int64_t inner, Entry<Key>* best) const {
    std::array<int64_t, kStrip> rows;
    if (inner >= lanes()) {
      for (int64_t next = 0; next < inner; next += kStrip) {
        const int64_t start = std::min(next, inner - lanes());
        const int64_t count = std::min(kStrip, inner - start);
        search_strip([=](int64_t row) { return slab + row * inner + start; }, extent, count, rows.data());
        for (int64_t i = 0; i < count; ++i) best[start + i] = entry(slab + start + i, inner, rows[i]);
      }
      return;
    }
    // Rows too narrow for a vector are joined, which leaves several finalists for each column.
    const int64_t joined = std::min(extent, ceil_div(kJoinedRow, inner));
    const auto first_of = [=](int64_t row) { return std::min(row * joined, extent - joined); };
    search_strip([=](int64_t row) { return slab + first_of(row) * inner; }, ceil_div(extent, joined),
                 joined * inner, rows.data());
    for (int64_t column = 0; column < inner; ++column) {
      const auto standing = [&](int64_t position) {
        return std::pair(order_.key(slab[position * inner + column]), last_wins_ ? -position : position);
      };
      int64_t winner = 0;
      for (int64_t i = 0; i < joined; ++i) {
        const int64_t finalist = first_of(rows[i * inner + column]) + i;
        if (standing(finalist) < standing(winner)) winner = finalist;
      }
      best[column] = entry(slab + column, inner, winner);
    }
  }

  Order order_;
  bool last_wins_;
  int64_t first_;
};

void search(const Ranking& ranking, const std::byte* in, const Lines& lines, int64_t first,
            std::byte* lists) {
  with_order(ranking, [&]<class Order>(const Order& order) {
    using Key = typename Order::Key;
    Search<Order>(order, ranking.last_index_wins, first)
        .run(reinterpret_cast<const Key*>(in), lines, reinterpret_cast<Entry<Key>*>(lists));
  });
}

}  // namespace shardplan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardplan::kernels {

HWY_EXPORT(search);

void rank_best(const Ranking& ranking, const std::byte* in, const Lines& lines, int64_t first,
               std::byte* lists) {
  HWY_DYNAMIC_DISPATCH(search)(ranking, in, lines, first, lists);
}

}  // namespace shardplan::kernels
#endif
