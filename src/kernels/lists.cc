// Ranked lists, once they are made.
#include "kernels/loops.h"
#include "kernels/order.h"

namespace shardplan::kernels {
namespace {

// Element i of each line of `out` is field(entry i of that line's list).
template <class T, class Bits, class Field>
void spread(const Entry<Bits>* entries, int axis, Array& out, const Field& field) {
  const Lines lines(out.shape(), axis);
  T* to = out.data<T>();
  if (lines.extent == 1 || lines.inner == 1) {
    const int64_t size = out.size();
#pragma GCC unroll 4
    for (int64_t i = 0; i < size; ++i) to[i] = field(entries[i]);
    return;
  }
  lines.for_each([&](int64_t line, int64_t start) {
    for (int64_t i = 0; i < lines.extent; ++i)
      to[start + i * lines.inner] = field(entries[line * lines.extent + i]);
  });
}

}  // namespace

void fill_blank_lists(const Ranking& ranking, std::byte* lists, int64_t count) {
  with_bits_type(ranking.dtype, [&]<class Bits>() {
    std::fill_n(reinterpret_cast<Entry<Bits>*>(lists), count * ranking.count, Entry<Bits>{});
  });
}

void merge_lists(const Ranking& ranking, const std::byte* from, std::byte* into, int64_t count) {
  with_order(ranking, [&]<class Order>(const Order order) {
    using Listed = Entry<typename Order::Key>;
    const auto beats = [&](const Listed& a, const Listed& b) {
      if (a.is_blank() || b.is_blank()) return !a.is_blank();
      const auto a_key = order.key(a.value);
      const auto b_key = order.key(b.value);
      if (a_key != b_key) return a_key < b_key;
      return ranking.last_index_wins ? a.index > b.index : a.index < b.index;
    };
    const auto* theirs = reinterpret_cast<const Listed*>(from);
    auto* ours = reinterpret_cast<Listed*>(into);
    for (int64_t list = 0; list < count; ++list, theirs += ranking.count, ours += ranking.count) {
      // Their best entries displace our worst. Merging from the back then needs no second buffer.
      int64_t taken = 0;
      while (taken < ranking.count && beats(theirs[taken], ours[ranking.count - 1 - taken])) ++taken;
      for (int64_t kept = ranking.count - taken; taken > 0;) {
        Listed& last = ours[kept + taken - 1];
        last = kept > 0 && beats(theirs[taken - 1], ours[kept - 1]) ? ours[--kept] : theirs[--taken];
      }
    }
  });
}

void unpack_lists(const Ranking& ranking, const std::byte* lists, int axis, Array* values, Array* indices) {
  with_bits_type(ranking.dtype, [&]<class Bits>() {
    const auto* entries = reinterpret_cast<const Entry<Bits>*>(lists);
    if (values != nullptr)
      spread<Bits>(entries, axis, *values, [](const Entry<Bits>& entry) { return entry.value; });
    if (indices == nullptr) return;
    with_bits_type(indices->dtype(), [&]<class Index>() {
      spread<Index>(entries, axis, *indices,
                    [](const Entry<Bits>& entry) { return static_cast<Index>(entry.index); });
    });
  });
}

}  // namespace shardplan::kernels
