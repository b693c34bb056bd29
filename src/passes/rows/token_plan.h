#pragma once

#include <variant>

#include "passes/rows/attentions.h"
#include "passes/rows/factors.h"

/// Finds the values that have a row for each token, and who reads which of those rows.
namespace supple::passes {

/// Where the tokens lie in a value. A batch of 1 has the axis -1.
struct TokenAxes {
  Factor sequence, position;

  bool operator==(const TokenAxes&) const = default;
  Split split(const Shape& shape) const { return {shape, {sequence, position}}; }
};

/// As `factors_behind`.
std::optional<std::vector<TokenAxes>> tokens_behind(const Var& var, const TokenAxes& axes);

struct TokenPlan {
  struct Attention : MaskedAttention {
    bool has_token_queries;
    TokenAxes queries, keys, values;  ///< In the operands of its products.
    Factor sequence;                  ///< In its scores and its result.
  };
  /// An operator that takes some tokens out of its `operand`.
  struct Reader {
    enum class Kind : uint8_t {
      Picks,   ///< A slice or a gather.
      Gates,   ///< It multiplies by a mask, or chooses by one.
      Weighs,  ///< A product whose left operand has a weight for each token.
    };

    Kind kind;
    size_t operand;
  };

  Dim sequences, positions;
  /// The bindings of the block. The early ones do not wait for an attention's result.
  std::vector<Var> early, late;
  std::unordered_map<Var, TokenAxes> tokens;  ///< The late values that have a row for each.
  std::vector<Attention> attentions;
  std::vector<std::pair<Var, Reader>> readers;
};

/// The plan for the `attentions` of a module's entry, or what stands in its way. With
/// `zeros_outputs`, an output may have a row for each token.
std::variant<TokenPlan, std::string> plan_tokens(const ir::Module& module,
                                                 const std::vector<MaskedAttention>& attentions,
                                                 bool zeros_outputs);

}  // namespace supple::passes
