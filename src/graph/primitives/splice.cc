// Slices and concatenation: windows copied from inputs to outputs along one axis.
#include <algorithm>

#include "common/floor_div.h"
#include "graph/backward.h"
#include "graph/primitives/all.h"

namespace shardplan::primitives {
namespace {

// output[to + i] = input[from + i * step] for 0 <= i < length
struct Window {
  size_t input;
  size_t output;
  int64_t from;
  int64_t to;
  int64_t length;
  int64_t step;
};

std::vector<Window> windows_of(const NodeView& view) {
  std::vector<Window> windows;
  if (view.node.primitive == &kConcat) {
    const int axis = axis_of(view);
    for (size_t i = 0; i < view.node.inputs.size(); ++i) {
      const int64_t end = i == 0 ? 0 : checked_add(windows.back().to, windows.back().length);
      windows.push_back({i, 0, 0, end, view.input(i).shape[axis], 1});
    }
    return windows;
  }
  const Shape starts = view.attributes().integers("starts"), lengths = view.attributes().integers("lengths");
  if (starts.empty() || starts.size() != lengths.size()) fail("it needs one length for each start");
  for (size_t i = 0; i < starts.size(); ++i) {
    windows.push_back({0, i, starts[i], 0, lengths[i], view.attributes().integer("step", 1)});
  }
  return windows;
}

// Where the windows are equal parts, splitting each part alike needs no exchange.
std::vector<Signature> splicing(const NodeView& view, const std::vector<Window>& windows,
                                const Shape& output_extents) {
  const int axis = axis_of(view);
  Shape input_extents;
  for (const TensorId input : view.node.inputs) input_extents.push_back(view.graph[input].shape[axis]);
  const int64_t part = windows.front().length;
  const bool equal_parts =
      part > 1 && input_extents.front() % part == 0 && std::ranges::all_of(windows, [&](auto& w) {
        return w.length == part && w.step == 1 && w.from % part == 0;
      });

  std::vector<Signature> signatures(equal_parts ? 2 : 1);
  for (Signature& signature : signatures) {
    const bool by_parts = &signature != &signatures.back();
    Shape shape = view.input(0).shape;
    shape[axis] = by_parts ? part : 1;
    const Signature::Operand shared = signature.add_factors(shape);
    const auto operand = [&](int64_t extent) {
      Signature::Operand own = shared;
      if (!by_parts) own[axis] = {signature.add_offset_factor(extent, 0)};
      if (by_parts && extent > part)
        own[axis] = {signature.add_factor(extent / part, FactorKind::kWhole), axis};
      return own;
    };
    for (const int64_t extent : input_extents) signature.inputs.push_back(operand(extent));
    for (const int64_t extent : output_extents) signature.add_output(operand(extent), view.input(0).element);
  }
  return signatures;
}

std::vector<Signature> slice_signature(const NodeView& view) {
  const int64_t extent = view.input(0).shape[axis_of(view)];
  const std::vector<Window> windows = windows_of(view);
  for (const Window& window : windows) {
    if (window.length == 0 && window.step != 0) continue;
    const int64_t steps = checked_add(window.length, -1);
    const int64_t last = checked_add(window.from, checked_multiply(steps, window.step));
    if (window.step == 0 || window.step == INT64_MIN || window.length < 0 ||
        std::min(window.from, last) < 0 || std::max(window.from, last) >= extent) {
      fail("{} elements from {} in steps of {} do not lie within {}", window.length, window.from, window.step,
           extent);
    }
  }
  return splicing(view, windows, view.attributes().integers("lengths"));
}

std::vector<Signature> concat_signature(const NodeView& view) {
  const int axis = axis_of(view);
  const Tensor& first = view.input(0);
  for (const TensorId id : view.node.inputs) {
    Shape shape = view.graph[id].shape;
    if (shape.size() == first.shape.size()) shape[axis] = first.shape[axis];
    if (shape != first.shape) {
      fail("shapes {} and {} must agree off axis {}", to_string(first.shape), to_string(view.graph[id].shape),
           axis);
    }
    require_same_dtype(first, view.graph[id]);
  }
  const std::vector<Window> windows = windows_of(view);
  return splicing(view, windows, {checked_add(windows.back().to, windows.back().length)});
}

// The parts of the windows that one device holds and another needs, in their buffers' own indices.
std::vector<Window> pieces(const std::vector<Window>& windows, const Sharding& sharding, int axis,
                           int64_t holder, int64_t needer) {
  std::vector<Window> found;
  for (const Window& window : windows) {
    const std::vector<Range> needs = sharding.outputs[window.output].dims()[axis].ranges(needer);
    int64_t held_before = 0;
    for (const Range& held : sharding.inputs[window.input].dims()[axis].ranges(holder)) {
      // The values of i whose source is held.
      const int64_t near = (window.step > 0 ? held.begin : held.end - 1) - window.from;
      const int64_t far = (window.step > 0 ? held.end - 1 : held.begin) - window.from;
      const int64_t low = std::max<int64_t>(0, -floor_div(-near, window.step));
      const int64_t high = std::min(window.length, floor_div(far, window.step) + 1);
      int64_t needed_before = 0;
      for (const Range& needed : needs) {
        const int64_t first = std::max(low, needed.begin - window.to),
                      end = std::min(high, needed.end - window.to);
        if (first < end) {
          found.push_back({window.input, window.output,
                           held_before + window.from + first * window.step - held.begin,
                           needed_before + window.to + first - needed.begin, end - first, window.step});
        }
        needed_before += needed.size();
      }
      held_before += held.size();
    }
  }
  return found;
}

// Some planes of a buffer, across the axis.
template <class Byte>
struct Planes {
  Byte* bytes;
  int64_t extent;  // Of the whole buffer.
  int64_t first = 0;
  int64_t step = 1;
};

// A device's buffers, which agree off the axis, seen as [outer, planes, inner].
class RangeCopier {
 public:
  explicit RangeCopier(const Call& call) : call_(call), axis_(axis_of(call)), windows_(windows_of(call)) {
    const std::span<const int64_t> shape = call.in[0]->shape();
    outer_ = element_count(shape.first(axis_));
    inner_ = element_count(shape.subspan(axis_ + 1));
  }

  void keep_own() const {
    for (const Window& piece : between(call_.position, call_.position))
      copy(source(piece), target(piece), piece.length);
  }

  void pack(Letter& letter) const {
    for (const Window& piece : between(call_.position, letter.peer)) {
      const size_t start = letter.bytes.size();
      letter.bytes.resize(start + bytes_of(piece));
      copy(source(piece), {letter.bytes.data() + start, piece.length}, piece.length);
    }
  }

  void unpack(const Letter& letter) const {
    const std::byte* next = letter.bytes.data();
    for (const Window& piece : between(letter.peer, call_.position)) {
      copy({next, piece.length}, target(piece), piece.length);
      next += bytes_of(piece);
    }
  }

 private:
  std::vector<Window> between(int64_t holder, int64_t needer) const {
    if (outer_ * inner_ == 0) return {};
    return pieces(windows_, call_.sharding, axis_, holder, needer);
  }
  int64_t element_bytes() const { return size_of(call_.in[0]->dtype()); }
  int64_t bytes_of(const Window& piece) const { return outer_ * piece.length * inner_ * element_bytes(); }
  Planes<const std::byte> source(const Window& piece) const {
    const Array& array = *call_.in[piece.input];
    return {array.bytes(), array.shape()[axis_], piece.from, piece.length > 1 ? piece.step : 1};
  }
  Planes<std::byte> target(const Window& piece) const {
    Array& array = *call_.out[piece.output];
    return {array.bytes(), array.shape()[axis_], piece.to};
  }
  void copy(Planes<const std::byte> from, Planes<std::byte> to, int64_t length) const {
    const int64_t plane = inner_ * element_bytes();
    kernels::copy_box(from.bytes + from.first * plane, Shape{from.extent * inner_, from.step * inner_, 1},
                      to.bytes + to.first * plane, Shape{to.extent * inner_, inner_, 1},
                      Shape{outer_, length, inner_}, element_bytes());
  }

  const Call& call_;
  int axis_;
  std::vector<Window> windows_;
  int64_t outer_ = 1;
  int64_t inner_ = 1;
};

void splice_kernel(const Call& call) {
  const RangeCopier copier(call);
  copier.keep_own();
  for (const Letter& letter : call.inbox) copier.unpack(letter);
}

void write(const Call& call, std::span<Letter> letters) {
  if (std::ranges::all_of(call.in, [](const Array* input) { return input->size() == 0; })) return;
  const RangeCopier copier(call);
  for (Letter& letter : letters) copier.pack(letter);
}

void price_splice(const NodeView& view, const Sharding& sharding, Work& work) {
  const int axis = axis_of(view);
  Shape plane = sharding.inputs[0].tile_shape();
  plane[axis] = view.input(0).element.bytes();
  const auto planes_at = [&](int64_t position) {
    int64_t count = 0;
    for (const TensorLayout& output : sharding.outputs) count += output.dims()[axis].local_extent(position);
    return count;
  };
  work.bytes = 2 * planes_at(0) * element_count(plane);
  if (sharding.peers.empty()) return;
  const std::vector<Window> windows = windows_of(view);
  for (const int64_t position : group_of(0, sharding.peers)) {
    int64_t missing = planes_at(position);
    for (const Window& piece : pieces(windows, sharding, axis, position, position)) missing -= piece.length;
    work.expected_bytes = work.received_bytes = std::max(work.received_bytes, missing * element_count(plane));
  }
}

// A stretch of a gradient along the axis.
struct Part {
  int64_t start;
  int64_t length;
  TensorId values;

  int64_t end() const { return start + length; }
};

// The parts, which are in order and apart, with zeros between them and up to `extent`.
TensorId join(Backward& backward, const std::vector<Part>& parts, int axis, int64_t extent) {
  // Where all the pieces are equal, their Concat can be split without an exchange.
  constexpr int64_t kMostPieces = 8;
  const int64_t unit = parts[0].length;
  const bool evenly =
      unit > 1 && extent % unit == 0 && extent / unit <= kMostPieces &&
      std::ranges::all_of(parts, [&](auto& part) { return part.length == unit && part.start % unit == 0; });
  Tensors pieces;
  int64_t end = 0;
  const auto fill_to = [&](int64_t start) {
    if (start == end) return;
    Shape gap = backward.shape(parts[0].values);
    gap[axis] = evenly ? unit : start - end;
    pieces.insert(pieces.end(), (start - end) / gap[axis],
                  backward.zeros(backward.dtype(parts[0].values), gap));
  };
  for (const Part& part : parts) {
    fill_to(part.start);
    pieces.push_back(part.values);
    end = part.end();
  }
  fill_to(extent);
  return backward.concat(pieces, axis);
}

// The stretch of the input that a window's gradient covers, with zeros between its steps.
Part part_of(Backward& backward, const Window& window, TensorId gradient, int axis, int64_t extent) {
  if (window.length == 1 || window.step == 1) return {window.from, window.length, gradient};
  if (window.step < 0) gradient = backward.slice(gradient, axis, window.length - 1, window.length, -1);
  const int64_t step = std::abs(window.step),
                first = std::min(window.from, window.from + (window.length - 1) * window.step);
  if (step == 1) return {first, window.length, gradient};
  Shape column = backward.shape(gradient), merged = column;
  column.insert(column.begin() + axis + 1, 1);
  merged[axis] *= step;
  const TensorId spaced =
      join(backward, {{first % step, 1, backward.reshape(gradient, column)}}, axis + 1, step);
  const int64_t start = first - first % step, length = std::min(merged[axis], extent - start);
  return {start, length, backward.slice(backward.reshape(spaced, merged), axis, 0, length)};
}

Tensors slice_gradient(const Pullback& pullback) {
  Backward backward(pullback.graph);
  const NodeView view{pullback.graph, pullback.node};
  const int axis = axis_of(view);
  const int64_t extent = view.input(0).shape[axis];
  std::vector<Part> left;
  for (const Window& window : windows_of(view)) {
    const TensorId gradient = pullback.gradients[window.output];
    if (gradient >= 0 && window.length > 0) left.push_back(part_of(backward, window, gradient, axis, extent));
  }
  std::ranges::stable_sort(left, {}, &Part::start);
  // Each round joins as many parts as do not overlap.
  TensorId sum = -1;
  while (!left.empty()) {
    std::vector<Part> apart;
    for (const Part& part : std::exchange(left, {}))
      (apart.empty() || apart.back().end() <= part.start ? apart : left).push_back(part);
    const TensorId joined = join(backward, apart, axis, extent);
    sum = sum < 0 ? joined : backward.apply("Add", {sum, joined});
  }
  return {sum};
}

Tensors concat_gradient(const Pullback& pullback) {
  const NodeView view{pullback.graph, pullback.node};
  std::vector<Window> windows = windows_of(view);
  std::erase_if(windows, [&](const Window& window) { return !pullback.wanted[window.input]; });
  Shape starts, lengths;
  for (const Window& window : windows) {
    starts.push_back(window.to);
    lengths.push_back(window.length);
  }
  const Tensors parts =
      pullback.graph.add_node("Slice", pullback.gradients,
                              {{"axis", int64_t{axis_of(view)}}, {"starts", starts}, {"lengths", lengths}});
  Tensors gradients(pullback.wanted.size(), -1);
  for (size_t i = 0; i < windows.size(); ++i) gradients[windows[i].input] = parts[i];
  return gradients;
}

}  // namespace

const Primitive kSlice = {.name = "Slice",
                          .signatures = slice_signature,
                          .kernel = splice_kernel,
                          .gradient = slice_gradient,
                          .price = price_splice,
                          .write = write};

const Primitive kConcat = {.name = "Concat",
                           .max_inputs = kAnyNumber,
                           .signatures = concat_signature,
                           .kernel = splice_kernel,
                           .gradient = concat_gradient,
                           .price = price_splice,
                           .write = write};

}  // namespace shardplan::primitives
