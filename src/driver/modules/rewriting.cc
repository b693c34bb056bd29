#include "driver/modules/rewriting.h"

#include "ir/traverse.h"
#include "ir/verify.h"
#include "passes/rewrite.h"

namespace supple::driver {
namespace {

std::unordered_set<Dim> symbols_in(const ir::Module& module) {
  std::unordered_set<Dim> all;
  for (const auto& [name, function] : module.functions) {
    all.insert(function.dims.begin(), function.dims.end());
    for_each_binding(function.body, [&](const ir::Var& var) {
      for (const Dim& symbol : bound_symbols(var)) all.insert(symbol);
    });
  }
  return all;
}

/// Null if the rule leaves `value` as it is. The checks of whatever it tried are then dropped.
ir::Var ask(const UserRule& rule, ir::Builder& builder, const std::unordered_set<Dim>& bound,
            const ir::Var& value) {
  return builder.attempt([&]() -> ir::Var {
    const auto author = std::make_shared<Author>(builder, bound);
    try {
      const ir::Var replacement = rule(author, value);
      author->close();
      return replacement == value ? nullptr : replacement;
    } catch (...) {
      author->close();
      throw;
    }
  });
}

std::optional<ir::Module> rewritten(const ir::Module& module, const UserRule& rule) {
  const std::unordered_set<Dim> bound = symbols_in(module);
  bool is_changed = false;
  ir::Module result = passes::rewrite(module, [&](const passes::Application& app) {
    std::vector<ir::Var> operands;
    for (const ops::Tensor& operand : app.operands) operands.push_back(operand.var());
    ir::Var value = ops::apply(app.builder, app.op, operands, app.attributes);
    // With its new operands, the application may have folded away.
    const bool stands = value->as<ir::Apply>() && std::ranges::count(operands, value) == 0;
    const ir::Var replacement = stands ? ask(rule, app.builder, bound, value) : nullptr;
    if (replacement) {
      is_changed = true;
      value = replacement;
    } else if (!is_known_tensor(value->type)) {
      return std::optional<ops::Tensor>();  // The module's own `match_shape` follows.
    }
    return std::optional<ops::Tensor>({app.builder, value});
  });
  return is_changed ? std::optional(std::move(result)) : std::nullopt;
}

}  // namespace

InsertedPass make_rewrite(std::string name, std::string after, UserRule rule) {
  auto run = [name, rule = std::move(rule)](const ir::Module& module) {
    std::optional<ir::Module> result = rewritten(module, rule);
    try {
      if (result) ir::verify(*result);
    } catch (const Error& error) {
      throw Error(str("the rewrite '", name, "' has broken the module: ", error.what()));
    }
    return result;
  };
  return {std::move(name), std::move(after), std::move(run)};
}

}  // namespace supple::driver
