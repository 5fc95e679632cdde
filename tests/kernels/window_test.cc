#include "shardplan/kernels/window.h"

#include "kernels/arrays.h"

namespace shardplan::kernels {
namespace {

// Two images of two channels, large enough to be unfolded in several blocks.
struct WindowCase {
  Shape image;
  Shape windows;
  std::array<Sweep, 2> sweeps;
};

// Calls body(window, tap, place) for each tap that lies in a plane of the image.
template <class Body>
void for_each_tap(const WindowCase& c, const Body& body) {
  const auto& [down, across] = c.sweeps;
  const int64_t height = c.image[2], width = c.image[3], columns = c.windows[3];
  for (int64_t window = 0; window < c.windows[2] * columns; ++window) {
    const int64_t top = window / columns * down.stride + down.shift,
                  left = window % columns * across.stride + across.shift;
    for (int64_t i = 0; i < down.taps; ++i) {
      for (int64_t j = 0; j < across.taps; ++j) {
        const int64_t y = top + i * down.dilation, x = left + j * across.dilation;
        if (y >= 0 && y < height && x >= 0 && x < width) body(window, i * across.taps + j, y * width + x);
      }
    }
  }
}

void expect_plain_results(const WindowCase& c) {
  const int64_t taps = c.sweeps[0].taps * c.sweeps[1].taps;
  const Array image = random_integers(kFloat32, c.image, -99, 99),
              gradient = random_integers(kFloat32, c.windows, -2, 2),
              weights = random_integers(kFloat32, {2, 1, c.sweeps[0].taps, c.sweeps[1].taps}, -2, 2);
  const Doubles x = image.to_doubles(), g = gradient.to_doubles(), w = weights.to_doubles();
  Doubles convolved(g.size()), largest(g.size(), -kInf), spread(x.size()), shared(x.size()), routed(x.size()),
      learnt(w.size());
  Integers best(g.size());
  const int64_t windows = gradient.size() / 4, places = image.size() / 4;
  for (int64_t plane = 0; plane < 4; ++plane) {
    for_each_tap(c, [&](int64_t window, int64_t tap, int64_t place) {
      const int64_t to = plane * windows + window, from = plane * places + place,
                    weight = plane % 2 * taps + tap;
      convolved[to] += x[from] * w[weight];
      spread[from] += g[to] * w[weight];
      shared[from] += g[to];
      learnt[weight] += g[to] * x[from];
      if (x[from] > largest[to]) largest[to] = x[from], best[to] = from;
    });
  }
  for (size_t window = 0; window < g.size(); ++window) routed[best[window]] += g[window];

  Array forward(kFloat32, c.windows), backward(kFloat32, c.image), step(kFloat32, weights.shape());
  convolve(image, weights, c.sweeps, forward);
  EXPECT_TRUE(forward.to_doubles() == convolved);
  pool(Merge::kMax, image, c.sweeps, forward);
  EXPECT_TRUE(forward.to_doubles() == largest);
  convolve_transposed(gradient, weights, c.sweeps, backward);
  EXPECT_TRUE(backward.to_doubles() == spread);
  pool_transposed(Merge::kSum, gradient, c.sweeps, backward);
  EXPECT_TRUE(backward.to_doubles() == shared);
  pool_gradient(Merge::kMax, image, gradient, c.sweeps, backward);
  EXPECT_TRUE(backward.to_doubles() == routed);
  convolve_gradient(image, gradient, c.sweeps, step);
  EXPECT_TRUE(step.to_doubles() == learnt);
}

TEST(Window, CrossesBlocksOfRows) {
  expect_plain_results({{2, 2, 203, 120}, {2, 2, 101, 117}, {{{15, 2, 1, -7}, {16, 1, 2, -12}}}});
}

TEST(Window, CrossesBlocksWithinARow) {
  expect_plain_results({{2, 2, 2, 10007}, {2, 2, 2, 5003}, {{{2, 1, 1, -1}, {220, 2, 3, -300}}}});
}

}  // namespace
}  // namespace shardplan::kernels
