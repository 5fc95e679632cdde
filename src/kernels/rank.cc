// Top-k and sorting.
#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "kernels/best.h"
#include "kernels/order.h"
#include "kernels/vectorised.h"

namespace shardplan::kernels {
namespace {

// Finds the best `count` elements of one line after another, for 0 < count <= extent. A line is met in turns,
// as line[turn * step], and ties go to the earlier turn.
template <class Key>
class Ranker {
 public:
  Ranker(int64_t extent, int64_t step, int64_t count)
      : extent_(extent),
        step_(step),
        count_(count),
        selects_(extent > kLongestCounted && count <= extent / 3),
        keys_(DType::kUInt8, {(extent + kBlock) * kKeyBytes}),
        turns_(DType::kInt64, {selects_ ? count : extent}),
        kept_(selects_ ? 2 * count + kBlock : 0) {
    std::fill_n(keys_.data<Key>() + extent, kBlock, std::numeric_limits<Key>::max());
  }

  // The turns of the best elements, best first. They are put in `room`, if it is given, which must hold a
  // whole line.
  template <class Order>
  std::span<const int64_t> rank(const Order& order, const Key* line, int64_t* room = nullptr) {
    read_keys(order, line);
    if (selects_) select();
    const std::span turns(room != nullptr ? room : turns_.data<int64_t>(), turns_.size());
    if (std::ssize(turns) <= kLongestCounted) {
      count_betters(turns);
    } else if (turns.size() <= UINT32_MAX) {
      sort_by_digits(turns);
    } else {
      std::iota(turns.begin(), turns.end(), 0);
      std::ranges::stable_sort(turns, {}, [&](int64_t turn) { return keys_.data<Key>()[turn]; });
    }
    if (selects_) std::ranges::transform(turns, turns.begin(), [&](int64_t place) { return kept_[place]; });
    return turns.first(count_);
  }

 private:
  static constexpr int64_t kKeyBytes = sizeof(Key);
  // Keys are padded with the worst, so that loops can take whole blocks.
  static constexpr int64_t kBlock = 32;
  static constexpr int64_t kItemsAhead = 8;
  static constexpr int64_t kLongestCached = 16384;
  static constexpr int64_t kLongestCounted = kKeyBytes == 8 ? 64 : 96;

  struct Item {
    Key key;
    uint32_t turn;
  };

  template <class Order>
  void read_keys(const Order& order, const Key* line) {
    vectorised([order, line, extent = extent_, step = step_, keys = keys_.data<Key>()] {
      if (step == 1) {
        for (int64_t turn = 0; turn < extent; ++turn) keys[turn] = order.key(line[turn]);
      } else {
        for (int64_t turn = 0; turn < extent; ++turn) keys[turn] = order.key(line[turn * step]);
      }
    });
  }

  // An element's place is the number that beat it. That is quadratic, but has no branch to mispredict.
  void count_betters(std::span<int64_t> turns) {
    vectorised([extent = static_cast<Key>(turns.size()), keys = keys_.data<Key>(), turns] {
      constexpr int kLanes = 32 / kKeyBytes;
      for (int64_t first = 0; first < extent; first += kLanes) {
        std::array<Key, kLanes> places{};
        for (Key rival = 0; rival < extent; ++rival) {
          const Key theirs = keys[rival];
#pragma GCC unroll 1
          for (int i = 0; i < kLanes; ++i) {
            const Key ours = keys[first + i];
            places[i] +=
                (theirs < ours) | ((theirs == ours) &
                                   (rival < static_cast<Key>(static_cast<Key>(first) + static_cast<Key>(i))));
          }
        }
        for (int i = 0; i < std::min<int64_t>(kLanes, extent - first); ++i) turns[places[i]] = first + i;
      }
    });
  }

  // A radix sort, from the lowest byte up.
  void sort_by_digits(std::span<int64_t> turns) {
    const auto digit = [](Key key, int64_t place) {
      return static_cast<uint8_t>((key ^ std::numeric_limits<Key>::min()) >> (8 * place));
    };
    const int64_t extent = std::ssize(turns);
    const Key* keys = keys_.data<Key>();
    std::array<std::array<uint32_t, 256>, kKeyBytes> counts{};
    for (const Key key : std::span(keys, extent)) {
      for (int64_t place = 0; place < kKeyBytes; ++place) ++counts[place][digit(key, place)];
    }
    // A byte that all keys share takes no pass, and the last pass needs no keys after it.
    const auto is_shared = [&](int64_t place) { return counts[place][digit(keys[0], place)] == extent; };
    int64_t last = kKeyBytes - 1;
    while (last > 0 && is_shared(last)) --last;
    if (last > 0 && items_.size() == 0) items_ = Array(DType::kUInt8, {2 * extent, sizeof(Item)});
    const Item* from = nullptr;
    for (int64_t place = 0; place <= last; ++place) {
      if (place < last && is_shared(place)) continue;
      auto& next = counts[place];
      std::exclusive_scan(next.begin(), next.end(), next.begin(), uint32_t{0});
      Item* to = items_.data<Item>() + (last > 0 && from == items_.data<Item>() ? extent : 0);
      // The processor cannot follow so many streams of stores, which matters once they outgrow the cache.
      const auto put = [end = extent > kLongestCached ? extent - kItemsAhead : 0]<class T>(
                           T* into, int64_t at, T value) {
        if (at < end) __builtin_prefetch(into + at + kItemsAhead, 1);
        into[at] = value;
      };
      for (uint32_t i = 0; i < extent; ++i) {
        const Item item = from != nullptr ? from[i] : Item{keys[i], i};
        const uint32_t at = next[digit(item.key, place)]++;
        if (place < last) {
          put(to, at, item);
        } else {
          put(turns.data(), at, int64_t{item.turn});
        }
      }
      from = to;
    }
  }

  // Moves the best keys to the front, in their order, and their turns to `kept_`. Candidates pile up to twice
  // the number wanted and are then halved, which raises the bar that later elements must pass. Soon most
  // blocks have none that does.
  void select() {
    Key* keys = keys_.data<Key>();
    int64_t* kept = kept_.data();
    const int64_t first = std::min(extent_, 2 * count_ + kBlock);
    std::iota(kept, kept + first, 0);
    Key bar = halve(first);
    int64_t size = count_;
    for (int64_t block = find_block(first, bar); block < extent_; block = find_block(block + kBlock, bar)) {
      for (int64_t turn = block; turn < block + kBlock; ++turn) {
        const Key key = keys[turn];
        keys[size] = key;
        kept[size] = turn;
        size += key < bar ? 1 : 0;
      }
      if (size >= 2 * count_) bar = halve(std::exchange(size, count_));
    }
    if (size > count_) halve(size);
  }

  // Keeps the best `count_` of `size` candidates, and returns the worst key among them. Counting in vectors
  // finds it by bisection, with few branches to mispredict.
  Key halve(int64_t size) {
    return vectorised([size, count = count_, keys = keys_.data<Key>(), kept = kept_.data()] {
      const std::span candidates(keys, size);
      Key low = keys[0], high = keys[0];
      for (const Key key : candidates) {
        low = std::min(low, key);
        high = std::max(high, key);
      }
      int64_t below_low = 0;
      while (low < high) {
        const Key middle = std::midpoint(low, high);
        int64_t reached = 0;
        for (const Key key : candidates) reached += key <= middle ? 1 : 0;
        if (reached > count) {
          high = middle;
        } else {
          low = static_cast<Key>(middle + 1);
          below_low = reached;
          if (reached == count) break;
        }
      }
      int64_t ties_wanted = count - below_low;
      for (int64_t from = 0, to = 0; to < count; ++from) {
        const Key key = keys[from];
        keys[to] = key;
        kept[to] = kept[from];
        to += (key < low) | ((key == low) & (ties_wanted > 0));
        ties_wanted -= key == low ? 1 : 0;
      }
      return std::ranges::max(candidates.first(count));
    });
  }

  // The first block from `block` on with a key below the bar.
  int64_t find_block(int64_t block, Key bar) const {
    return vectorised([=, extent = extent_, keys = keys_.data<Key>()]() mutable {
      for (; block < extent; block += kBlock) {
        Key passes = 0;
#pragma GCC unroll 1
        for (int64_t i = 0; i < kBlock; ++i) passes |= keys[block + i] < bar ? -1 : 0;
        if (passes != 0) break;
      }
      return block;
    });
  }

  int64_t extent_;
  int64_t step_;
  int64_t count_;
  bool selects_;  // Whether all but the best are dropped before sorting.
  Array keys_;
  Array turns_;
  std::vector<int64_t> kept_;
  Array items_;
};

}  // namespace

void rank(const Ranking& ranking, const Array& in, int axis, int64_t first, std::byte* lists) {
  const Lines lines(in.shape(), axis);
  const int64_t count = std::min(ranking.count, lines.extent);
  if (count < ranking.count) fill_blank_lists(ranking, lists, lines.count());
  if (count == 0 || in.size() == 0) return;
  if (ranking.count == 1) return rank_best(ranking, in.bytes(), lines, first, lists);

  const int64_t origin = ranking.last_index_wins ? lines.extent - 1 : 0;
  const int64_t direction = ranking.last_index_wins ? -1 : 1;
  with_order(ranking, [&]<class Order>(const Order order) {
    using Bits = typename Order::Key;
    Ranker<Bits> ranker(lines.extent, direction * lines.inner, count);
    lines.for_each([&](int64_t line, int64_t start) {
      const Bits* elements = in.data<Bits>() + start;
      auto* list = reinterpret_cast<Entry<Bits>*>(lists) + line * ranking.count;
      for (const int64_t turn : ranker.rank(order, elements + origin * lines.inner)) {
        const int64_t position = origin + direction * turn;
        *list++ = {elements[position * lines.inner], first + position};
      }
    });
  });
}

void sort(const Array& in, int axis, bool descending, Array* values, Array* indices) {
  if (in.size() == 0) return;
  const Lines lines(in.shape(), axis);
  with_order({.dtype = in.dtype(), .largest = descending}, [&]<class Order>(const Order order) {
    using Bits = typename Order::Key;
    Ranker<Bits> ranker(lines.extent, lines.inner, lines.extent);
    const bool turns_are_indices =
        indices != nullptr && indices->dtype() == DType::kInt64 && lines.inner == 1;
    lines.for_each([&](int64_t /*line*/, int64_t start) {
      const Bits* elements = in.data<Bits>() + start;
      const std::span<const int64_t> turns =
          ranker.rank(order, elements, turns_are_indices ? indices->data<int64_t>() + start : nullptr);
      const auto write = [&, step = lines.inner]<class T>(T* to, const auto& element) {
        for (size_t i = 0; i < turns.size(); ++i) to[i * step] = static_cast<T>(element(turns[i]));
      };
      if (values != nullptr)
        write(values->data<Bits>() + start, [&](int64_t turn) { return elements[turn * lines.inner]; });
      if (indices == nullptr || turns_are_indices) return;
      with_bits_type(indices->dtype(),
                     [&]<class Index>() { write(indices->data<Index>() + start, std::identity()); });
    });
  });
}

}  // namespace shardplan::kernels
