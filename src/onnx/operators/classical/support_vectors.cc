// Support vector machines, in LIBSVM's layout. One without support vectors is a linear model.

#include <algorithm>
#include <numeric>

#include "nn/pairwise_coupling.h"
#include "onnx/operators/classical/classical.h"

namespace supple::importer {
namespace {

/// No pair of classes is taken for more certain than this.
constexpr double kLeastProbability = 1e-7;

/// [rows, vectors]: the kernel of each row of the input with each support vector.
Tensor kernels(const Node& node, int64_t count) {
  const Tensor vectors = listed_rows(node, "support_vectors", count);
  const Tensor x = cast(feature_rows(node), DType::F32);
  const std::string kind = node.option("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kind == "LINEAR") return dot_rows(x, vectors);
  const std::span<const double> parameters = node.items<double>("kernel_params");
  if (parameters.size() != 3)
    throw Error("the attribute 'kernel_params' must have gamma, coef0 and the degree");
  const double gamma = parameters[0], offset = parameters[1], degree = parameters[2];
  if (kind == "RBF") {
    // Distances from a product would cancel, where features are far from 0.
    const Tensor rows = with_shape(x, {x.dim(0), vectors.dim(1)}, "the input");
    const Tensor apart = unsqueeze(rows, {2}) - transpose(vectors, {1, 0});
    return exp(-gamma * squeeze(sum(apart * apart, {1}), {1}));
  }
  const Tensor inner = gamma * dot_rows(x, vectors) + offset;
  if (kind == "SIGMOID") return tanh(inner);
  return degree == 3 ? inner * inner * inner : binary(BinaryOp::Pow, inner, like(inner, degree));
}

/// In float64: the terms of opposite classes mostly cancel.
Tensor weighted_sums(const Tensor& terms, const Tensor& coefficients) {
  const Tensor rows = with_shape(terms, {terms.dim(0), coefficients.dim(1)}, "the input");
  return matmul(cast(rows, DType::F64), cast(transpose(coefficients, {1, 0}), DType::F64));
}

double first_rho(const Node& node) {
  if (node.reals("rho").empty()) throw Error("the attribute 'rho' is empty");
  return node.reals("rho").front();
}

Results import_svm_regressor(const Node& node) {
  const int64_t count = node.integer("n_supports", 0);
  const Tensor terms = count > 0 ? kernels(node, count) : feature_rows(node);
  const Tensor score = cast(
      weighted_sums(terms, listed_rows(node, "coefficients", 1)) + first_rho(node), DType::F32);
  return node.flag("one_class") ? where(score > 0, like(score, 1), like(score, -1)) : score;
}

/// Each pair of classes i < j has a classifier, which favours i if its score is positive.
class Pairs {
 public:
  Pairs(ir::Builder& builder, int64_t classes) : builder_(builder), classes_(classes) {}

  int64_t count() const { return classes_ * (classes_ - 1) / 2; }

  /// [rows, pairs]. Each vector has a coefficient against each class but its own.
  Tensor scores(const Node& node, std::span<const int64_t> counts, int64_t vectors) const {
    const Tensor terms = kernels(node, vectors);
    const Tensor coefficients = with_shape(listed_rows(node, "coefficients", classes_ - 1),
                                           {classes_ - 1, vectors}, "'coefficients'");
    const Tensor rho = cast(with_shape(listed(node, "rho"), {count()}, "'rho'"), DType::F64);
    if (classes_ == 2) return weighted_sums(terms, coefficients) + rho;
    std::vector<Tensor> parts;
    int64_t start = 0;
    for (const int64_t own : counts) {
      parts.push_back(
          weighted_sums(slice(terms, 1, start, own), slice(coefficients, 1, start, own)));
      start += own;
    }
    std::vector<int64_t> firsts, seconds;
    for (int64_t i = 0; i < classes_; ++i) {
      for (int64_t j = i + 1; j < classes_; ++j) {
        firsts.push_back(i * (classes_ - 1) + j - 1);
        seconds.push_back(j * (classes_ - 1) + i);
      }
    }
    const Tensor all = concat(parts, 1);
    const auto pick = [&](const std::vector<int64_t>& columns) {
      return take(all, 1, ops::table(builder_, DType::I64, {count()}, columns));
    };
    return pick(firsts) + pick(seconds) + rho;
  }

  /// [classes, classes, rows], from the share [rows, pairs] of the first class of each pair.
  Tensor contests(const Tensor& shares) const {
    const Tensor i = ops::iota(builder_, classes_, 0, 2), j = ops::iota(builder_, classes_, 1, 2);
    const Tensor low = min(i, j);
    const Tensor pair = low * (number(low, 2 * classes_ - 3) - low) / 2 + max(i, j) - 1;
    const Tensor share =
        take(transpose(shares, {1, 0}), 0, clamp(pair, 0, number(pair, count() - 1)));
    return where(unsqueeze(i < j, {2}), share,
                 where(unsqueeze(j < i, {2}), 1 - share, like(share, 0)));
  }

 private:
  ir::Builder& builder_;
  int64_t classes_;
};

Results linear_classifier(const Node& node, const Tensor& labels) {
  const Tensor scores =
      dot_rows(feature_rows(node), listed_rows(node, "coefficients", length_of(labels))) +
      first_rho(node);
  Tensor chosen = top_class(scores);
  if (length_of(labels) == 2 && node.items<double>("prob_a").empty()) {
    const Tensor best = flattened(reduce(BinaryOp::Max, scores, {1}));
    const bool has_signs =
        std::ranges::any_of(node.reals("coefficients"), [](double value) { return value < 0; });
    chosen = where(has_signs ? best > 0 : best >= 0.5, like(chosen, 1), chosen);
  }
  return {labels_at(labels, chosen), transformed(scores, post_transform(node))};
}

/// The label has the most votes, whatever the probabilities say.
Results import_svm_classifier(const Node& node) {
  const Tensor labels = listed(node, {"classlabels_strings", "classlabels_ints"});
  const int64_t classes = length_of(labels);
  const std::span<const int64_t> counts = node.items<int64_t>("vectors_per_class");
  if (std::ranges::any_of(counts, [](int64_t count) { return count < 0 || count > INT32_MAX; }))
    throw Error("the attribute 'vectors_per_class' has an impossible count");
  const int64_t vectors = std::accumulate(counts.begin(), counts.end(), int64_t{0});
  if (vectors == 0) return linear_classifier(node, labels);
  if (std::ssize(counts) != classes)
    throw Error(str("it has ", classes, " classes, but 'vectors_per_class' has ", counts.size(),
                    " values"));

  const Pairs pairs(node.builder(), classes);
  const Tensor scores = cast(pairs.scores(node, counts, vectors), DType::F32);
  const Tensor votes = squeeze(sum(pairs.contests(cast(scores > 0, DType::I32)), {1}), {1});
  const Tensor label = labels_at(labels, top_class(transpose(votes, {1, 0})));
  const Transform transform = post_transform(node);
  if (node.items<double>("prob_a").empty()) {
    return {label, classes == 2 ? transformed_pair(scores, transform != Transform::None, transform)
                                : transformed(scores, transform)};
  }
  const auto parameter = [&](const std::string& name) {
    return with_shape(listed(node, name), {pairs.count()}, "'" + name + "'");
  };
  const Tensor shares = sigmoid(-(scores * parameter("prob_a") + parameter("prob_b")));
  const Tensor wins = pairs.contests(clamp(shares, kLeastProbability, 1 - kLeastProbability));
  return {label, transformed(transpose(nn::couple_pairs(wins), {1, 0}), transform)};
}

}  // namespace

Table support_vector_operators() {
  return {
      {"ai.onnx.ml.SVMClassifier", import_svm_classifier},
      {"ai.onnx.ml.SVMRegressor", import_svm_regressor},
  };
}

}  // namespace supple::importer
