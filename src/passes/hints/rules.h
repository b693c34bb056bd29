#pragma once

#include <vector>

#include "passes/hints/allowed.h"
#include "passes/hints/input_dims.h"

/// What a model's checks amount to.
namespace supple::passes {

/// One condition of a check, which may have several.
struct Condition {
  Dim holds;
  ir::Var check;
};

/// What the checks say about one symbol on its own.
struct SizeRule {
  Dim symbol;
  Allowed allowed;
  std::vector<Condition> conditions = {};
};

struct SizeRules {
  std::vector<SizeRule> sizes;
  /// The conditions that `sizes` do not cover, in the model's own symbols.
  std::vector<Condition> others;
};

/// The checks that every run of `function` makes.
std::vector<Condition> conditions_of(const ir::Function& function);

/// The conditions that together are `condition`, each as simple as can be.
Shape conjuncts(const Dim& condition);

SizeRules find_rules(std::vector<Condition> conditions);

/// `module` in which each check of `main` that limits an input's size says what that size must be.
ir::Module explain_checks(const ir::Module& module, const InputDims& dims);

}  // namespace supple::passes
