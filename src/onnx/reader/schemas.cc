#include "onnx/reader/schemas.h"

#include <dmlc/logging.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "onnx/reader/reader.h"

namespace supple::importer {
namespace {

bool has_body(const onnx::OpSchema* schema) {
  return schema != nullptr && (schema->HasFunction() || schema->HasContextDependentFunction());
}

/// The newest of `versions` that is not after `opset`, or else the oldest.
int version_for(const std::vector<int>& versions, int opset) {
  const auto after = std::ranges::upper_bound(versions, opset);
  return after == versions.begin() ? *after : *std::prev(after);
}

bool has_type(const Attribute& value, onnx::AttributeProto::AttributeType type) {
  switch (type) {
    case onnx::AttributeProto::INT:
      return std::holds_alternative<int64_t>(value);
    case onnx::AttributeProto::FLOAT:
      return std::holds_alternative<double>(value);
    case onnx::AttributeProto::STRING:
      return std::holds_alternative<std::string>(value);
    case onnx::AttributeProto::INTS:
      return std::holds_alternative<std::vector<int64_t>>(value);
    case onnx::AttributeProto::FLOATS:
      return std::holds_alternative<std::vector<double>>(value);
    case onnx::AttributeProto::STRINGS:
      return std::holds_alternative<std::vector<std::string>>(value);
    case onnx::AttributeProto::TENSOR:
    case onnx::AttributeProto::SPARSE_TENSOR:
      return std::holds_alternative<ir::Var>(value);
    case onnx::AttributeProto::GRAPH:
      return std::holds_alternative<std::shared_ptr<const Graph>>(value);
    default:
      return std::holds_alternative<std::monostate>(value);
  }
}

/// Adds a number, a string or a list of numbers to `node`. A body that needs another kind is
/// refused.
void write_attribute(const std::string& name, const Attribute& value, onnx::NodeProto& node) {
  onnx::AttributeProto& proto = *node.add_attribute();
  proto.set_name(name);
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(*integer);
  } else if (const auto* real = std::get_if<double>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOAT);
    proto.set_f(static_cast<float>(*real));
  } else if (const auto* text = std::get_if<std::string>(&value)) {
    proto.set_type(onnx::AttributeProto::STRING);
    proto.set_s(*text);
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    proto.set_type(onnx::AttributeProto::INTS);
    proto.mutable_ints()->Add(integers->begin(), integers->end());
  } else if (const auto* reals = std::get_if<std::vector<double>>(&value)) {
    proto.set_type(onnx::AttributeProto::FLOATS);
    for (const double each : *reals) proto.add_floats(static_cast<float>(each));
  }
}

onnx::TypeProto write_type(const ir::Var& value) {
  onnx::TypeProto proto;
  if (!value) return proto;
  if (const auto* any = value->type.as<ir::AnyRankType>()) {
    proto.mutable_tensor_type()->set_elem_type(static_cast<int>(any->dtype));
  } else if (const auto* tensor = value->type.as<ir::TensorType>()) {
    proto.mutable_tensor_type()->set_elem_type(static_cast<int>(tensor->dtype));
    onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
    for (const Dim& dim : tensor->shape) {
      onnx::TensorShapeProto::Dimension& entry = *shape.add_dim();
      if (const std::optional<int64_t> size = dim.constant()) entry.set_dim_value(*size);
    }
  }
  return proto;
}

bool holds_strings(const ir::Var& value) {
  if (!value) return false;
  const auto* sequence = value->type.as<ir::SequenceType>();
  const ir::Type& type = sequence && sequence->is_optional ? sequence->element[0] : value->type;
  if (const auto* any = type.as<ir::AnyRankType>()) return any->dtype == DType::String;
  return type.as<ir::TensorType>() && type.as<ir::TensorType>()->dtype == DType::String;
}

/// A formula would take strings for their numbers, so only an input that ONNX lists may have them.
void refuse_strings(const onnx::OpSchema* schema, const NodeDefinition& node,
                    const Values& inputs) {
  // ONNX Runtime compares strings in any opset.
  if (node.domain.empty() && node.op_type == "Equal") return;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!holds_strings(inputs[index])) continue;
    if (schema != nullptr && !schema->inputs().empty()) {
      const auto& types = schema->inputs()[std::min(index, schema->inputs().size() - 1)].GetTypes();
      if (std::ranges::any_of(types, [](const auto* type) {
            return type->find("tensor(string)") != std::string::npos;
          }))
        continue;
    }
    throw Error(str("input ", index, " ('", node.inputs[index], "') must not hold strings"));
  }
}

/// What ONNX sees of a node while it builds a body for it.
class NotingContext : public onnx::FunctionBodyBuildContextImpl {
 public:
  NotingContext(const onnx::NodeProto& node, const std::vector<onnx::TypeProto>& types,
                Reads& reads)
      : FunctionBodyBuildContextImpl(node, types), reads_(reads) {}

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const onnx::AttributeProto* attribute = FunctionBodyBuildContextImpl::getAttribute(name);
    if (attribute != nullptr && attribute->has_type()) reads_.attributes.insert(name);
    return attribute;
  }

 private:
  Reads& reads_;
};

onnx::FunctionProto build_body(const onnx::OpSchema& schema, int opset, const NodeDefinition& node,
                               const Attributes& attributes, const Values& inputs, Reads& reads) {
  onnx::NodeProto call;
  std::vector<onnx::TypeProto> types;
  for (size_t i = 0; i < inputs.size(); ++i) {
    call.add_input(inputs[i] ? node.inputs[i] : "");
    types.push_back(write_type(inputs[i]));
  }
  for (const std::string& name : node.outputs) call.add_output(name);
  for (const auto& [name, value] : attributes) write_attribute(name, value, call);

  onnx::FunctionProto body;
  const int version = version_for(schema.context_dependent_function_opset_versions(), opset);
  try {
    const NotingContext context(call, types, reads);
    if (schema.BuildContextDependentFunction(context, body, version)) return body;
  } catch (const std::exception& error) {
    throw Error(error.what());
  }
  throw Unsupported("ONNX's definition of it does not cover these inputs and attributes");
}

}  // namespace

bool changes_between(const std::string& op_type, int older, int newer) {
  return onnx::OpSchemaRegistry::Schema(op_type, older) !=
         onnx::OpSchemaRegistry::Schema(op_type, newer);
}

void check_schema(const NodeDefinition& node, int opset, const Attributes& attributes,
                  const Values& inputs) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type, opset, node.domain);
  refuse_strings(schema, node, inputs);
  if (schema == nullptr) return;
  const auto lacks = [&](const std::string& what) {
    return str("in opset ", opset, ", ", node.op_type, " has no ", what);
  };
  for (const auto& [name, value] : attributes) {
    const auto declared = schema->attributes().find(name);
    if (declared == schema->attributes().end()) {
      if (is_annotation(name)) continue;
      const bool is_input =
          std::ranges::count(schema->inputs(), name, &onnx::OpSchema::FormalParameter::GetName) > 0;
      throw Unsupported(
          lacks(str("attribute '", name, is_input ? "': it is an input there" : "'")));
    }
    if (!has_type(value, declared->second.type)) {
      throw Unsupported(str("the attribute '", name, "' has the wrong type: it must be ",
                            onnx::AttributeProto::AttributeType_Name(declared->second.type)));
    }
  }
  for (int index = schema->max_input(); index < std::ssize(inputs); ++index) {
    if (inputs[index])
      throw Unsupported(lacks(str("input ", index, " ('", node.inputs[index], "')")));
  }
}

std::vector<std::string> standard_function_names() {
  std::vector<std::string> names;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas()) {
    if (schema.domain().empty() && has_body(&schema)) names.push_back(schema.Name());
  }
  return names;
}

bool has_standard_function(const NodeDefinition& node, int opset) {
  return has_body(onnx::OpSchemaRegistry::Schema(node.op_type, opset, node.domain));
}

FunctionDefinition standard_function(const NodeDefinition& node, int opset,
                                     const Attributes& attributes, const Values& inputs,
                                     Reads& reads) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(node.op_type, opset, node.domain);
  CHECK(has_body(schema)) << node.op_type << " has no function body";
  for (int i = 0; i < schema->min_input(); ++i) {
    if (i >= std::ssize(inputs) || !inputs[i]) throw Error(str("input ", i, " is missing"));
  }
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.required && !attributes.contains(name)) {
      throw Error(str("the attribute '", name, "' is missing"));
    }
  }
  FunctionDefinition function =
      schema->HasContextDependentFunction()
          ? read_function(build_body(*schema, opset, node, attributes, inputs, reads))
          : read_function(
                *schema->GetFunction(version_for(schema->function_opset_versions(), opset)));
  for (const auto& [name, attribute] : schema->attributes()) {
    if (attribute.default_value.has_type()) {
      function.defaults[name] = read_attribute(attribute.default_value);
    }
  }
  note_reads(function, reads);
  return function;
}

}  // namespace supple::importer
