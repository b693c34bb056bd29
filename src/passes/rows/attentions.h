#pragma once

#include <unordered_set>

#include "passes/values.h"

namespace supple::passes {

/// softmax(mask(queries x keys)) x values, where the mask is element-wise and depends on the values
/// of some input.
struct MaskedAttention {
  Var scores;  ///< The product of the queries and the keys.
  Var masked;  ///< The input of the softmax.
  Var result;
  /// All that is computed from the scores on the way to the result, in program order.
  std::vector<Var> interior;
  /// What the mask must take from a score, for the key to have no weight whatever its score is.
  double least_penalty;
};

/// Whether `var` multiplies a softmax by values.
bool is_attention(const Var& var);

/// Those of `block`, in program order.
std::vector<MaskedAttention> find_masked_attentions(const ir::Block& block);

/// The values of `block` that depend on the elements of a parameter, and not only on sizes.
std::unordered_set<Var> find_data(const ir::Block& block);

}  // namespace supple::passes
