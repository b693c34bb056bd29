// Ensembles of decision trees: what becomes of the weights of the leaves that a row reaches.

#include <algorithm>
#include <cmath>
#include <utility>

#include "onnx/operators/classical/classical.h"
#include "onnx/operators/classical/tree_lists.h"

namespace supple::importer {
namespace {

using nn::Ensemble;

/// In the order of TreeEnsemble's numbers.
enum class Aggregate : uint8_t { Average, Sum, Min, Max };

/// The input in the type that is compared and added.
Tensor tree_rows(const Node& node) {
  const Tensor x = feature_rows(node);
  return x.dtype() == DType::F64 ? x : cast(x, DType::F32);
}

/// None, or one for each target.
std::optional<Tensor> base_values(const std::vector<double>& values, const Tensor& x,
                                  int64_t targets) {
  if (values.empty()) return std::nullopt;
  if (std::ssize(values) != targets)
    throw Error(
        str("the attribute 'base_values' has ", values.size(), " values, but needs ", targets));
  return cast(ops::table(x.builder(), DType::F64, {targets}, values), x.dtype());
}

/// Where there are several targets, one that gets no weight is 0, whatever its base value.
Tensor regress(const Tensor& x, const Ensemble& ensemble, Aggregate aggregate,
               const std::optional<Tensor>& base) {
  const bool adds = aggregate == Aggregate::Sum || aggregate == Aggregate::Average;
  const BinaryOp by = adds                          ? BinaryOp::Add
                      : aggregate == Aggregate::Min ? BinaryOp::Min
                                                    : BinaryOp::Max;
  Tensor scores = combine_leaves(x, ensemble, by);
  if (aggregate == Aggregate::Average) scores = scores / static_cast<double>(ensemble.roots.size());
  const bool masks_base = base && ensemble.targets > 1;
  if (masks_base) scores = scores + *base;
  if (masks_base || !adds) scores = where(has_weight(x, ensemble), scores, like(x, 0));
  return base && !masks_base ? scores + *base : scores;
}

/// With one target a leaf has exactly one weight: the first that is listed, or 0. skl2onnx relies
/// on that where it lists a leaf's number once for each class.
void keep_first_weights(Ensemble& ensemble) {
  const auto zero = static_cast<int32_t>(ensemble.weights.size());
  for (Ensemble::Node& each : ensemble.nodes) {
    if (each.test == Ensemble::Test::Leaf && std::exchange(each.count, 1) == 0) each.first = zero;
  }
  ensemble.weights.push_back({0, 0});
}

Results import_tree_regressor(const Node& node) {
  using enum Aggregate;
  const auto aggregate = node.option_as<Aggregate>(
      "aggregate_function", {{"SUM", Sum}, {"AVERAGE", Average}, {"MIN", Min}, {"MAX", Max}});
  const Tensor x = tree_rows(node);
  Ensemble ensemble = read_trees_by_id(node, "target", node.integer("n_targets"));
  if (ensemble.targets == 1) keep_first_weights(ensemble);
  const auto base = base_values(reals_or_tensor(node, "base_values"), x, ensemble.targets);
  return cast(transformed(regress(x, ensemble, aggregate, base), post_transform(node)), DType::F32);
}

Results import_tree_ensemble(const Node& node) {
  const auto choice = [&]<typename T>(const char* name, T fallback, T last) {
    return static_cast<T>(node.choose(str("the attribute '", name, "'"),
                                      node.integer(name, static_cast<int64_t>(fallback)), 0,
                                      static_cast<int64_t>(last)));
  };
  const Aggregate aggregate = choice("aggregate_function", Aggregate::Sum, Aggregate::Max);
  const Transform transform = choice("post_transform", Transform::None, Transform::Probit);
  const Tensor x = widened_float(feature_rows(node));
  const Ensemble ensemble = read_trees_by_position(node, node.integer("n_targets"));
  return narrowed(transformed(regress(x, ensemble, aggregate, {}), transform), node.input_type(0));
}

struct Verdict {
  Tensor positions;  ///< Of each row's label.
  Tensor scores;
};

/// Only a class that has a base value or a weight can win.
Verdict classify(const Node& node, const Tensor& x, const Ensemble& ensemble) {
  const Tensor sums = combine_leaves(x, ensemble, BinaryOp::Add);
  const auto base = base_values(reals_or_tensor(node, "base_values"), x, ensemble.targets);
  const Tensor scores = base ? sums + *base : sums;
  const Tensor eligible =
      base ? scores : where(has_weight(x, ensemble), scores, like(x, -HUGE_VAL));
  return {top_class(eligible), transformed(scores, post_transform(node))};
}

/// Converters list the weights of the second class under the first. If none is negative they are
/// probabilities, and otherwise margins.
Verdict classify_in_two(const Node& node, const Tensor& x, Ensemble ensemble) {
  const std::vector<double> base = reals_or_tensor(node, "base_values");
  if (base.size() > 2)
    throw Error(str("the attribute 'base_values' has ", base.size(), " values, for 2 classes"));
  const auto lists = [&](int32_t target) {
    return std::ranges::count(ensemble.weights, target, &Ensemble::Weight::target) > 0;
  };
  const bool lists_second = lists(1);
  const bool is_probability =
      lists(0) != lists_second &&
      std::ranges::min(ensemble.weights, {}, &Ensemble::Weight::value).value >= 0;
  const Transform transform = post_transform(node);
  const auto verdict = [&](const Tensor& decisive, const Tensor& scores) {
    return Verdict{flattened(decisive) > (is_probability ? 0.5 : 0), scores};
  };
  const auto both = [&](const Tensor& first, const Tensor& second) {
    return transformed(where(equal(ops::iota(x.builder(), 2), 0), first, second), transform);
  };

  if (!lists_second) ensemble.targets = 1;
  const Tensor sums = combine_leaves(x, ensemble, BinaryOp::Add);
  const Tensor first_sum = slice(sums, 1, 0, 1);
  const Tensor has = has_weight(x, ensemble);
  const Tensor has_first = slice(has, 1, 0, 1);
  const Tensor first = base.empty() ? first_sum : where(has_first, first_sum + base[0], like(x, 0));
  const Tensor alone = base.size() == 2 ? both(first, like(x, 0))
                                        : transformed_pair(first, is_probability, transform);
  if (!lists_second) return verdict(first, alone);

  // ONNX Runtime decides row by row whether there is a second score, and two base values make it
  // derive both from the first.
  const Tensor has_second = slice(has, 1, 1, 1);
  const Tensor second = base.size() == 2 ? first_sum + base[1] : slice(sums, 1, 1, 1);
  const Tensor beside = where(has_first, base.size() == 2 ? -second : first, like(x, 0));
  return verdict(where(has_second, second, first), where(has_second, both(beside, second), alone));
}

Results import_tree_classifier(const Node& node) {
  const Tensor labels = listed(node, {"classlabels_strings", "classlabels_int64s"});
  const Tensor x = tree_rows(node);
  Ensemble ensemble = read_trees_by_id(node, "class", length_of(labels));
  const auto [positions, scores] = ensemble.targets == 2
                                       ? classify_in_two(node, x, std::move(ensemble))
                                       : classify(node, x, ensemble);
  return {labels_at(labels, positions), cast(scores, DType::F32)};
}

}  // namespace

Table tree_operators() {
  return {
      {"ai.onnx.ml.TreeEnsemble", import_tree_ensemble},
      {"ai.onnx.ml.TreeEnsembleClassifier", import_tree_classifier},
      {"ai.onnx.ml.TreeEnsembleRegressor", import_tree_regressor},
  };
}

}  // namespace supple::importer
