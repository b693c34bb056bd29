// Operators that slide a window over channels-last images.
//
// `conv_packed` takes its weights as one packed matrix for each group, [groups, panels, k, width],
// where k runs over the taps and then the group's input channels. Two further operands let a
// schedule use Winograd's algorithm instead: the same weights in its form, and the size of each
// input channel's largest weight.

#include "ops/windows.h"

#include <algorithm>

#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;

Attributes attributes_of(const Window& window) {
  return {{"strides", to_shape(window.strides)},
          {"dilations", to_shape(window.dilations)},
          {"before", window.before},
          {"output", window.output}};
}

ir::TensorType windowed(const ir::TensorType& x, const Attributes& attributes, size_t tap_axes,
                        const Dim& channels) {
  const Window window = window_of(attributes);
  const size_t axes = window.output.size();
  expect(x.dtype != DType::Bool, message("it does not take bool"));
  expect(axes > 0 && x.shape.size() == axes + 2 && tap_axes == axes &&
             window.before.size() == axes && window.strides.size() == axes &&
             window.dilations.size() == axes,
         message("the window does not have the spatial axes of ", x.shape));
  const auto is_positive = [](int64_t step) { return step > 0; };
  expect(std::ranges::all_of(window.strides, is_positive) &&
             std::ranges::all_of(window.dilations, is_positive),
         message("strides and dilations must be positive"));
  return {x.dtype, joined(joined({x.shape[0]}, window.output), {channels})};
}

/// `term` combined over the taps that fall inside the image. It receives the taps and the input
/// position without its channel.
Expr over_window(BinaryOp by, const Use& use, const Shape& taps, const Shape& index,
                 const std::function<Expr(const Shape&, const Shape&)>& term) {
  const Window window = window_of(use.attributes);
  Shape tap(taps.size());
  Shape position = leading(index);
  const std::function<Expr(size_t)> from = [&](size_t axis) {
    if (axis == taps.size()) return term(tap, position);
    return kernel::reduce(by, taps[axis], [&](const Dim& t) {
      tap[axis] = t;
      position[axis + 1] = tap_position(window, axis, index[axis + 1], t);
      const Expr inside = kernel::condition(is_inside(position[axis + 1], use.shape(0)[axis + 1]));
      const Expr value = from(axis + 1);
      return select(inside, value, identity(by, value.type()));
    });
  };
  return from(0);
}

/// The shape of the weights of either form of convolution, as they are before packing.
Shape plain_weights(bool is_packed, const Shape& weights, const Attributes& attributes) {
  return is_packed ? attributes.dims("weights") : weights;
}

Definition define_conv(bool is_packed) {
  Definition op{{is_packed ? "conv_packed" : "conv"}, Fusion::Contraction};
  op.is_lowered = is_packed;
  op.shape_function = [is_packed](Types operands, const Attributes& attributes) {
    if (!is_packed || operands.size() != 4) expect_operands(operands, 2);
    if (!is_packed) expect_same_dtype(operands);
    return convolved(operands[0], plain_weights(is_packed, operands[1].shape, attributes),
                     attributes);
  };
  op.element = [is_packed](const Use& use, const Shape& index) {
    const Shape weights = plain_weights(is_packed, use.shape(1), use.attributes);
    const int64_t groups = use.attributes.integer("groups");
    const Dim& inputs = weights.end()[-2];
    const Dim outputs = weights.back() / groups;
    const Dim group = groups == 1 ? Dim(0) : index.back() / outputs;
    const auto weight = [&](const Shape& tap, const Dim& channel) {
      if (!is_packed) return use.read(1, joined(tap, {channel, index.back()}));
      const Dim column = index.back() - group * outputs;
      const Dim& width = use.shape(1).back();
      const Dim k = flatten(joined(tap, {channel}), leading(weights));
      return use.read(1, {group, column / width, k, column % width});
    };
    return over_window(BinaryOp::Add, use, leading(weights, 2), index,
                       [&](const Shape& tap, const Shape& position) {
                         return kernel::reduce(BinaryOp::Add, inputs, [&](const Dim& channel) {
                           return use.read(0, joined(position, {group * inputs + channel})) *
                                  weight(tap, channel);
                         });
                       });
  };
  return op;
}

Definition define_pool() {
  Definition op{{"pool"}, Fusion::Window};
  op.shape_function = [](Types operands, const Attributes& attributes) {
    expect_operands(operands, 1);
    combiner(attributes, operands[0].dtype);
    expect(!operands[0].shape.empty(), message("a scalar has no spatial axes"));
    return InferredShape{windowed(operands[0], attributes, attributes.dims("taps").size(),
                                  operands[0].shape.back())};
  };
  op.element = [](const Use& use, const Shape& index) {
    return over_window(combiner_named(use.attributes.text("by")), use, use.attributes.dims("taps"),
                       index, [&](const Shape&, const Shape& position) {
                         return use.read(0, joined(position, {index.back()}));
                       });
  };
  op.cost = 16;
  return op;
}

}  // namespace

void define_windows(Definitions& all) {
  all.insert(all.end(), {define_conv(false), define_conv(true), define_pool()});
}

Window window_of(const Attributes& attributes) {
  return {attributes.integers("strides"), attributes.integers("dilations"),
          attributes.dims("before"), attributes.dims("output")};
}

InferredShape convolved(const ir::TensorType& x, const Shape& weights,
                        const Attributes& attributes) {
  const int64_t groups = attributes.integer("groups");
  expect(weights.size() > 2 && groups > 0, message(weights, " is not the shape of weights"));
  InferredShape inferred{windowed(x, attributes, weights.size() - 2, weights.back())};
  if (attributes.contains("widens")) inferred.result.dtype = compute_type(x.dtype);
  const Dim& given = x.shape.back();
  const Dim wanted = weights.end()[-2] * groups;
  inferred.checks = {
      {eq(given, wanted),
       message("the input has ", given, " channels, but the weights take ", wanted)},
      {eq(weights.back() % groups, 0),
       message(weights.back(), " output channels do not make ", Dim(groups), " groups")}};
  return inferred;
}

Tensor conv(const Tensor& x, const Tensor& weights, const Window& window, int64_t groups) {
  Attributes attributes = attributes_of(window);
  attributes.emplace("groups", Shape{groups});
  return make("conv", {x, weights}, std::move(attributes));
}

Tensor pool(BinaryOp op, const Tensor& x, const Shape& taps, const Window& window) {
  Attributes attributes = attributes_of(window);
  attributes.insert({{"by", operator_name(op)}, {"taps", taps}});
  return make("pool", {x}, std::move(attributes));
}

}  // namespace supple::ops
