#include "nn/resize.h"

#include <algorithm>
#include <cmath>

#include "nn/interpolate.h"

namespace supple::nn {
namespace {

/// A constant scale that is a small multiple of 1/256. Its products with lengths are exact in
/// floating point, so they can stay symbolic.
std::optional<Ratio> dyadic_ratio(const Tensor& scale) {
  constexpr int64_t kLimit = 256;
  const auto values = ops::constant_values(scale.var());
  if (!values) return std::nullopt;
  for (int64_t denominator = 1; denominator <= kLimit; denominator *= 2) {
    const double numerator = std::get<double>(values->front()) * static_cast<double>(denominator);
    if (numerator >= 1 && numerator <= kLimit && numerator == std::floor(numerator)) {
      return Ratio{static_cast<int64_t>(numerator), denominator};
    }
  }
  return std::nullopt;
}

Tensor real(ir::Builder& builder, const Dim& value) {
  return ops::from_dim(builder, value, DType::F32);
}

/// The input position of each output position, along `each.axis` of a tensor of `rank`.
Tensor input_position(const ResizeOptions& options, const ResizedAxis& each, int64_t rank) {
  const Coordinates mode = options.coordinates;
  const Tensor x = cast(ops::iota(each.scale.builder(), each.to, each.axis, rank), DType::F32);
  if (mode == Coordinates::Asymmetric) return x / each.scale;
  if (mode == Coordinates::HalfPixelUnshifted) return (x + 0.5) / each.scale;
  const Tensor last = number(x, each.from - 1);
  const Tensor gaps = number(x, max(each.to - 1, 1));
  const Tensor is_single = ops::from_dim(x.builder(), eq(each.to, 1), DType::Bool);
  if (mode == Coordinates::AlignCorners) return x * last / gaps;
  if (each.start && each.end) {
    return where(is_single, 0.5 * (*each.start + *each.end) * last,
                 *each.start * last + x * (*each.end - *each.start) * last / gaps);
  }
  Tensor position = (x + 0.5) / each.scale - 0.5;
  if (mode == Coordinates::HalfPixelOrFirst) return where(is_single, like(x, 0), position);
  if (mode == Coordinates::HalfPixel) return position;
  const Tensor length = number(x, each.from);
  return position + length / 2 * (1 - number(x, each.to) / (each.scale * length));
}

/// floor((factor * x + offset) / divisor).
struct Affine {
  Dim factor, offset, divisor;
};

/// The nearest input position in integer arithmetic, which has no doubt about ties.
std::optional<Affine> exact_nearest(const ResizeOptions& options, const ResizedAxis& each) {
  const Coordinates mode = options.coordinates;
  if (!each.exact_scale || mode == Coordinates::Crop) return std::nullopt;
  const auto& [p, q] = *each.exact_scale;
  if (mode == Coordinates::HalfPixelSymmetric && each.from * p != each.to * q) {
    return std::nullopt;
  }

  Affine map = {2 * q, q - p, 2 * p};
  if (mode == Coordinates::Asymmetric) map = {q, 0, p};
  if (mode == Coordinates::HalfPixelUnshifted) map = {2 * q, q, 2 * p};
  if (mode == Coordinates::AlignCorners) map = {each.from - 1, 0, each.to - 1};
  if (mode == Coordinates::HalfPixelOrFirst) map.offset = select(eq(each.to, 1), 0, map.offset);
  map.divisor = max(map.divisor, 1);

  if (options.rounding == Rounding::Floor) return map;
  if (options.rounding == Rounding::Ceil || options.rounding == Rounding::CeilIfShrinking) {
    const Dim rounds_up = options.rounding == Rounding::Ceil ? 1 : lt(p, q);
    return Affine{map.factor, map.offset + rounds_up * (map.divisor - 1), map.divisor};
  }
  const int64_t tie = options.rounding == Rounding::HalfDown ? 1 : 0;
  return Affine{2 * map.factor, 2 * map.offset + map.divisor - tie, 2 * map.divisor};
}

/// How many times the nearest input repeats each element, if that is all it does.
std::optional<int64_t> repetitions(const ResizeOptions& options, const ResizedAxis& each) {
  const std::optional<Affine> map = exact_nearest(options, each);
  if (!map) return std::nullopt;
  const auto& [times, denominator] = each.exact_scale.value();
  const bool repeats = denominator == 1 && times.constant() > 0 &&
                       map->factor * times == map->divisor && prove(ge(map->offset, 0)) &&
                       prove(lt(map->offset, map->factor));
  return repeats ? times.constant() : std::nullopt;
}

Tensor nearest_index(const ResizeOptions& options, const ResizedAxis& each, int64_t rank) {
  if (const std::optional<Affine> map = exact_nearest(options, each)) {
    const Tensor x = ops::iota(each.scale.builder(), each.to, each.axis, rank);

    const Tensor scaled = x * number(x, map->factor) + number(x, map->offset);
    return clamp_index(scaled / number(x, map->divisor), each.from);
  }
  const Tensor position = input_position(options, each, rank);
  const auto whole = [&] {
    if (options.rounding == Rounding::Floor) return floor(position);
    if (options.rounding == Rounding::Ceil) return ceil(position);
    if (options.rounding == Rounding::CeilIfShrinking) {
      return where(each.scale < 1, ceil(position), floor(position));
    }
    return options.rounding == Rounding::HalfDown ? ceil(position - 0.5) : floor(position + 0.5);
  };
  return clamp_index(to_index(whole()), each.from);
}

/// The taps of a resized axis, with weights of `type`.
Taps taps_for(const ResizeOptions& options, const ResizedAxis& each, int64_t rank, DType type) {
  if (options.filter == Filter::Nearest) return {{nearest_index(options, each, rank)}};
  const Tensor position = cast(input_position(options, each, rank), type);
  const bool is_cubic = options.filter == Filter::Cubic;
  Taps taps = is_cubic ? cubic_taps(position, options.cubic_a) : linear_taps(position);
  Tensor total = like(position, 0);
  for (Tap& tap : taps) {
    const Tensor index = std::get<Tensor>(tap.index);
    const Tensor inside = clamp_index(index, each.from);
    tap.index = inside;
    if (!is_cubic || !options.excludes_outside) continue;
    tap.weight = where(equal(index, inside), tap.weight.value(), like(position, 0));
    total = total + *tap.weight;
  }
  if (is_cubic && options.excludes_outside) {
    for (Tap& tap : taps) tap.weight = tap.weight.value() / total;
  }
  return taps;
}

/// Resizes `axes` at once.
Tensor resample(const ResizeOptions& options, const Tensor& x, std::span<const ResizedAxis> axes) {
  Shape shape = x.shape();
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < x.rank(); ++axis) taps.push_back({{axis}});
  for (const ResizedAxis& each : axes) {
    shape[each.axis] = each.to;
    taps[each.axis] = taps_for(options, each, x.rank(), x.dtype());
  }
  return interpolate(x, taps, shape);
}

/// Resizes one axis with a filter that is as much wider as the axis shrinks. The number of taps
/// then depends on the scale, so they are an axis of their own.
Tensor resample_antialiased(const ResizeOptions& options, const Tensor& x,
                            const ResizedAxis& each) {
  ir::Builder& builder = x.builder();
  const bool is_cubic = options.filter == Filter::Cubic;
  const Tensor stretch = cast(min(each.scale, 1), x.dtype());
  const Dim radius = read_values(cast(ceil((is_cubic ? 2 : 1) / stretch), DType::I64)).front();
  const Dim half = clamp(radius, 1, 2 * each.from + 2);
  const Tensor position =
      unsqueeze(cast(input_position(options, each, 1 + each.axis), x.dtype()), {each.axis + 1});
  const Tensor tap = ops::iota(builder, 2 * half, each.axis + 1, each.axis + 2);
  const Tensor index = to_index(floor(position)) + tap - number(tap, half - 1);
  const Tensor inside = clamp_index(index, each.from);
  const Tensor distance = abs(cast(index, x.dtype()) - position) * stretch;
  Tensor weight = is_cubic ? cubic_weight(distance, options.cubic_a) : max(1 - distance, 0);
  if (options.excludes_outside) weight = where(equal(index, inside), weight, like(weight, 0));
  weight = weight / sum(weight, {each.axis + 1});

  // With the taps first, the outputs can fill a vector.
  const auto by_tap = [&](const Tensor& table) {
    return transpose(reshape(table, {each.to, 2 * half}), {1, 0});
  };
  const Tensor neighbours = take(x, each.axis, by_tap(inside));
  const Shape trailing(x.rank() - each.axis - 1, 1);
  return squeeze(sum(neighbours * reshape(by_tap(weight), joined({{2 * half, each.to}, trailing})),
                     {each.axis}),
                 {each.axis});
}

Tensor filter(const ResizeOptions& options, const Tensor& given,
              std::span<const ResizedAxis> axes) {
  if (options.filter == Filter::Nearest) {
    const auto repeats = [&](const ResizedAxis& each) {
      return repetitions(options, each).has_value();
    };
    if (!std::ranges::all_of(axes, repeats)) return resample(options, given, axes);
    Tensor x = given;
    for (const ResizedAxis& each : axes)
      x = repeat(x, each.axis, repetitions(options, each).value(), each.to);
    return x;
  }
  Tensor x = is_float(given.dtype()) ? widened(given) : cast(given, DType::F32);
  // The taps of axes that are resized at once multiply, so a pass has at most four.
  const size_t at_once = options.filter == Filter::Linear ? 2 : 1;
  // What shrinks does so along whole rows first, which leaves fewer for the last axis to gather.
  for (; options.antialias && !axes.empty(); axes = axes.subspan(1))
    x = resample_antialiased(options, x, axes.front());
  while (!axes.empty()) {
    // Where rows become several each, they are resized first, while they are few.
    const bool multiplies_rows =
        axes.size() > 1 && prove(ge(axes.end()[-2].to, 2 * axes.end()[-2].from));
    const size_t count = multiplies_rows ? 1 : std::min(at_once, axes.size());
    x = resample(options, x, axes.last(count));
    axes = axes.first(axes.size() - count);
  }
  return cast(is_float(given.dtype()) ? x : round(x), given.dtype());
}

}  // namespace

std::vector<ResizedAxis> axes_by_scales(const Tensor& x, const Axes& axes,
                                        const std::vector<Tensor>& scales) {
  ir::Builder& builder = x.builder();
  const ir::Message otherwise = message("the scales must be positive, and not enormous");
  std::vector<ResizedAxis> resized;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Dim from = x.dim(axes[i]);
    const Tensor& scale = scales[i];
    const std::optional<Ratio> ratio = dyadic_ratio(scale);
    const Dim to = ratio
                       ? from * ratio->numerator / ratio->denominator
                       : read_values(where(scale > 0, cast(scale * real(builder, from), DType::I64),
                                           ops::from_dim(builder, -1)))
                             .front();
    resized.push_back({axes[i], from, extent(builder, to, otherwise), scale, ratio});
  }
  return resized;
}

std::vector<ResizedAxis> axes_by_sizes(const Tensor& x, const Axes& axes, const Shape& sizes,
                                       AspectRatio policy) {
  ir::Builder& builder = x.builder();
  const ir::Message otherwise = message("cannot resize ", x.shape(), " to ", sizes);
  std::vector<ResizedAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim from = x.dim(axes[i]);
    const Dim to = extent(builder, sizes[i], otherwise);
    const std::optional<Dim> factor = exact_quotient(to, from);
    const Ratio ratio = factor && factor->constant() ? Ratio{*factor, 1} : Ratio{to, from};
    const Tensor scale = real(builder, ratio.numerator) / real(builder, ratio.denominator);
    resized.push_back({axes[i], from, to, scale, ratio});
  }
  if (policy == AspectRatio::Stretch || resized.empty()) return resized;

  Tensor scale = resized.front().scale;
  for (const ResizedAxis& each : resized) {
    scale = policy == AspectRatio::NotLarger ? min(scale, each.scale) : max(scale, each.scale);
  }
  for (ResizedAxis& each : resized) {
    const Dim to = read_values(cast(scale * real(builder, each.from) + 0.5, DType::I64)).front();
    each = {each.axis, each.from, extent(builder, to, otherwise), scale};
  }
  return resized;
}

Tensor resize(const Tensor& x, std::vector<ResizedAxis> axes, const ResizeOptions& options) {
  const auto is = [](const std::optional<Tensor>& bound, double value) {
    return !bound || ops::constant_values(bound->var()) == std::vector<ops::Scalar>{value};
  };
  std::erase_if(axes, [&](const ResizedAxis& each) {
    return each.exact_scale && each.exact_scale->numerator == each.exact_scale->denominator &&
           is(each.start, 0) && is(each.end, 1);
  });
  if (axes.empty()) return x;
  Tensor y = filter(options, x, axes);
  if (options.coordinates != Coordinates::Crop) return y;
  for (const ResizedAxis& each : axes) {
    const Tensor position = input_position(options, each, x.rank());
    const Tensor is_outside = (position < 0) | (position > number(position, each.from - 1));
    y = where(is_outside, like(y, options.extrapolation), y);
  }
  return y;
}

}  // namespace supple::nn
