#include "driver/modules/distinct_names.h"

#include <algorithm>

#include "ir/copy.h"
#include "ir/text/names.h"
#include "ir/traverse.h"

namespace supple::driver {

ir::Module with_distinct_names(ir::Module module) {
  shape::Substitution fresh;  // A loop shares symbols with its caller, and passes rely on that.
  const auto renamed = [&](const Dim& dim) { return substitute(dim, fresh); };
  const auto rename = [&](ir::Function& function) {
    ir::text::Names names(/*uses_hints=*/true);
    const auto name = [&](const Dim& symbol) { fresh.emplace(symbol, names.of(renamed(symbol))); };
    std::ranges::for_each(function.dims, name);
    for_each_binding(function.body,
                     [&](const ir::Var& var) { std::ranges::for_each(bound_symbols(var), name); });
    function.dims = substitute(function.dims, fresh);
    ir::Copier copier{.change_dim = renamed};
    copier.adjust = [&](ir::Expr& expr) {
      if (auto* match = std::get_if<ir::MatchValues>(&expr))
        match->symbols = substitute(match->symbols, fresh);
    };
    for (ir::Var& parameter : function.parameters) {
      const ir::Var made = ir::make_parameter(map_dims(parameter->type, renamed), parameter->name);
      parameter = copier.values[parameter.get()] = made;
    }
    function.result = map_dims(function.result, renamed);
    function.body = copier.copy(function.body);
  };
  rename(module.functions.at("main"));
  for (auto& [name, function] : module.functions) {
    if (name != "main") rename(function);
  }
  return module;
}

}  // namespace supple::driver
