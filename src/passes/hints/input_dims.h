#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/ir.h"
#include "supple/compiler.h"

/// The axes of a model's inputs, and what the user's hints say about them.
namespace supple::passes {

/// An axis of an input.
struct InputDim {
  size_t input;
  int64_t axis;
  Dim symbol;
  std::string input_name;
  std::string name;  ///< What the model calls it, if anything.

  /// "INPUT:AXIS", as hints name it.
  std::string key() const { return str(input_name, ":", axis); }
  bool is_named(const std::string& hint) const {
    return !hint.empty() && (hint == name || hint == key());
  }
  /// "height (axis 2 of input 'images')".
  std::string in_words() const;
};

using InputDims = std::vector<InputDim>;

/// The dynamic axes that `main` binds a symbol to. Take them before dead code is eliminated: passes
/// keep the symbols, but drop those that nothing uses.
InputDims find_input_dims(const ir::Module& module);

/// The type of the parameter for `input`, with the symbols of `dims`.
ir::TensorType matched_type(const ir::Var& parameter, size_t input, const InputDims& dims);

/// All axes of the inputs of static rank. Where `dims` has no symbol, an axis has its size or `?`.
InputDims input_axes(const ir::Module& module, const InputDims& dims = {});

/// The sizes that hints leave to dynamic axes, by "INPUT:AXIS". A range of one size fixes its axis.
using AxisRanges = std::map<std::string, shape::Range>;

/// Checks the options `dims` and `bounds`, and finds the axes that they name. It reads only the
/// inputs and the parameters of `main`, so a front end may ask before it builds a body. Throws
/// `Error`.
AxisRanges resolve_hints(const ir::Module& module, const CompileOptions& options);

}  // namespace supple::passes
