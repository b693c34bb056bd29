#include "ir/verify.h"

#include <algorithm>
#include <unordered_set>

#include "ir/agree.h"
#include "ir/builder.h"
#include "ir/facts.h"
#include "ir/traverse.h"
#include "ir/value_map.h"

namespace supple::ir {
namespace {

template <typename... Parts>
void expect(bool holds, const Parts&... problem) {
  if (!holds) throw Error(str(problem...));
}

template <typename... Parts>
void expect_type(const Type& value, const Type& expected, const Parts&... what) {
  expect(agrees(value, expected), what..., " must be ", expected, ", but is ", value);
}

void expect_types(std::span<const Var> values, std::span<const Type> types, const std::string& of) {
  expect(values.size() == types.size(), of, " takes ", types.size(), " arguments, not ",
         values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    expect_type(values[i]->type, types[i], "argument ", i + 1, " of ", of);
  }
}

const DataDefinition& definition(const Module& module, const Type& type) {
  const auto* data = type.as<DataType>();
  expect(data, "expected a data type, but got ", type);
  const auto found = std::ranges::find(module.data_types, data->name, &DataDefinition::name);
  expect(found != module.data_types.end(), "there is no type ", data->name);
  return *found;
}

/// The module must define each data type within `type`.
void expect_defined(const Module& module, const Type& type) {
  const auto all = [&](const auto& types) {
    for (const Type& each : types) expect_defined(module, each);
  };
  if (type.as<DataType>()) definition(module, type);
  if (const auto* tuple = type.as<TupleType>()) all(tuple->fields);
  if (const auto* sequence = type.as<SequenceType>()) all(sequence->element);
  if (const auto* closure = type.as<ClosureType>()) {
    all(closure->parameters);
    all(closure->result);
  }
}

/// An error that already names its binding.
struct Fault : Error {
  using Error::Error;
};

std::string describe(const Var& var) {
  std::string text = var->name.empty() ? "a value" : "%" + var->name;
  if (const auto* apply = var->as<Apply>()) text += " (" + apply->op->name + ")";
  if (!var->origins.empty()) text += " from " + var->origins.back();
  return text;
}

/// Checks one function.
class Verifier {
 public:
  Verifier(const Module& module, const Function& function) : module_(module), function_(function) {}

  void run() {
    for (const Dim& dim : function_.dims) bind(dim);
    for (const Var& parameter : function_.parameters) bind_parameter(parameter);
    use(function_.result);
    block(function_.body, 1, function_.result, "the result");
    if (!function_.stages.empty()) stages();
  }

 private:
  void stages() const {
    std::vector<Var> staged;
    for (const Stage& stage : function_.stages) {
      staged.push_back(stage.anchor);
      std::ranges::copy(stage.producers, std::back_inserter(staged));
      std::ranges::copy(stage.epilogue, std::back_inserter(staged));
    }
    expect(std::ranges::is_permutation(staged, function_.body.bindings),
           "each binding of a kernel must belong to one stage");
  }

  // Scopes.

  void bind(const Dim& symbol) {
    expect(symbol.is_symbol() && symbol != unknown_dim(), "cannot bind ", symbol,
           ": it is no symbol");
    expect(dims_.insert(symbol).second, "symbol ", symbol, " is bound twice");
    dim_stack_.push_back(symbol);
  }

  void bind(const Var& var) {
    use(var->type);
    if (!values_.insert(var.get()).second) throw Error(describe(var) + " is bound twice");
    value_stack_.push_back(var.get());
  }

  void bind_parameter(const Var& var) {
    expect(var && var->as<Parameter>(), "a parameter is not one");
    bind(var);
  }

  /// A formula whose symbols are bound counts as bound itself, so each is walked once.
  void use(const Dim& dim) {
    if (dim.constant() || dims_.contains(dim)) return;
    expect(!dim.is_symbol(), "symbol ", dim, " is not bound");
    for (const Dim& operand : dim.operands()) use(operand);
    dims_.insert(dim);
    dim_stack_.push_back(dim);
  }

  void use(const Type& type) {
    expect_defined(module_, type);
    for (const Dim& dim : dims_of(type)) use(dim);
  }

  void use(const Var& var) {
    expect(var != nullptr, "a value is missing");
    if (var->as<Constant>() || values_.contains(var.get())) return;
    throw Error(describe(var) + " is used where it is not bound");
  }

  /// Runs `check`, and then forgets what it has bound.
  template <typename Check>
  void scoped(const Check& check) {
    const size_t value_count = value_stack_.size(), dim_count = dim_stack_.size();
    check();
    for (; value_stack_.size() > value_count; value_stack_.pop_back()) {
      values_.erase(value_stack_.back());
    }
    for (; dim_stack_.size() > dim_count; dim_stack_.pop_back()) dims_.erase(dim_stack_.back());
  }

  void block(const Block& block, const Dim& assumption, const Type& type, const char* what) {
    const Facts::Scope inner(facts_, assumption);
    scoped([&] {
      for (const Var& var : block.bindings) binding(var);
      use(block.result);
      expect_type(block.result->type, type, what);
    });
  }

  void binding(const Var& var) {
    expect(var != nullptr, "a binding is missing");
    try {
      expect(!function_.is_kernel || var->as<Apply>(), "a kernel may only apply operators");
      for (const Var& operand : operands(var->expr)) use(operand);
      if (!var->as<ShapeFunction>()) {
        for (const Dim& dim : used_dims(var->expr)) use(dim);
      }
      const Type type = std::visit([&](const auto& e) { return check(e, var->type); }, var->expr);
      expect_type(type, var->type, "the value");
      for (const Dim& symbol : bound_symbols(var)) bind(symbol);
      bind(var);
    } catch (const Fault&) {
      throw;
    } catch (const Error& error) {
      throw Fault(str(describe(var), ": ", error.what()));
    }
  }

  // Each `check` takes the type that a binding claims, and gives the one that its expression has.

  static Type check(const Parameter&, const Type&) {
    throw Error("a block cannot bind a parameter");
  }
  static Type check(const Constant&, const Type& type) { return type; }
  static Type check(const Fail&, const Type&) { return NeverType{}; }
  static Type check(const Kill&, const Type&) { return TupleType{}; }
  static Type check(const AllocStorage&, const Type&) { return StorageType{}; }

  static Type check(const Transfer& transfer, const Type&) {
    expect(is_known_tensor(transfer.value->type), "only a tensor of known shape is transferred");
    return transfer.value->type;
  }

  Type check(const Apply& apply, const Type&) const {
    std::vector<TensorType> types;
    for (const Var& operand : apply.operands) {
      expect(is_known_tensor(operand->type), "an operand must be a tensor of known shape, but is ",
             operand->type);
      types.push_back(operand->tensor());
      for (Dim& dim : types.back().shape) dim = facts_.simplify(dim);
    }
    return result_type(*apply.op, apply.op->shape_function(types, apply.attributes));
  }

  /// The type of a function, as a caller that supplies `dims` sees it.
  ClosureType signature(const std::string& name, const Shape& dims) const {
    const auto found = module_.functions.find(name);
    expect(found != module_.functions.end(), "there is no function @", name);
    const Function& callee = found->second;
    expect(dims.size() == callee.dims.size(), "@", name, " takes ", callee.dims.size(),
           " dims, not ", dims.size());
    ClosureType type{{}, {callee.result}};
    for (const Var& parameter : callee.parameters) type.parameters.push_back(parameter->type);
    return std::get<ClosureType>(instantiate(type, callee, dims));
  }

  Type check(const Call& call, const Type&) const {
    const ClosureType type = signature(call.function, call.dims);
    expect_types(call.arguments, type.parameters, "@" + call.function);
    return type.result[0];
  }

  Type check(const Closure& closure, const Type&) const {
    ClosureType type = signature(closure.function, closure.dims);
    const size_t count = type.parameters.size();
    const size_t open = count - std::min(closure.captured.size(), count);
    expect_types(closure.captured, std::span(type.parameters).subspan(open),
                 "@" + closure.function);
    type.parameters.resize(open);
    return type;
  }

  static Type check(const CallClosure& call, const Type&) {
    const auto* type = call.closure->type.as<ClosureType>();
    expect(type, "cannot call a value of type ", call.closure->type);
    expect_types(call.arguments, type->parameters, "the closure");
    return type->result[0];
  }

  Type check(const Invoke& invoke, const Type&) const {
    ClosureType type = signature(invoke.function, invoke.dims);
    expect(module_.functions.at(invoke.function).is_kernel, "@", invoke.function, " is no kernel");
    // A kernel whose result has only a bound also reports the true length.
    type.parameters.push_back(type.result[0]);
    if (!is_known_tensor(type.result[0])) type.parameters.emplace_back(TensorType{DType::I64, {}});
    expect_types(invoke.arguments, type.parameters, "@" + invoke.function);
    return TupleType{};
  }

  Type check(const If& branch, const Type& type) {
    block(branch.yes, branch.condition, type, "the first branch");
    block(branch.no, negate(branch.condition), type, "the second branch");
    return type;
  }

  Type check(const Construct& construct, const Type& type) const {
    const auto& constructors = definition(module_, type).constructors;
    expect(construct.constructor >= 0 && construct.constructor < std::ssize(constructors), type,
           " has no constructor ", construct.constructor);
    const auto& [name, fields] = constructors[construct.constructor];
    expect_types(construct.fields, fields, name);
    return type;
  }

  Type check(const Match& match, const Type& type) {
    const auto& constructors = definition(module_, match.value->type).constructors;
    expect(match.cases.size() == constructors.size(), "a match on ", match.value->type, " needs ",
           constructors.size(), " cases, not ", match.cases.size());
    for (size_t i = 0; i < constructors.size(); ++i) {
      scoped([&] {
        TupleType fields;
        for (const Var& field : match.cases[i].fields) {
          bind_parameter(field);
          fields.fields.push_back(field->type);
        }
        expect_type(TupleType{constructors[i].fields}, fields, constructors[i].name);
        block(match.cases[i].body, 1, type, "a case");
      });
    }
    return type;
  }

  static Type check(const Tuple& tuple, const Type&) {
    TupleType type;
    for (const Var& field : tuple.fields) type.fields.push_back(field->type);
    return type;
  }

  static Type check(const Field& field, const Type&) {
    const auto* type = field.tuple->type.as<TupleType>();
    expect(type && field.index >= 0 && field.index < std::ssize(type->fields), "a value of type ",
           field.tuple->type, " has no field ", field.index);
    return type->fields[field.index];
  }

  Type check(const Builtin& builtin, const Type& claimed) const {
    if (builtin.primitive == Primitive::Custom || builtin.primitive == Primitive::WriteCache)
      return claimed;
    const auto* sequence = claimed.as<SequenceType>();
    if (sequence && builtin.primitive == Primitive::SequenceMake) {
      expect(!sequence->is_optional || builtin.operands.size() <= 1, "an optional cannot hold ",
             builtin.operands.size(), " values");
      for (const Var& operand : builtin.operands) {
        expect_type(operand->type, sequence->element[0], "an element");
      }
      return claimed;
    }
    Module scratch;
    const Shape dims = substitute(builtin.dims, constants_);
    Type type = Builder(scratch).builtin(builtin.primitive, builtin.operands, dims)->type;
    const bool adds = builtin.primitive == Primitive::SequenceAppend ||
                      builtin.primitive == Primitive::SequenceInsert;
    if (!sequence || !adds) return type;
    // The join of two forms of one dim is `?`, so the parts are compared one by one.
    expect_type(builtin.operands[0]->type.as<SequenceType>()->element[0], sequence->element[0],
                "an element");
    expect_type(builtin.operands[1]->type, sequence->element[0], "an element");
    return SequenceType{sequence->element};
  }

  static Type check(const MatchShape& match, const Type& type) {
    expect(is_known_tensor(type), "match_shape must give a known shape, not ", type);
    expect(agrees(type, match.value->type), match.value->type, " cannot match ", type);
    return type;
  }

  Type check(const MatchValues& match, const Type&) const {
    const Type& type = match.value->type;
    expect(is_known_tensor(type) && !is_float(match.value->tensor().dtype),
           "match_values needs integers of known shape, but got ", type);
    const auto count = facts_.simplify(product(match.value->tensor().shape)).constant();
    expect(!count || *count == std::ssize(match.symbols), type, " does not have ",
           match.symbols.size(), " elements");
    return TupleType{};
  }

  Type check(const Require& require, const Type&) {
    facts_.assume(require.check.condition);
    return TupleType{};
  }

  static Type check(const AllocTensor& tensor, const Type& type) {
    const Type& storage = tensor.storage->type;
    expect(storage.as<StorageType>() || storage.as<TensorType>(),
           "cannot place a tensor in a value of type ", storage);
    expect(is_known_tensor(type), "alloc_tensor must give a known shape, not ", type);
    return type;
  }

  Type check(const ShapeFunction& function, const Type&) {
    scoped([&] {
      for (const auto& step : function.checks) {
        use(step.check.condition);
        for (const Dim& dim : step.check.message.values) use(dim);
      }
      for (const auto& size : function.sizes) use(size.type);
      for (const auto& output : function.outputs) {
        use(output.value);
        bind(output.symbol);
        if (output.value.constant()) constants_.emplace(output.symbol, output.value);
      }
    });
    return ShapeFunctionType{};
  }

  static Type check(const ApplyShapes& apply, const Type&) {
    expect(apply.function->as<ShapeFunction>(), "apply_shapes needs a shape function, but got ",
           apply.function->type);
    return TupleType{};
  }

  const Module& module_;
  const Function& function_;
  Facts facts_;
  shape::Substitution constants_;  ///< The numbers that shape functions have given names.
  ValueSet<const Node*> values_;
  std::unordered_set<Dim> dims_;
  std::vector<const Node*> value_stack_;
  Shape dim_stack_;
};

void verify_entry(const Module& module) {
  const auto found = module.functions.find("main");
  expect(found != module.functions.end(), "there is no function @main");
  const Function& entry = found->second;
  expect(entry.dims.empty() && !entry.is_kernel, "@main must be a def without dims");
  expect(entry.parameters.size() == module.inputs.size(), "@main has ", entry.parameters.size(),
         " parameters for ", module.inputs.size(), " inputs");
  const auto* outputs = entry.result.as<TupleType>();
  expect(outputs && outputs->fields.size() == module.outputs.size(),
         "@main must return a tuple of ", module.outputs.size(), " outputs, not ", entry.result);
}

}  // namespace

void verify(const Module& module) {
  verify_entry(module);
  for (const DataDefinition& data : module.data_types) {
    for (const auto& [name, fields] : data.constructors) expect_defined(module, TupleType{fields});
  }
  for (const auto& [name, function] : module.functions) {
    try {
      Verifier(module, function).run();
    } catch (const Error& error) {
      throw Error(str("in @", name, ": ", error.what()));
    }
  }
}

}  // namespace supple::ir
