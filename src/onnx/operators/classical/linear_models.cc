// Linear classifiers and regressors.

#include "onnx/operators/classical/classical.h"

namespace supple::importer {
namespace {

Tensor linear_scores(const Node& node, int64_t count) {
  Tensor scores = dot_rows(feature_rows(node), listed_rows(node, "coefficients", count));
  if (node.items<double>("intercepts").empty()) return scores;
  return scores + with_shape(listed(node, "intercepts"), {count}, "'intercepts'");
}

Results import_linear_regressor(const Node& node) {
  return transformed(linear_scores(node, node.integer("targets", 1)), post_transform(node));
}

/// Two classes may share one score.
Results import_linear_classifier(const Node& node) {
  const Tensor labels = listed(node, {"classlabels_strings", "classlabels_ints"});
  const bool shares_score = length_of(labels) == 2 && node.items<double>("intercepts").size() == 1;
  const Tensor scores = linear_scores(node, shares_score ? 1 : length_of(labels));
  const Transform transform = post_transform(node);
  if (!shares_score) return {labels_at(labels, top_class(scores)), transformed(scores, transform)};
  return {labels_at(labels, flattened(scores) > 0),
          transformed_pair(scores, /*is_probability=*/true, transform)};
}

}  // namespace

Table linear_model_operators() {
  return {
      {"ai.onnx.ml.LinearClassifier", import_linear_classifier},
      {"ai.onnx.ml.LinearRegressor", import_linear_regressor},
  };
}

}  // namespace supple::importer
