#pragma once

#include <gtest/gtest.h>

#include <map>
#include <regex>
#include <string>

#include "ir/text.h"
#include "ir/traverse.h"
#include "ir/verify.h"
#include "ops/definition.h"
#include "passes/passes.h"

namespace supple::testing {

inline ir::Module parse(const std::string& text) { return ir::parse(text, ops::find); }

/// The module as text, with values numbered in order of appearance.
inline std::string canonical(const ir::Module& module) {
  const std::string text = ir::print(module);
  const std::regex value(R"(%[\w.]*\w)");
  std::map<std::string, size_t> numbers;
  std::string result;
  auto rest = text.cbegin();
  for (std::smatch found; std::regex_search(rest, text.cend(), found, value);
       rest = found[0].second) {
    result += str(found.prefix(), "%", numbers.emplace(found.str(), numbers.size()).first->second);
  }
  return result + std::string(rest, text.cend());
}

/// Expects `pass`, followed by dead code elimination, to turn `before` into `after`.
template <typename Pass>
void expect_pass(const Pass& pass, const std::string& before, const std::string& after) {
  const ir::Module result = passes::eliminate_dead_code(pass(parse(before)));
  ir::verify(result);
  EXPECT_EQ(canonical(result), canonical(passes::eliminate_dead_code(parse(after))));
}

template <typename Pass>
void expect_unchanged(const Pass& pass, const std::string& text) {
  expect_pass(pass, text, text);
}

/// A module with the input `%x`, and one output that ends `body`.
inline std::string program(const char* input, const char* output, const std::string& body) {
  return str("def @main(%x: ", input, ") -> (", output, ",) {\n", body, "\n}");
}

/// `pass`, and then each large expression of constants replaced by a constant of its type. Such a
/// constant prints without its elements, so a test states only the types of what a pass has packed.
template <typename Pass>
auto then_fold(const Pass& pass) {
  return [pass = std::decay_t<Pass>(pass)](const ir::Module& module) {
    return passes::fold_constants(pass(module), [](const ir::Module& constants) {
      std::vector<ir::Var> values;
      for (const ir::Var& var : operands(constants.functions.at("main").body.result->expr)) {
        const std::vector<std::byte> zeros(*byte_size(var->tensor()).constant());
        values.push_back(ir::make_constant(var->tensor(), zeros));
      }
      return values;
    });
  };
}

/// The bindings of one kind in a function, those in its branches included.
template <typename Kind>
std::vector<ir::Var> bindings_of(const ir::Module& module, const std::string& function = "main") {
  std::vector<ir::Var> found;
  for_each_binding(module.functions.at(function).body, [&](const ir::Var& var) {
    if (var->as<Kind>()) found.push_back(var);
  });
  return found;
}

/// The operators of each kernel that `main` calls, as "add mul".
inline std::vector<std::string> kernels_of(const ir::Module& module) {
  std::vector<std::string> kernels;
  for (const ir::Var& call : bindings_of<ir::Call>(module)) {
    std::string& names = kernels.emplace_back();
    for (const ir::Var& var : bindings_of<ir::Apply>(module, call->as<ir::Call>()->function)) {
      names += (names.empty() ? "" : " ") + var->as<ir::Apply>()->op->name;
    }
  }
  return kernels;
}

}  // namespace supple::testing
