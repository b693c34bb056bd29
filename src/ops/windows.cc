// Operators that slide a window over channels-last images.
//
// `conv_packed` takes its weights as one packed matrix for each group, whose depth runs over the
// taps and then the group's input channels.

#include "ops/windows.h"

#include <algorithm>

#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;

ir::TensorType windowed(const ir::TensorType& x, const Window& window, size_t tap_axes,
                        const Dim& channels) {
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
Expr over_window(BinaryOp by, const Use& use, const Window& window, const Shape& taps,
                 const Shape& index, const std::function<Expr(const Shape&, const Shape&)>& term) {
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

/// The shape function of a convolution, for weights of this shape before packing.
InferredShape convolved(const ir::TensorType& x, const Shape& weights, const ConvAttributes& conv) {
  expect(weights.size() > 2 && conv.groups > 0, message(weights, " is not the shape of weights"));
  InferredShape inferred{windowed(x, conv.window, weights.size() - 2, weights.back())};
  if (conv.widens) inferred.result.dtype = compute_type(x.dtype);
  const Dim& given = x.shape.back();
  const Dim wanted = weights.end()[-2] * conv.groups;
  inferred.checks = {
      {eq(given, wanted),
       message("the input has ", given, " channels, but the weights take ", wanted)},
      {eq(weights.back() % conv.groups, 0),
       message(weights.back(), " output channels do not make ", Dim(conv.groups), " groups")}};
  return inferred;
}

Dim group_of(const Dim& output, const Shape& weights, int64_t groups) {
  return groups == 1 ? Dim(0) : output / (weights.back() / groups);
}

/// The sum of `term` over a window. It receives an input, and its tap and channel in the group.
Expr convolve(const Use& use, const ConvAttributes& conv, const Shape& weights, const Shape& index,
              const std::function<Expr(const Expr&, const Shape&)>& term) {
  const Dim& inputs = weights.end()[-2];
  const Dim first = group_of(index.back(), weights, conv.groups) * inputs;
  return over_window(BinaryOp::Add, use, conv.window, leading(weights, 2), index,
                     [&](const Shape& tap, const Shape& position) {
                       return kernel::reduce(BinaryOp::Add, inputs, [&](const Dim& channel) {
                         return term(use.read(0, joined(position, {first + channel})),
                                     joined(tap, {channel}));
                       });
                     });
}

Definition define_conv() {
  Definition op =
      define(kConv, Fusion::Contraction, [](Types operands, const ConvAttributes& conv) {
        expect_operands(operands, 2);
        expect_same_dtype(operands);
        return convolved(operands[0], operands[1].shape, conv);
      });
  op.element = [](const Use& use, const Shape& index) {
    return convolve(use, kConv.decode(use.attributes), use.shape(1), index,
                    [&](const Expr& x, const Shape& tap) {
                      return x * use.read(1, joined(tap, {index.back()}));
                    });
  };
  return op;
}

Definition define_packed_conv() {
  Definition op = define(
      kPackedConv, Fusion::Contraction, [](Types operands, const PackedConvAttributes& given) {
        expect(!operands.empty() && !given.packing.block, message("it takes an image and panels"));
        InferredShape inferred = convolved(operands[0], given.weights, given.conv);
        check_packed(given.packing, operands, product(leading(given.weights)), inferred);
        return inferred;
      });
  op.is_lowered = true;
  op.element = [](const Use& use, const Shape& index) {
    const PackedConvAttributes given = kPackedConv.decode(use.attributes);
    const ConvAttributes& conv = given.conv;
    const Shape patch = leading(given.weights);
    const Dim group = group_of(index.back(), given.weights, conv.groups);
    const Dim column = index.back() - group * (given.weights.back() / conv.groups);
    const auto term = [&](const Expr& x, const Shape& tap) {
      return packed_term(use, given.packing, x, {group}, flatten(tap, patch), column);
    };
    const auto fill = given.packing.position(Packing::Extra::Fill);
    if (!fill) return convolve(use, conv, given.weights, index, term);
    return kernel::reduce(BinaryOp::Add, product(patch), [&](const Dim& k) {
      const Shape tap = unflatten(k, patch);
      Shape position{index[0]};
      Dim inside = 1;
      for (size_t axis = 0; axis + 1 < tap.size(); ++axis) {
        position.push_back(tap_position(conv.window, axis, index[axis + 1], tap[axis]));
        inside = both(inside, is_inside(position.back(), use.shape(0)[axis + 1]));
      }
      position.push_back(group * patch.back() + tap.back());
      const Expr x = select(kernel::condition(inside), use.read(0, position), use.read(*fill, {}));
      return packed_term(use, given.packing, x, {group}, k, column);
    });
  };
  return op;
}

Definition define_pool() {
  Definition op = define(kPool, Fusion::Window, [](Types operands, const PoolAttributes& pool) {
    expect_operands(operands, 1);
    expect_combines(pool.by, operands[0].dtype);
    expect(!operands[0].shape.empty(), message("a scalar has no spatial axes"));
    return InferredShape{
        windowed(operands[0], pool.window, pool.taps.size(), operands[0].shape.back())};
  });
  op.element = [](const Use& use, const Shape& index) {
    const auto [by, taps, window] = kPool.decode(use.attributes);
    return over_window(by, use, window, taps, index, [&](const Shape&, const Shape& position) {
      return use.read(0, joined(position, {index.back()}));
    });
  };
  op.cost = 16;
  return op;
}

}  // namespace

void define_windows(Definitions& all) {
  all.insert(all.end(), {define_conv(), define_packed_conv(), define_pool()});
}

void window_fields(Fields& f, Window& window) {
  f("strides", window.strides), f("dilations", window.dilations);
  f("before", window.before), f("output", window.output);
}

Convolution convolution_of(const ir::Var& var) {
  if (const auto packed = kPackedConv.match(var)) return {packed->conv, packed->weights};
  return {kConv.of(var), var->as<ir::Apply>()->operands[1]->tensor().shape};
}

Tensor conv(const Tensor& x, const Tensor& weights, const Window& window, int64_t groups) {
  return make(kConv, {x, weights}, {window, groups});
}

Tensor pool(BinaryOp op, const Tensor& x, const Shape& taps, const Window& window) {
  return make(kPool, {x}, {op, taps, window});
}

}  // namespace supple::ops
