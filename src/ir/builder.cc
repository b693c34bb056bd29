#include "ir/builder.h"

#include <algorithm>
#include <utility>

#include "ir/facts.h"
#include "ir/text/spelling.h"
#include "ir/traverse.h"
#include "shape/interruption.h"

namespace supple::ir {
namespace {

Type joined(const Type& a, const Type& b, const char* what) {
  const auto type = join(a, b);
  if (!type) throw Error(str(what, " have different types: ", a, " and ", b));
  return *type;
}

std::vector<Type> parameter_types(const Function& function, const Shape& dims) {
  std::vector<Type> types;
  types.reserve(function.parameters.size());
  for (const Var& parameter : function.parameters) {
    types.push_back(instantiate(parameter->type, function, dims));
  }
  return types;
}

const DataDefinition& definition(const Module& module, const std::string& name) {
  const auto found = std::ranges::find(module.data_types, name, &DataDefinition::name);
  if (found == module.data_types.end()) throw Error(str("there is no type '", name, "'"));
  return *found;
}

}  // namespace

Builder::Builder(Module& module) : module_(module), facts_(std::make_unique<Facts>()) {}

Builder::~Builder() = default;

Var Builder::bind(Type type, Expr expr) {
  interruption_point();
  if (precedent && precedent->expr == expr && precedent->type == type)
    return bindings_.emplace_back(std::exchange(precedent, nullptr));
  return bindings_.emplace_back(make_var(std::move(type), std::move(expr), origins));
}

Var Builder::relabel(const Var& var, Type type, std::string name) {
  if (bindings_.empty() || bindings_.back() != var) return var;
  return bindings_.back() = make_var(std::move(type), var->expr, var->origins, std::move(name));
}

void Builder::assume(const Dim& condition) { facts_->assume(condition); }

Var Builder::apply(const Operator& op, std::vector<Var> operands, Attributes attributes) {
  std::vector<TensorType> types;
  for (Var& operand : operands) {
    operand = match_shape(operand);
    types.push_back({operand->tensor().dtype, simplify(operand->tensor().shape)});
  }
  InferredShape inferred = op.shape_function(types, attributes);
  for (Check& check : inferred.checks) require(check.condition, std::move(check.message));
  inferred.result.shape = simplify(inferred.result.shape);
  return bind(result_type(op, inferred), Apply{&op, std::move(operands), std::move(attributes)});
}

void Builder::require(const Dim& condition, Message message) {
  if (knows(condition)) return;
  const Dim simple = simplify(condition);
  if (simple == Dim(0)) throw Error(message.to_string());
  bind(TupleType{}, Require{{simple, std::move(message)}});
  facts_->assume(condition);
}

Var Builder::fail(Message message) { return bind(NeverType{}, Fail{std::move(message)}); }

Dim Builder::simplify(const Dim& dim) const { return facts_->simplify(dim); }

Shape Builder::simplify(const Shape& shape) const {
  Shape result = shape;
  for (Dim& dim : result) dim = simplify(dim);
  return result;
}

bool Builder::knows(const Dim& condition) const { return facts_->implies(condition); }

Block Builder::block(const Scope& scope, const Dim& assumption) {
  const Facts::Scope inner(*facts_, assumption);
  std::vector<Var> outer_bindings = std::exchange(bindings_, {});
  Origins outer_origins = origins;
  const auto leave = [&] {
    origins = std::move(outer_origins);
    return std::exchange(bindings_, std::move(outer_bindings));
  };
  try {
    Var result = scope();
    return {leave(), std::move(result)};
  } catch (...) {
    leave();
    throw;
  }
}

Var Builder::attempt(const Scope& scope) {
  Facts::Scope assumed(*facts_);
  const size_t count = bindings_.size();
  try {
    if (Var result = scope()) {
      assumed.keep();
      return result;
    }
  } catch (...) {
    bindings_.resize(count);
    throw;
  }
  bindings_.resize(count);
  return nullptr;
}

Var Builder::branch(const Dim& condition, const Scope& yes, const Scope& no) {
  if (knows(condition)) return yes();
  if (knows(negate(condition))) return no();
  If made{simplify(condition), block(yes, condition), block(no, negate(condition))};
  Type type = joined(outside_type(made.yes), outside_type(made.no), "the branches");
  return bind(std::move(type), std::move(made));
}

Var Builder::match(const Var& value, const std::function<Var(int, const std::vector<Var>&)>& arm) {
  const auto* data = value->type.as<DataType>();
  if (!data) throw Error(str("cannot match on a value of type ", value->type));
  Match made{value, {}};
  Type type = NeverType{};
  for (const auto& constructor : definition(module_, data->name).constructors) {
    Case next;
    for (const Type& field : constructor.fields) next.fields.push_back(make_parameter(field));
    next.body = block([&] { return arm(static_cast<int>(made.cases.size()), next.fields); });
    type = joined(type, outside_type(next.body), "the cases");
    made.cases.push_back(std::move(next));
  }
  return bind(std::move(type), std::move(made));
}

Var Builder::tuple(std::vector<Var> fields) {
  TupleType type;
  for (const Var& field : fields) type.fields.push_back(field->type);
  return bind(std::move(type), Tuple{std::move(fields)});
}

Var Builder::field(const Var& tuple, int index) {
  if (tuple->type.as<NeverType>()) return tuple;
  const auto* type = tuple->type.as<TupleType>();
  if (!type || index < 0 || index >= std::ssize(type->fields)) {
    throw Error(str("a value of type ", tuple->type, " has no field ", index));
  }
  if (const auto* made = tuple->as<Tuple>()) return made->fields[index];
  return bind(type->fields[index], Field{tuple, index});
}

Var Builder::construct(const std::string& data_type, int constructor, std::vector<Var> fields) {
  const auto& declared = definition(module_, data_type).constructors.at(constructor);
  conform_all(fields, declared.fields, declared.name);
  return bind(DataType{data_type}, Construct{constructor, std::move(fields)});
}

const Function& Builder::callee(const std::string& name, const Shape& dims) const {
  const auto found = module_.functions.find(name);
  if (found == module_.functions.end()) throw Error(str("there is no function @", name));
  if (found->second.dims.size() != dims.size()) {
    throw Error(str("@", name, " takes ", found->second.dims.size(), " dims, not ", dims.size()));
  }
  return found->second;
}

Var Builder::call(const std::string& function, Shape dims, std::vector<Var> arguments) {
  const Function& called = callee(function, dims);
  conform_all(arguments, parameter_types(called, dims), "@" + function);
  Type result = instantiate(called.result, called, dims);
  return bind(std::move(result), Call{function, std::move(dims), std::move(arguments)});
}

Var Builder::closure(const std::string& function, Shape dims, std::vector<Var> captured) {
  const Function& called = callee(function, dims);
  std::vector<Type> types = parameter_types(called, dims);
  const size_t open = types.size() - std::min(captured.size(), types.size());
  conform_all(captured, std::span(types).subspan(open), "@" + function);
  types.resize(open);
  ClosureType type{std::move(types), {instantiate(called.result, called, dims)}};
  return bind(std::move(type), Closure{function, std::move(dims), std::move(captured)});
}

Var Builder::call_closure(const Var& closure, std::vector<Var> arguments) {
  const auto* type = closure->type.as<ClosureType>();
  if (!type) throw Error(str("cannot call a value of type ", closure->type));
  conform_all(arguments, type->parameters, "the closure");
  return bind(type->result[0], CallClosure{closure, std::move(arguments)});
}

Var Builder::match_shape(const Var& value, const std::vector<std::string>& names) {
  if (!value->type.as<TensorType>() || is_known_tensor(value->type)) return value;
  TensorType type = value->tensor();
  for (size_t i = 0; i < type.shape.size(); ++i) {
    if (type.shape[i] != unknown_dim()) continue;
    type.shape[i] = Dim::symbol(i < names.size() && !names[i].empty() ? names[i] : "d");
  }
  return bind(std::move(type), MatchShape{value});
}

Var Builder::match_rank(const Var& value, int rank) {
  const auto* any = value->type.as<AnyRankType>();
  if (!any) {
    if (std::ssize(value->tensor().shape) == rank) return match_shape(value);
    throw Error(str("expected a tensor of rank ", rank, ", but got ", value->type));
  }
  TensorType type{any->dtype, {}};
  for (int i = 0; i < rank; ++i) type.shape.push_back(Dim::symbol("d"));
  return bind(std::move(type), MatchShape{value});
}

Shape Builder::match_values(const Var& value) {
  const TensorType& type = value->tensor();
  const auto count =
      is_known_tensor(type) ? simplify(product(type.shape)).constant() : std::nullopt;
  if (!count || is_float(type.dtype) || type.dtype == DType::String) {
    throw Error(str("expected a fixed number of integers, but got ", value->type));
  }
  const shape::Range range = text::element_range(type.dtype);
  Shape made;
  for (int64_t i = 0; i < *count; ++i) made.push_back(Dim::symbol("v", range));
  bind(TupleType{}, MatchValues{value, made});
  return made;
}

Var Builder::conform(const Var& value, const Type& expected, const std::string& what) {
  const auto simplified = [&](const Type& type) {
    return map_dims(type, [&](const Dim& dim) { return simplify(dim); });
  };
  if (fits(simplified(value->type), simplified(expected))) return value;
  const auto mismatch = [&] {
    return Error(str(what, " must be ", expected, ", but is ", value->type));
  };
  if (!join(value->type, expected)) throw mismatch();

  if (const auto* parts = expected.as<TupleType>()) {
    std::vector<Var> fields;
    for (int i = 0; i < std::ssize(parts->fields); ++i) {
      fields.push_back(conform(field(value, i), parts->fields[i], str("field ", i, " of ", what)));
    }
    return tuple(std::move(fields));
  }
  const auto* wanted = expected.as<TensorType>();
  const auto* given = value->type.as<TensorType>();
  if (!wanted || (given && given->shape.size() != wanted->shape.size())) throw mismatch();
  Var known = match_rank(value, static_cast<int>(wanted->shape.size()));
  for (int64_t axis = 0; axis < std::ssize(wanted->shape); ++axis) {
    const Dim& want = wanted->shape[axis];
    if (want == unknown_dim()) continue;
    const Dim& got = known->tensor().shape[axis];
    require(eq(got, want),
            message("axis ", Dim(axis), " of ", what, " must be ", want, ", but is ", got));
  }
  return known;
}

void Builder::conform_all(std::vector<Var>& arguments, std::span<const Type> types,
                          const std::string& what) {
  if (arguments.size() != types.size()) {
    throw Error(str(what, " takes ", types.size(), " arguments, not ", arguments.size()));
  }
  for (size_t i = 0; i < types.size(); ++i) {
    arguments[i] = conform(arguments[i], types[i], str("argument ", i + 1, " of ", what));
  }
}

std::string Builder::unused_function_name(const std::string& stem) const {
  std::string name = stem;
  for (size_t i = module_.functions.size(); module_.functions.contains(name); ++i) {
    name = str(stem, "_", i);
  }
  return name;
}

}  // namespace supple::ir
