#include "onnx/operators/resize_axes.h"

#include <cmath>

#include "onnx/loop.h"
#include "onnx/operators/common.h"

namespace supple::importer {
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

std::vector<ResizedAxis> by_scales(const Tensor& x, const Axes& axes, const Tensor& given) {
  ir::Builder& builder = x.builder();
  std::vector<Tensor> scales;
  for (const Tensor& part : vector_parts(with_shape(given, {std::ssize(axes)}, "the scales"))) {
    const int64_t length = part.size().constant().value_or(std::ssize(axes));
    for (int64_t i = 0; i < length; ++i) scales.push_back(cast(row(part, i), DType::F32));
  }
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

std::vector<ResizedAxis> by_sizes(const Node& node, const Tensor& x, const Axes& axes) {
  ir::Builder& builder = x.builder();
  const Shape sizes = node.dims(3, std::ssize(axes));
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
  const std::string policy =
      node.option("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch" || resized.empty()) return resized;

  Tensor scale = resized.front().scale;
  for (const ResizedAxis& each : resized) {
    scale = policy == "not_larger" ? min(scale, each.scale) : max(scale, each.scale);
  }
  for (ResizedAxis& each : resized) {
    const Dim to = read_values(cast(scale * real(builder, each.from) + 0.5, DType::I64)).front();
    each = {each.axis, each.from, extent(builder, to, otherwise), scale};
  }
  return resized;
}

Tensor read_scales(const Node& node) {
  if (node.opset() >= 9) return node.input(node.opset() < 11 ? 1 : 2);
  const std::vector<double> scales = node.reals("scales");
  return ops::constant(node.builder(), DType::F32, {std::ssize(scales)},
                       {scales.begin(), scales.end()});
}

}  // namespace

std::vector<ResizedAxis> read_resized_axes(const Node& node, const Tensor& x, bool crops) {
  Axes axes = node.has("axes") ? node.integers("axes") : axis_range(0, x.rank());
  axes = AxisSet(node.builder(), {axes.begin(), axes.end()}, x.rank()).constant().value();
  const bool has_sizes = node.has_input(3) && node.input(3).size() != 0;
  if (has_sizes && node.has_input(2)) {
    node.builder().require(eq(node.input(2).size(), 0),
                           message("it cannot have both scales and sizes"));
  }
  std::vector<ResizedAxis> resized =
      has_sizes ? by_sizes(node, x, axes) : by_scales(x, axes, read_scales(node));

  const int64_t count = std::ssize(axes);
  if (crops) {
    const Tensor roi = cast(with_shape(node.input(1), {2 * count}, "the roi"), DType::F32);
    for (int64_t i = 0; i < count; ++i) {
      resized[i].start = row(roi, i);
      resized[i].end = row(roi, count + i);
    }
  }
  const auto is = [](const std::optional<Tensor>& bound, double value) {
    return !bound || ops::constant_values(bound->var()) == std::vector<ops::Scalar>{value};
  };
  std::erase_if(resized, [&](const ResizedAxis& each) {
    return each.exact_scale && each.exact_scale->numerator == each.exact_scale->denominator &&
           is(each.start, 0) && is(each.end, 1);
  });
  return resized;
}

}  // namespace supple::importer
