// Resize works on one axis at a time: it gathers the neighbours of each output position, and weighs them.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "frontend/ops/ops.h"

namespace shardplan::frontend {
namespace {

using Reals = std::vector<double>;

// The tables of neighbours are made on import, so they must stay small.
constexpr int64_t kLargestTable = int64_t{1} << 24;

struct Stretch {
  int axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  double scale = 1;
  // The region of interest, as shares of the input.
  double start = 0;
  double end = 1;
};

std::string coordinate_mode(const OpCall& op) {
  return op.choice("coordinate_transformation_mode",
                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                    "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

bool crops(const OpCall& op) { return coordinate_mode(op) == "tf_crop_and_resize"; }

// With a policy, one scale serves every axis.
void keep_aspect_ratio(const OpCall& op, std::vector<Stretch>& stretches) {
  const std::string policy = op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return;
  const auto [least, most] = std::ranges::minmax(stretches, {}, &Stretch::scale);
  for (Stretch& stretch : stretches) {
    stretch.scale = policy == "not_larger" ? least.scale : most.scale;
    stretch.to = std::llround(stretch.scale * static_cast<double>(stretch.from));
  }
}

std::vector<Stretch> stretches_of(const OpCall& op) {
  const Shape shape = op.shape(op.inputs[0]);
  const Shape axes =
      op.attributes.has("axes") ? op.axes("axes", shape.size()) : count_up(0, std::ssize(shape));
  const Reals scales = op.reals("scales"), sizes = op.reals("sizes"), region = op.reals("roi");
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size())
    fail("it needs either scales or sizes, with an entry for each of {} axes", axes.size());
  if (crops(op) && (sizes.empty() || region.size() != 2 * axes.size()))
    fail("tf_crop_and_resize needs sizes, and a start and an end in roi for each axis");
  std::vector<Stretch> stretches;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t from = shape[axes[i]];
    const auto extent = static_cast<double>(from);
    // ONNX infers shapes in float32, where 10 times 0.7 is 7.
    const double to = !sizes.empty()   ? sizes[i]
                      : scales[i] == 1 ? extent
                                       : static_cast<float>(extent) * static_cast<float>(scales[i]);
    if (!(to >= 0 && to < 0x1p62) || (from == 0 && to > 0))
      fail("it cannot resize dimension {} of {} to {}", axes[i], to_string(shape), to);
    Stretch& stretch =
        stretches.emplace_back(Stretch{static_cast<int>(axes[i]), from, static_cast<int64_t>(to)});
    if (from > 0) stretch.scale = sizes.empty() ? scales[i] : to / extent;
    if (crops(op)) std::tie(stretch.start, stretch.end) = std::pair(region[i], region[axes.size() + i]);
    if (!std::isfinite(stretch.start + stretch.end)) fail("roi must be finite");
  }
  if (!sizes.empty()) keep_aspect_ratio(op, stretches);
  return stretches;
}

// Where an output position lies in the input.
double source_of(const std::string& mode, const Stretch& s, double position, int64_t opset) {
  const auto from = static_cast<double>(s.from), to = static_cast<double>(s.to);
  if (mode == "asymmetric") return position / s.scale;
  if (mode == "tf_half_pixel_for_nn") return (position + 0.5) / s.scale;
  if (mode == "tf_crop_and_resize")
    return (s.start + (s.end - s.start) * (s.to > 1 ? position / (to - 1) : 0.5)) * (from - 1);
  if (s.to == 1 && (mode == "align_corners" || mode == "pytorch_half_pixel")) return 0;
  // ONNX's conformance data up to opset 19 shrinks by the size before it is rounded.
  const double span = s.scale < 1 && opset < 20 ? from * s.scale : to;
  if (mode == "align_corners") return position * (from - 1) / (span - 1);
  const double centring = mode == "half_pixel_symmetric" ? (from - to / s.scale) / 2 : 0;
  return centring + (position + 0.5) / s.scale - 0.5;
}

int64_t clamped(double place, const Stretch& s) {
  return static_cast<int64_t>(std::clamp(place, 0.0, static_cast<double>(s.from - 1)));
}

TensorId gather(OpCall& op, TensorId x, const Stretch& s, const Shape& shape, const Shape& places) {
  return op.invoke("Gather", {x, op.constant(Array::of_integers(DType::kInt64, shape, places))},
                   {{"axis", int64_t{s.axis}}});
}

TensorId nearest(OpCall& op, TensorId x, const Stretch& s, const Reals& sources) {
  std::string mode = op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  if (op.opset < 11) mode = s.scale < 1 ? "ceil" : "floor";
  const double lean = mode == "round_prefer_floor" ? -0.5 : mode == "round_prefer_ceil" ? 0.5 : 0;
  const bool up = mode == "ceil" || mode == "round_prefer_floor";
  Shape places;
  bool repeats = s.to % s.from == 0;
  for (const double source : sources) {
    // Rounding to float32 restores the ties that a scale such as 0.6 has lost.
    const double place = static_cast<float>(source) + lean;
    places.push_back(clamped(up ? std::ceil(place) : std::floor(place), s));
    repeats = repeats && places.back() == (std::ssize(places) - 1) / (s.to / s.from);
  }
  if (!repeats) return gather(op, x, s, {s.to}, places);
  // A plain repetition keeps whatever split its input has.
  return op.repeat_each(x, s.axis, s.to / s.from);
}

double linear_weight(double distance) { return std::max(0.0, 1 - distance); }

// Keys' cubic convolution kernel.
double cubic_weight(double distance, double a) {
  if (distance <= 1) return (distance - 1) * ((a + 2) * distance * distance - distance - 1);
  return distance < 2 ? a * (distance - 1) * (distance - 2) * (distance - 2) : 0;
}

TensorId interpolate(OpCall& op, TensorId x, const Stretch& s, const Reals& sources, bool cubic) {
  const double squeeze = op.attributes.flag("antialias") ? std::min(s.scale, 1.0) : 1;
  const double a = op.attributes.real("cubic_coeff_a", -0.75);
  const bool inside_only = op.attributes.flag("exclude_outside");
  const auto radius = static_cast<int64_t>(std::ceil((cubic ? 2 : 1) / squeeze));
  if (radius > kLargestTable / s.to)
    fail("it would weigh over {} neighbours along axis {}", kLargestTable, s.axis);
  Shape places;
  Reals weights;
  for (const double source : sources) {
    for (int64_t tap = 1 - radius; tap <= radius; ++tap) {
      const double place = std::floor(source) + static_cast<double>(tap);
      const double distance = std::abs(place - source) * squeeze;
      places.push_back(clamped(place, s));
      const bool dropped = inside_only && static_cast<double>(places.back()) != place;
      weights.push_back(dropped ? 0 : cubic ? cubic_weight(distance, a) : linear_weight(distance));
    }
    const std::span own = std::span(weights).last(2 * radius);
    const double total = std::accumulate(own.begin(), own.end(), 0.0);
    for (double& weight : own) weight /= total != 0 ? total : 1;
  }
  const Shape table = {s.to, 2 * radius};
  const Labels dims = count_up(0, op.rank(x));
  Labels with_taps = dims;
  with_taps.insert(with_taps.begin() + s.axis + 1, std::ssize(dims));
  const TensorId neighbours = gather(op, x, s, table, places);
  return op.einsum({neighbours, op.constant(Array::of(op.dtype(x), table, weights))},
                   {with_taps, {s.axis, std::ssize(dims)}}, dims);
}

TensorId fill_outside(OpCall& op, TensorId x, const Stretch& s, const Reals& sources) {
  Shape outside, shape(op.rank(x) - s.axis, 1);
  for (const double source : sources)
    outside.push_back(source < 0 || source > static_cast<double>(s.from - 1) ? 1 : 0);
  if (std::ranges::max(outside) == 0) return x;
  shape[0] = s.to;
  const TensorId mask = op.constant(Array::of_integers(DType::kBool, shape, outside));
  return op.apply("Where", {mask, op.scalar(op.attributes.real("extrapolation_value", 0), x), x});
}

Tensors resize(OpCall& op) {
  if (op.opset < 11) {
    // There was one way to place the pixels then, and the scales came where the roi does now.
    op.attributes.set("coordinate_transformation_mode", "asymmetric");
    if (op.attributes.has("roi")) op.attributes.set("scales", op.attributes.array("roi"));
  }
  const std::string mode = op.choice("mode", {"nearest", "linear", "cubic"}),
                    coordinates = coordinate_mode(op);
  const DType dtype = op.dtype(op.inputs[0]);
  const bool rounds = mode != "nearest" && !is_float(dtype);
  TensorId x = rounds ? op.cast(op.inputs[0], DType::kFloat64) : op.inputs[0];
  for (const Stretch& s : stretches_of(op)) {
    if (s.to == s.from && s.scale == 1 && s.start == 0 && s.end == 1) continue;
    if (s.to == 0) {
      x = op.slice(x, s.axis, 0, 0);
      continue;
    }
    if (s.to > kLargestTable) fail("it can resize a dimension to at most {}, not {}", kLargestTable, s.to);
    Reals sources;
    for (int64_t i = 0; i < s.to; ++i)
      sources.push_back(source_of(coordinates, s, static_cast<double>(i), op.opset));
    x = mode == "nearest" ? nearest(op, x, s, sources) : interpolate(op, x, s, sources, mode == "cubic");
    if (crops(op)) x = fill_outside(op, x, s, sources);
  }
  return {rounds ? op.cast(op.apply("Round", {x}), dtype) : x};
}

Tensors upsample(OpCall& op) {
  op.opset = std::min<int64_t>(op.opset, 9);
  return resize(op);
}

}  // namespace

OpDefinitions resize_ops() {
  return {
      {"Resize",
       1,
       1,
       {"roi", "scales", "sizes"},
       {"antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
        "extrapolation_value", "keep_aspect_ratio_policy", "mode", "nearest_mode"},
       resize},
      {"Upsample", 1, 1, {"scales"}, {"mode"}, upsample},
  };
}

}  // namespace shardplan::frontend
