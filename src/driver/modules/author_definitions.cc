// Functions, their calls, and data types.

#include <algorithm>
#include <utility>

#include "driver/modules/author.h"
#include "driver/modules/canonical_symbols.h"
#include "ir/checked.h"
#include "ir/text/spelling.h"
#include "ir/traverse.h"
#include "ir/verify.h"

namespace supple::driver {
namespace {

/// The text form's own words all start in lower case.
void expect_capitalized(const std::string& name, const char* what) {
  if (ir::text::is_word(name) && name[0] >= 'A' && name[0] <= 'Z') return;
  throw Error(str("the name of ", what, " must be a word that starts with a capital letter, not '",
                  name, "'"));
}

/// The shape of a tensor's type, with `?` for each dim that is neither a number nor a symbol.
Shape without_formulas(const ir::Type& type) {
  Shape shape = std::get<ir::TensorType>(type).shape;
  std::ranges::replace_if(
      shape, [](const Dim& dim) { return !dim.is_symbol() && !dim.constant(); }, ir::unknown_dim());
  return shape;
}

}  // namespace

using ir::Var;

void Author::define_type(ir::DataDefinition definition) {
  if (outer_symbols_) throw Error("a rewrite cannot add a data type");
  expect_capitalized(definition.name, "a data type");
  if (definition.constructors.empty()) throw Error(definition.name + " has no constructor");
  if (std::ranges::count(module_.data_types, definition.name, &ir::DataDefinition::name) > 0)
    throw Error("two data types are named " + definition.name);
  std::unordered_set<std::string> names;
  for (const ir::DataDefinition& other : module_.data_types) {
    for (const auto& constructor : other.constructors) names.insert(constructor.name);
  }
  for (const auto& [name, fields] : definition.constructors) {
    expect_capitalized(name, "a constructor");
    if (!names.insert(name).second) throw Error("two constructors are named " + name);
    const ir::Type all = ir::TupleType{fields};
    expect_values_exist(name, all);
    if (without_names(all) != all)
      throw Error("the fields of " + name +
                  " cannot use symbols; write None for a size that varies");
  }
  module_.data_types.push_back(std::move(definition));
}

std::string Author::function_name(const std::string& wish) const {
  if (outer_symbols_) throw Error("a rewrite cannot add a function; call a plain Python function");
  return ir::Builder(module_).unused_function_name(wish == "main" ? "main_again" : wish);
}

ir::Block Author::function_body(const ir::Builder::Scope& build) {
  ir::Builder own(module_);
  if (frame_.builder) own.origins = frame_.builder->origins;
  Frame caller = std::exchange(frame_, {&own});
  try {
    ir::Block body = own.block([&] { return scoped(build); });
    frame_ = std::move(caller);
    return body;
  } catch (...) {
    frame_ = std::move(caller);
    throw;
  }
}

void Author::bind_symbols(const ir::Type& type, Shape& bound) {
  if (const auto* tuple = type.as<ir::TupleType>()) {
    for (const ir::Type& field : tuple->fields) bind_symbols(field, bound);
  } else if (const auto* tensor = type.as<ir::TensorType>()) {
    for (const Dim& dim : tensor->shape) {
      if (is_new_symbol(dim)) bound.push_back(bind(dim));
    }
  }
}

void Author::define_function(const std::string& name, const Signature& signature,
                             const std::function<Var(const std::vector<Argument>&)>& body) {
  if (name != function_name(name)) throw Error("there is already a function " + name);
  const auto build = [&] {
    ir::Function& function = module_.functions[name] = {.name = name};
    functions_[name] = std::nullopt;
    std::vector<bool> are_dims;
    for (const auto& [hint, declared] : signature.parameters) {
      const auto* dim = std::get_if<Dim>(&declared);
      are_dims.push_back(dim != nullptr);
      if (dim && !is_new_symbol(*dim))
        throw Error(str("the parameter ", hint, " must be a symbol of its own, but is ", *dim));
      if (dim) function.dims.push_back(bind(*dim));
    }
    for (const auto& [hint, declared] : signature.parameters) {
      if (const auto* type = std::get_if<ir::Type>(&declared)) bind_symbols(*type, function.dims);
    }
    std::vector<Argument> arguments;
    for (const auto& [hint, declared] : signature.parameters) {
      if (const auto* type = std::get_if<ir::Type>(&declared)) {
        function.parameters.push_back(made(make_parameter(resolve(*type), hint)));
        arguments.emplace_back(function.parameters.back());
      } else {
        arguments.emplace_back(resolve(std::get<Dim>(declared)));
      }
    }
    if (signature.result) {
      function.result = resolve(*signature.result);
      functions_[name] = are_dims;
    }
    const Var result = body(arguments);
    functions_[name] = are_dims;
    return signature.result ? conform(result, function.result, "the result of " + name) : result;
  };
  try {
    ir::Block built = function_body(build);
    ir::Function& function = module_.functions.at(name);
    if (!signature.result) function.result = outside_type(built);
    function.body = std::move(built);
  } catch (...) {
    module_.functions.erase(name);
    functions_.erase(name);
    throw;
  }
}

/// A dim of the callee is the size of the first axis on which it stands alone.
void Author::deduce(const ir::Type& parameter, Var& argument, shape::Substitution& dims) {
  if (are_constant(dims_of(parameter))) return;
  const auto *wanted = parameter.as<ir::TupleType>(), *given = argument->type.as<ir::TupleType>();
  if (wanted && given && wanted->fields.size() == given->fields.size()) {
    Values fields;
    for (int i = 0; i < std::ssize(wanted->fields); ++i)
      deduce(wanted->fields[i], fields.emplace_back(field(argument, i)), dims);
    argument = tuple(std::move(fields));
  } else if (parameter.as<ir::TensorType>() && argument->type.as<ir::TensorType>()) {
    argument = with_known_shape(argument);
    const Shape &axes = parameter.as<ir::TensorType>()->shape, &sizes = argument->tensor().shape;
    for (size_t i = 0; i < axes.size() && axes.size() == sizes.size(); ++i)
      dims.emplace(axes[i], builder().simplify(sizes[i]));
  }
}

Var Author::call(const std::string& function, const std::vector<Argument>& arguments) {
  builder();
  const auto found = functions_.find(function);
  if (found == functions_.end()) throw Error("there is no function " + function);
  const std::optional<std::vector<bool>>& are_dims = found->second;
  if (!are_dims) throw Error(function + " is recursive, so it must declare what it `returns`");
  if (are_dims->size() != arguments.size())
    throw Error(str(function, " takes ", are_dims->size(), " arguments, not ", arguments.size()));

  const ir::Function& callee = module_.functions.at(function);
  Shape dims;
  Values values;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* dim = std::get_if<Dim>(&arguments[i]);
    if ((*are_dims)[i] != (dim != nullptr))
      throw Error(str("argument ", i + 1, " of ", function, " must be a ", dim ? "value" : "dim"));
    if (dim) dims.push_back(resolve(*dim));
    if (!dim) values.push_back(used(std::get<Var>(arguments[i])));
  }
  shape::Substitution deduced;
  for (size_t i = 0; i < values.size(); ++i) deduce(callee.parameters[i]->type, values[i], deduced);
  for (const Dim& symbol : std::span(callee.dims).subspan(dims.size())) {
    if (!deduced.contains(symbol)) {
      ir::TupleType wanted, given;
      for (const Var& parameter : callee.parameters) wanted.fields.push_back(parameter->type);
      for (const Var& value : values) given.fields.push_back(value->type);
      throw Error(str(function, " takes ", ir::Type(wanted), ", not ", ir::Type(given)));
    }
    dims.push_back(deduced.at(symbol));
  }
  require_in_range(builder(), callee, dims);
  return made(builder().call(function, std::move(dims), std::move(values)));
}

SharedModel Author::finish(const Signature& signature,
                           const std::function<Outputs(const Values&)>& body) {
  if (outer_symbols_ || frame_.builder || module_.functions.contains("main"))
    throw Error("this module has its entry already");
  ir::Function main{.name = "main"};
  main.body = function_body([&] {
    Values inputs;
    for (const auto& [name, declared] : signature.parameters) {
      const std::string what = "input '" + name + "'";
      const auto* type = std::get_if<ir::Type>(&declared);
      if (!type) throw Error(what + " cannot be a dim: take an int64 tensor, and use match_values");
      const ir::Type outside = without_names(*type);
      expect_values_exist(what, outside);
      if (outside != *type && !type->as<ir::TensorType>())
        throw Error(str(what, " cannot name its dims, since it is no tensor; write ", outside));
      module_.inputs.push_back({name, axis_names(*type)});
      main.parameters.push_back(inputs.emplace_back(made(make_parameter(outside, name))));
      set_origin(what);
      if (type->as<ir::TensorType>() && !is_known_tensor(outside))
        inputs.back() = match_pattern(inputs.back(), without_formulas(*type), what);
    }
    // A formula may use a symbol of a later input.
    for (size_t i = 0; i < inputs.size(); ++i) {
      const auto& [name, declared] = signature.parameters[i];
      const ir::Type& type = std::get<ir::Type>(declared);
      const auto* tensor = type.as<ir::TensorType>();
      if (!tensor || without_formulas(type) == tensor->shape) continue;
      const std::string what = "input '" + name + "'";
      set_origin(what);
      inputs[i] = match_pattern(inputs[i], tensor->shape, what);
    }
    Values outputs;
    for (const auto& [name, value] : body(inputs)) {
      const ir::Type type = map_dims(used(value)->type, [&](const Dim& d) { return resolve(d); });
      module_.outputs.push_back({name, axis_names(type)});
      outputs.push_back(value);
    }
    return tuple(std::move(outputs));
  });
  main.result = without_names(main.body.result->type);
  module_.functions["main"] = std::move(main);
  ir::verify(module_);
  return std::make_shared<const Model>(with_canonical_symbols({module_}));
}

}  // namespace supple::driver
