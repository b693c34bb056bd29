#include "plugin/provider/graph.h"

#include <algorithm>
#include <ranges>

#include "supple/compiler.h"
#include "supple/error.h"

namespace supple::plugin {
namespace {

std::optional<ValueType> convert(const Ort::ConstTypeInfo& type);

std::optional<ValueType> wrap(ValueType::Kind kind, const Ort::TypeInfo& element) {
  const std::optional<ValueType> inner = convert(element.GetConst());
  if (!inner) return std::nullopt;
  return ValueType{.kind = kind, .elements = {*inner}};
}

std::optional<ValueType> convert(const Ort::ConstTypeInfo& type) {
  const ONNXType kind = type.GetONNXType();
  if (kind == ONNX_TYPE_SEQUENCE)
    return wrap(ValueType::Kind::Sequence, type.GetSequenceTypeInfo().GetSequenceElementType());
  if (kind == ONNX_TYPE_OPTIONAL)
    return wrap(ValueType::Kind::Optional, type.GetOptionalTypeInfo().GetOptionalElementType());
  if (kind != ONNX_TYPE_TENSOR) return std::nullopt;

  const Ort::ConstTensorTypeAndShapeInfo tensor = type.GetTensorTypeAndShapeInfo();
  const std::optional<DType> dtype = dtype_numbered(tensor.GetElementType());
  if (!dtype) return std::nullopt;
  ValueType result{.dtype = *dtype};
  if (!tensor.HasShape()) return result;
  std::vector<Axis>& axes = result.shape.emplace();
  const std::vector<const char*> names = tensor.GetSymbolicDimensions();
  for (const int64_t size : tensor.GetShape()) axes.push_back({size, names[axes.size()]});
  return result;
}

/// Null if ONNX Runtime knows none.
const OrtTypeInfo* declared_type(const GraphValue& value) {
  const OrtTypeInfo* type = nullptr;
  return Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &type)).IsOK() ? type : nullptr;
}

bool is_readable(const Ort::ConstOpAttr& attribute) {
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  if (!Ort::Status(Ort::GetApi().OpAttr_GetType(attribute, &type)).IsOK()) return false;
  if (type != ORT_OP_ATTR_TENSOR) return type != ORT_OP_ATTR_UNDEFINED;
  Ort::Value tensor(nullptr);
  return attribute.GetTensorAttributeAsOrtValue(tensor).IsOK() &&
         dtype_numbered(tensor.GetTensorTypeAndShapeInfo().GetElementType());
}

template <typename T>
std::vector<T> list_of(const Node& node, const std::string& name) {
  std::vector<T> values;
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetName() == name) Ort::ThrowOnError(attribute.GetValueArray(values));
  }
  return values;
}

/// ONNX Runtime joins a list of strings with NULs, so a string that has one looks like two. That
/// leaves a list of the user's own text in doubt, unless numbers confirm its length.
bool is_in_doubt(const Node& node, const std::string& name) {
  if (name != "classlabels_strings") return name.ends_with("_strings") || name == "stopwords";
  const int64_t classes = std::ssize(list_of<std::string>(node, name));
  return classes > 2 && std::ranges::count(list_of<int64_t>(node, "class_ids"), classes - 1) == 0 &&
         std::ssize(list_of<float>(node, "intercepts")) != classes &&
         std::ssize(list_of<int64_t>(node, "vectors_per_class")) != classes;
}

std::string refusal_of_values(const std::vector<GraphValue>& values, GivenWeights& weights) {
  for (const GraphValue& value : present(values)) {
    if (declared_type(value) != nullptr && !type_of(value))
      return str("the type of '", value.GetName(), "' is not supported");
    if (value.IsConstantInitializer() && weights.is_shared(value.GetName()))
      return str("the program shares '", value.GetName(), "' between sessions");
  }
  return "";
}

std::string refusal_of_body(const Ort::ConstGraph& body, GivenWeights& weights) {
  for (const GraphValue& value : body.GetInitializers()) {
    if (!value.IsConstantInitializer()) return str("'", value.GetName(), "' is not a constant");
  }
  for (const Node& node : body.GetNodes()) {
    if (std::string reason = plain_refusal(node, weights); !reason.empty()) return reason;
  }
  return refusal_of_values(body.GetInitializers(), weights);
}

std::string refusal_within(const Node& node, GivenWeights& weights) {
  static const std::vector<std::string> supported = supported_operators();
  const std::string domain = node.GetDomain();
  const std::string name =
      (domain.empty() || domain == "ai.onnx" ? "" : domain + ".") + node.GetOperatorType();
  if (!node.GetEpName().empty()) return node.GetEpName() + " has it already";
  if (!std::ranges::binary_search(supported, name))
    return str("the operator ", name, " is not supported");
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (!is_readable(attribute) || is_in_doubt(node, attribute.GetName()))
      return str("its attribute '", attribute.GetName(), "' cannot be read");
  }
  for (const auto& values : {reads(node), node.GetOutputs()}) {
    if (std::string reason = refusal_of_values(values, weights); !reason.empty()) return reason;
  }
  for (const auto& [attribute, body] : node.GetSubgraphs()) {
    if (std::string reason = refusal_of_body(body, weights); !reason.empty()) return reason;
  }
  return "";
}

/// Operators whose results have lengths that follow from those of their inputs, and operators for
/// which that holds if all inputs but the first are constants.
const std::set<std::string> kArithmetic = {"Add",    "Cast",     "Concat", "Div", "Equal",
                                           "Gather", "Identity", "Mul",    "Sub", "Where"};
const std::set<std::string> kReshaping = {"Reshape", "Slice", "Squeeze", "Unsqueeze"};

std::set<std::string> find_shapes(const Ort::ConstGraph& graph) {
  std::set<std::string> shapes;
  const auto is_constant = [](const GraphValue& value) { return value.IsConstantInitializer(); };
  const auto is_known = [&](const GraphValue& value) {
    return is_constant(value) || shapes.contains(value.GetName());
  };
  for (const Node& node : graph.GetNodes()) {
    const std::string name = node.GetOperatorType();
    const std::vector<GraphValue> inputs = reads(node);
    const bool keeps_lengths = kArithmetic.contains(name) ||
                               (kReshaping.contains(name) &&
                                std::ranges::all_of(inputs | std::views::drop(1), is_constant));
    if (name != "Shape" && !(keeps_lengths && std::ranges::all_of(inputs, is_known))) continue;
    for (const GraphValue& value : present(node.GetOutputs())) shapes.insert(value.GetName());
  }
  return shapes;
}

}  // namespace

Surroundings::Surroundings(const Ort::ConstGraph& graph) : shapes(find_shapes(graph)) {
  if (graph.GetParentNode() != nullptr) return;
  for (const GraphValue& input : graph.GetInputs()) {
    if (const std::optional<ValueType> type = type_of(input)) inputs[input.GetName()] = *type;
  }
  for (const GraphValue& output : graph.GetOutputs()) outputs.insert(output.GetName());
  final_outputs = outputs;
  for (const Node& node : graph.GetNodes()) {
    for (const GraphValue& value : reads(node)) final_outputs.erase(value.GetName());
  }
}

std::optional<ValueType> type_of(const GraphValue& value) {
  const OrtTypeInfo* type = declared_type(value);
  return type == nullptr ? std::nullopt : convert(Ort::ConstTypeInfo(type));
}

std::vector<GraphValue> present(std::vector<GraphValue> values) {
  std::erase_if(values, [](const GraphValue& value) { return value == nullptr; });
  return values;
}

std::vector<GraphValue> reads(const Node& node) {
  std::vector<GraphValue> values = node.GetInputs();
  std::ranges::copy(node.GetImplicitInputs(), std::back_inserter(values));
  return present(std::move(values));
}

std::string describe(const Node& node) {
  std::string name = node.GetName();
  const std::vector<GraphValue> outputs = present(node.GetOutputs());
  if (name.empty() && !outputs.empty()) name = outputs.front().GetName();
  return str("node '", name, "' (", node.GetOperatorType(), ")");
}

std::string plain_refusal(const Node& node, GivenWeights& weights) {
  const std::string reason = refusal_within(node, weights);
  return reason.empty() ? "" : describe(node) + ": " + reason;
}

}  // namespace supple::plugin
