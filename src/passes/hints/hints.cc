// Shape hints.
//
// A hint says more about the sizes of the inputs than the model does. Each pass here gives `main`
// other parameters or other symbols, and lets the builder infer all that follows from them.

#include "passes/hints/hints.h"

#include <algorithm>
#include <utility>

#include "ir/builder.h"
#include "ir/checked.h"
#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using Sizes = std::map<std::string, int64_t>;

bool is_bounded(const InputDim& dim) {
  return dim.symbol.range().min > 0 || dim.symbol.range().max < shape::kMaxExtent;
}

std::string bounds_in_words(const InputDim& dim) {
  const auto [least, most] = dim.symbol.range();
  if (most == shape::kMaxExtent) return str("of at least ", least);
  return least == 0 ? str("of at most ", most) : str("from ", least, " to ", most);
}

bool has_dims(size_t input, const InputDims& dims) {
  return std::ranges::count(dims, input, &InputDim::input) > 0;
}

void prepend(const ir::Block& block, ir::Function& function) {
  std::vector<Var>& bindings = function.body.bindings;
  bindings.insert(bindings.begin(), block.bindings.begin(), block.bindings.end());
}

/// Hints speak of the inputs, and such a call passes other tensors in their place.
bool calls_main(const ir::Module& module) {
  bool is_called = false;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      if (const auto* call = var->as<ir::Call>()) is_called |= call->function == "main";
      if (const auto* closure = var->as<ir::Closure>()) is_called |= closure->function == "main";
    });
  }
  return is_called;
}

/// A model that can only fail is an error in the hint, which the failed check explains.
void refuse_failure(const ir::Function& function) {
  const auto* fail = function.body.result->as<ir::Fail>();
  if (!fail) return;
  const std::string origin = origin_of(function.body.result);
  throw Error((origin.empty() ? "" : origin + ": ") + fail->message.to_string());
}

/// Narrows the axes whose ranges have one size if `fixes`, and else the others.
ir::Module narrow_inputs(const ir::Module& module, const AxisRanges& ranges, bool fixes) {
  InputDims axes = input_axes(module, find_input_dims(module));
  bool has_work = false;
  for (InputDim& each : axes) {
    Dim& size = each.symbol;
    if (size == ir::unknown_dim())
      size = Dim::symbol(each.name.empty() ? str(each.input_name, "_", each.axis) : each.name);
    const auto found = ranges.find(each.key());
    if (size.constant() || found == ranges.end()) continue;
    const auto [least, most] = found->second;
    // A front end that has asked for the ranges may have applied them already.
    if (fixes != (least == most) || (size.range().min == least && size.range().max == most))
      continue;
    const Var& fallback = module.inputs[each.input].default_value;
    if (fixes && fallback && fallback->tensor().shape[each.axis] != least)
      throw Error(str("cannot fix ", each.in_words(), ": its default is ", fallback->type));
    size = fixes ? Dim(least) : Dim::symbol(size.name(), found->second);
    has_work = true;
  }
  if (!has_work) return module;

  ir::Module result =
      rewrite(with_inputs(module, axes), [](const Application&) { return std::nullopt; });
  ir::Function& made = result.functions.at("main");
  refuse_failure(made);
  // Outputs gain the sizes that have become known, unless the model declares another type.
  const ir::Type inferred = outside_type(module.functions.at("main").body);
  const ir::Type known = outside_type(made.body);
  const auto *before = inferred.as<ir::TupleType>(), *after = known.as<ir::TupleType>();
  for (size_t i = 0; before && after && i < after->fields.size(); ++i) {
    ir::Type& declared = std::get<ir::TupleType>(made.result).fields[i];
    if (declared == before->fields[i]) declared = after->fields[i];
  }
  return result;
}

/// The value of each symbol that `sizes` names. A key may also restate a fixed axis.
shape::Substitution resolve(const InputDims& axes, const Sizes& sizes) {
  shape::Substitution values;
  for (const auto& [key, size] : sizes) {
    bool is_found = false;
    for (const InputDim& each : axes) {
      if (!each.is_named(key)) continue;
      is_found = true;
      const Dim& dim = each.symbol;
      const std::string place = str("axis ", each.axis, " of input '", each.input_name, "'");
      if (dim.constant() && dim != size) throw Error(str(place, " is fixed at ", dim));
      if (size < dim.range().min || size > dim.range().max)
        throw Error(str(size, " is outside the bounds of ", place));
      if (dim.is_symbol() && values.emplace(dim, size).first->second != size)
        throw Error(place + " is given two sizes");
    }
    if (!is_found) throw Error("no input has a dim '" + key + "'");
  }
  return values;
}

/// `main` with numbers for some of its inputs' dims, and all that follows from them folded.
ir::Function specialized(const ir::Module& module, InputDims dims,
                         const shape::Substitution& values) {
  for (InputDim& dim : dims) dim.symbol = substitute(dim.symbol, values);
  ir::Function made = simplify(with_inputs(module, dims)).functions.at("main");
  refuse_failure(made);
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

// A value of the old type stands for each old parameter, so that the body's own matches still bind
// their symbols. It is a field of a tuple, which a rewrite sees through.
ir::Module with_inputs(ir::Module module, const InputDims& axes) {
  if (calls_main(module))
    throw Error("dims cannot be fixed, bounded or freed in a model that calls @main");
  ir::Function& main = module.functions.at("main");
  ir::Builder builder(module);
  ir::Copier copier;
  const ir::Block inputs = builder.block([&] {
    for (size_t input = 0; input < main.parameters.size(); ++input) {
      const Var old = main.parameters[input];
      if (!has_dims(input, axes)) continue;
      const ir::Type type = matched_type(old, input, axes);
      if (type == old->type) continue;
      Var value = main.parameters[input] = ir::make_parameter(without_names(type), old->name);
      builder.origins = {"input '" + module.inputs[input].name + "'"};
      if (!is_known_tensor(value->type)) value = builder.bind(type, ir::MatchShape{value});
      copier.values[old.get()] = builder.bind(old->type, ir::Field{builder.tuple({value}), 0});
    }
    return Var();
  });
  main.body = copier.copy(main.body);
  prepend(inputs, main);
  return module;
}

ir::Module fix_dims(const ir::Module& module, const AxisRanges& ranges) {
  return narrow_inputs(module, ranges, /*fixes=*/true);
}

ir::Module bound_dims(const ir::Module& module, const AxisRanges& ranges) {
  return narrow_inputs(module, ranges, /*fixes=*/false);
}

ir::Module specialize(const ir::Module& module, const InputDims& dims,
                      const std::vector<Sizes>& preferred) {
  ir::Module result = module;
  const auto add = [&](const std::string& name, ir::Function function) {
    if (module.functions.contains(name))
      throw Error("sizes cannot be preferred in a module that has a function @" + name);
    function.name = name;
    result.functions[name] = std::move(function);
  };
  std::vector<Choice> choices;
  for (const Sizes& sizes : preferred) {
    try {
      const shape::Substitution values = resolve(input_axes(module, dims), sizes);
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
  prepend(checks, main);
  return result;
}

}  // namespace supple::passes
