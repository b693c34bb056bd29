// ONNX Runtime's forerunners and variants of standard operators.

#include "nn/interpolate.h"
#include "onnx/operators/casts.h"
#include "onnx/operators/common.h"
#include "onnx/operators/products.h"

namespace supple::importer {
namespace {

/// The differences are summed as they are. Expanding the square would cancel for nearby points.
Results import_cdist(const Node& node) {
  const Tensor a = node.input(0, 2);
  const Tensor b = with_shape(node.input(1, 2), {node.input(1, 2).dim(0), a.dim(1)}, "input 1");
  const Tensor difference = unsqueeze(widened_float(a), {1}) - widened_float(b);
  const Tensor squared = squeeze(sum(difference * difference, {2}), {2});
  const bool takes_root = node.option("metric", {"sqeuclidean", "euclidean"}) == "euclidean";
  return cast(takes_root ? sqrt(squared) : squared, a.dtype());
}

Results import_conv_transpose_with_dynamic_pads(const Node& node) {
  Tensor y = first_result(
      "ConvTranspose", node.with_inputs({node.value(0), node.value(1), optional_input(node, 3)}));
  if (!node.has_input(2)) return y;
  const int64_t count = y.rank() - 2;
  const Shape pads = valid_shape(node, node.dims(2, 2 * count));
  if (node.option("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}) != "NOTSET")
    return y;
  const ir::Message otherwise = message("cannot take the pads ", pads, " from ", y.shape());
  for (int64_t axis = 0; axis < count; ++axis) {
    const Dim length = y.dim(2 + axis) - pads[axis] - pads[count + axis];
    y = slice(y, 2 + axis, pads[axis], extent(node.builder(), length, otherwise));
  }
  return y;
}

/// Where the `count` rows or columns of each box lie on an axis of `length`, in a tensor of
/// [box, row, column, channel]. `axis` is 0 for the rows and 1 for the columns.
Tensor box_positions(const Tensor& boxes, int64_t axis, const Dim& count, const Dim& length) {
  const Tensor last = number(boxes, length - 1);
  const Tensor start = unsqueeze(slice(boxes, 1, axis, 1), {2, 3});
  const Tensor end = unsqueeze(slice(boxes, 1, 2 + axis, 1), {2, 3});
  const Tensor index = cast(ops::iota(boxes.builder(), count, 1 + axis, 4), boxes.dtype());
  const Tensor steps = number(boxes, count - 1);
  // The last position is computed apart, so that rounding cannot move it out of the image.
  const Tensor position = where(equal(index, steps), end * last,
                                start * last + index * ((end - start) * last / max(steps, 1)));
  return where(steps > 0, position, 0.5 * (start + end) * last);
}

/// The corners of the boxes are (row, column), and run from 0 to 1 over the image.
Results import_crop_and_resize(const Node& node) {
  const Tensor given = node.input(0, 4);
  const Tensor x = channels_last(widened_float(given));
  const Dim count = node.input(2, 1).dim(0);
  const Tensor boxes = cast(with_shape(node.input(1), {count, 4}, "the boxes"), x.dtype());
  const Shape size = valid_shape(node, node.dims(3, 2));
  const bool is_nearest = node.option("mode", {"bilinear", "nearest"}) == "nearest";
  // A negative index does not count from the end here, so it is moved out of range.
  const Tensor listed = unsqueeze(cast(node.input(2), DType::I64), {1, 2, 3});
  std::vector<nn::Taps> axes = {{{where(listed < 0, listed - number(listed, x.dim(0)), listed)}}};
  Tensor is_inside = ops::from_dim(node.builder(), 1, DType::Bool);
  for (const int64_t axis : {0, 1}) {
    const Tensor wanted = box_positions(boxes, axis, size[axis], x.dim(1 + axis));
    const Tensor fits = (wanted >= 0) & (wanted <= number(wanted, x.dim(1 + axis) - 1));
    const Tensor position = where(fits, wanted, like(wanted, 0));
    axes.push_back(is_nearest ? nn::Taps{{nn::to_index(round_half_away(position))}}
                              : nn::linear_taps(position));
    is_inside = is_inside & fits;
  }
  axes.push_back({{int64_t{3}}});
  const Tensor y = nn::interpolate(x, axes, {count, size[0], size[1], x.dim(3)});
  const Tensor outside = like(y, node.real("extrapolation_value", 0));
  return channels_first(cast(where(is_inside, y, outside), given.dtype()));
}

Results import_expand_dims(const Node& node) {
  const Tensor x = node.input(0);
  const Shape is_new = AxisSet(node.builder(), {node.dim(1)}, x.rank() + 1).mask();
  const Shape padded = joined({{1}, x.shape(), {1}});
  Shape shape;
  Dim is_past = 0;
  for (size_t axis = 0; axis < is_new.size(); ++axis) {
    shape.push_back(select(is_new[axis], 1, select(is_past, padded[axis], padded[axis + 1])));
    is_past = either(is_past, is_new[axis]);
  }
  return reshape(x, shape);
}

Results import_matmul_integer16(const Node& node) {
  const Tensor a = node.input_of_rank_at_least(0, 1);
  const Tensor b = node.input_of_rank_at_least(1, 1);
  for (const DType type : {a.dtype(), b.dtype()}) {
    if (type != DType::I16 && type != DType::U16) throw Error(str("it does not take ", type));
  }
  const Tensor y = multiply(cast(a, DType::I32), cast(b, DType::I32));
  return is_unsigned(a.dtype()) && is_unsigned(b.dtype()) ? cast(y, DType::U32) : y;
}

/// The standard operator `name`, which has up to `count` inputs, on an image that is channels-last.
Tensor on_channels_last(const std::string& name, const Node& node, int count) {
  Values inputs = {channels_first(node.input_of_rank_at_least(0, 3)).var()};
  for (int i = 1; i < count; ++i) inputs.push_back(optional_input(node, i));
  return channels_last(first_result(name, node.with_inputs(inputs)));
}

Results import_nhwc_max_pool(const Node& node) { return on_channels_last("MaxPool", node, 1); }

Results import_qlinear_conv(const Node& node) {
  return node.flag("channels_last") ? on_channels_last("QLinearConv", node, 9)
                                    : first_result("QLinearConv", node);
}

Results import_unfold_tensor(const Node& node) {
  ir::Builder& builder = node.builder();
  const Tensor x = node.input(0);
  const int64_t axis = node.axis("dim", x.rank(), -1);
  const Dim size = bounded(node.integer("size"));
  const Dim step = bounded(node.integer("step", 1));
  builder.require(both(gt(size, 0), gt(step, 0)), message("size and step must be positive"));
  builder.require(le(size, x.dim(axis)),
                  message("a slice of ", size, " does not fit an axis of ", x.dim(axis)));
  const Tensor starts = ops::iota(builder, max(x.dim(axis) - size, 0) / step + 1, 0, 2);
  const Tensor slices = take(x, axis, starts * number(starts, step) + ops::iota(builder, size));
  return move_axis(slices, axis + 1, x.rank());
}

/// The values come in the order in which they first occur.
Results import_unique(const Node& node) {
  node.input(0, 1);
  const Values sorted = importers().at("Unique")(node).values;
  const auto result = [&](size_t index) { return Tensor(node.builder(), sorted[index]); };
  const Tensor order = sort_rows(unsqueeze(result(1), {1}));
  const Tensor places = sort_rows(unsqueeze(order, {1}));
  return {take(result(0), 0, order), take(places, 0, result(2)), take(result(3), 0, order)};
}

}  // namespace

Table contrib_operators() {
  return {
      {"com.microsoft.CDist", import_cdist},
      {"com.microsoft.ConvTransposeWithDynamicPads", import_conv_transpose_with_dynamic_pads},
      {"com.microsoft.CropAndResize", import_crop_and_resize},
      {"com.microsoft.ExpandDims", import_expand_dims},
      {"com.microsoft.GatherND", same_as("GatherND", 2)},
      {"com.microsoft.GridSample", same_as("GridSample", 2)},
      {"com.microsoft.MatMulInteger16", import_matmul_integer16},
      {"com.microsoft.NhwcMaxPool", import_nhwc_max_pool},
      {"com.microsoft.Pad", same_as("Pad", 3)},
      {"com.microsoft.QLinearConv", import_qlinear_conv},
      {"com.microsoft.Range", same_as("Range", 3)},
      {"com.microsoft.TransposeMatMul", same_as("com.microsoft.FusedMatMul", 2)},
      {"com.microsoft.Trilu", same_as("Trilu", 2)},
      {"com.microsoft.UnfoldTensor", import_unfold_tensor},
      {"com.microsoft.Unique", import_unique},
  };
}

}  // namespace supple::importer
