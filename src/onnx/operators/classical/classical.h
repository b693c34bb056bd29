#pragma once

#include <initializer_list>
#include <string>

#include "onnx/operators/common.h"

/// What the importers of `ai.onnx.ml` share. Its specification says little, and converters are
/// tested against ONNX Runtime, so that settles the rest. docs/classical.md has the exceptions.
namespace supple::importer {

/// A list of numbers or strings, or a tensor, as a constant vector.
Tensor listed(const Node& node, const std::string& name);
/// That of the one among `names` that the node has. An empty list does not count beside another.
Tensor listed(const Node& node, std::initializer_list<std::string> names);
/// A list of floats as a matrix of so many `rows`.
Tensor listed_rows(const Node& node, const std::string& name, int64_t rows);
int64_t length_of(const Tensor& list);

/// Input `index` as [rows, features]. A vector is one row.
Tensor feature_rows(const Node& node, int index = 0);
/// x[rows, features] times the transpose of `weights`, in float32.
Tensor dot_rows(const Tensor& x, const Tensor& weights);

/// In the order of TreeEnsemble's numbers in ONNX Runtime. The specification has Softmax as 1.
enum class Transform : uint8_t { None, Logistic, Softmax, SoftmaxZero, Probit };

Transform post_transform(const Node& node);
/// Of scores [rows, classes]. A single score is changed only by `Probit`.
Tensor transformed(const Tensor& scores, Transform transform);
/// The same for the score [rows, 1] of the second of two classes, with one made up for the first.
/// That is 1 less the score if it `is_probability`, and otherwise its negative.
Tensor transformed_pair(const Tensor& score, bool is_probability, Transform transform);

/// With minus infinity for NaN, so that a maximum passes it over.
Tensor nan_lowest(const Tensor& x);

/// [rows]: the position of the first of the largest scores in each row, but for NaN.
Tensor top_class(const Tensor& scores);
/// `positions` are integers, or bools for two classes.
Tensor labels_at(const Tensor& labels, const Tensor& positions);

}  // namespace supple::importer
