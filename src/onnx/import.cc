#include "onnx/import.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "ir/traverse.h"
#include "onnx/custom_operators.h"
#include "onnx/graph.h"
#include "onnx/hints/freed_dims.h"
#include "onnx/hints/input_axes.h"
#include "onnx/partial.h"
#include "onnx/reader/reader.h"
#include "onnx/size.h"
#include "onnx/support.h"

namespace supple::importer {
namespace {

/// An input that declares no shape may have up to this many axes.
constexpr int kHighestUndeclaredRank = 6;

ir::Type parameter_type(const ValueType& type) {
  if (type.kind == ValueType::Kind::Map)
    return ir::TupleType{{parameter_type(type.elements[0]), parameter_type(type.elements[1])}};
  if (type.kind != ValueType::Kind::Tensor) {
    return ir::SequenceType{{parameter_type(type.elements.front())},
                            type.kind == ValueType::Kind::Optional};
  }
  if (!type.shape) {
    std::vector<int> ranks(kHighestUndeclaredRank + 1);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ir::AnyRankType{type.dtype, ranks};
  }
  Shape shape;
  for (const Axis& axis : *type.shape) {
    if (axis.size > shape::kMaxExtent) throw Error(str("an input has an axis of ", axis.size));
    shape.push_back(axis.size < 0 ? ir::unknown_dim() : axis.size);
  }
  return ir::TensorType{type.dtype, shape};
}

/// ONNX has no tuples of its own.
bool is_map(const ir::Type& type) { return type.as<ir::TupleType>() != nullptr; }

std::vector<std::string> axis_names(const ValueInfo& value) {
  std::vector<std::string> names;
  if (!value.type || !value.type->shape) return names;
  for (const Axis& axis : *value.type->shape) names.push_back(axis.name);
  return names;
}

/// A module with the `inputs` that declare a shape, and no body.
ir::Module declared_inputs(const std::vector<ValueInfo>& inputs) {
  ir::Module module;
  ir::Function& main = module.functions["main"];
  for (const ValueInfo& input : inputs) {
    if (!input.type || !input.type->shape) continue;
    module.inputs.push_back({input.name, axis_names(input)});
    main.parameters.push_back(ir::make_parameter(parameter_type(*input.type)));
  }
  return module;
}

/// Adds `input` to the ports and to the parameters of `main`, and gives its value.
ir::Var add_input(ir::Builder& builder, ir::Function& main, const ValueInfo& input,
                  const ir::Var& initializer, const AxisHints& hints, FreedDims& freed) {
  ir::Type type = input.type ? parameter_type(*input.type) : initializer->type;
  // A default says more than a type without a shape does, or one that the default contradicts.
  if (initializer && (type.as<ir::TensorType>() == nullptr || !fits(initializer->type, type))) {
    type = initializer->type;
  }
  const auto* tensor = type.as<ir::TensorType>();
  std::vector<std::string> names = axis_names(input);
  names.resize(tensor != nullptr ? tensor->shape.size() : 0);
  builder.module().inputs.push_back({input.name, names, initializer, is_map(type)});
  main.parameters.push_back(ir::make_parameter(type, input.name));

  builder.origins = {"input '" + input.name + "'"};
  if (tensor == nullptr || is_known_tensor(type)) return main.parameters.back();
  ir::TensorType matched = *tensor;
  for (size_t axis = 0; axis < names.size(); ++axis) {
    if (matched.shape[axis] != ir::unknown_dim()) continue;
    const std::string key = str(input.name, ":", axis);
    matched.shape[axis] =
        freed.add_axis(key, names[axis], hints.contains(key) ? hints.at(key) : AxisHint{});
  }
  return builder.bind(matched, ir::MatchShape{main.parameters.back()});
}

ir::Port output_port(const ValueInfo& output, const ir::Var& value) {
  if (!value) throw Error("an output of the model has no name");
  const auto* tensor = value->type.as<ir::TensorType>();
  std::vector<std::string> names = axis_names(output);
  if (tensor == nullptr || tensor->shape.size() != names.size()) names.clear();
  return {output.name, names, nullptr, is_map(value->type)};
}

/// Removes the functions that were made for attempts that were given up.
void remove_unused_functions(ir::Module& module) {
  std::set<std::string> used = {"main"};
  std::vector<std::string> pending = {"main"};
  while (!pending.empty()) {
    const ir::Function& function = module.functions.at(pending.back());
    pending.pop_back();
    ir::for_each_binding(function.body, [&](const ir::Var& var) {
      const auto* call = var->as<ir::Call>();
      if (call != nullptr && used.insert(call->function).second) pending.push_back(call->function);
    });
  }
  std::erase_if(module.functions, [&](const auto& entry) { return !used.contains(entry.first); });
}

/// Imports the nodes of a model's graph into `main`, and gives its outputs.
using Body = std::function<Values(const Scope&, ir::Function& main, const Values& arguments)>;

ir::Module import_around(const Body& body, Model& model, Budget& budget,
                         const CompileOptions& options, Remarks& remarks,
                         const RangeQuery& ranges) {
  Graph& graph = model.graph;
  // Before version 4, every initializer had to be listed as an input.
  if (model.ir_version < 4) {
    std::erase_if(graph.inputs,
                  [&](const ValueInfo& input) { return graph.initializers.contains(input.name); });
  }
  AxisHints hints = make_dynamic(graph.inputs, options.dynamic);
  if (ranges) limit_axes(graph.inputs, ranges(declared_inputs(graph.inputs)), hints);
  FreedDims freed;

  ir::Module module;
  module.metadata = model.metadata;
  module.strings = model.strings;
  ir::Builder builder(module);
  ir::Function main;
  main.name = "main";
  main.body = builder.block([&] {
    Values arguments;
    for (const ValueInfo& input : graph.inputs) {
      const auto initializer = graph.initializers.find(input.name);
      const bool has_default = initializer != graph.initializers.end();
      arguments.push_back(add_input(builder, main, input,
                                    has_default ? initializer->second : nullptr, hints, freed));
    }
    builder.origins = {};
    const Scope scope{.builder = builder,
                      .model = model,
                      .budget = budget,
                      .results = remarks.results,
                      .opsets = model.opsets,
                      .freed = freed.empty() ? nullptr : &freed};
    const Values outputs = body(scope, main, arguments);
    for (size_t i = 0; i < outputs.size(); ++i) {
      module.outputs.push_back(output_port(graph.outputs[i], outputs[i]));
    }
    return builder.tuple(outputs);
  });
  // The symbols are main's own, so its callers learn only the constant dims.
  main.result = map_dims(main.body.result->type,
                         [](const Dim& dim) { return dim.constant() ? dim : ir::unknown_dim(); });
  module.functions["main"] = std::move(main);
  remove_unused_functions(module);
  remarks.freed = freed.finish(module);
  return module;
}

ir::Module import_model(Model model, const CompileOptions& options, Remarks& remarks,
                        const RangeQuery& ranges) {
  Budget budget(check_size(model));
  declare_custom_operators(model, options.custom_operators);
  if (!options.skip_unsupported || !model.unsupported_values.empty()) check_support(model);
  const auto body = [&](const Scope& scope, ir::Function&, const Values& arguments) {
    return options.skip_unsupported ? import_supported(scope, model.graph, arguments, remarks)
                                    : import_graph(scope, model.graph, arguments);
  };
  return import_around(body, model, budget, options, remarks, ranges);
}

Model read_file(const std::filesystem::path& path, const CompileOptions& options) {
  InputFile file(path);
  ExternalData external(path, options.initializers);
  return read_model(file.read(0, file.size()), "'" + path.string() + "'", external);
}

Model read_bytes(std::string_view bytes, const CompileOptions& options, bool borrows) {
  const std::string what = "the data given";
  refuse_lfs_pointer(bytes, what);
  ExternalData external(std::nullopt, options.initializers);
  external.lends = borrows;
  return read_model(bytes, what, external);
}

}  // namespace

ir::Module import_file(const std::filesystem::path& path, const CompileOptions& options,
                       Remarks& remarks, const RangeQuery& ranges) {
  return import_model(read_file(path, options), options, remarks, ranges);
}

ir::Module import_bytes(std::string_view bytes, const CompileOptions& options, Remarks& remarks,
                        const RangeQuery& ranges) {
  return import_model(read_bytes(bytes, options, false), options, remarks, ranges);
}

std::map<std::string, std::string> refused_nodes(std::string_view bytes,
                                                 const CompileOptions& options,
                                                 const RangeQuery& ranges) {
  Model model = read_bytes(bytes, options, true);
  Budget budget(check_size(model));
  declare_custom_operators(model, options.custom_operators);
  if (!model.unsupported_values.empty()) check_support(model);
  std::map<std::string, ValueType> types;
  for (const auto* values : {&model.annotations, &model.graph.outputs}) {
    for (const ValueInfo& value : *values) {
      if (value.type) types.emplace(value.name, *value.type);
    }
  }
  std::map<std::string, std::string> reasons;
  const auto body = [&](const Scope& scope, ir::Function& main, const Values& arguments) {
    reasons = try_nodes(scope, model.graph, arguments, [&](const std::string& name) -> ir::Var {
      if (!types.contains(name)) return nullptr;
      main.parameters.push_back(ir::make_parameter(parameter_type(types.at(name)), name));
      return scope.builder.match_shape(main.parameters.back());
    });
    return Values();
  };
  Remarks remarks;
  import_around(body, model, budget, options, remarks, ranges);
  return reasons;
}

}  // namespace supple::importer
