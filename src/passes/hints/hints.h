#pragma once

#include "passes/hints/input_dims.h"

/// The passes that apply shape hints. The front ends apply `dynamic` themselves.
namespace supple::passes {

/// `module` in which the inputs have the sizes of `axes`. `rewrite` must then infer its types
/// again.
ir::Module with_inputs(ir::Module module, const InputDims& axes);

/// `module` with a number for each dynamic axis whose range has one size. Throws `Error` if the
/// model refuses those sizes.
ir::Module fix_dims(const ir::Module& module, const AxisRanges& ranges);

/// `module` in which the symbol of each axis has the axis's range, unless that has one size. The
/// model then relies on the ranges, and `check_bounds` enforces them. Throws `Error` likewise.
ir::Module bound_dims(const ir::Module& module, const AxisRanges& ranges);

/// The function that serves every size, once `specialize` has run.
inline constexpr const char* kGeneralFunction = "any_size";

/// `module` with a copy of `main` for each of the `preferred` sizes, and a new `main` that picks
/// one. The copies share all constants, and the functions that `main` calls. Throws `Error` for a
/// size that the model refuses.
ir::Module specialize(const ir::Module& module, const InputDims& dims,
                      const std::vector<std::map<std::string, int64_t>>& preferred);

/// `module` with checks that its inputs' sizes lie in the ranges of their symbols. Passes would
/// prove such checks from those very ranges, so none that folds may run afterwards.
ir::Module check_bounds(const ir::Module& module, const InputDims& dims);

}  // namespace supple::passes
