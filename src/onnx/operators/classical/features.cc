// Operators that scale, fill in and pick the features of rows.

#include <cmath>

#include "onnx/operators/classical/classical.h"

namespace supple::importer {
namespace {

/// A list with one value for all features, or one for each.
Tensor for_each_feature(const Tensor& x, const Tensor& list, const std::string& what) {
  if (length_of(list) == 1) return reshape(list, {});
  x.builder().require(
      x.rank() > 0 ? eq(x.dim(x.rank() - 1), list.size()) : Dim(0),
      message("it has ", list.size(), " ", what, ", but the input has shape ", x.shape()));
  return list;
}

/// `x` in the type that it is computed in beside float32 attributes.
Tensor as_floats(const Tensor& x) { return x.dtype() == DType::F64 ? x : cast(x, DType::F32); }

Results import_scaler(const Node& node) {
  Tensor x = as_floats(node.input(0));
  const auto list = [&](const char* name, const char* what) {
    return cast(for_each_feature(x, listed(node, name), what), x.dtype());
  };
  if (node.has("offset")) x = x - list("offset", "offsets");
  if (node.has("scale")) x = x * list("scale", "scales");
  return cast(x, DType::F32);
}

Results import_imputer(const Node& node) {
  const Tensor x = node.input(0);
  const double real = node.real("replaced_value_float", 0);
  const int64_t integer = node.integer("replaced_value_int64", 0);
  const Tensor values = listed(node, {"imputed_value_floats", "imputed_value_int64s"});
  if (is_float(values.dtype()) != is_float(x.dtype()))
    throw Error(str("it imputes ", values.dtype(), ", but the input is ", x.dtype()));
  const Tensor is_missing =
      !is_float(x.dtype())
          ? equal(cast(x, DType::I64), ops::scalar(node.builder(), DType::I64, integer))
      : std::isnan(real) ? !equal(x, x)
                         : equal(x, real);
  return where(is_missing, cast(for_each_feature(x, values, "values to impute"), x.dtype()), x);
}

Results import_binarizer(const Node& node) {
  const Tensor x = node.input(0);
  return cast(as_floats(x) > node.real("threshold", 0), x.dtype());
}

/// A row whose norm is 0 stays as it is.
Results import_normalizer(const Node& node) {
  const std::string kind = node.option("norm", {"MAX", "L1", "L2"});
  const Tensor x = as_floats(node.input_of_rank_at_least(0, 1));
  const Axes last = {x.rank() - 1};
  const Tensor norm = kind == "L1"   ? sum(abs(x), last)
                      : kind == "L2" ? sqrt(sum(x * x, last))
                                     : reduce(BinaryOp::Max, nan_lowest(x), last);
  return cast(x / where(equal(norm, 0), like(x, 1), norm), DType::F32);
}

/// The indices are unsigned, so a negative one is refused and does not count from the end.
Results import_array_feature_extractor(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 1);
  const Tensor picked = take(x, x.rank() - 1, cast(flattened(node.list(1)), DType::U64));
  return x.rank() == 1 ? unsqueeze(picked, {0}) : picked;
}

/// Each input is cut or filled up with zeros to its number of features.
Results import_feature_vectorizer(const Node& node) {
  const std::vector<int64_t>& widths = node.integers("inputdimensions");
  if (std::ssize(widths) != node.input_count())
    throw Error(str("it has ", node.input_count(), " inputs, but 'inputdimensions' has ",
                    widths.size(), " values"));
  std::vector<Tensor> parts;
  for (int index = 0; index < node.input_count(); ++index) {
    const Tensor given = cast(node.input_of_rank_at_least(index, 1), DType::F32);
    const Tensor x = given.rank() == 1 ? unsqueeze(given, {0}) : given;
    const Dim features = product(part(x.shape(), 1, x.rank()));
    const Dim width = valid_shape(node, {widths[index]}).front();
    parts.push_back(
        pad(reshape(x, {x.dim(0), features}), {0, 0}, {0, width - features}, like(x, 0)));
  }
  return concat(parts, 1);
}

}  // namespace

Table feature_operators() {
  return {
      {"ai.onnx.ml.ArrayFeatureExtractor", import_array_feature_extractor},
      {"ai.onnx.ml.Binarizer", import_binarizer},
      {"ai.onnx.ml.FeatureVectorizer", import_feature_vectorizer},
      {"ai.onnx.ml.Imputer", import_imputer},
      {"ai.onnx.ml.Normalizer", import_normalizer},
      {"ai.onnx.ml.Scaler", import_scaler},
  };
}

}  // namespace supple::importer
