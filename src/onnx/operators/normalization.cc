// Softmax and the normalizations. All are computed in at least single precision.

#include "nn/norms.h"
#include "nn/softmax.h"
#include "onnx/operators/common.h"
#include "ops/definition.h"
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
    return narrowed(is_log ? nn::log_softmax(x, axes) : nn::softmax(x, axes), given.dtype());
  };
}

double epsilon(const Node& node, double fallback = kEpsilon) {
  return node.real("epsilon", fallback);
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
  const nn::Standardized standard = nn::standardize(x, axes, epsilon(node));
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
  const auto [value, inverse] = nn::rms_norm(x, axes, epsilon(node));
  const Tensor y = narrowed(value * scale, node.input_type(1));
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
    const auto normalized = [&]() -> nn::Standardized {
      if (!is_simplified) return nn::standardize(x, axes, epsilon(node, kFusedEpsilon));
      const auto [value, inverse] = nn::rms_norm(x, axes, epsilon(node, kFusedEpsilon));
      return {value, broadcast_to(like(x, 0), inverse.shape()), inverse};
    };
    const nn::Standardized standard = normalized();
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
  Tensor y = nn::standardize(x, {2}, epsilon(node, kFusedEpsilon)).value;
  y = y * parameter(node, 5, x);
  y = y + parameter(node, 6, x);
  const Tensor mask = node.has_input(7) ? with_shape(node.input(7), words.shape(), "the mask")
                                        : broadcast_to(like(words, 0), words.shape());
  const DType type = node.input(2).dtype();
  return {narrowed(y, type), squeeze(sum(cast(equal(mask, 1), DType::I32), {1}), {1}),
          narrowed(x, type)};
}

/// The image whose groups of channels `x` has as its rows, which is how PyTorch exports a
/// GroupNorm.
std::optional<Tensor> before_grouping(const Tensor& x) {
  if (!as_op(x.var(), ops::kReshape) || x.rank() != 3 || !(x.dim(1).constant() > 0))
    return std::nullopt;
  const Tensor image(x.builder(), ops::operand(x.var(), 0));
  const bool is_grouped =
      image.rank() > 2 && image.dim(0) == x.dim(0) && exact_quotient(image.dim(1), x.dim(1));
  return is_grouped ? std::optional(image) : std::nullopt;
}

Results import_instance_normalization(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Tensor x = widened_float(given);
  const Tensor scale = per_channel(node, 1, x);
  const Tensor shift = per_channel(node, 2, x);
  if (const auto image = before_grouping(given)) {
    const Shape groups{x.dim(1), image->dim(1) / x.dim(1)};
    const auto spread = [&](const Tensor& each) {
      return reshape(broadcast_to(reshape(each, {groups[0], 1}), groups),
                     joined({{image->dim(1)}, Shape(image->rank() - 2, 1)}));
    };
    const Tensor standard =
        reshape(nn::group_norm(widened_float(*image), *groups[0].constant(), epsilon(node)),
                image->shape());
    return reshape(narrowed(standard * spread(scale) + spread(shift), given.dtype()),
                   given.shape());
  }
  const Tensor standard = nn::standardize(x, axis_range(2, x.rank()), epsilon(node)).value;
  return narrowed(standard * scale + shift, given.dtype());
}

Results import_group_normalization(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Tensor x = stashed(node, given);
  const int64_t groups = node.integer("num_groups");
  const Tensor standard = nn::group_norm(x, groups, epsilon(node));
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
  const auto normalized = [&](const nn::Moments& statistics) {
    const Tensor scale = statistic(1);
    const Tensor y = nn::batch_norm(x, statistics, scale, statistic(2), epsilon(node));
    return narrowed(reshape(y, given.shape()), given.dtype());
  };
  const nn::Moments running{statistic(3), statistic(4)};
  if (!(node.opset() < 14 ? node.has_output(1) : node.flag("training_mode"))) {
    return normalized(running);
  }

  Axes axes = axis_range(2, is_spatial ? x.rank() : 2);
  axes.push_back(0);
  const nn::Moments batch = nn::moments(x, axes);
  const double momentum = node.real("momentum", 0.9);
  const auto like_input = [&](const Tensor& value, int index) {
    return narrowed(reshape(value, node.input(index).shape()), node.input(index).dtype());
  };
  return {normalized(batch), like_input(running.mean * momentum + batch.mean * (1 - momentum), 3),
          like_input(running.variance * momentum + batch.variance * (1 - momentum), 4),
          like_input(batch.mean, 3), like_input(batch.variance, 4)};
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
  const double offset = epsilon(node, 1e-9F);
  if (!node.flag("normalize_variance", true)) return narrowed(center(x, axes).value, given.dtype());
  return narrowed(nn::mean_variance_norm(x, axes, offset), given.dtype());
}

Results import_lp_normalization(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor x = widened_float(given);
  const Axes axes = {node.axis("axis", x.rank(), -1)};
  const int64_t p = node.integer("p", 2);
  if (p != 1 && p != 2) throw Error(str("p is ", p, ", but must be 1 or 2"));
  const nn::VectorNorm kind = p == 1 ? nn::VectorNorm::L1 : nn::VectorNorm::L2;
  return narrowed(nn::lp_norm(x, axes, kind), given.dtype());
}

Results import_lrn(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 2);
  const Tensor x = widened_float(given);
  const int64_t size = node.integer("size");
  if (size < 1) throw Error(str("the size is ", size));
  const nn::LocalResponseOptions options{.size = size,
                                         .bias = node.real("bias", 1),
                                         .alpha = node.real("alpha", 1e-4),
                                         .beta = node.real("beta", 0.75)};
  return narrowed(nn::local_response_norm(x, options), given.dtype());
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
