#pragma once

#include <optional>
#include <string>

#include "passes/values.h"

namespace supple::passes {

/// An input that says which tokens are padding.
struct PaddingMask {
  size_t input;
  int64_t hides;  ///< The value for padding, 0 or 1. The other one marks a real token.
};

/// Tries to prove that tokens which `mask` hides can be added at the end of each sequence without
/// changing what the outputs have for the others, given that each sequence's first token is real.
/// `length` is the size of all the axes of tokens among `main`'s parameters. Gives nothing if that
/// is proved, and otherwise the first node that stands in the way.
std::optional<std::string> find_effect_of_padding(const ir::Function& main, const Dim& length,
                                                  const PaddingMask& mask);

}  // namespace supple::passes
