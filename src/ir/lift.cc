// Lambda lifting.

#include <algorithm>

#include "ir/builder.h"
#include "ir/copy.h"
#include "ir/traverse.h"

namespace supple::ir {

Builder::Lifted Builder::lift(Function function) {
  Lifted lifted;
  Copier copier;
  std::vector<Var> added;
  Block body;
  for (const Var& var : free_vars(function.body)) {
    if (std::ranges::find(function.parameters, var) != function.parameters.end()) continue;
    if (const auto* apply = var->as<Apply>(); apply && apply->operands.empty()) {
      body.bindings.push_back(var);
    } else {
      lifted.captured.push_back(var);
      added.push_back(copier.values[var.get()] = make_parameter(var->type, var->name));
    }
  }
  std::ranges::copy(function.body.bindings, std::back_inserter(body.bindings));
  body.result = function.body.result;

  Shape used = free_symbols(body);
  std::vector<Type> signature{function.result};
  for (const Var& parameter : function.parameters) signature.push_back(parameter->type);
  for (const Dim& dim : dims_of(TupleType{signature})) {
    std::ranges::copy(symbols(dim), std::back_inserter(used));
  }
  for (const Dim& symbol : used) {
    if (std::ranges::find(function.dims, symbol) != function.dims.end()) continue;
    function.dims.push_back(symbol);
    lifted.dims.push_back(symbol);
  }

  copier.adjust = [&](Expr& expr) {
    auto* call = std::get_if<Call>(&expr);
    if (!call || call->function != function.name) return;
    std::ranges::copy(lifted.dims, std::back_inserter(call->dims));
    std::ranges::copy(added, std::back_inserter(call->arguments));
  };
  function.body = copier.copy(body);
  std::ranges::copy(added, std::back_inserter(function.parameters));
  const std::string name = function.name;
  module_.functions[name] = std::move(function);
  return lifted;
}

}  // namespace supple::ir
