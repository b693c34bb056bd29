#include "passes/rows/usual_sizes.h"

#include <algorithm>
#include <unordered_set>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/hints/hints.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {

using shape::Kind;

ir::Module with_input_sizes(const ir::Module& module, const InputDims& dims,
                            const shape::Substitution& sizes) {
  ir::Module result = module;
  ir::Function& main = result.functions.at("main");
  ir::Copier copier;
  copier.change_dim = [&](const Dim& dim) { return substitute(dim, sizes); };
  for (size_t i = 0; i < main.parameters.size(); ++i) {
    Var& input = main.parameters[i];
    const ir::Type type =
        input->type.as<ir::TensorType>() ? matched_type(input, i, dims) : input->type;
    const Var made = ir::make_parameter(map_dims(type, copier.change_dim), input->name);
    copier.values[input.get()] = made;
    input = made;
  }
  main.body = copier.copy(main.body);
  return eliminate_dead_code(eliminate_common_subexpressions(simplify(result)));
}

UsualSizes::UsualSizes(const ir::Module& module) : module_(module) {
  const ir::Function& main = module.functions.at("main");
  matches_.resize(main.parameters.size());
  std::unordered_set<Dim> seen;
  for (const Var& var : main.body.bindings) {
    const auto* match = var->as<ir::MatchShape>();
    const auto input = std::ranges::find(main.parameters, match ? match->value : nullptr);
    if (input != main.parameters.end() && (*input)->type.as<ir::TensorType>()) {
      matches_[input - main.parameters.begin()] = var;
      for (const Dim& symbol : bound_symbols(var)) {
        equals_.emplace(symbol, symbol);
        roots_.push_back(symbol);
      }
    }
    for (const Dim& dim : dims_of(var->type)) {
      if (seen.insert(dim).second) note(dim, false);
    }
  }
  for (const auto& [symbol, other] : equals_) {
    const int64_t own = limits_.contains(symbol) ? limits_.at(symbol) : symbol.range().max;
    int64_t& most = limits_.emplace(root(symbol), own).first->second;
    most = std::min({most, own, symbol.range().max});
  }
  std::erase_if(roots_, [&](const Dim& symbol) { return root(symbol) != symbol; });
  says_more_ = says_more_ && std::ranges::all_of(roots_, [&](const Dim& symbol) {
                 return limits_.at(symbol) > std::max<int64_t>(symbol.range().min, 1);
               });
}

Dim UsualSizes::root(Dim symbol) const {
  while (equals_.at(symbol) != symbol) symbol = equals_.at(symbol);
  return symbol;
}

/// Sizes that are broadcast together are equal. So is one that is cut short on its way there, which
/// then is below that limit.
void UsualSizes::note(const Dim& dim, bool is_broadcast) {
  const bool joins = dim.kind() == Kind::Broadcast || (is_broadcast && dim.kind() == Kind::Min);
  Shape sizes;
  for (const Dim& part : dim.operands()) {
    note(part, joins);
    for (const Dim& each : parts_of(part, Kind::Min)) {
      if (joins && equals_.contains(each)) sizes.push_back(each);
    }
  }
  for (const Dim& size : sizes) {
    equals_.at(root(size)) = root(sizes[0]);
    says_more_ = true;
    for (const Dim& part : dim.operands()) {
      if (const auto limit = part.constant()) {
        int64_t& most = limits_.emplace(size, *limit).first->second;
        most = std::min(most, *limit);
      }
    }
  }
}

ir::Module UsualSizes::narrowed() const {
  ir::Module result = module_;
  ir::Function& main = result.functions.at("main");
  shape::Substitution sizes;
  for (const Dim& symbol : roots_) {
    const shape::Range range{std::max<int64_t>(symbol.range().min, 1), limits_.at(symbol)};
    sizes[symbol] = main.dims.emplace_back(Dim::symbol(symbol.name(), range));
  }
  for (const auto& [symbol, other] : equals_) sizes[symbol] = sizes.at(root(symbol));
  return with_input_sizes(result, find_input_dims(module_), sizes);
}

ir::Module UsualSizes::with(const ir::Module& narrowed) const {
  ir::Module result = module_;
  const ir::Function& usual = narrowed.functions.at("main");
  (result.functions[kUsualFunction] = usual).name = kUsualFunction;
  ir::Function& main = result.functions.at("main");
  (result.functions[kGeneralFunction] = main).name = kGeneralFunction;
  for (Var& input : main.parameters) input = ir::make_parameter(input->type, input->name);

  ir::Builder builder(result);
  main.body = builder.block([&] {
    std::vector<Var> arguments = main.parameters;
    for (size_t i = 0; i < matches_.size(); ++i) {
      if (matches_[i]) arguments[i] = builder.bind(matches_[i]->type, ir::MatchShape{arguments[i]});
    }
    Dim is_usual = 1;
    for (const Var& match : matches_) {
      for (const Dim& symbol : match ? bound_symbols(match) : Shape{})
        is_usual = both(is_usual, eq(symbol, root(symbol)));
    }
    for (size_t i = 0; i < roots_.size(); ++i) {
      const shape::Range range = usual.dims[i].range();
      is_usual = both(is_usual, both(ge(roots_[i], range.min), le(roots_[i], range.max)));
    }
    return builder.branch(
        is_usual, [&] { return builder.call(kUsualFunction, roots_, arguments); },
        [&] { return builder.call(kGeneralFunction, {}, arguments); });
  });
  return result;
}

}  // namespace supple::passes
