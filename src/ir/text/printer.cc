#include <algorithm>
#include <sstream>
#include <unordered_set>
#include <utility>

#include "ir/text.h"
#include "ir/text/elements.h"
#include "ir/text/names.h"
#include "ir/text/spelling.h"
#include "ir/traverse.h"

namespace supple::ir {
namespace text {
namespace {

/// Prints one function. Names are given out as the text goes, so everything is written in order.
class Printer {
 public:
  Printer(std::ostream& out, const Module& module, const PrintOptions& options)
      : out_(out), module_(module), options_(options), names_(options.names) {}

  void function(const std::string& name, const Function& function) {
    used_.insert(function.body.result.get());
    for_each_binding(function.body, [&](const Var& var) {
      for (const Var& operand : operands(var->expr)) used_.insert(operand.get());
      for (const Block* inner : blocks(var->expr)) used_.insert(inner->result.get());
    });

    if (function.on_device) out_ << "device ";
    out_ << (function.is_kernel ? "kernel @" : "def @") << word_or_quoted(name);
    if (!function.dims.empty()) {
      list("[", function.dims, "]", [&](const Dim& dim) { out_ << names_.bind(dim, kSizeRange); });
    }
    const bool is_main = name == "main";
    parameters(function.parameters, is_main ? std::span(module_.inputs) : std::span<const Port>());
    out_ << " -> ";
    result(function.result, is_main ? std::span(module_.outputs) : std::span<const Port>());
    out_ << ' ';
    block(function.body, function.stages);
    out_ << '\n';
  }

 private:
  template <typename Items, typename PrintItem>
  void list(const char* opener, const Items& items, const char* closer, const PrintItem& print) {
    out_ << opener;
    const char* separator = "";
    for (const auto& item : items) {
      out_ << std::exchange(separator, ", ");
      print(item);
    }
    out_ << closer;
  }

  void new_line() { out_ << '\n' << std::string(2 * depth_, ' '); }

  void type(const Type& type) {
    out_ << map_dims(type, [&](const Dim& dim) { return names_.of(dim); });
  }

  void dims(const Shape& shape) {
    list("[", shape, "]", [&](const Dim& dim) { out_ << names_.of(dim); });
  }

  void value(const Var& var) {
    if (!var->as<Constant>()) {
      out_ << names_.of(var);
      return;
    }
    type(var->type);
    if (options_.store &&
        product(var->tensor().shape).constant() > options_.max_constant_elements) {
      out_ << " {stored " << options_.store(var) << '}';
      return;
    }
    print_elements(out_ << ' ', *var, *module_.strings, options_.max_constant_elements);
  }

  void values(const std::vector<Var>& vars, const char* closer = ")") {
    list("(", vars, closer, [&](const Var& var) { value(var); });
  }

  void parameters(const std::vector<Var>& vars, std::span<const Port> ports) {
    size_t index = 0;
    list("(", vars, ")", [&](const Var& var) {
      const Port* port = ports.size() == vars.size() ? &ports[index++] : nullptr;
      out_ << (port ? names_.bind(var, port->name) : names_.bind(var)) << ": ";
      type(var->type);
      if (!port || !port->default_value) return;
      out_ << " = ";
      value(port->default_value);
    });
  }

  void result(const Type& returned, std::span<const Port> ports) {
    const auto* tuple = returned.as<TupleType>();
    if (!tuple || tuple->fields.size() != ports.size()) return type(returned);
    size_t index = 0;
    list("(", tuple->fields, ")", [&](const Type& field) {
      out_ << word_or_quoted(ports[index++].name) << ": ";
      type(field);
    });
  }

  void block(const Block& block, std::span<const Stage> stages = {}) {
    out_ << '{';
    ++depth_;
    const size_t outer = names_.abbreviations();
    for (const Var& var : block.bindings) binding(var);
    for (const Stage& one : stages) stage(one);
    new_line();
    value(block.result);
    names_.forget(outer);
    close_brace();
  }

  void stage(const Stage& stage) {
    const auto part = [&](std::string_view word, std::span<const Var> vars) {
      if (vars.empty()) return;
      out_ << ' ' << word;
      list("(", vars, ")", [&](const Var& var) { value(var); });
    };
    new_line();
    out_ << "stage";
    part(kStageNames[static_cast<size_t>(stage.kind)], {&stage.anchor, 1});
    part("producers", stage.producers);
    part("epilogue", stage.epilogue);
    if (!stage.attention) return;
    const auto& [scores, weighted, first_key, end_key, softmax] = *stage.attention;
    part("scores", {&scores, 1});
    part("values", {&weighted, 1});
    out_ << " keys";
    dims({first_key, end_key});
    if (!softmax) return;
    part("softmax", std::array{softmax->input, softmax->max, softmax->total});
    if (softmax->sink) part("sink", {&softmax->sink, 1});
    if (softmax->zeros_masked_rows) out_ << " zeros_masked_rows";
    if (softmax->clears_nan) out_ << " clears_nan";
  }

  void close_brace() {
    --depth_;
    new_line();
    out_ << '}';
  }

  /// A match and a shape function bind symbols of their own, which nothing before them may use.
  void name_formulas(const Var& var) {
    if (!options_.abbreviates || var->as<MatchShape>() || var->as<ShapeFunction>()) return;
    for (const Shape& all : {dims_of(var->type), used_dims(var->expr)}) {
      for (const Dim& dim : all) {
        for (const std::string& definition : names_.abbreviate(dim)) {
          new_line();
          out_ << "let " << definition;
        }
      }
    }
  }

  void binding(const Var& var) {
    name_formulas(var);
    new_line();
    const bool is_statement = var->as<Require>() || var->as<MatchValues>() || var->as<Invoke>() ||
                              var->as<Kill>() || var->as<ApplyShapes>();
    if (var->as<MatchShape>()) {
      out_ << names_.bind(var) << " = ";
    } else if (!var->as<Constant>() && (!is_statement || used_.contains(var.get()))) {
      out_ << names_.bind(var) << ": ";
      type(var->type);
      out_ << " = ";
    }
    std::visit([&](const auto& expr) { print(expr, var); }, var->expr);
    origins(var->origins);
  }

  void origins(const Origins& all) {
    if (!options_.origins || all.empty()) return;
    list(" from ", all, "", [&](const std::string& origin) { out_ << quote(origin); });
  }

  void callee(const std::string& name, const Shape& supplied, const std::vector<Var>& arguments) {
    out_ << '@' << word_or_quoted(name);
    if (!supplied.empty()) dims(supplied);
    values(arguments);
  }

  void message(const Message& message) {
    out_ << quote(message.text);
    for (const Dim& dim : message.values) out_ << ", " << names_.of(dim);
    out_ << ')';
  }

  void kind(ShapeKind kind) { out_ << '<' << kShapeKindNames[static_cast<size_t>(kind)] << '>'; }

  void check(const Check& check) {
    out_ << "require(" << names_.of(check.condition) << ", ";
    message(check.message);
  }

  std::string constructor_name(const Type& type, size_t index) const {
    const auto* data = type.as<DataType>();
    for (const DataDefinition& definition : module_.data_types) {
      if (data && definition.name == data->name && index < definition.constructors.size()) {
        return definition.constructors[index].name;
      }
    }
    return str("constructor", index);
  }

  void print(const Parameter&, const Var&) { out_ << "parameter"; }
  void print(const Constant&, const Var& var) { value(var); }

  void print(const Apply& apply, const Var&) {
    out_ << apply.op->name;
    values(apply.operands, "");
    const char* opener = apply.operands.empty() || apply.attributes.empty() ? "" : ", ";
    list(opener, apply.attributes, ")", [&](const auto& attribute) {
      out_ << attribute.first << '=';
      if (const auto* text = std::get_if<std::string>(&attribute.second)) {
        out_ << (names_.is_symbol(*text) ? quote(*text) : word_or_quoted(*text));
      } else if (const auto& shape = std::get<Shape>(attribute.second); shape.size() == 1) {
        out_ << names_.of(shape[0]);
      } else {
        dims(shape);
      }
    });
  }

  void print(const Call& call, const Var&) { callee(call.function, call.dims, call.arguments); }

  void print(const If& branch, const Var&) {
    out_ << "if " << names_.of(branch.condition) << ' ';
    block(branch.yes);
    out_ << " else ";
    block(branch.no);
  }

  void print(const Tuple& tuple, const Var&) {
    values(tuple.fields, tuple.fields.size() == 1 ? ",)" : ")");
  }

  void print(const Field& field, const Var&) {
    value(field.tuple);
    out_ << '.' << field.index;
  }

  void print(const Construct& construct, const Var& var) {
    out_ << constructor_name(var->type, construct.constructor);
    values(construct.fields);
  }

  void print(const Match& match, const Var&) {
    out_ << "match ";
    value(match.value);
    out_ << " {";
    ++depth_;
    for (size_t i = 0; i < match.cases.size(); ++i) {
      new_line();
      out_ << constructor_name(match.value->type, i);
      list("(", match.cases[i].fields, ") => ", [&](const Var& var) { out_ << names_.bind(var); });
      block(match.cases[i].body);
    }
    close_brace();
  }

  void print(const Closure& closure, const Var&) {
    out_ << "closure ";
    callee(closure.function, closure.dims, closure.captured);
  }

  void print(const CallClosure& call, const Var&) {
    value(call.closure);
    values(call.arguments);
  }

  void print(const Builtin& builtin, const Var&) {
    out_ << kPrimitiveNames[static_cast<size_t>(builtin.primitive)];
    values(builtin.operands, "");
    if (!builtin.dims.empty()) {
      out_ << (builtin.operands.empty() ? "dims=" : ", dims=");
      dims(builtin.dims);
    }
    out_ << ')';
  }

  void print(const MatchShape& match, const Var& var) {
    out_ << "match_shape";
    values({match.value}, ") : ");
    const auto* after = var->type.as<TensorType>();
    if (!after) return type(var->type);
    const auto* before = match.value->type.as<TensorType>();
    size_t axis = 0;
    out_ << info(after->dtype).ir_name;
    list("[", after->shape, "]", [&](const Dim& dim) {
      const bool is_known =
          before && axis < before->shape.size() && before->shape[axis] != unknown_dim();
      out_ << (is_known ? str(names_.of(dim)) : names_.bind(dim, kSizeRange));
      ++axis;
    });
  }

  void print(const MatchValues& match, const Var&) {
    out_ << "match_values";
    if (match.kind != ShapeKind::DataDependent) kind(match.kind);
    values({match.value}, ") : ");
    const auto* tensor = match.value->type.as<TensorType>();
    const shape::Range usual = tensor ? element_range(tensor->dtype) : kFullRange;
    list("[", match.symbols, "]", [&](const Dim& symbol) { out_ << names_.bind(symbol, usual); });
  }

  void print(const Require& require, const Var&) { check(require.check); }

  void print(const Fail& fail, const Var&) {
    out_ << "fail(";
    message(fail.message);
  }

  void print(const AllocStorage& storage, const Var&) {
    out_ << "alloc_storage(" << names_.of(storage.bytes) << (storage.on_device ? ", device)" : ")");
  }

  void print(const Transfer& transfer, const Var&) {
    out_ << (transfer.to_device ? "to_device" : "to_host");
    values({transfer.value});
  }

  void print(const AllocTensor& tensor, const Var&) {
    out_ << "alloc_tensor";
    values({tensor.storage}, ", ");
    out_ << names_.of(tensor.offset) << ')';
  }

  void print(const Invoke& invoke, const Var&) {
    out_ << "invoke ";
    callee(invoke.function, invoke.dims, invoke.arguments);
  }

  void print(const Kill& kill, const Var&) {
    out_ << "kill";
    values(kill.values);
  }

  void print(const ShapeFunction& function, const Var&) {
    const auto origin = [&](const std::string& text) {
      if (!text.empty()) origins({text});
    };
    out_ << "shape_function";
    kind(function.kind);
    out_ << " {";
    ++depth_;
    for (const ShapeFunction::Step& step : function.checks) {
      new_line();
      check(step.check);
      origin(step.origin);
    }
    for (const ShapeFunction::Size& size : function.sizes) {
      new_line();
      out_ << "size ";
      type(size.type);
      origin(size.origin);
    }
    for (const ShapeFunction::Output& output : function.outputs) {
      new_line();
      const Dim computed = names_.of(output.value);
      out_ << names_.bind(output.symbol, kFullRange) << " = " << computed;
    }
    close_brace();
  }

  void print(const ApplyShapes& apply, const Var&) {
    out_ << "apply_shapes";
    values({apply.function});
  }

  std::ostream& out_;
  const Module& module_;
  const PrintOptions& options_;
  Names names_;
  std::unordered_set<const Node*> used_;
  size_t depth_ = 0;
};

void print_data_type(std::ostream& out, const DataDefinition& definition) {
  out << "type " << definition.name << " {";
  const char* separator = " ";
  for (const auto& [name, fields] : definition.constructors) {
    out << std::exchange(separator, ", ") << name << '(';
    for (size_t i = 0; i < fields.size(); ++i) out << (i > 0 ? ", " : "") << fields[i];
    out << ')';
  }
  out << " }\n";
}

}  // namespace
}  // namespace text

std::string print(const Module& module, const PrintOptions& options) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  for (const DataDefinition& definition : module.data_types) text::print_data_type(out, definition);
  for (const bool is_main : {false, true}) {
    for (const auto& [name, function] : module.functions) {
      if ((name == "main") != is_main) continue;
      if (out.tellp() > 0) out << '\n';
      text::Printer(out, module, options).function(name, function);
    }
  }
  return std::move(out).str();
}

}  // namespace supple::ir
