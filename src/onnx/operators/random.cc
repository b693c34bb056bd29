// Random operators. Each run of a node draws one key, and an element is a hash of that key and its
// position, so it fuses like any formula and does not depend on the number of threads.

#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/operators/common.h"
#include "ops/numerical.h"

namespace supple::importer {
namespace {

/// Numbers in [0, 1), from SplitMix64. They are float64 if `type` is, and otherwise float32.
Tensor uniform(ir::Builder& builder, std::optional<int64_t> seed, const Shape& shape, DType type) {
  const auto word = [&](uint64_t value) {
    return ops::scalar(builder, DType::U64, static_cast<int64_t>(value));
  };
  const auto stirred = [&](const Tensor& x, int shift) {
    return binary(BinaryOp::Xor, x, binary(BinaryOp::Shr, x, word(shift)));
  };
  const Tensor position = cast(reshape(ops::iota(builder, product(shape)), shape), DType::U64);
  Tensor x = ops::random_key(builder, seed) + position * word(0x9E3779B97F4A7C15);
  x = stirred(x, 30) * word(0xBF58476D1CE4E5B9);
  x = stirred(x, 27) * word(0x94D049BB133111EB);
  const bool is_wide = type == DType::F64;
  const int digits = is_wide ? 53 : 24;
  const Tensor whole = binary(BinaryOp::Shr, stirred(x, 31), word(64 - digits));
  return cast(cast(whole, is_wide ? DType::I64 : DType::I32), is_wide ? type : DType::F32) *
         std::ldexp(1.0, -digits);
}

Tensor uniform(const Node& node, const Shape& shape, DType type) {
  std::optional<int64_t> seed;
  if (node.has("seed")) seed = std::bit_cast<int64_t>(node.real("seed"));
  return uniform(node.builder(), seed, shape, type);
}

using Distribution = Tensor (*)(const Node&, const Shape&, DType);

Tensor between(const Node& node, const Shape& shape, DType type) {
  const double low = node.real("low", 0);
  return uniform(node, shape, type) * (node.real("high", 1) - low) + low;
}

/// By the Box-Muller transform.
Tensor normal(const Node& node, const Shape& shape, DType type) {
  const Tensor radius = sqrt(-2 * log(1 - uniform(node, shape, type)));
  const Tensor angle = 2 * std::numbers::pi * uniform(node, shape, type);
  return radius * unary(UnaryOp::Cos, angle) * node.real("scale", 1) + node.real("mean", 0);
}

Tensor sample(const Node& node, Distribution distribution, const Shape& shape, DType fallback) {
  const DType type = node.dtype("dtype", fallback);
  if (!is_float(type)) throw Error(str("it does not give ", type));
  return cast(distribution(node, shape, type), type);
}

Importer with_listed_shape(Distribution distribution) {
  return [distribution](const Node& node) {
    const Axes& listed = node.integers("shape");
    return sample(node, distribution, valid_shape(node, {listed.begin(), listed.end()}),
                  DType::F32);
  };
}

Importer like_input(Distribution distribution) {
  return [distribution](const Node& node) {
    return sample(node, distribution, node.input(0).shape(), node.input(0).dtype());
  };
}

Results import_bernoulli(const Node& node) {
  const Tensor p = widened_float(node.input(0));
  return cast(uniform(node, p.shape(), p.dtype()) < p, node.dtype("dtype", node.input(0).dtype()));
}

/// A sample is the number of classes whose cumulative weight a uniform number has passed.
Results import_multinomial(const Node& node) {
  const Tensor logits = cast(node.input(0, 2), DType::F64);
  const int64_t size = node.integer("sample_size", 1);
  if (size < 1) throw Error(str("the sample size is ", size));
  node.builder().require(gt(logits.dim(1), 0), message("there are no classes to sample"));
  const Tensor weights = exp(logits - reduce(BinaryOp::Max, logits, {1}));
  const Tensor totals = unsqueeze(cumulate(BinaryOp::Add, weights, 1), {1});
  const Tensor marks =
      uniform(node, {logits.dim(0), size, 1}, DType::F64) * slice(totals, 2, logits.dim(1) - 1, 1);
  return squeeze(sum(cast(totals <= marks, node.dtype("dtype", DType::I32)), {2}), {2});
}

/// Models that sample, as Tacotron does, keep dropout in training mode for inference.
Results import_dropout(const Node& node) {
  const bool may_drop = node.has_input(2) && symbolic_values(node.scalar(2)) != Shape{0};
  if (!may_drop && !node.has_output(1)) return node.value(0);
  const Tensor given = node.input(0);
  if (!may_drop) {
    const DType mask_type = node.opset() < 10 ? given.dtype() : DType::Bool;
    return {given, ops::full(node.builder(), mask_type, given.shape(), int64_t{1})};
  }
  const Tensor x = widened_float(given);
  const Tensor asked = node.has_input(1) ? cast(node.scalar(1), x.dtype()) : like(x, 0.5);
  const Tensor ratio = where(node.scalar(2), asked, like(x, 0));
  node.builder().require(read_values((ratio >= 0) & (ratio < 1)).front(),
                         message("the ratio must be at least 0 and below 1"));
  const auto seed = node.has("seed") ? std::optional(node.integer("seed")) : std::nullopt;
  const Tensor keeps = uniform(node.builder(), seed, x.shape(), x.dtype()) >= ratio;
  return {cast(x * cast(keeps, x.dtype()) / (1 - ratio), given.dtype()), keeps};
}

}  // namespace

Table random_operators() {
  return {
      {"Bernoulli", import_bernoulli},
      {"Dropout", import_dropout},
      {"Multinomial", import_multinomial},
      {"RandomNormal", with_listed_shape(normal)},
      {"RandomNormalLike", like_input(normal)},
      {"RandomUniform", with_listed_shape(between)},
      {"RandomUniformLike", like_input(between)},
  };
}

}  // namespace supple::importer
