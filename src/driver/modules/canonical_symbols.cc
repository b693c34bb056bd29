#include "driver/modules/canonical_symbols.h"

#include <algorithm>

#include "ir/copy.h"
#include "ir/text/names.h"
#include "ir/traverse.h"

namespace supple::driver {
namespace {

class Renamer {
 public:
  explicit Renamer(ir::Module& module) : module_(module) {
    for (const auto& [name, function] : module.functions) {
      for_each_binding(function.body, [&, &caller = name](const ir::Var& var) {
        if (const auto* call = var->as<ir::Call>()) note(caller, call->function, call->dims);
        // A closure may outlive the call that made it, so it shares nothing.
        if (const auto* closure = var->as<ir::Closure>())
          note(caller, closure->function, Shape(closure->dims.size()));
      });
    }
  }

  /// Gives the new symbol for each old one. Callers come before what they call.
  shape::Substitution run() {
    std::vector<std::string> order{"main"};
    const auto add = [&](const std::string& name) {
      if (std::ranges::count(order, name) == 0) order.push_back(name);
    };
    size_t visited = 0;
    while (visited < order.size()) std::ranges::for_each(callees_[order[visited++]], add);
    for (const auto& [name, function] : module_.functions) add(name);
    for (const std::string& name : order) rename(module_.functions.at(name));
    return fresh_;
  }

 private:
  void note(const std::string& caller, const std::string& callee, const Shape& dims) {
    callees_[caller].push_back(callee);
    const Shape& own = module_.functions.at(callee).dims;
    for (size_t i = 0; i < dims.size(); ++i) {
      if (caller != callee || dims[i] != own[i]) supplied_[own[i]].push_back(dims[i]);
    }
  }

  /// The new symbol that all calls supply for `dim`, if there is one.
  std::optional<Dim> shared_with_callers(const Dim& dim) {
    std::optional<Dim> shared;
    for (const Dim& given : supplied_[dim]) {
      if (!fresh_.contains(given) || shared.value_or(fresh_.at(given)) != fresh_.at(given))
        return std::nullopt;
      shared = fresh_.at(given);
    }
    const auto ends = [](const Dim& each) { return std::pair(each.range().min, each.range().max); };
    return shared && ends(*shared) == ends(dim) ? shared : std::nullopt;
  }

  void rename(ir::Function& function) {
    const auto renamed = [&](const Dim& dim) { return substitute(dim, fresh_); };
    ir::text::Names names(/*uses_hints=*/true);
    const auto name = [&](const Dim& symbol) { fresh_.emplace(symbol, names.of(renamed(symbol))); };
    for (Dim& dim : function.dims) {
      const std::optional<Dim> shared = shared_with_callers(dim);
      if (shared && std::ranges::count(function.dims, *shared, renamed) == 0)
        fresh_.emplace(dim, *shared);
      name(dim);
      dim = renamed(dim);
    }
    for_each_binding(function.body,
                     [&](const ir::Var& var) { std::ranges::for_each(bound_symbols(var), name); });

    ir::Copier copier{.change_dim = renamed};
    copier.adjust = [&](ir::Expr& expr) {
      if (auto* match = std::get_if<ir::MatchValues>(&expr))
        match->symbols = substitute(match->symbols, fresh_);
    };
    for (ir::Var& parameter : function.parameters) {
      const ir::Var made = ir::make_parameter(map_dims(parameter->type, renamed), parameter->name);
      copier.values[parameter.get()] = made;
      parameter = made;
    }
    function.result = map_dims(function.result, renamed);
    function.body = copier.copy(function.body);
  }

  ir::Module& module_;
  std::map<std::string, std::vector<std::string>> callees_;
  std::unordered_map<Dim, Shape> supplied_;  ///< For each dim of a function, by all its calls.
  shape::Substitution fresh_;
};

}  // namespace

Model with_canonical_symbols(Model model) {
  model.remarks.results.substitute(Renamer(model.module).run());
  return model;
}

}  // namespace supple::driver
