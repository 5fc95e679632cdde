// Outputs large enough to be written around the caches.
#include "kernels/sink.h"

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

// Rows of 4,124 bytes start at every alignment.
constexpr int64_t kRows = 4200, kColumns = 1031;

Array counting(const Shape& shape) {
  Array array(kInt32, {element_count(shape)});
  iota(0, 0, array);
  array.reshape(shape);
  return array;
}

template <class Element>
void expect_streamed(const Array& out, const Element& element) {
  ASSERT_TRUE(Sink(out.byte_size()).streams());
  const int64_t columns = out.shape().back();
  const auto* got = out.data<int32_t>();
  int64_t wrong = 0;
  for (int64_t row = 0; row < out.size() / columns; ++row) {
    for (int64_t column = 0; column < columns; ++column) wrong += *got++ != element(row, column) ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0);
}

TEST(Sink, ServesIotaAddAndTranspose) {
  for_each_target([] {
    const Array in = counting({kRows, kColumns});
    expect_streamed(in, [](int64_t row, int64_t column) { return row * kColumns + column; });
    expect_streamed(call("Sub", in, counting({kColumns})),
                    [](int64_t row, int64_t) { return row * kColumns; });
    Array out(kInt32, {kColumns, kRows});
    transpose(in, Integers{1, 0}, out);
    expect_streamed(out, [](int64_t row, int64_t column) { return column * kColumns + row; });
  });
}

TEST(Sink, ServesTile) {
  for (const auto& [from, to] :
       std::vector<std::pair<Shape, Shape>>{{{kRows / 4, kColumns}, {kRows / 2, 2 * kColumns}},
                                            {{500'001, 3}, {500'001, 9}},
                                            {{3, 5}, {6, 750'000}}}) {
    Array out(kInt32, to);
    tile(counting(from), out);
    expect_streamed(out, [tall = from[0], wide = from[1]](int64_t row, int64_t column) {
      return row % tall * wide + column % wide;
    });
  }
}

TEST(Sink, ServesGatherFromALargeShard) {
  for (const int64_t columns : {int64_t{5}, kColumns}) {
    const int64_t held = 1'000'000 / columns, count = kRows * kColumns / columns;
    const Array indices = random_integers(kInt64, {count}, -2 * held, 2 * held - 1);
    Array out(kInt32, {count, columns});
    gather(counting({held, columns}), indices, {{{0, 2 * held, held}}, false, {-1, 1}, {0, -1}}, out);
    expect_streamed(out, [&](int64_t row, int64_t column) {
      const int64_t index = indices.data<int64_t>()[row];
      const int64_t place = index < 0 ? index + held : index - held;
      return place < 0 ? 0 : place * columns + column;
    });
  }
}

}  // namespace
}  // namespace shardplan::kernels
