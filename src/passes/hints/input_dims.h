#pragma once

#include <string>
#include <vector>

#include "ir/ir.h"

namespace supple::passes {

/// A dynamic axis of an input.
struct InputDim {
  size_t input;
  int64_t axis;
  Dim symbol;
  std::string input_name;
  std::string name;  ///< What the model calls it, if anything.

  /// "INPUT:AXIS", as hints name it.
  std::string key() const { return str(input_name, ":", axis); }
  /// "height (axis 2 of input 'images')".
  std::string in_words() const;
};

using InputDims = std::vector<InputDim>;

/// Takes a module as it was read: passes keep its symbols, but drop those that nothing uses.
InputDims find_input_dims(const ir::Module& module);

}  // namespace supple::passes
