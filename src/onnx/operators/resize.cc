// Resize and Upsample.

#include "nn/resize.h"

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

using nn::AspectRatio, nn::Coordinates, nn::Filter, nn::Rounding;

nn::ResizeOptions read_options(const Node& node) {
  const auto filter = node.option_as<Filter>("mode", {{"nearest", Filter::Nearest},
                                                      {"linear", Filter::Linear},
                                                      {"cubic", Filter::Cubic},
                                                      {"bilinear", Filter::Linear}});
  if (node.opset() < 11) return {filter, Coordinates::Asymmetric, Rounding::CeilIfShrinking};
  const auto coordinates = node.option_as<Coordinates>(
      "coordinate_transformation_mode", {{"half_pixel", Coordinates::HalfPixel},
                                         {"half_pixel_symmetric", Coordinates::HalfPixelSymmetric},
                                         {"pytorch_half_pixel", Coordinates::HalfPixelOrFirst},
                                         {"align_corners", Coordinates::AlignCorners},
                                         {"asymmetric", Coordinates::Asymmetric},
                                         {"tf_half_pixel_for_nn", Coordinates::HalfPixelUnshifted},
                                         {"tf_crop_and_resize", Coordinates::Crop}});
  const auto rounding =
      node.option_as<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::HalfDown},
                                                {"round_prefer_ceil", Rounding::HalfUp},
                                                {"floor", Rounding::Floor},
                                                {"ceil", Rounding::Ceil}});
  return {.filter = filter,
          .coordinates = coordinates,
          .rounding = rounding,
          .cubic_a = node.real("cubic_coeff_a", -0.75),
          .excludes_outside = node.flag("exclude_outside"),
          .antialias = node.flag("antialias"),
          .extrapolation = node.real("extrapolation_value", 0)};
}

Tensor read_scales(const Node& node) {
  if (node.opset() >= 9) return node.input(node.opset() < 11 ? 1 : 2);
  const std::vector<double>& scales = node.reals("scales");
  return ops::constant(node.builder(), DType::F32, {std::ssize(scales)},
                       {scales.begin(), scales.end()});
}

std::vector<nn::ResizedAxis> by_scales(const Node& node, const Tensor& x, const Axes& axes) {
  const Tensor given = read_scales(node);
  std::vector<Tensor> scales;
  for (const Tensor& part : vector_parts(with_shape(given, {std::ssize(axes)}, "the scales"))) {
    const int64_t length = part.size().constant().value_or(std::ssize(axes));
    for (int64_t i = 0; i < length; ++i) scales.push_back(cast(row(part, i), DType::F32));
  }
  return nn::axes_by_scales(x, axes, scales);
}

std::vector<nn::ResizedAxis> by_sizes(const Node& node, const Tensor& x, const Axes& axes) {
  const Shape sizes = node.dims(3, std::ssize(axes));
  const auto policy = node.option_as<AspectRatio>("keep_aspect_ratio_policy",
                                                  {{"stretch", AspectRatio::Stretch},
                                                   {"not_larger", AspectRatio::NotLarger},
                                                   {"not_smaller", AspectRatio::NotSmaller}});
  return nn::axes_by_sizes(x, axes, sizes, policy);
}

Results import_resize(const Node& node) {
  const Tensor x = node.input(0);
  const nn::ResizeOptions options = read_options(node);
  Axes axes = node.has("axes") ? node.integers("axes") : axis_range(0, x.rank());
  axes = AxisSet(node.builder(), {axes.begin(), axes.end()}, x.rank()).constant().value();
  const bool has_sizes = node.has_input(3) && node.input(3).size() != 0;
  if (has_sizes && node.has_input(2)) {
    node.builder().require(eq(node.input(2).size(), 0),
                           message("it cannot have both scales and sizes"));
  }
  std::vector<nn::ResizedAxis> resized =
      has_sizes ? by_sizes(node, x, axes) : by_scales(node, x, axes);

  const int64_t count = std::ssize(axes);
  if (options.coordinates == Coordinates::Crop) {
    const Tensor roi = cast(with_shape(node.input(1), {2 * count}, "the roi"), DType::F32);
    for (int64_t i = 0; i < count; ++i) {
      resized[i].start = row(roi, i);
      resized[i].end = row(roi, count + i);
    }
  }
  return nn::resize(x, std::move(resized), options);
}

}  // namespace

Table resize_operators() {
  return {
      {"Resize", import_resize},
      {"Upsample", import_resize},
  };
}

}  // namespace supple::importer
