#pragma once

#include <functional>
#include <string>
#include <string_view>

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
};

/// Values and symbols are renamed where their names clash, the same way for equal modules.
std::string print(const Module& module, const PrintOptions& options = {});

/// The defaults read what the compiler has printed. A user's program needs both options.
struct ParseOptions {
  /// Whether kernels and the forms that lowering adds are read. Nothing checks them.
  bool allows_lowered = true;
  /// What an operator relies on without checking it. The parser adds those checks.
  std::function<std::vector<Check>(const Operator&, std::span<const TensorType>, const Attributes&)>
      promises;
};

/// Throws `Error` with the line and the column. Types of bindings are inferred and operators'
/// checks are added; nothing is folded. A binding without a written origin gets its line.
Module parse(std::string_view text, const OperatorTable& operators,
             const ParseOptions& options = {});

}  // namespace supple::ir
