// Operators on maps. In the IR a map is a tuple of its keys and its values, and a sequence of maps
// with the same keys has a row of values for each.

#include <map>

#include "nn/lookup.h"
#include "onnx/operators/casts.h"
#include "onnx/operators/classical/classical.h"
#include "ops/strings.h"

namespace supple::importer {
namespace {

struct Map {
  Tensor keys, values;
};

Map map_input(const Node& node) {
  ir::Builder& builder = node.builder();
  const ir::Var map = node.value(0);
  if (!map->type.as<ir::TupleType>())
    throw Error(str("its input must be a map, but is ", map->type));
  const Tensor keys(builder, builder.field(map, 0));
  return {keys, with_shape({builder, builder.field(map, 1)}, keys.shape(), "the map's values")};
}

/// [1, `length`]: each of `values` at its position, and zeros or empty strings between them. Those
/// at the position `length` are dropped.
Tensor spread(const Tensor& values, const Tensor& positions, const Dim& length) {
  const Tensor zeros = ops::full(values.builder(), values.dtype(), {length + 1}, int64_t{0});
  return unsqueeze(slice(scatter(zeros, {positions}, values), 0, 0, length), {0});
}

/// As in ONNX Runtime, the keys are sorted, and of equal ones the last stays.
template <typename Key>
std::vector<int64_t> sorted_columns(const std::vector<Key>& keys) {
  std::map<Key, int64_t> sorted;
  for (int64_t i = 0; i < std::ssize(keys); ++i) sorted[keys[i]] = i;
  std::vector<int64_t> columns;
  for (const auto& [key, column] : sorted) columns.push_back(column);
  return columns;
}

Results import_zip_map(const Node& node) {
  const Tensor labels = listed(node, {"classlabels_strings", "classlabels_int64s"});
  const Tensor given = feature_rows(node);
  if (given.dtype() != DType::F32)
    throw Error(str("it takes float32, but the input is ", given.dtype()));
  const Tensor x = with_shape(given, {given.dim(0), labels.size()}, "the input");
  const std::vector<int64_t> columns = labels.dtype() == DType::String
                                           ? sorted_columns(node.texts("classlabels_strings"))
                                           : sorted_columns(node.integers("classlabels_int64s"));
  if (columns == axis_range(0, length_of(labels)))
    return node.builder().tuple({labels.var(), x.var()});
  const Tensor order = ops::table(node.builder(), DType::I64, {std::ssize(columns)}, columns);
  return node.builder().tuple({take(labels, 0, order).var(), take(x, 1, order).var()});
}

Results import_dict_vectorizer(const Node& node) {
  const auto [keys, values] = map_input(node);
  const Tensor vocabulary = listed(node, {"string_vocabulary", "int64_vocabulary"});
  const Tensor row =
      spread(values, position_among(keys, vocabulary, nn::Repeated::First), vocabulary.size());
  // A word that is listed twice gets its value twice.
  const Tensor firsts = position_among(vocabulary, vocabulary, nn::Repeated::First);
  return take(row, 1, firsts);
}

Results import_cast_map(const Node& node) {
  const auto [keys, given] = map_input(node);
  if (keys.dtype() != DType::I64)
    throw Error(str("its keys must be int64, but are ", keys.dtype()));
  const auto type = node.option_as<DType>(
      "cast_to",
      {{"TO_FLOAT", DType::F32}, {"TO_STRING", DType::String}, {"TO_INT64", DType::I64}});
  const bool prints = type == DType::String && given.dtype() != type;
  const Tensor values =
      prints ? print_numbers(given, /*is_fixed=*/true) : convert(node, given, type);
  if (node.option("map_form", {"DENSE", "SPARSE"}) == "DENSE")
    return unsqueeze(take(values, 0, sort_rows(unsqueeze(keys, {1}))), {0});

  const Dim length = valid_shape(node, {node.integer("max_map", 1)}).front();
  const Dim least = read_values(reduce(BinaryOp::Min, keys, {0})).front();
  node.builder().require(ge(least, 0), message("the key ", least, " is negative"));
  const Tensor positions = min(keys, number(keys, length));
  if (type != DType::String) return spread(values, positions, length);
  // The specification asks for zeros, and this is ONNX Runtime's.
  return where(spread(equal(keys, keys), positions, length), spread(values, positions, length),
               ops::string(node.builder(), "0.f"));
}

}  // namespace

Table map_operators() {
  return {
      {"ai.onnx.ml.CastMap", import_cast_map},
      {"ai.onnx.ml.DictVectorizer", import_dict_vectorizer},
      {"ai.onnx.ml.ZipMap", import_zip_map},
  };
}

}  // namespace supple::importer
