#include "onnx/graph.h"

#include <algorithm>
#include <utility>

#include "onnx/custom_operators.h"
#include "onnx/hints/freed_dims.h"
#include "onnx/reader/schemas.h"
#include "onnx/results.h"
#include "onnx/size.h"
#include "onnx/table.h"

namespace supple::importer {
namespace {

/// Sets where the bindings come from, as long as it lives.
class OriginGuard {
 public:
  OriginGuard(ir::Builder& builder, const std::string& origin)
      : builder_(builder), previous_(std::exchange(builder.origins, {origin})) {}
  OriginGuard(const OriginGuard&) = delete;
  OriginGuard& operator=(const OriginGuard&) = delete;
  ~OriginGuard() { builder_.origins = std::move(previous_); }

 private:
  ir::Builder& builder_;
  ir::Origins previous_;
};

ir::Var look_up(const Scope& scope, const std::string& name) {
  if (name.empty()) return nullptr;
  for (const Scope* each = &scope; each != nullptr; each = each->outer) {
    if (const auto found = each->values.find(name); found != each->values.end()) {
      return found->second;
    }
  }
  throw Error("'" + name + "' is not an input, an initializer or the output of a node");
}

/// The attributes of `node`, with those of the enclosing call in place of references to them.
/// Nothing if it has no such reference: a tree ensemble's lists are too long to copy.
std::optional<Attributes> resolve_attributes(const Scope& scope, const NodeDefinition& node) {
  const auto is_reference = [](const auto& entry) {
    return std::holds_alternative<AttributeReference>(entry.second);
  };
  if (std::ranges::none_of(node.attributes, is_reference)) return std::nullopt;
  Attributes resolved;
  for (const auto& [name, value] : node.attributes) {
    const auto* reference = std::get_if<AttributeReference>(&value);
    if (reference == nullptr) {
      resolved.emplace(name, value);
    } else if (scope.call_attributes != nullptr &&
               scope.call_attributes->contains(reference->name)) {
      const Attribute& given = scope.call_attributes->at(reference->name);
      const auto* graph = std::get_if<std::shared_ptr<const Graph>>(&given);
      if (graph != nullptr && !(*graph)->captures.empty()) {
        throw Unsupported("a graph that uses outer values cannot be passed to a function");
      }
      resolved.emplace(name, given);
    }
  }
  return resolved;
}

/// A node, with what it is applied to.
struct Application {
  const Scope& scope;
  const NodeDefinition& node;
  std::string origin;
  const Attributes& attributes;
  Values inputs;
};

/// Runs an importer, under as many branches as its choices need.
Values run_importer(const Importer& importer, const Application& call, const Choices& choices) {
  // The nodes of ONNX's own functions are not in the model's count.
  if (!call.scope.hides_nodes || !choices.empty()) call.scope.budget.spend();
  try {
    Reads reads;
    Values values =
        importer(Node(call.scope, call.node, call.attributes, call.inputs, choices, reads)).values;
    refuse_unread(call.node, call.attributes, call.inputs, reads);
    if (values.size() > call.node.outputs.size()) values.resize(call.node.outputs.size());
    return values;
  } catch (const Undecided& open) {
    return switch_on(call.scope.builder, open.value, open.options,
                     ir::message(open.what, " cannot be ", open.value), [&](int64_t option) {
                       Choices more = choices;
                       more[open.what] = option;
                       return run_importer(importer, call, more);
                     });
  }
}

Values inline_function(const FunctionDefinition& function, const Application& call,
                       bool is_standard) {
  Attributes attributes = call.attributes;
  attributes.insert(function.defaults.begin(), function.defaults.end());
  Opsets opsets = function.opsets;
  opsets.insert(call.scope.opsets.begin(), call.scope.opsets.end());
  Values arguments = call.inputs;
  while (!arguments.empty() && !arguments.back()) arguments.pop_back();
  if (arguments.size() < function.body.inputs.size()) arguments.resize(function.body.inputs.size());

  // A body need not compute the optional outputs that the call does not name.
  Graph body = function.body;
  for (size_t i = 0; i < body.outputs.size(); ++i) {
    if (i >= call.node.outputs.size() || call.node.outputs[i].empty()) body.outputs[i].name = "";
  }
  const Scope scope{.builder = call.scope.builder,
                    .model = call.scope.model,
                    .budget = call.scope.budget,
                    .results = call.scope.results,
                    .opsets = opsets,
                    .call_attributes = &attributes,
                    .call = call.origin,
                    .hides_nodes = is_standard,
                    .freed = call.scope.freed};
  return import_graph(scope, body, arguments);
}

Values apply(const Application& call) {
  const NodeDefinition& node = call.node;
  const std::string name = qualified_name(node.domain, node.op_type);
  const auto& customs = call.scope.model.custom_operators;
  if (const auto custom = customs.find(name); custom != customs.end() && !call.scope.hides_nodes) {
    const auto importer = [&](const Node& seen) {
      return import_custom_operator(seen, node, custom->second);
    };
    return run_importer(importer, call, {});
  }

  const auto& functions = call.scope.model.functions;
  const auto local = functions.find(function_key(node.domain, node.op_type, node.overload));
  if (local != functions.end()) return inline_function(local->second, call, false);

  if (const auto opset = call.scope.opsets.find(node.domain); opset != call.scope.opsets.end()) {
    check_schema(node, opset->second, call.attributes, call.inputs);
    if (const auto importer = importers().find(name); importer != importers().end()) {
      return with_known_ranks(call.scope, name, call.inputs, [&](const Values& inputs) {
        Application known = call;
        known.inputs = inputs;
        return run_importer(importer->second, known, {});
      });
    }
    if (has_standard_function(node, opset->second)) {
      Reads reads;
      const FunctionDefinition function =
          standard_function(node, opset->second, call.attributes, call.inputs, reads);
      refuse_unread(node, call.attributes, call.inputs, reads);
      return inline_function(function, call, true);
    }
  }
  throw Unsupported("it needs the operator " + name + ", which is not supported");
}

void import_node(Scope& scope, const NodeDefinition& node) {
  std::string origin = scope.call;
  if (!scope.hides_nodes) origin = describe(node) + (origin.empty() ? "" : " in " + origin);
  const auto prefixed = [&](const Error& error) {
    return (scope.hides_nodes ? "" : describe(node) + ": ") + error.what();
  };
  const OriginGuard guard(scope.builder, origin);
  try {
    const std::optional<Attributes> resolved = resolve_attributes(scope, node);
    Application call{scope, node, origin, resolved ? *resolved : node.attributes, {}};
    for (const std::string& name : node.inputs) call.inputs.push_back(look_up(scope, name));
    if (scope.freed != nullptr)
      scope.freed->restore(scope.builder, node, call.attributes, call.inputs);
    const Values outputs = apply(call);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      if (i >= outputs.size() || !outputs[i]) {
        throw Unsupported(str("it has no output ", i, " ('", node.outputs[i], "')"));
      }
      // Matching here gives all consumers the same symbols.
      const ir::Var& value = scope.values[node.outputs[i]] = scope.builder.match_shape(outputs[i]);
      if (!scope.hides_nodes) scope.results.note(origin, i, node.outputs[i], value->type);
    }
  } catch (const Unsupported& error) {
    throw Unsupported(prefixed(error));
  } catch (const Error& error) {
    throw Error(prefixed(error));
  }
}

}  // namespace

Values import_graph(const Scope& outer, const Graph& graph, const Values& arguments) {
  if (arguments.size() != graph.inputs.size()) {
    throw Error(
        str("its body takes ", graph.inputs.size(), " inputs, but is given ", arguments.size()));
  }
  Scope scope{.builder = outer.builder,
              .model = outer.model,
              .budget = outer.budget,
              .results = outer.results,
              .opsets = outer.opsets,
              .outer = &outer,
              .call_attributes = outer.call_attributes,
              .call = outer.call,
              .hides_nodes = outer.hides_nodes,
              .freed = outer.freed,
              .values = {graph.initializers.begin(), graph.initializers.end()}};
  for (size_t i = 0; i < arguments.size(); ++i) {
    ir::Var& value = scope.values[graph.inputs[i].name];
    if (arguments[i]) value = scope.builder.match_shape(arguments[i]);
  }
  for (const NodeDefinition& node : graph.nodes) import_node(scope, node);

  Values outputs;
  for (const ValueInfo& output : graph.outputs) {
    outputs.push_back(look_up(scope, output.name));
    if (!outputs.back() && !output.name.empty()) {
      throw Error("the output '" + output.name + "' is an input that was left out");
    }
  }
  return outputs;
}

}  // namespace supple::importer
