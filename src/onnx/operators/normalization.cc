// Softmax and the normalizations. All are computed in at least single precision.

#include "onnx/operators/common.h"
#include "ops/statistics.h"

namespace supple::importer {
namespace {

constexpr double kEpsilon = 1e-5F;
constexpr double kFusedEpsilon = 1e-12F;  ///< The default in ONNX Runtime's operators.

Importer softmax(bool is_log) {
  return [is_log](const Node& node) {
    const Tensor given = node.input(0);
    const Tensor x = widened_float(given);
    // Before version 13 the input is seen as a matrix whose rows start at the axis.
    const Axes axes = node.opset() < 13 ? axis_range(node.axis("axis", x.rank(), 1), x.rank())
                                        : Axes{node.axis("axis", x.rank(), -1)};
    const Tensor shifted = x - reduce(BinaryOp::Max, x, axes);
    const Tensor power = exp(shifted);
    const Tensor total = sum(power, axes);
    return narrowed(is_log ? shifted - log(total) : power * (1 / total), given.dtype());
  };
}

struct Standardized {
  Tensor value, mean, inverse_deviation;
};

Tensor inverse_root_mean_square(const Node& node, const Tensor& x, const Axes& axes,
                                double epsilon = kEpsilon) {
  return 1 / sqrt(mean(x * x, axes) + node.real("epsilon", epsilon));
}

Standardized standardize(const Node& node, const Tensor& x, const Axes& axes,
                         double epsilon = kEpsilon) {
  const auto [centered, average] = center(x, axes);
  const Tensor inverse = inverse_root_mean_square(node, centered, axes, epsilon);
  return {centered * inverse, average, inverse};
}

/// `x` in float32, or in float64 where it or the node's stash_type is that.
Tensor stashed(const Node& node, const Tensor& x) {
  const Tensor wide = widened_float(x);
  return node.dtype("stash_type", DType::F32) == DType::F64 ? cast(wide, DType::F64) : wide;
}

/// Input `index`, which must broadcast to `x` without changing its shape, in the type of `x`.
Tensor parameter(const Node& node, int index, const Tensor& x) {
  return cast(widened(broadcast_input(node, index, x.shape())), x.dtype());
}

/// Input `index`, with an entry for each channel of `x`, shaped to broadcast against it.
Tensor per_channel(const Node& node, int index, const Tensor& x) {
  const Tensor given = with_shape(node.input(index), {x.dim(1)}, str("input ", index));
  return reshape(cast(widened(given), x.dtype()), joined({{x.dim(1)}, Shape(x.rank() - 2, 1)}));
}

Results import_layer_normalization(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor x = stashed(node, given);
  const Tensor scale = parameter(node, 1, x);
  const Axes axes = axis_range(node.axis("axis", x.rank(), -1), x.rank());
  const Standardized standard = standardize(node, x, axes);
  Tensor y = standard.value * scale;
  if (node.has_input(2)) y = y + parameter(node, 2, x);
  y = narrowed(y, given.dtype());
  if (node.output_count() == 1) return y;
  const DType stash = node.dtype("stash_type", DType::F32);
  return {y, cast(standard.mean, stash), cast(standard.inverse_deviation, stash)};
}

Results import_rms_normalization(const Node& node) {
  const Tensor x = stashed(node, node.input(0));
  const Tensor scale = parameter(node, 1, x);
  const Axes axes = axis_range(node.axis("axis", x.rank(), -1), x.rank());
  const Tensor inverse = inverse_root_mean_square(node, x, axes);
  const Tensor y = narrowed(x * inverse * scale, node.input_type(1));
  if (node.output_count() == 1) return y;
  return {y, cast(inverse, node.dtype("stash_type", DType::F32))};
}

/// ONNX Runtime's normalizations of a sum. The simplified one has no mean and no shift.
Importer skip_normalization(bool is_simplified) {
  return [is_simplified](const Node& node) -> Results {
    const Tensor given = node.input_of_rank_at_least(0, 1);
    const int bias = is_simplified ? 3 : 4;
    Tensor x = widened_float(given);
    x = reshape(x + parameter(node, 1, x), given.shape());
    if (node.has_input(bias)) x = reshape(x + parameter(node, bias, x), given.shape());
    const Axes axes = {x.rank() - 1};
    const auto normalized = [&]() -> Standardized {
      if (!is_simplified) return standardize(node, x, axes, kFusedEpsilon);
      const Tensor inverse = inverse_root_mean_square(node, x, axes, kFusedEpsilon);
      return {x * inverse, broadcast_to(like(x, 0), inverse.shape()), inverse};
    };
    const Standardized standard = normalized();
    Tensor y = standard.value * parameter(node, 2, x);
    if (!is_simplified && node.has_input(3)) y = y + parameter(node, 3, x);
    return {narrowed(y, given.dtype()), cast(standard.mean, DType::F32),
            cast(standard.inverse_deviation, DType::F32), narrowed(x, given.dtype())};
  };
}

/// Its second output is the length of each sample, which Attention takes as a mask.
Results import_embed_layer_normalization(const Node& node) {
  const Tensor words = node.input(0, 2);
  const auto embedded = [&](int table, const Tensor& ids) {
    return widened_float(take(node.input(table, 2), 0, broadcastable_to(ids, words.shape())));
  };
  Tensor x = embedded(2, words);
  const Shape shape = x.shape();
  x = x + embedded(3, node.has_input(8) ? node.input(8) : ops::iota(node.builder(), words.dim(1)));
  if (node.has_input(1)) x = x + embedded(4, node.input(1));
  x = with_shape(x, shape, "the embeddings");
  Tensor y = standardize(node, x, {2}, kFusedEpsilon).value;
  y = y * parameter(node, 5, x);
  y = y + parameter(node, 6, x);
  const Tensor mask = node.has_input(7) ? with_shape(node.input(7), words.shape(), "the mask")
                                        : broadcast_to(like(words, 0), words.shape());
  const DType type = node.input(2).dtype();
  return {narrowed(y, type), squeeze(sum(cast(equal(mask, 1), DType::I32), {1}), {1}),
          narrowed(x, type)};
}

Results import_instance_normalization(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Tensor x = widened_float(given);
  const Tensor scale = per_channel(node, 1, x);
  const Tensor shift = per_channel(node, 2, x);
  return narrowed(standardize(node, x, axis_range(2, x.rank())).value * scale + shift,
                  given.dtype());
}

Results import_group_normalization(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Tensor x = stashed(node, given);
  const int64_t groups = node.integer("num_groups");
  node.builder().require(groups > 0 ? eq(x.dim(1) % groups, 0) : 0,
                         message(x.dim(1), " channels do not make ", Dim(groups), " groups"));
  const Tensor grouped =
      reshape(x, joined({{x.dim(0), groups, x.dim(1) / groups}, part(x.shape(), 2, x.rank())}));
  const Tensor standard = standardize(node, grouped, axis_range(2, grouped.rank())).value;
  // Before version 21 the scale and the bias have an entry for each group.
  const Tensor scaled = node.opset() < 21 ? standard : reshape(standard, x.shape());
  const Tensor scale = per_channel(node, 1, scaled);
  const Tensor y = scaled * scale + per_channel(node, 2, scaled);
  return narrowed(reshape(y, x.shape()), given.dtype());
}

Results import_batch_normalization(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 1);
  const Tensor x = widened_float(given.rank() == 1 ? unsqueeze(given, {1}) : given);
  const bool is_spatial = node.flag("spatial", true);
  const auto statistic = [&](int index) {
    return is_spatial ? per_channel(node, index, x) : parameter(node, index, x);
  };
  const auto normalized = [&](const Tensor& average, const Tensor& variance) {
    const Tensor scale = statistic(1) / sqrt(variance + node.real("epsilon", kEpsilon));
    const Tensor shift = statistic(2) - average * scale;
    return narrowed(reshape(x * scale + shift, given.shape()), given.dtype());
  };
  const Tensor running_mean = statistic(3);
  const Tensor running_variance = statistic(4);
  if (!(node.opset() < 14 ? node.has_output(1) : node.flag("training_mode"))) {
    return normalized(running_mean, running_variance);
  }

  Axes axes = axis_range(2, is_spatial ? x.rank() : 2);
  axes.push_back(0);
  const auto [centered, average] = center(x, axes);
  const Tensor variance = mean(centered * centered, axes);
  const double momentum = node.real("momentum", 0.9);
  const auto like_input = [&](const Tensor& value, int index) {
    return narrowed(reshape(value, node.input(index).shape()), node.input(index).dtype());
  };
  return {normalized(average, variance),
          like_input(running_mean * momentum + average * (1 - momentum), 3),
          like_input(running_variance * momentum + variance * (1 - momentum), 4),
          like_input(average, 3), like_input(variance, 4)};
}

/// The attributes that it had as an experiment, before version 9, still say what to do.
Results import_mean_variance_normalization(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor x = widened_float(given);
  Axes axes = axis_range(2, x.rank());
  axes.push_back(0);
  if (node.flag("across_channels")) axes.push_back(1);
  if (node.has("axes")) {
    axes = node.integers("axes");
    if (axes.empty()) axes = axis_range(0, x.rank());
    for (int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
  } else {
    // The default is made for images. As in ONNX Runtime, axes that `x` lacks are left out.
    std::erase_if(axes, [&](int64_t axis) { return axis >= std::min<int64_t>(x.rank(), 4); });
  }
  const double epsilon = node.real("epsilon", 1e-9F);
  const Tensor centered = center(x, axes).value;
  if (!node.flag("normalize_variance", true)) return narrowed(centered, given.dtype());
  return narrowed(centered / (sqrt(mean(centered * centered, axes)) + epsilon), given.dtype());
}

Results import_lp_normalization(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor x = widened_float(given);
  const Axes axes = {node.axis("axis", x.rank(), -1)};
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) throw Error(str("p is ", p, ", but must be 1 or 2"));
  const Tensor norm = p == 1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return narrowed(where(equal(norm, 0), like(x, 0), x / norm), given.dtype());
}

Results import_lrn(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Tensor x = widened_float(given);
  const int64_t size = node.integer("size");
  if (size < 1) throw Error(str("the size is ", size));
  // The channels are the one spatial axis of an image that a window sums.
  const Shape image = {x.dim(0), x.dim(1), product(part(x.shape(), 2, x.rank()))};
  const Tensor squares =
      pool(BinaryOp::Add, reshape(x * x, image), {size}, {{1}, {1}, {(size - 1) / 2}, {x.dim(1)}});
  const Tensor base = node.real("bias", 1) + node.real("alpha", 1e-4) / static_cast<double>(size) *
                                                 reshape(squares, x.shape());
  return narrowed(x / binary(BinaryOp::Pow, base, like(x, node.real("beta", 0.75))), given.dtype());
}

}  // namespace

Table normalization_operators() {
  return {
      {"BatchNormalization", import_batch_normalization},
      {"GroupNormalization", import_group_normalization},
      {"InstanceNormalization", import_instance_normalization},
      {"LRN", import_lrn},
      {"LayerNormalization", import_layer_normalization},
      {"LogSoftmax", softmax(true)},
      {"LpNormalization", import_lp_normalization},
      {"MeanVarianceNormalization", import_mean_variance_normalization},
      {"RMSNormalization", import_rms_normalization},
      // ONNX Runtime's own name for the same, which it puts in the default domain.
      {"SimplifiedLayerNormalization", import_rms_normalization},
      {"Softmax", softmax(false)},
      {"com.microsoft.EmbedLayerNormalization", import_embed_layer_normalization},
      {"com.microsoft.SkipLayerNormalization", skip_normalization(false)},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization(true)},
  };
}

}  // namespace supple::importer
