#include "plugin/provider/serialize.h"

#include <onnx/onnx-ml.pb.h>

#include "plugin/provider/tensors.h"
#include "supple/error.h"

namespace supple::plugin {
namespace {

void write_type(const ValueType& type, bool with_sizes, onnx::TypeProto& proto) {
  if (type.kind == ValueType::Kind::Sequence)
    return write_type(type.elements[0], false, *proto.mutable_sequence_type()->mutable_elem_type());
  if (type.kind == ValueType::Kind::Optional)
    return write_type(type.elements[0], false, *proto.mutable_optional_type()->mutable_elem_type());
  onnx::TypeProto::Tensor& tensor = *proto.mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Axis& axis : *type.shape) {
    onnx::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (with_sizes && axis.size >= 0) dim.set_dim_value(axis.size);
    if (with_sizes && axis.size < 0) dim.set_dim_param(axis.name);
  }
}

void write_header(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Add(tensor.shape().begin(), tensor.shape().end());
}

template <typename T>
T value_of(const Ort::ConstOpAttr& attribute) {
  T value = {};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename T>
void copy_values(const Ort::ConstOpAttr& attribute, auto& field) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  field.Add(values.begin(), values.end());
}

/// Of any type but a graph.
void write_attribute(const Ort::ConstOpAttr& attribute, onnx::AttributeProto& proto) {
  proto.set_name(attribute.GetName());
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT:
      proto.set_type(onnx::AttributeProto::INT);
      return proto.set_i(value_of<int64_t>(attribute));
    case ORT_OP_ATTR_FLOAT:
      proto.set_type(onnx::AttributeProto::FLOAT);
      return proto.set_f(value_of<float>(attribute));
    case ORT_OP_ATTR_STRING:
      proto.set_type(onnx::AttributeProto::STRING);
      return proto.set_s(value_of<std::string>(attribute));
    case ORT_OP_ATTR_INTS:
      proto.set_type(onnx::AttributeProto::INTS);
      return copy_values<int64_t>(attribute, *proto.mutable_ints());
    case ORT_OP_ATTR_FLOATS:
      proto.set_type(onnx::AttributeProto::FLOATS);
      return copy_values<float>(attribute, *proto.mutable_floats());
    case ORT_OP_ATTR_STRINGS:
      proto.set_type(onnx::AttributeProto::STRINGS);
      return copy_values<std::string>(attribute, *proto.mutable_strings());
    default: {
      proto.set_type(onnx::AttributeProto::TENSOR);
      Ort::Value value(nullptr);
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
      const Tensor tensor = to_tensor(value.GetConst());
      onnx::TensorProto& written = *proto.mutable_t();
      write_header(tensor, written);
      if (tensor.dtype() != DType::String)
        return written.set_raw_data(value.GetTensorRawData(), value.GetTensorSizeInBytes());
      for (int64_t i = 0; i < tensor.size(); ++i)
        written.add_string_data(std::string(tensor.string(i)));
    }
  }
}

/// The names that the constants of the enclosing bodies have been given.
using Renamed = std::map<std::string, std::string>;

std::string name_of(const GraphValue& value, const Renamed& renamed) {
  if (value == nullptr) return "";
  const auto found = renamed.find(value.GetName());
  return found == renamed.end() ? value.GetName() : found->second;
}

class Writer {
 public:
  std::map<std::string, Tensor> initializers;

  void add_constant(const GraphValue& value, const std::string& name, onnx::GraphProto& graph) {
    if (initializers.contains(name)) return;
    Ort::ConstValue content(nullptr);
    Ort::ThrowOnError(value.GetInitializer(content));
    if (content == nullptr) throw Error(str("ONNX Runtime withholds the constant '", name, "'"));
    onnx::TensorProto& proto = *graph.add_initializer();
    proto.set_name(name);
    write_header(initializers.emplace(name, to_tensor(content)).first->second, proto);
  }

  void add_node(const Node& node, const Renamed& renamed, onnx::GraphProto& graph) {
    onnx::NodeProto& proto = *graph.add_node();
    proto.set_name(node.GetName());
    proto.set_domain(node.GetDomain());
    proto.set_op_type(node.GetOperatorType());
    for (const GraphValue& value : node.GetInputs()) proto.add_input(name_of(value, renamed));
    for (const GraphValue& value : node.GetOutputs()) proto.add_output(name_of(value, {}));
    // ONNX Runtime keeps them in no order, and the cache's key must not vary.
    std::map<std::string, Ort::ConstOpAttr> attributes;
    for (const Ort::ConstOpAttr& each : node.GetAttributes())
      attributes.emplace(each.GetName(), each);
    std::map<std::string, Ort::ConstGraph> bodies;
    for (const auto& [name, body] : node.GetSubgraphs()) bodies.emplace(name, body);
    for (const auto& [name, attribute] : attributes) {
      if (!bodies.contains(name)) write_attribute(attribute, *proto.add_attribute());
    }
    for (const auto& [name, body] : bodies) {
      onnx::AttributeProto& attribute = *proto.add_attribute();
      attribute.set_name(name);
      attribute.set_type(onnx::AttributeProto::GRAPH);
      write_body(body, renamed, *attribute.mutable_g());
    }
  }

 private:
  /// Two bodies may give one name to different constants, and `initializers` knows only names.
  void write_body(const Ort::ConstGraph& body, Renamed renamed, onnx::GraphProto& proto) {
    const int number = ++bodies_;
    std::map<std::string, GraphValue> constants;
    for (const GraphValue& value : body.GetInitializers())
      constants.emplace(value.GetName(), value);
    for (const auto& [name, value] : constants)
      add_constant(value, renamed[name] = str(name, " of body ", number), proto);
    for (const GraphValue& value : body.GetInputs()) {
      if (constants.contains(value.GetName())) continue;
      renamed.erase(value.GetName());
      declare(value, value.GetName(), *proto.add_input());
    }
    for (const Node& node : body.GetNodes()) {
      add_node(node, renamed, proto);
      for (const GraphValue& value : present(node.GetOutputs())) renamed.erase(value.GetName());
    }
    for (const GraphValue& value : body.GetOutputs())
      declare(value, name_of(value, renamed), *proto.add_output());
  }

  /// A loop that makes no trip has only these sizes for its results.
  static void declare(const GraphValue& value, const std::string& name,
                      onnx::ValueInfoProto& proto) {
    proto.set_name(name);
    if (const auto type = type_of(value)) write_type(*type, true, *proto.mutable_type());
  }

  int bodies_ = 0;
};

/// Within a model, the sizes that ONNX Runtime infers are only hints: they may come from
/// annotations that were true of the example with which it was exported. The length of a shape is a
/// rank, and holds.
void declare(const GraphValue& value, const Surroundings& surroundings,
             onnx::ValueInfoProto& proto) {
  proto.set_name(value.GetName());
  if (const auto type = type_of(value))
    write_type(
        *type,
        surroundings.inputs.contains(proto.name()) || surroundings.shapes.contains(proto.name()),
        *proto.mutable_type());
}

}  // namespace

SerializedModel serialize(const Ort::ConstGraph& graph, const Group& group,
                          const Surroundings& surroundings) {
  onnx::ModelProto model;
  model.set_ir_version(onnx::IR_VERSION);
  std::map<std::string, int64_t> opsets;
  for (const auto& [domain, version] : graph.GetOperatorSets()) opsets[domain] = version;
  for (const auto& [domain, version] : opsets) {
    onnx::OperatorSetIdProto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(version);
  }

  onnx::GraphProto& proto = *model.mutable_graph();
  for (const GraphValue& value : group.inputs) declare(value, surroundings, *proto.add_input());
  for (const GraphValue& value : group.outputs) declare(value, surroundings, *proto.add_output());
  Writer writer;
  std::map<std::string, GraphValue> constants;
  for (const Node& node : group.nodes) {
    writer.add_node(node, {}, proto);
    for (const GraphValue& value : reads(node)) {
      if (value.IsConstantInitializer()) constants.emplace(value.GetName(), value);
    }
    for (const GraphValue& value : present(node.GetOutputs()))
      declare(value, surroundings, *proto.add_value_info());
  }
  for (const auto& [name, value] : constants) writer.add_constant(value, name, proto);
  return {model.SerializeAsString(), std::move(writer.initializers)};
}

}  // namespace supple::plugin
