// Operators that ONNX once had as experiments, and those that ONNX Runtime adds to the default
// domain. ONNX has no schemas for them, and ONNX Runtime still runs them.

#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// An operator on floats whose `formula` is computed in at least single precision.
Importer on_floats(Tensor (*formula)(const Node&, const Tensor&)) {
  return [formula](const Node& node) {
    const Tensor x = node.input(0);
    return cast(formula(node, widened_float(x)), x.dtype());
  };
}

Tensor affine(const Node& node, const Tensor& x) {
  return node.real("alpha", 1) * x + node.real("beta", 0);
}

Tensor image_scaler(const Node& node, const Tensor& x) {
  const Dim channels = node.input(0, 4).dim(1);
  Tensor scaled = x * node.real("scale", 1);
  if (!node.has("bias")) return scaled;
  const std::vector<double>& bias = node.reals("bias");
  const Dim count = std::ssize(bias);
  node.builder().require(eq(channels, count), message("the image has ", channels,
                                                      " channels, but the bias has ", count));
  return scaled +
         ops::constant(node.builder(), x.dtype(), {count, 1, 1}, {bias.begin(), bias.end()});
}

Tensor parametric_softplus(const Node& node, const Tensor& x) {
  return node.real("alpha") * softplus(node.real("beta") * x);
}

Tensor scale(const Node& node, const Tensor& x) { return x * node.real("scale", 1); }

Tensor scaled_tanh(const Node& node, const Tensor& x) {
  return node.real("alpha") * tanh(node.real("beta") * x);
}

/// The border is left, top, right and bottom. A scale is the height and width of the result.
Results import_crop(const Node& node) {
  Tensor x = node.input(0, 4);
  const Axes border = node.integers("border", Axes(4, 0));
  const bool has_size = node.has("scale") && !node.integers("scale").empty();
  for (const int64_t axis : {0, 1}) {
    const Dim whole = x.dim(2 + axis);
    const Dim start = bounded(border[1 - axis]);
    const Dim length = has_size ? bounded(node.integers("scale", Axes(2))[axis])
                                : whole - start - bounded(border[3 - axis]);
    const ir::Message otherwise =
        message("cannot crop ", length, " from position ", start, " of an axis of ", whole);
    node.builder().require(both(ge(start, 0), le(start + length, whole)), otherwise);
    x = slice(x, 2 + axis, start, extent(node.builder(), length, otherwise));
  }
  return x;
}

/// ONNX Runtime leaves these in a model that it has optimized for a GPU.
Results import_copy(const Node& node) { return node.value(0); }

}  // namespace

Table experimental_operators() {
  return {
      {"Affine", on_floats(affine)},
      {"Crop", import_crop},
      {"DynamicSlice", same_as("Slice", 4)},
      {"ImageScaler", on_floats(image_scaler)},
      {"MemcpyFromHost", import_copy},
      {"MemcpyToHost", import_copy},
      {"ParametricSoftplus", on_floats(parametric_softplus)},
      {"Scale", on_floats(scale)},
      {"ScaledTanh", on_floats(scaled_tanh)},
  };
}

}  // namespace supple::importer
