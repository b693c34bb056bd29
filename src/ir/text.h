#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "ir/checked.h"
#include "ir/ir.h"

/// The IR's text form, which docs/ir.md describes.
namespace supple::ir {

/// Finds an operator by name, or gives null.
using OperatorTable = std::function<const Operator*(std::string_view)>;

struct PrintOptions {
  bool origins = false;
  /// Larger constants are printed without their elements, and do not parse.
  int64_t max_constant_elements = 64;
  /// Off, values and symbols are numbered, so modules that differ only in such names print alike.
  bool names = true;
  /// Where set, it takes each constant that would lose its elements, and gives it a number. The
  /// text then has `{stored NUMBER}`.
  std::function<int64_t(const Var&)> store = {};
  /// Whether `let` names each long formula, which then stands in the text once.
  bool abbreviates = false;
};

/// Values and symbols are renamed where their names clash, the same way for equal modules.
std::string print(const Module& module, const PrintOptions& options = {});

/// The defaults read what the compiler has printed. A user's program needs the first two options.
struct ParseOptions {
  /// Whether kernels and the forms that lowering adds are read. Nothing checks them.
  bool allows_lowered = true;
  /// The parser adds the checks of these.
  Promises promises = {};
  /// Whether the text is that of a module which had all its checks. Its types and ranges are then
  /// believed, and nothing is added.
  bool is_saved = false;
  /// Gives the constant that `PrintOptions::store` has taken under a number.
  std::function<Var(int64_t, const TensorType&)> stored = {};
  /// The module's strings so far, where their numbers matter.
  std::shared_ptr<vm::StringTable> strings = {};
};

/// Throws `Error` with the line and the column. Types of bindings are inferred and operators'
/// checks are added; nothing is folded. A binding without a written origin gets its line.
Module parse(std::string_view text, const OperatorTable& operators,
             const ParseOptions& options = {});

}  // namespace supple::ir
