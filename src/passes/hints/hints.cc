#include "passes/hints/hints.h"

#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/copy.h"
#include "passes/passes.h"

namespace supple::passes {
namespace {

using ir::Var;
using Sizes = std::map<std::string, int64_t>;

bool is_bounded(const InputDim& dim) {
  return dim.symbol.range().min > 0 || dim.symbol.range().max < shape::kMaxExtent;
}

std::string bounds_in_words(const InputDim& dim) {
  const auto [least, most] = dim.symbol.range();
  if (most == shape::kMaxExtent) return str("of at least ", least);
  return least == 0 ? str("of at most ", most) : str("from ", least, " to ", most);
}

/// The shape of `input`, with the symbols of `dims`.
ir::TensorType matched_type(const Var& parameter, size_t input, const InputDims& dims) {
  ir::TensorType type = parameter->tensor();
  for (const InputDim& dim : dims) {
    if (dim.input == input) type.shape[dim.axis] = dim.symbol;
  }
  return type;
}

bool has_dims(size_t input, const InputDims& dims) {
  return std::ranges::count(dims, input, &InputDim::input) > 0;
}

/// The value of each symbol that `sizes` names. A key may also restate a fixed axis.
shape::Substitution resolve(const ir::Module& module, const InputDims& dims, const Sizes& sizes) {
  const std::vector<Var>& parameters = module.functions.at("main").parameters;
  shape::Substitution values;
  for (const auto& [key, size] : sizes) {
    bool is_found = false;
    for (size_t input = 0; input < parameters.size(); ++input) {
      if (!parameters[input]->type.as<ir::TensorType>()) continue;
      const ir::Port& port = module.inputs[input];
      const Shape shape = matched_type(parameters[input], input, dims).shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const bool is_named = axis < port.axis_names.size() && port.axis_names[axis] == key;
        if (key.empty() || (!is_named && key != str(port.name, ":", axis))) continue;
        is_found = true;
        const Dim& dim = shape[axis];
        const std::string place = str("axis ", axis, " of input '", port.name, "'");
        if (dim.constant() && dim != size) throw Error(str(place, " is fixed at ", dim));
        if (size < dim.range().min || size > dim.range().max)
          throw Error(str(size, " is outside the bounds of ", place));
        if (dim.is_symbol() && values.emplace(dim, size).first->second != size)
          throw Error(place + " is given two sizes");
      }
    }
    if (!is_found) throw Error("no input has a dim '" + key + "'");
  }
  return values;
}

/// `main` with numbers for some of its inputs' dims, and all that follows from them folded.
ir::Function specialized(ir::Module module, const InputDims& dims,
                         const shape::Substitution& values) {
  ir::Function& main = module.functions.at("main");
  ir::Copier copier;
  copier.change_dim = [&](const Dim& dim) { return substitute(dim, values); };
  for (size_t input = 0; input < main.parameters.size(); ++input) {
    Var& parameter = main.parameters[input];
    ir::Type type = parameter->type;
    for (const InputDim& dim : dims) {
      if (dim.input == input && values.contains(dim.symbol))
        std::get<ir::TensorType>(type).shape[dim.axis] = values.at(dim.symbol);
    }
    parameter = copier.values[parameter.get()] = ir::make_parameter(type, parameter->name);
  }
  main.body = copier.copy(main.body);
  ir::Function made = simplify(module).functions.at("main");
  if (const auto* fail = made.body.result->as<ir::Fail>()) {
    const ir::Origins& origins = made.body.result->origins;
    throw Error((origins.empty() ? "" : origins.back() + ": ") + fail->message.to_string());
  }
  return made;
}

struct Choice {
  std::string function;
  Dim condition;
};

Var call_first(ir::Builder& builder, std::span<const Choice> choices,
               const std::vector<Var>& arguments) {
  if (choices.empty()) return builder.call(kGeneralFunction, {}, arguments);
  return builder.branch(
      choices[0].condition, [&] { return builder.call(choices[0].function, {}, arguments); },
      [&] { return call_first(builder, choices.subspan(1), arguments); });
}

}  // namespace

ir::Module specialize(const ir::Module& module, const InputDims& dims,
                      const std::vector<Sizes>& preferred) {
  ir::Module result = module;
  const auto add = [&](const std::string& name, ir::Function function) {
    function.name = name;
    result.functions[name] = std::move(function);
  };
  std::vector<Choice> choices;
  for (const Sizes& sizes : preferred) {
    try {
      const shape::Substitution values = resolve(module, dims, sizes);
      if (values.empty()) throw Error("it gives no dynamic dim a size");
      Choice& choice = choices.emplace_back(Choice{str("preferred_size_", choices.size()), 1});
      for (const auto& [symbol, size] : values)
        choice.condition = both(choice.condition, eq(symbol, size));
      add(choice.function, specialized(module, dims, values));
    } catch (const Error& error) {
      std::string all;
      for (const auto& [key, size] : sizes) all += str(all.empty() ? "" : ",", key, "=", size);
      throw Error(str("cannot prefer the size {", all, "}: ", error.what()));
    }
  }
  // A size that fixes more dims must not be hidden by one that fixes fewer.
  std::ranges::sort(choices, {}, [](const Choice& choice) {
    return std::pair(-std::ssize(symbols(choice.condition)), choice.function);
  });

  ir::Function& main = result.functions.at("main");
  add(kGeneralFunction, main);
  for (Var& parameter : main.parameters)
    parameter = ir::make_parameter(parameter->type, parameter->name);
  ir::Builder builder(result);
  main.body = builder.block([&] {
    std::vector<Var> arguments = main.parameters;
    for (size_t input = 0; input < arguments.size(); ++input) {
      if (!has_dims(input, dims)) continue;
      Var& argument = arguments[input];
      argument = builder.bind(matched_type(argument, input, dims), ir::MatchShape{argument});
    }
    return call_first(builder, choices, arguments);
  });
  return result;
}

ir::Module check_bounds(const ir::Module& module, const InputDims& dims) {
  ir::Module result = module;
  ir::Function& main = result.functions.at("main");
  ir::Builder builder(result);
  const ir::Block checks = builder.block([&] {
    std::map<size_t, Var> matched;
    for (const InputDim& dim : dims) {
      if (is_bounded(dim) && !matched.contains(dim.input))
        matched[dim.input] = builder.match_shape(main.parameters[dim.input]);
    }
    for (const InputDim& dim : dims) {
      if (!is_bounded(dim)) continue;
      const Dim& size = matched.at(dim.input)->tensor().shape[dim.axis];
      builder.require(
          both(ge(size, dim.symbol.range().min), le(size, dim.symbol.range().max)),
          ir::message(dim.in_words(), " is ", size, ", but the model was compiled for a size ",
                      bounds_in_words(dim)));
    }
    return Var();
  });
  main.body.bindings.insert(main.body.bindings.begin(), checks.bindings.begin(),
                            checks.bindings.end());
  return result;
}

}  // namespace supple::passes
