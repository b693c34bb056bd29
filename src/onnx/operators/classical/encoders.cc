// Operators that look each element up in a list of categories.

#include "nn/lookup.h"
#include "onnx/operators/casts.h"
#include "onnx/operators/classical/classical.h"
#include "ops/strings.h"

namespace supple::importer {
namespace {

using nn::Repeated;

/// What a key that is not there gives. The defaults for the other types have no meaning.
Tensor default_for(const Node& node, DType type) {
  if (node.has("default_tensor")) {
    const Tensor given = with_shape(listed(node, "default_tensor"), {1}, "'default_tensor'");
    if (given.dtype() == type) return reshape(given, {});
    throw Error(str("its values are ", type, ", but 'default_tensor' is ", given.dtype()));
  }
  if (type == DType::String)
    return ops::string(node.builder(),
                       node.has("default_string") ? node.text("default_string") : "_Unused");
  if (is_float(type))
    return ops::scalar(node.builder(), type,
                       type == DType::F32 ? node.real("default_float", -0.0) : -0.0);
  return ops::scalar(node.builder(), type, node.integer("default_int64", -1));
}

/// The last position is that of the default.
Tensor values_at(const Node& node, const Tensor& positions, const Tensor& keys,
                 const Tensor& values) {
  if (length_of(keys) != length_of(values))
    throw Error(str("it has ", length_of(keys), " keys, but ", length_of(values), " values"));
  const DType type = values.dtype();
  std::vector<std::byte> bytes;
  for (const Tensor& some : {values, default_for(node, type)}) {
    const std::byte* first = some.var()->as<ir::Constant>()->data.get();
    bytes.insert(bytes.end(), first, first + length_of(some) * size_of(type));
  }
  return take(ops::table(node.builder(), type, {length_of(values) + 1}, bytes), 0, positions);
}

/// Strings to their integers, or the other way, as the input's type asks.
Tensor map_either_way(const Node& node, const Tensor& strings, const Tensor& integers) {
  const Tensor x = node.input(0);
  const auto [keys, values] =
      x.dtype() == DType::String ? std::pair(strings, integers) : std::pair(integers, strings);
  return values_at(node, position_among(x, keys, Repeated::Last), keys, values);
}

Results import_category_mapper(const Node& node) {
  return map_either_way(node, listed(node, "cats_strings"), listed(node, "cats_int64s"));
}

Results import_label_encoder(const Node& node) {
  if (node.opset() < 2) {
    const Tensor classes = listed(node, "classes_strings");
    return map_either_way(
        node, classes,
        ops::table(node.builder(), DType::I64, classes.shape(), axis_range(0, length_of(classes))));
  }
  const Tensor x = node.input(0);
  const Tensor keys = listed(node, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"});
  const Tensor values =
      listed(node, {"values_strings", "values_int64s", "values_floats", "values_tensor"});
  // Only opset 4 says that the last of equal keys wins, and ONNX Runtime finds NaN only from then
  // on.
  const bool is_old = node.opset() < 4;
  Tensor positions = position_among(x, keys, is_old ? Repeated::First : Repeated::Last);
  if (is_old && is_float(x.dtype()))
    positions = where(equal(x, x), positions, number(positions, keys.size()));
  return values_at(node, positions, keys, values);
}

Results import_one_hot_encoder(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor x = given.dtype() == DType::String ? given : convert(node, given, DType::I64);
  const Tensor categories = listed(node, {"cats_strings", "cats_int64s"});
  const Tensor positions = position_among(x, categories, Repeated::Last);
  if (!node.flag("zeros", true)) {
    const Tensor places = ops::iota(node.builder(), x.size());
    const Tensor is_unknown = equal(flattened(positions), number(positions, categories.size()));
    const Dim first =
        read_values(reduce(BinaryOp::Min, where(is_unknown, places, number(places, x.size())), {0}))
            .front();
    node.builder().require(ge(first, x.size()),
                           message("element ", first, " of the input is none of its categories"));
  }
  const Tensor all = cast(ops::iota(node.builder(), categories.size()), DType::U32);
  return cast(equal(unsqueeze(positions, {x.rank()}), all), DType::F32);
}

}  // namespace

Table encoder_operators() {
  return {
      {"ai.onnx.ml.CategoryMapper", import_category_mapper},
      {"ai.onnx.ml.LabelEncoder", import_label_encoder},
      {"ai.onnx.ml.OneHotEncoder", import_one_hot_encoder},
  };
}

}  // namespace supple::importer
