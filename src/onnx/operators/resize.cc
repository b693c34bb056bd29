// Resize and Upsample. Each axis has its own map from output positions to input positions, and the
// result is gathered through those maps.

#include <algorithm>

#include "onnx/operators/common.h"
#include "onnx/operators/interpolate.h"
#include "onnx/operators/resize_axes.h"

namespace supple::importer {
namespace {

struct Modes {
  std::string filter;       ///< nearest, linear or cubic.
  std::string coordinates;  ///< The coordinate_transformation_mode.
  std::string rounding;     ///< The nearest_mode; "simple" before there was one.
  double cubic_a = 0;
  bool excludes_outside = false;
  bool antialias = false;
  double extrapolation = 0;  ///< What a crop finds outside the input.
};

Modes read_modes(const Node& node) {
  Modes modes;
  modes.filter = node.option("mode", {"nearest", "linear", "cubic", "bilinear"});
  if (modes.filter == "bilinear") modes.filter = "linear";
  if (node.opset() < 11) return {modes.filter, "asymmetric", "simple"};
  modes.coordinates =
      node.option("coordinate_transformation_mode",
                  {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                   "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
  modes.rounding =
      node.option("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  modes.cubic_a = node.real("cubic_coeff_a", -0.75);
  modes.excludes_outside = node.flag("exclude_outside");
  modes.antialias = node.flag("antialias");
  modes.extrapolation = node.real("extrapolation_value", 0);
  return modes;
}

/// The input position of each output position, along `each.axis` of a tensor of `rank`.
Tensor input_position(const Modes& modes, const ResizedAxis& each, int64_t rank) {
  const std::string& mode = modes.coordinates;
  const Tensor x = cast(ops::iota(each.scale.builder(), each.to, each.axis, rank), DType::F32);
  if (mode == "asymmetric") return x / each.scale;
  if (mode == "tf_half_pixel_for_nn") return (x + 0.5) / each.scale;
  const Tensor last = number(x, each.from - 1);
  const Tensor gaps = number(x, max(each.to - 1, 1));
  const Tensor is_single = ops::from_dim(x.builder(), eq(each.to, 1), DType::Bool);
  if (mode == "align_corners") return x * last / gaps;
  if (each.start && each.end) {
    return where(is_single, 0.5 * (*each.start + *each.end) * last,
                 *each.start * last + x * (*each.end - *each.start) * last / gaps);
  }
  Tensor position = (x + 0.5) / each.scale - 0.5;
  if (mode == "pytorch_half_pixel") return where(is_single, like(x, 0), position);
  if (mode == "half_pixel") return position;
  const Tensor length = number(x, each.from);
  return position + length / 2 * (1 - number(x, each.to) / (each.scale * length));
}

/// floor((factor * x + offset) / divisor).
struct Affine {
  Dim factor, offset, divisor;
};

/// The nearest input position in integer arithmetic, which has no doubt about ties.
std::optional<Affine> exact_nearest(const Modes& modes, const ResizedAxis& each) {
  const std::string& mode = modes.coordinates;
  if (!each.exact_scale || mode == "tf_crop_and_resize") return std::nullopt;
  const auto& [p, q] = *each.exact_scale;
  if (mode == "half_pixel_symmetric" && each.from * p != each.to * q) return std::nullopt;

  Affine map = {2 * q, q - p, 2 * p};
  if (mode == "asymmetric") map = {q, 0, p};
  if (mode == "tf_half_pixel_for_nn") map = {2 * q, q, 2 * p};
  if (mode == "align_corners") map = {each.from - 1, 0, each.to - 1};
  if (mode == "pytorch_half_pixel") map.offset = select(eq(each.to, 1), 0, map.offset);
  map.divisor = max(map.divisor, 1);

  if (modes.rounding == "floor") return map;
  if (modes.rounding == "ceil" || modes.rounding == "simple") {
    const Dim rounds_up = modes.rounding == "ceil" ? 1 : lt(p, q);
    return Affine{map.factor, map.offset + rounds_up * (map.divisor - 1), map.divisor};
  }
  const int64_t tie = modes.rounding == "round_prefer_floor" ? 1 : 0;
  return Affine{2 * map.factor, 2 * map.offset + map.divisor - tie, 2 * map.divisor};
}

/// Whether `map` is x / `times`, which repeats each element.
bool is_repetition(const Affine& map, const Dim& times) {
  return map.factor * times == map.divisor && prove(ge(map.offset, 0)) &&
         prove(lt(map.offset, map.factor));
}

Tensor nearest_index(const Modes& modes, const ResizedAxis& each, int64_t rank) {
  if (const std::optional<Affine> map = exact_nearest(modes, each)) {
    const Tensor x = ops::iota(each.scale.builder(), each.to, each.axis, rank);
    const auto& [times, denominator] = each.exact_scale.value();
    if (denominator == 1 && is_repetition(*map, times)) return x / number(x, times);
    const Tensor scaled = x * number(x, map->factor) + number(x, map->offset);
    return clamp_index(scaled / number(x, map->divisor), each.from);
  }
  const Tensor position = input_position(modes, each, rank);
  const auto rounded = [&] {
    if (modes.rounding == "floor") return floor(position);
    if (modes.rounding == "ceil") return ceil(position);
    if (modes.rounding == "simple") return where(each.scale < 1, ceil(position), floor(position));
    return modes.rounding == "round_prefer_floor" ? ceil(position - 0.5) : floor(position + 0.5);
  };
  return clamp_index(to_index(rounded()), each.from);
}

/// The taps of a resized axis, with weights of `type`.
Taps taps_for(const Modes& modes, const ResizedAxis& each, int64_t rank, DType type) {
  if (modes.filter == "nearest") return {{nearest_index(modes, each, rank)}};
  const Tensor position = cast(input_position(modes, each, rank), type);
  const bool is_cubic = modes.filter == "cubic";
  Taps taps = is_cubic ? cubic_taps(position, modes.cubic_a) : linear_taps(position);
  Tensor total = like(position, 0);
  for (Tap& tap : taps) {
    const Tensor index = std::get<Tensor>(tap.index);
    const Tensor inside = clamp_index(index, each.from);
    tap.index = inside;
    if (!is_cubic || !modes.excludes_outside) continue;
    tap.weight = where(equal(index, inside), tap.weight.value(), like(position, 0));
    total = total + *tap.weight;
  }
  if (is_cubic && modes.excludes_outside) {
    for (Tap& tap : taps) tap.weight = tap.weight.value() / total;
  }
  return taps;
}

/// Resizes `axes` at once.
Tensor resample(const Modes& modes, const Tensor& x, std::span<const ResizedAxis> axes) {
  Shape shape = x.shape();
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < x.rank(); ++axis) taps.push_back({{axis}});
  for (const ResizedAxis& each : axes) {
    shape[each.axis] = each.to;
    taps[each.axis] = taps_for(modes, each, x.rank(), x.dtype());
  }
  return interpolate(x, taps, shape);
}

/// Resizes one axis with a filter that is as much wider as the axis shrinks. The number of taps
/// then depends on the scale, so they are an axis of their own, after the resized one.
Tensor resample_antialiased(const Modes& modes, const Tensor& x, const ResizedAxis& each) {
  ir::Builder& builder = x.builder();
  const bool is_cubic = modes.filter == "cubic";
  const Tensor stretch = cast(min(each.scale, 1), x.dtype());
  const Dim radius = read_values(cast(ceil((is_cubic ? 2 : 1) / stretch), DType::I64)).front();
  const Dim half = clamp(radius, 1, 2 * each.from + 2);
  const Tensor position =
      unsqueeze(cast(input_position(modes, each, 1 + each.axis), x.dtype()), {each.axis + 1});
  const Tensor tap = ops::iota(builder, 2 * half, each.axis + 1, each.axis + 2);
  const Tensor index = to_index(floor(position)) + tap - number(tap, half - 1);
  const Tensor inside = clamp_index(index, each.from);
  const Tensor distance = abs(cast(index, x.dtype()) - position) * stretch;
  Tensor weight = is_cubic ? cubic_weight(distance, modes.cubic_a) : max(1 - distance, 0);
  if (modes.excludes_outside) weight = where(equal(index, inside), weight, like(weight, 0));
  weight = weight / sum(weight, {each.axis + 1});

  const Shape grid = {each.to, 2 * half};
  const Tensor neighbours = take(x, each.axis, reshape(inside, grid));
  const Shape trailing(x.rank() - each.axis - 1, 1);
  const Tensor total = sum(neighbours * reshape(weight, joined({grid, trailing})), {each.axis + 1});
  return squeeze(total, {each.axis + 1});
}

Tensor filter(const Modes& modes, const Tensor& given, std::span<const ResizedAxis> axes) {
  if (modes.filter == "nearest") return resample(modes, given, axes);
  Tensor x = is_float(given.dtype()) ? widened(given) : cast(given, DType::F32);
  // The taps of axes that are resized at once multiply, so a pass has at most four.
  const size_t at_once = modes.filter == "linear" && !modes.antialias ? 2 : 1;
  while (!axes.empty()) {
    const size_t count = std::min(at_once, axes.size());
    x = modes.antialias ? resample_antialiased(modes, x, axes.back())
                        : resample(modes, x, axes.last(count));
    axes = axes.first(axes.size() - count);
  }
  return cast(is_float(given.dtype()) ? x : round(x), given.dtype());
}

Results import_resize(const Node& node) {
  const Tensor x = node.input(0);
  const Modes modes = read_modes(node);
  const bool crops = modes.coordinates == "tf_crop_and_resize";
  const std::vector<ResizedAxis> axes = read_resized_axes(node, x, crops);
  if (axes.empty()) return x;
  Tensor y = filter(modes, x, axes);
  if (!crops) return y;
  for (const ResizedAxis& each : axes) {
    const Tensor position = input_position(modes, each, x.rank());
    const Tensor is_outside = (position < 0) | (position > number(position, each.from - 1));
    y = where(is_outside, like(y, modes.extrapolation), y);
  }
  return y;
}

}  // namespace

Table resize_operators() {
  return {
      {"Resize", import_resize},
      {"Upsample", import_resize},
  };
}

}  // namespace supple::importer
