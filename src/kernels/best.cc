// The search behind ArgMin and ArgMax. Highway compiles this file once for each instruction set.
#include "kernels/best.h"

#include <bit>
#include <utility>

#include "kernels/order.h"
#include "kernels/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/best.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardplan::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// No loop here has a remainder: the last vector, group or piece of a range overlaps the one before, and
// meeting an element twice changes no answer.
template <class Order>
class Search {
 public:
  using Key = typename Order::Key;

  Search(const Order& order, bool last_wins, int64_t first)
      : order_(order), last_wins_(last_wins), first_(first) {}

  void run(const Key* in, const Lines lines, Entry<Key>* best) const {
    const int64_t slab_size = lines.extent * lines.inner;
    if (lines.inner == 1 && lines.extent < kLanes && lines.outer >= kTurnedRows) {
      search_turned_rows(in, lines.outer, lines.extent, best);
    } else if (slab_size < kLanes) {
      lines.for_each(
          [&](int64_t line, int64_t start) { best[line] = scan(in + start, lines.extent, lines.inner); });
    } else if (lines.inner == 1) {
      search_rows(in, lines.outer, lines.extent, best);
    } else {
      for (int64_t slab = 0; slab < lines.outer; ++slab) {
        search_columns(in + slab * slab_size, lines.extent, lines.inner, best + slab * lines.inner);
      }
    }
  }

 private:
  // Positions are counted in lanes as narrow as the keys, so a group and a piece must suit a byte.
  using Tag = hn::CappedTag<Key, 32>;
  using Vector = hn::Vec<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());
  static constexpr int64_t kGroup = 4 * kLanes;
  static constexpr int64_t kPiece = 128 * kGroup;
  // One core draws more from memory when it reads several distant ranges in step.
  static constexpr int64_t kStreams = 4;
  using PerStream = std::array<int64_t, kStreams>;
  // The columns whose running minima are kept at once.
  static constexpr int64_t kStrip = 8192 / sizeof(Key);
  // Rows narrower than a vector are joined into one of about this size.
  static constexpr int64_t kJoinedRow = 256 / sizeof(Key);
  // Rows shorter than a vector are transposed, so many at a time, and searched as columns.
  static constexpr int64_t kTurnedRows = 128;
  static constexpr int64_t kBatchesAhead = 2;

  template <class T>
  HWY_INLINE static void prefetch(const T* first, int64_t count) {
    for (size_t byte = 0; byte < count * sizeof(T); byte += 64)
      __builtin_prefetch(reinterpret_cast<const std::byte*>(first) + byte);
  }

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

  Entry<Key> scan(const Key* line, int64_t extent, int64_t stride) const {
    Key lowest = Order::kWorst;
    int64_t position = 0;
    for (int64_t i = 0; i < extent; ++i) {
      const Key key = order_.key(line[i * stride]);
      position = overtakes(key, lowest) ? i : position;
      lowest = std::min(lowest, key);
    }
    return entry(line, stride, position);
  }

  // In every lane.
  template <class D>
  HWY_INLINE static hn::Vec<D> lowest_lane(D d, hn::Vec<D> vector) {
    if constexpr (sizeof(Key) > 1) {
      return hn::MinOfLanes(d, vector);
    } else {  // Highway has no such reduction for bytes.
      std::array<Key, kLanes> lanes;
      hn::StoreU(vector, d, lanes.data());
      return hn::Set(d, std::ranges::min(lanes));
    }
  }

  // The best position in a range of one to `Vectors` vectors.
  template <int64_t Vectors>
  HWY_INLINE int64_t search_vectors(const Key* elements, int64_t count) const {
    const Tag d;
    const auto start = [=](int64_t i) { return i == 0 ? 0 : std::min(i * kLanes, count - kLanes); };
    std::array<Vector, Vectors> loaded;
    for (int64_t i = 0; i < Vectors; ++i) loaded[i] = keys(elements + start(i));
    Vector lowest = loaded[0];
    for (int64_t i = 1; i < Vectors; ++i) lowest = hn::Min(lowest, loaded[i]);
    lowest = lowest_lane(d, lowest);

    // Each element that ties with the lowest sets a bit, and a word holds those of several vectors.
    constexpr int64_t kPerWord = std::min(Vectors, 64 / kLanes);
    int64_t winner = -1;
    for (int64_t word = 0; word < Vectors; word += kPerWord) {
      uint64_t ties = 0;
      for (int64_t i = word; i < word + kPerWord; ++i) {
        std::array<uint8_t, 8> bits;
        hn::StoreMaskBits(d, hn::Eq(loaded[i], lowest), bits.data());
        for (int64_t lane = 0; lane < kLanes; lane += 8)
          ties |= uint64_t{bits[lane / 8]} << (start(i) - start(word) + lane);
      }
      if (kPerWord == Vectors || (ties != 0 && (last_wins_ || winner < 0)))
        winner = start(word) + (last_wins_ ? 63 - std::countl_zero(ties) : std::countr_zero(ties));
    }
    return winner;
  }

  // Where the winning group of each piece starts. Each lane remembers its lowest value and in which turn it
  // came, so nothing crosses lanes until the end.
  template <class D, class GroupMinimum>
  HWY_INLINE PerStream best_groups(D d, const GroupMinimum& minimum, const Key* in, const PerStream& starts,
                                   int64_t size) const {
    const auto group_of = [size, backwards = last_wins_](int64_t turn) {
      const int64_t skipped = std::min(turn * kGroup, size - kGroup);
      return backwards ? size - kGroup - skipped : skipped;
    };
    std::array<hn::Vec<D>, kStreams> lowest;
    std::array<Vector, kStreams> turns;
    for (int64_t i = 0; i < kStreams; ++i) {
      lowest[i] = minimum(in + starts[i] + group_of(0));
      turns[i] = hn::Zero(Tag());
    }
    for (int64_t turn = 1; turn * kGroup < size; ++turn) {
      const Vector this_turn = hn::Set(Tag(), static_cast<Key>(turn));
      for (int64_t i = 0; i < kStreams; ++i) {
        const auto value = minimum(in + starts[i] + group_of(turn));
        turns[i] = hn::IfThenElse(hn::RebindMask(Tag(), hn::Lt(value, lowest[i])), this_turn, turns[i]);
        lowest[i] = hn::Min(value, lowest[i]);
      }
    }
    PerStream groups;
    for (int64_t i = 0; i < kStreams; ++i) {
      const auto beaten = hn::RebindMask(Tag(), hn::Gt(lowest[i], lowest_lane(d, lowest[i])));
      const Vector turn = lowest_lane(Tag(), hn::IfThenElse(beaten, hn::Set(Tag(), Order::kWorst), turns[i]));
      // A NaN can leave every lane beaten. The caller then discards the answer.
      groups[i] = group_of(std::min<int64_t>(hn::GetLane(turn), size));
    }
    return groups;
  }

  HWY_INLINE PerStream best_groups(const Key* in, const PerStream& starts, int64_t size) const {
    // Where the processor has the float type, its own minimum is faster than making keys. That minimum cannot
    // be trusted with NaN, which a sum reveals.
    if constexpr (Order::kIsFloat && sizeof(Key) >= 4) {
      const hn::RebindToFloat<Tag> d;
      auto sum = hn::Zero(d);
      const auto minimum = [&, flip = hn::Set(Tag(), order_.flip)](const Key* at) HWY_ATTR {
        std::array<decltype(sum), 4> x;
        for (int64_t i = 0; i < 4; ++i)
          x[i] = hn::BitCast(d, hn::Xor(hn::LoadU(Tag(), at + i * kLanes), flip));
        sum = hn::Add(sum, hn::Add(hn::Add(x[0], x[1]), hn::Add(x[2], x[3])));
        return hn::Min(hn::Min(x[0], x[1]), hn::Min(x[2], x[3]));
      };
      const PerStream groups = best_groups(d, minimum, in, starts, size);
      if (hn::AllFalse(d, hn::IsNaN(sum))) return groups;
    }
    const auto minimum = [&](const Key* at) HWY_ATTR {
      return hn::Min(hn::Min(keys(at), keys(at + kLanes)),
                     hn::Min(keys(at + 2 * kLanes), keys(at + 3 * kLanes)));
    };
    return best_groups(Tag(), minimum, in, starts, size);
  }

  // Of two positions, the later if it takes the lead.
  int64_t better(const Key* row, int64_t earlier, int64_t later) const {
    return overtakes(order_.key(row[later]), order_.key(row[earlier])) ? later : earlier;
  }

  // The best position within each range, which is at least a group long.
  PerStream search_ranges(const Key* in, const PerStream& starts, int64_t extent) const {
    PerStream best{};
    for (int64_t next = 0; next < extent; next += kPiece) {
      const int64_t piece = std::min(next, extent - kGroup);
      const PerStream groups = best_groups(in + piece, starts, std::min(kPiece, extent - piece));
      for (int64_t i = 0; i < kStreams; ++i) {
        const Key* range = in + starts[i];
        const int64_t group = piece + groups[i];
        best[i] = better(range, best[i], group + search_vectors<4>(range + group, kGroup));
      }
    }
    return best;
  }

  // A row on its own is cut into one range for each stream.
  Entry<Key> search_row(const Key* row, int64_t extent) const {
    const int64_t size = std::max(ceil_div(extent, kStreams), kGroup);
    PerStream starts;
    for (int64_t i = 0; i < kStreams; ++i) starts[i] = std::min(i * size, extent - size);
    const PerStream positions = search_ranges(row, starts, size);
    int64_t winner = 0;
    for (int64_t i = 0; i < kStreams; ++i) winner = better(row, winner, starts[i] + positions[i]);
    return entry(row, 1, winner);
  }

  template <int64_t Vectors>
  void search_short_rows(const Key* in, int64_t rows, int64_t extent, Entry<Key>* best) const {
    const Search search = *this;  // A copy, which the stores cannot alias.
    constexpr int64_t kRowsAhead = 32;
    for (int64_t row = 0; row < rows; ++row, in += extent) {
      if (row + kRowsAhead < rows) __builtin_prefetch(in + kRowsAhead * extent);
      best[row] = search.entry(in, 1, search.search_vectors<Vectors>(in, extent));
    }
  }

  void search_rows(const Key* in, int64_t rows, int64_t extent, Entry<Key>* best) const {
    if (extent <= 2 * kLanes) return search_short_rows<2>(in, rows, extent, best);
    if (extent <= kGroup) return search_short_rows<4>(in, rows, extent, best);
    const int64_t share = rows / kStreams;
    for (int64_t row = 0; row < share; ++row) {
      PerStream starts;
      for (int64_t i = 0; i < kStreams; ++i) starts[i] = (i * share + row) * extent;
      const PerStream positions = search_ranges(in, starts, extent);
      for (int64_t i = 0; i < kStreams; ++i) best[i * share + row] = entry(in + starts[i], 1, positions[i]);
    }
    for (int64_t row = kStreams * share; row < rows; ++row) best[row] = search_row(in + row * extent, extent);
  }

  // One entry for each lane. Those of wide keys are a whole number of lanes, which shuffles can interleave.
  HWY_INLINE void store_entries(Vector values, Vector positions, void* to) const {
    const Tag d;
    if constexpr (sizeof(Key) >= 4) {
      if (first_ >= 0 && first_ <= Order::kWorst - kLanes) {
        const Vector indices = hn::Add(positions, hn::Set(d, static_cast<Key>(first_)));
        if (sizeof(Key) == 8) return hn::StoreInterleaved2(values, indices, d, static_cast<Key*>(to));
        return hn::StoreInterleaved3(values, indices, hn::Zero(d), d, static_cast<Key*>(to));
      }
    }
    std::array<Key, kLanes> value, position;
    hn::StoreU(values, d, value.data());
    hn::StoreU(positions, d, position.data());
    for (int64_t lane = 0; lane < kLanes; ++lane)
      static_cast<Entry<Key>*>(to)[lane] = {value[lane], first_ + position[lane]};
  }

  void search_turned_rows(const Key* in, int64_t rows, int64_t extent, Entry<Key>* best) const {
    const Search search = *this;  // A copy, which the stores cannot alias.
    const Tag d;
    std::array<Key, std::max<int64_t>(kLanes, 16) * kTurnedRows> turned;
    const int64_t origin = last_wins_ ? extent - 1 : 0, direction = last_wins_ ? -1 : 1;
    for (int64_t next = 0; next < rows; next += kTurnedRows) {
      const int64_t first_row = std::min(next, rows - kTurnedRows);
      const Key* batch = in + first_row * extent;
      transpose_rows(batch, kTurnedRows, extent, rows - first_row, sizeof(Key), turned.data());
      for (int64_t i = 0; i < kTurnedRows; i += kLanes) {
        // The processor stops fetching ahead while a batch is searched.
        if (first_row + (kBatchesAhead + 1) * kTurnedRows <= rows) {
          const int64_t ahead = kBatchesAhead * kTurnedRows + i;
          prefetch(batch + ahead * extent, kLanes * extent);
          prefetch(best + first_row + ahead, kLanes);
        }
        const Key* column = &turned[origin * kTurnedRows + i];
        Vector lowest = search.keys(column), value = hn::LoadU(d, column);
        Vector position = hn::Set(d, static_cast<Key>(origin)), winner = position;
        for (int64_t turn = 1; turn < extent; ++turn) {
          column += direction * kTurnedRows;
          position = hn::Add(position, hn::Set(d, static_cast<Key>(direction)));
          const Vector key = search.keys(column);
          const auto leads = hn::Lt(key, lowest);
          winner = hn::IfThenElse(leads, position, winner);
          value = hn::IfThenElse(leads, hn::LoadU(d, column), value);
          lowest = hn::Min(key, lowest);
        }
        search.store_entries(value, winner, best + first_row + i);
      }
    }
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
        for (int64_t i = 0; i < width; i += kLanes) {
          const int64_t at = std::min(i, width - kLanes);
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
    if (inner >= kLanes) {
      for (int64_t next = 0; next < inner; next += kStrip) {
        const int64_t start = std::min(next, inner - kLanes);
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
