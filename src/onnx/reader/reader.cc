#include "onnx/reader/reader.h"

#include <onnx/defs/schema.h>
#include <onnx/onnx_pb.h>

#include <algorithm>

#include "ir/limits.h"
#include "onnx/reader/formats.h"
#include "onnx/reader/parser.h"
#include "onnx/reader/prune.h"
#include "onnx/reader/tensors.h"
#include "onnx/reader/wire.h"

namespace supple::importer {
namespace {

using google::protobuf::RepeatedPtrField;

std::string domain_named(const std::string& name) { return name == "ai.onnx" ? "" : name; }

Opsets read_opsets(const RepeatedPtrField<onnx::OperatorSetIdProto>& imports) {
  Opsets opsets;
  for (const auto& entry : imports) {
    opsets[domain_named(entry.domain())] = static_cast<int>(entry.version());
  }
  return opsets;
}

/// As in ONNX Runtime, a domain that a model uses without importing it has its newest version.
Opsets with_missing_domains(Opsets opsets) {
  const auto& newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance();
  opsets.insert(newest.LastReleaseVersionMap().begin(), newest.LastReleaseVersionMap().end());
  opsets.emplace("com.microsoft", 1);
  return opsets;
}

template <typename TensorType>
ValueType read_tensor_type(const TensorType& tensor) {
  ValueType type{.dtype = element_type(tensor.elem_type())};
  if (!tensor.has_shape()) return type;
  if (tensor.shape().dim_size() > ir::kMaxRank) {
    throw Unsupported(
        str("it has ", tensor.shape().dim_size(), " axes, and the limit is ", ir::kMaxRank));
  }
  type.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    // Exporters write 0 and -1, as well as names, for a dynamic dim.
    type.shape->push_back({dim.dim_value() > 0 ? dim.dim_value() : -1, dim.dim_param()});
  }
  return type;
}

ValueType read_map_type(const onnx::TypeProto::Map& map) {
  const onnx::TypeProto& value = map.value_type();
  ValueType keys{.dtype = element_type(map.key_type()), .shape = std::vector<Axis>(1)};
  if (!value.has_tensor_type() || (keys.dtype != DType::I64 && keys.dtype != DType::String))
    throw Unsupported("a map must be from int64 or string to numbers or strings");
  ValueType values = keys;
  values.dtype = element_type(value.tensor_type().elem_type());
  return {.kind = ValueType::Kind::Map, .elements = {keys, values}};
}

ValueType read_type(const onnx::TypeProto& type);

ValueType read_element_type(const onnx::TypeProto& type) {
  if (type.has_map_type())
    throw Unsupported("a map within a sequence or an optional is not supported");
  return read_type(type);
}

ValueType read_type(const onnx::TypeProto& type) {
  switch (type.value_case()) {
    case onnx::TypeProto::kTensorType:
      return read_tensor_type(type.tensor_type());
    case onnx::TypeProto::kSequenceType:
      return {.kind = ValueType::Kind::Sequence,
              .elements = {read_element_type(type.sequence_type().elem_type())}};
    case onnx::TypeProto::kOptionalType:
      return {.kind = ValueType::Kind::Optional,
              .elements = {read_element_type(type.optional_type().elem_type())}};
    case onnx::TypeProto::kMapType:
      return read_map_type(type.map_type());
    default:
      throw Unsupported("only tensors, sequences, optionals and maps are supported");
  }
}

/// An annotation is a hint, so one that cannot be used is dropped.
ValueInfo read_annotation(const onnx::ValueInfoProto& info) {
  try {
    return {info.name(), read_type(info.type())};
  } catch (const Unsupported&) {
    return {info.name(), std::nullopt};
  }
}

/// Converts messages, and lists the values that it cannot, so that one error can name them all.
class Reader {
 public:
  explicit Reader(ExternalData& external) : external_(external) {}

  std::vector<std::string> unsupported_values;
  LongLists long_lists;

  /// Runs `read`, which reads `what`.
  void attempt(const std::string& what, const std::function<void()>& read) {
    try {
      read();
    } catch (const Unsupported& error) {
      unsupported_values.push_back(what + ": " + error.what());
    } catch (const Error& error) {
      throw Error(what + ": " + error.what());
    }
  }

  void add_initializer(Graph& graph, const onnx::TensorProto& tensor,
                       std::optional<std::string_view> raw = {}) {
    attempt("initializer '" + tensor.name() + "'", [&] {
      const auto given = external_.initializers.find(tensor.name());
      graph.initializers[tensor.name()] = given == external_.initializers.end()
                                              ? read_tensor(tensor, external_, raw)
                                              : replace_tensor(tensor, given->second, external_);
    });
  }

  /// `result` may have initializers already.
  Graph graph(const onnx::GraphProto& proto, Graph result = {}) {
    for (const auto& input : proto.input()) result.inputs.push_back(read_annotation(input));
    for (const auto& output : proto.output()) result.outputs.push_back(read_annotation(output));
    for (const auto& tensor : proto.initializer()) add_initializer(result, tensor);
    for (const auto& tensor : proto.sparse_initializer()) {
      const std::string& name = tensor.values().name();
      attempt("sparse initializer '" + name + "'",
              [&] { result.initializers[name] = read_tensor(tensor, external_); });
    }
    for (const auto& each : proto.node()) result.nodes.push_back(node(each));
    sort_nodes(result);
    return result;
  }

  FunctionDefinition function(const onnx::FunctionProto& proto) {
    FunctionDefinition result;
    for (const std::string& name : proto.input()) result.body.inputs.push_back({name, {}});
    for (const std::string& name : proto.output()) result.body.outputs.push_back({name, {}});
    for (const auto& each : proto.node()) result.body.nodes.push_back(node(each));
    sort_nodes(result.body);
    for (const auto& each : proto.attribute_proto()) {
      attempt("function '" + proto.name() + "'",
              [&] { result.defaults[each.name()] = attribute(each); });
    }
    result.opsets = read_opsets(proto.opset_import());
    return result;
  }

  Attribute attribute(const onnx::AttributeProto& proto) {
    if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
    if (auto list = long_lists.extract(&proto)) return std::move(list.mapped());
    switch (proto.type()) {
      case onnx::AttributeProto::INT:
        return proto.i();
      case onnx::AttributeProto::FLOAT:
        return double{proto.f()};
      case onnx::AttributeProto::STRING:
        return proto.s();
      case onnx::AttributeProto::INTS:
        return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
      case onnx::AttributeProto::FLOATS:
        return std::vector<double>(proto.floats().begin(), proto.floats().end());
      case onnx::AttributeProto::STRINGS:
        return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
      case onnx::AttributeProto::TENSOR:
        return read_tensor(proto.t(), external_);
      case onnx::AttributeProto::SPARSE_TENSOR:
        return read_tensor(proto.sparse_tensor(), external_);
      case onnx::AttributeProto::GRAPH:
        return std::make_shared<const Graph>(graph(proto.g()));
      default:
        return std::monostate{};
    }
  }

 private:
  NodeDefinition node(const onnx::NodeProto& proto) {
    NodeDefinition result{.name = proto.name(),
                          .domain = domain_named(proto.domain()),
                          .op_type = proto.op_type(),
                          .overload = proto.overload(),
                          .inputs = {proto.input().begin(), proto.input().end()},
                          .outputs = {proto.output().begin(), proto.output().end()},
                          .attributes = {}};
    for (const auto& each : proto.attribute()) {
      attempt(describe(result), [&] { result.attributes[each.name()] = attribute(each); });
    }
    return result;
  }

  ExternalData& external_;
};

/// Adds the `functions` that the graph of `model` calls, directly or not.
void read_called_functions(RepeatedPtrField<onnx::FunctionProto>& functions, Reader& reader,
                           Model& model) {
  std::map<std::string, onnx::FunctionProto*> unread;
  for (auto& each : functions) {
    unread[function_key(domain_named(each.domain()), each.name(), each.overload())] = &each;
  }
  for (std::vector<const Graph*> pending = {&model.graph}; !pending.empty() && !unread.empty();) {
    const Graph& graph = *pending.back();
    pending.pop_back();
    for (const NodeDefinition& node : graph.nodes) {
      std::ranges::copy(subgraphs(node), std::back_inserter(pending));
      const auto called = unread.extract(function_key(node.domain, node.op_type, node.overload));
      if (called.empty()) continue;
      prune(*called.mapped());
      const auto& function = model.functions[called.key()] = reader.function(*called.mapped());
      pending.push_back(&function.body);
      std::ranges::copy(subgraphs({.attributes = function.defaults}), std::back_inserter(pending));
    }
  }
}

std::map<std::string, std::string> read_metadata(const onnx::ModelProto& model,
                                                 const onnx::GraphProto& graph) {
  std::map<std::string, std::string> metadata = {
      {"onnx.producer_name", model.producer_name()},
      {"onnx.graph_name", graph.name()},
      {"onnx.domain", model.domain()},
      {"onnx.description", model.doc_string()},
      {"onnx.version", std::to_string(model.model_version())},
  };
  for (const auto& entry : model.metadata_props()) metadata[entry.key()] = entry.value();
  return metadata;
}

}  // namespace

Model read_model(std::string_view bytes, const std::string& what, ExternalData& external) {
  if (bytes.empty()) throw Error(what + " is empty");
  // Writers put fields in order, so a model opens with its version. Other data often looks like a
  // message that ends early.
  constexpr char kVersionTag = onnx::ModelProto::kIrVersionFieldNumber * 8;
  const int graph_field = onnx::ModelProto::kGraphFieldNumber;
  if (bytes.front() != kVersionTag) {
    const SplitMessage split = split_message(bytes, graph_field);
    const bool is_message = split.fault == SplitMessage::Fault::None;
    const std::string_view cause = is_message && !split.chosen.empty() ? "" : explain_format(bytes);
    if (!cause.empty()) throw Error(str(what, " is not an ONNX model in binary form: ", cause));
    if (!is_message) throw Error(what + " is not an ONNX model");
  }
  const Parser parser{what};
  onnx::ModelProto proto;
  const std::vector<std::string_view> graph_parts = parser.parse_except(proto, graph_field, bytes);
  if (graph_parts.empty())
    throw Error(what + " is not an ONNX model, or is truncated: it has no graph");
  if (proto.opset_import().empty()) {
    throw Error(what + " names no operator set: it is truncated, or not an ONNX model");
  }

  Reader reader(external);
  Model model;
  onnx::GraphProto graph;
  std::vector<std::string_view> initializers;
  for (const std::string_view part : graph_parts) {
    const SplitMessage split = parser.split(part, onnx::GraphProto::kInitializerFieldNumber);
    std::ranges::copy(split.chosen, std::back_inserter(initializers));
    for (const std::string_view fields : split.rest) {
      for (const std::string_view node :
           parser.parse_except(graph, onnx::GraphProto::kNodeFieldNumber, fields))
        parser.parse_node(*graph.add_node(), node, reader.long_lists);
    }
  }
  const Names used = prune(graph);
  for (const std::string_view initializer : initializers) {
    onnx::TensorProto tensor;
    const auto raw =
        parser.parse_except(tensor, onnx::TensorProto::kRawDataFieldNumber, initializer);
    if (!used.contains(tensor.name()) && !keep_as_input(graph, tensor)) continue;
    reader.add_initializer(model.graph, tensor,
                           raw.empty() ? std::nullopt : std::optional(raw.back()));
  }
  model.graph = reader.graph(graph, std::move(model.graph));
  // The types of the model's inputs are more than hints.
  for (const auto& input : graph.input()) {
    if (model.graph.initializers.contains(input.name())) continue;
    reader.attempt("input '" + input.name() + "'", [&] { read_type(input.type()); });
  }
  for (const auto& info : graph.value_info()) model.annotations.push_back(read_annotation(info));
  read_called_functions(*proto.mutable_functions(), reader, model);
  model.strings = external.strings;
  model.ir_version = proto.ir_version();
  model.opsets = with_missing_domains(read_opsets(proto.opset_import()));
  model.metadata = read_metadata(proto, graph);
  model.unsupported_values = std::move(reader.unsupported_values);
  return model;
}

FunctionDefinition read_function(const onnx::FunctionProto& function) {
  ExternalData none;
  return Reader(none).function(function);
}

Attribute read_attribute(const onnx::AttributeProto& attribute) {
  ExternalData none;
  return Reader(none).attribute(attribute);
}

}  // namespace supple::importer
