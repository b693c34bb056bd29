#include "onnx/operators/classical/classical.h"

#include <cmath>
#include <numbers>

#include "nn/softmax.h"
#include "ops/strings.h"

namespace supple::importer {
namespace {

/// The inverse of the normal distribution, by Winitzki's approximation of the inverse of erf, which
/// is right to 2 parts in 1,000. ONNX Runtime's results have that same error.
Tensor probit(const Tensor& p) {
  constexpr double kShape = 0.147;
  const Tensor x = 2 * p - 1;
  const Tensor logarithm = log((1 - x) * (1 + x));
  const Tensor middle = 2 / (std::numbers::pi * kShape) + logarithm / 2;
  const Tensor root = sqrt(middle * middle - logarithm / kShape);
  // Near a half, this form of `root - middle` keeps its digits.
  const Tensor difference = where(middle > 0, -logarithm / kShape / (root + middle), root - middle);
  const Tensor size = std::numbers::sqrt2 * sqrt(difference);
  return where(x < 0, -size, size);
}

/// A softmax in which scores of about 0 take no share.
Tensor softmax_zero(const Tensor& scores) {
  constexpr double kAboutZero = 1e-7;
  const Tensor largest = reduce(BinaryOp::Max, scores, {1});
  const Tensor counts = abs(scores) > kAboutZero;
  const Tensor powers = where(counts, exp(scores - largest), like(scores, 0));
  return where(counts, powers, scores * exp(-largest)) / sum(powers, {1});
}

}  // namespace

Tensor listed(const Node& node, const std::string& name) {
  ir::Builder& builder = node.builder();
  if (node.has<ir::Var>(name)) return flattened(node.constant(name));
  if (node.has<std::vector<std::string>>(name)) return ops::strings(builder, node.texts(name));
  if (node.has<std::vector<int64_t>>(name))
    return ops::table(builder, DType::I64, {std::ssize(node.integers(name))}, node.integers(name));
  const std::vector<double>& reals = node.reals(name);
  return ops::table(builder, DType::F32, {std::ssize(reals)},
                    std::vector<float>(reals.begin(), reals.end()));
}

Tensor listed(const Node& node, std::initializer_list<std::string> names) {
  std::optional<Tensor> found;
  std::string all;
  for (const std::string& name : names) all += str(all.empty() ? "'" : ", '", name, "'");
  for (const std::string& name : names) {
    if (!node.has(name)) continue;
    const Tensor list = listed(node, name);
    if (!found || length_of(*found) == 0) {
      found = list;
    } else if (length_of(list) > 0) {
      throw Error("it must have only one of the attributes " + all);
    }
  }
  if (!found) throw Error("it must have one of the attributes " + all);
  return *found;
}

Tensor listed_rows(const Node& node, const std::string& name, int64_t rows) {
  const Tensor list = listed(node, name);
  if (rows <= 0 || length_of(list) % rows != 0)
    throw Error(str("the attribute '", name, "' has ", length_of(list),
                    " values, which do not make ", rows, " rows"));
  return reshape(list, {rows, length_of(list) / rows});
}

int64_t length_of(const Tensor& list) { return list.size().constant().value_or(0); }

Tensor feature_rows(const Node& node, int index) {
  const Tensor x = node.input(index);
  return x.rank() == 1 ? unsqueeze(x, {0}) : node.input(index, 2);
}

Tensor dot_rows(const Tensor& x, const Tensor& weights) {
  const Tensor rows = with_shape(cast(x, DType::F32), {x.dim(0), weights.dim(1)}, "the input");
  return matmul(rows, transpose(weights, {1, 0}));
}

Transform post_transform(const Node& node) {
  using enum Transform;
  return node.option_as<Transform>("post_transform", {{"NONE", None},
                                                      {"SOFTMAX", Softmax},
                                                      {"LOGISTIC", Logistic},
                                                      {"SOFTMAX_ZERO", SoftmaxZero},
                                                      {"PROBIT", Probit}});
}

Tensor transformed(const Tensor& scores, Transform transform) {
  if (transform == Transform::Probit) return probit(scores);
  if (transform == Transform::None || scores.dim(1) == Dim(1)) return scores;
  if (transform == Transform::Logistic) return sigmoid(scores);
  return transform == Transform::Softmax ? nn::softmax(scores, {1}) : softmax_zero(scores);
}

Tensor transformed_pair(const Tensor& score, bool is_probability, Transform transform) {
  const bool is_logistic = transform == Transform::Logistic;
  const bool is_probit = transform == Transform::Probit;
  const Tensor other = is_probit || (is_probability && !is_logistic) ? 1 - score : -score;
  const Tensor both = where(equal(ops::iota(score.builder(), 2), 0), other, score);
  return is_logistic || is_probit ? transformed(both, transform) : both;
}

Tensor nan_lowest(const Tensor& x) {
  return is_float(x.dtype()) ? where(equal(x, x), x, like(x, -HUGE_VAL)) : x;
}

Tensor top_class(const Tensor& scores) {
  const Tensor clean = nan_lowest(scores);
  const Tensor classes = cast(ops::iota(scores.builder(), scores.dim(1)), DType::I32);
  const Tensor best =
      where(equal(clean, reduce(BinaryOp::Max, clean, {1})), classes, like(classes, INT32_MAX));
  return squeeze(reduce(BinaryOp::Min, best, {1}), {1});
}

Tensor labels_at(const Tensor& labels, const Tensor& positions) {
  return take(labels, 0, cast(positions, DType::U32));
}

}  // namespace supple::importer
