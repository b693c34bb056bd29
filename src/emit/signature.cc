#include <algorithm>

#include "emit/emit.h"

namespace supple::emit {
namespace {

ValueType describe(const ir::Type& type, const std::vector<std::string>& axis_names = {}) {
  using Kind = ValueType::Kind;
  ValueType described;
  if (const auto* tensor = type.as<ir::TensorType>()) {
    described.dtype = tensor->dtype;
    std::vector<Axis> axes;
    for (size_t i = 0; i < tensor->shape.size(); ++i) {
      const auto size = tensor->shape[i].constant();
      axes.push_back({size.value_or(-1), size || i >= axis_names.size() ? "" : axis_names[i]});
    }
    described.shape = std::move(axes);
  } else if (const auto* any = type.as<ir::AnyRankType>()) {
    described.dtype = any->dtype;
  } else if (const auto* sequence = type.as<ir::SequenceType>()) {
    described.kind = sequence->is_optional ? Kind::Optional : Kind::Sequence;
    described.elements.push_back(describe(sequence->element[0], axis_names));
  } else if (const auto* tuple = type.as<ir::TupleType>()) {
    described.kind = Kind::Tuple;
    for (const ir::Type& field : tuple->fields) described.elements.push_back(describe(field));
  } else if (const auto* data = type.as<ir::DataType>()) {
    described.kind = Kind::Data;
    described.name = data->name;
  } else if (!type.as<ir::NeverType>()) {
    throw Error(str("a value of type ", type, " cannot be an input or an output"));
  }
  return described;
}

ValueType describe(const ir::Type& type, const ir::Port& port) {
  ValueType described = describe(type, port.axis_names);
  if (port.is_map) described.kind = ValueType::Kind::Map;
  return described;
}

/// Adds the data types that `type` can hold, each once.
void add_data_types(const ir::Module& module, const ValueType& type,
                    std::vector<DataDefinition>& all) {
  for (const ValueType& element : type.elements) add_data_types(module, element, all);
  const auto declared = std::ranges::find(module.data_types, type.name, &ir::DataDefinition::name);
  if (type.kind != ValueType::Kind::Data ||
      std::ranges::count(all, type.name, &DataDefinition::name) > 0)
    return;
  DataDefinition definition{type.name, {}};
  for (const auto& constructor : declared->constructors) {
    definition.constructors.push_back(
        {constructor.name, describe(ir::TupleType{constructor.fields}).elements});
  }
  all.push_back(definition);
  for (const auto& constructor : definition.constructors) {
    for (const ValueType& field : constructor.fields) add_data_types(module, field, all);
  }
}

}  // namespace

Signature signature_of(const ir::Module& module,
                       const std::function<int32_t(const ir::Var&)>& constant) {
  const ir::Function& main = module.functions.at("main");
  Signature signature{.metadata = module.metadata};
  for (size_t i = 0; i < module.inputs.size(); ++i) {
    const ir::Port& port = module.inputs[i];
    signature.inputs.push_back({port.name, describe(main.parameters[i]->type, port)});
    if (port.default_value) signature.inputs.back().default_constant = constant(port.default_value);
  }
  const auto* results = main.result.as<ir::TupleType>();
  for (size_t i = 0; i < module.outputs.size(); ++i) {
    const ir::Port& port = module.outputs[i];
    signature.outputs.push_back(
        {port.name, describe(results ? results->fields[i] : main.result, port)});
  }
  for (const auto* ports : {&signature.inputs, &signature.outputs}) {
    for (const Port& port : *ports) add_data_types(module, port.type, signature.data_types);
  }
  return signature;
}

}  // namespace supple::emit
