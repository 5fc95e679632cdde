// Transposes a matrix by strips, or by tiles that fit the L1 cache, and those by squares that fit in
// registers. Every processor has 16-byte vectors, and wider ones would only wait for memory.
#include "kernels/transpose.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/vectorised.h"

namespace shardplan::kernels {
namespace {

constexpr int64_t kSquareBytes = 16;
constexpr int64_t kRowsAhead = 8;
// Rows that are a multiple of this apart fall into few sets of the cache, and evict each other.
constexpr int64_t kCollidingPitch = 256;
constexpr int64_t kCachedBytes = 1 << 20;

template <class T>
class Transposer {
 public:
  static void run(const Transposition& matrix, const Sink& sink) {
    if (shuffle_channels(matrix)) return;
    const bool rows_collide =
        matrix.from_pitch % kCollidingPitch == 0 || matrix.to_pitch % kCollidingPitch == 0;
    if (!sink.streams() && !rows_collide && matrix.rows >= kStrip && matrix.columns >= kSide)
      return run_by_strips(matrix);
    // A short side leaves room for more of the other.
    const int64_t height =
        std::min(matrix.rows,
                 std::max(kTileRun / kSize, kTileSize / round_up(matrix.columns) / kCacheLine * kCacheLine));
    const bool is_one_piece = matrix.to_pitch == height * kSize;
    const int64_t pitch = is_one_piece ? matrix.to_pitch : round_up(height) * kSize;
    const int64_t width = kTileSize / round_up(height) / kSide * kSide;
    alignas(kCacheLine) std::byte tile[kTileSize * kSize];
    for (int64_t row = 0; row < matrix.rows; row += height) {
      for (int64_t column = 0; column < matrix.columns; column += width) {
        const int64_t tall = std::min(height, matrix.rows - row);
        const int64_t wide = std::min(width, matrix.columns - column);
        const std::byte* from = matrix.from + row * matrix.from_pitch + column * kSize;
        const int64_t rows_after = matrix.from_pitch == matrix.columns * kSize ? matrix.rows - row - tall : 0;
        fill_tile({from, matrix.from_pitch, tile, pitch, tall, wide}, rows_after);
        std::byte* to = matrix.to + column * matrix.to_pitch + row * kSize;
        if (is_one_piece) {
          sink.copy(to, tile, wide * pitch);
          continue;
        }
        for (int64_t i = 0; i < wide; ++i, to += matrix.to_pitch) {
          if (i + kRowsAhead < wide) sink.expect(to + kRowsAhead * matrix.to_pitch, tall * kSize);
          sink.copy(to, tile + i * pitch, tall * kSize);
        }
      }
    }
  }

 private:
  using Vector [[gnu::vector_size(kSquareBytes)]] = T;
  static constexpr int64_t kSize = sizeof(T);
  static constexpr int64_t kSide = kSquareBytes / kSize;
  static constexpr int64_t kTileSize = 32768 / kSize;
  // The bytes of each row of the result that a tile holds.
  static constexpr int64_t kTileRun = 256;
  // The rows that are turned together when there is no tile: enough for a cache line of the result.
  static constexpr int64_t kStrip = kCacheLine / kSize;

  static int64_t round_up(int64_t count) { return (count + kSide - 1) / kSide * kSide; }

  // Alternates the lanes of a and b from `First` on.
  template <int64_t First, size_t... Lane>
  static Vector interleave(Vector a, Vector b, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kSide)...);
  }

  // Turns `Height` vectors into kSide rows of that length. If only `rows` of them exist, the last is
  // repeated, which spills over the end of each row of the result.
  template <int64_t Height = kSide>
  [[gnu::always_inline]] static void transpose_square(const std::byte* from, int64_t from_pitch,
                                                      std::byte* to, int64_t to_pitch,
                                                      int64_t rows = Height) {
    Vector vectors[Height], shuffled[Height];
#pragma GCC unroll 16
    for (int64_t i = 0; i < Height; ++i) {
      Vector row;
      std::memcpy(&row, from + std::min(i, rows - 1) * from_pitch, kSquareBytes);
      vectors[i] = row;
    }
    constexpr int kRounds = std::countr_zero(uint64_t{Height});
#pragma GCC unroll 4
    for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < Height / 2; ++i) {
        shuffled[2 * i] =
            interleave<0>(vectors[i], vectors[i + Height / 2], std::make_index_sequence<kSide>());
        shuffled[2 * i + 1] =
            interleave<kSide / 2>(vectors[i], vectors[i + Height / 2], std::make_index_sequence<kSide>());
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < Height; ++i) vectors[i] = shuffled[i];
    }
    constexpr int64_t kPerVector = kSide / Height;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) {
      const Vector row = vectors[i / kPerVector];
      std::memcpy(to + i * to_pitch, reinterpret_cast<const T*>(&row) + i % kPerVector * Height,
                  Height * kSize);
    }
  }

  // The last strip, and the last square of a strip, overlap the one before.
  static void run_by_strips(const Transposition matrix) {
    const bool is_large = matrix.rows * matrix.columns * kSize > kCachedBytes;
    for (int64_t next_row = 0; next_row < matrix.rows; next_row += kStrip) {
      const int64_t row = std::min(next_row, matrix.rows - kStrip);
      for (int64_t next_column = 0; next_column < matrix.columns; next_column += kSide) {
        const int64_t column = std::min(next_column, matrix.columns - kSide);
        const std::byte* from = matrix.from + row * matrix.from_pitch + column * kSize;
        std::byte* to = matrix.to + column * matrix.to_pitch + row * kSize;
        // The result's rows are too far apart for the processor to guess the next.
        if (column + kStrip + kSide <= matrix.columns) {
          for (int64_t i = kStrip; i < kStrip + kSide; ++i) {
            for (int64_t byte = kStrip * kSize - 1; byte > 0; byte -= kCacheLine)
              __builtin_prefetch(to + i * matrix.to_pitch + byte, 1);
          }
        }
        // Four squares span a cache line, and each fetches that line for a quarter of the next strip.
        if (is_large && row + 2 * kStrip <= matrix.rows) {
          for (int64_t i = 0; i < kSide; ++i)
            __builtin_prefetch(from + (kStrip + next_column % kStrip + i) * matrix.from_pitch);
        }
        for (int64_t i = 0; i < kStrip; i += kSide)
          transpose_square(from + i * matrix.from_pitch, matrix.from_pitch, to + i * kSize, matrix.to_pitch);
      }
    }
  }

 public:
  // Parts or interleaves a few channels, such as an image's. Returns whether the matrix is of that kind.
  static bool shuffle_channels(const Transposition& matrix) {
    const auto part = [&]<int64_t Channels>() {
      vectorised([matrix] {
        for (int64_t row = 0; row < matrix.rows; ++row) {
          for (int64_t i = 0; i < Channels; ++i)
            std::memcpy(matrix.to + i * matrix.to_pitch + row * kSize,
                        matrix.from + (row * Channels + i) * kSize, kSize);
        }
      });
    };
    const auto interleave = [&]<int64_t Channels>() {
      vectorised([matrix] {
        for (int64_t column = 0; column < matrix.columns; ++column) {
          for (int64_t i = 0; i < Channels; ++i)
            std::memcpy(matrix.to + (column * Channels + i) * kSize,
                        matrix.from + i * matrix.from_pitch + column * kSize, kSize);
        }
      });
    };
    return (matrix.from_pitch == matrix.columns * kSize && with_tiny_width(matrix.columns, part)) ||
           (matrix.to_pitch == matrix.rows * kSize && with_tiny_width(matrix.rows, interleave));
  }

  // If enough rows follow with no gap, vectors read on into them, and columns are rounded up to whole
  // squares.
  static void fill_tile(Transposition tile, int64_t rows_after) {
    if (rows_after >= kSide) tile.columns = round_up(tile.columns);
    const auto source = [&](int64_t row, int64_t column) {
      return tile.from + row * tile.from_pitch + column * kSize;
    };
    const auto target = [&](int64_t row, int64_t column) {
      return tile.to + column * tile.to_pitch + row * kSize;
    };
    if (tile.columns < kSide) {
      for (int64_t column = 0; column < tile.columns; ++column) {
        for (int64_t row = 0; row < tile.rows; ++row)
          std::memcpy(target(row, column), source(row, column), kSize);
      }
      return;
    }
    // The last square of a row or a column overlaps the one before.
    if (tile.rows < kSide) {
      for (int64_t next = 0; next < tile.columns; next += kSide) {
        const int64_t column = std::min(next, tile.columns - kSide);
        if (tile.rows <= kSide / 2) {
          transpose_square<kSide / 2>(source(0, column), tile.from_pitch, target(0, column), tile.to_pitch,
                                      tile.rows);
        } else {
          transpose_square(source(0, column), tile.from_pitch, target(0, column), tile.to_pitch, tile.rows);
        }
      }
      return;
    }
    for (int64_t next_row = 0; next_row < tile.rows; next_row += kSide) {
      const int64_t row = std::min(next_row, tile.rows - kSide);
      if (tile.from_pitch > kCacheLine && row + 2 * kSide <= tile.rows) {
        for (int64_t i = 0; i < kSide; ++i) {
          for (int64_t column = 0; column < tile.columns; column += kCacheLine / kSize)
            __builtin_prefetch(source(row + kSide + i, column));
        }
      }
      for (int64_t next_column = 0; next_column < tile.columns; next_column += kSide) {
        const int64_t column = std::min(next_column, tile.columns - kSide);
        transpose_square(source(row, column), tile.from_pitch, target(row, column), tile.to_pitch);
      }
    }
  }
};

template <class Action>
void with_transposer(int64_t element_bytes, const Action& action) {
  if (element_bytes == 1) return action(Transposer<uint8_t>());
  if (element_bytes == 2) return action(Transposer<uint16_t>());
  if (element_bytes == 4) return action(Transposer<uint32_t>());
  action(Transposer<uint64_t>());
}

}  // namespace

void transpose_matrix(const Transposition& matrix, int64_t element_bytes, const Sink& sink) {
  with_transposer(element_bytes, [&]<class Chosen>(Chosen) { Chosen::run(matrix, sink); });
}

void transpose_rows(const void* from, int64_t rows, int64_t columns, int64_t all_rows, int64_t element_bytes,
                    void* scratch) {
  const Transposition tile = {static_cast<const std::byte*>(from),
                              columns * element_bytes,
                              static_cast<std::byte*>(scratch),
                              rows * element_bytes,
                              rows,
                              columns};
  with_transposer(element_bytes, [&]<class Chosen>(Chosen) {
    if (!Chosen::shuffle_channels(tile)) Chosen::fill_tile(tile, all_rows - rows);
  });
}

}  // namespace shardplan::kernels
