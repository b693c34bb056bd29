#pragma once

#include "passes/rows/token_plan.h"

namespace supple::passes {

/// Which tokens a run needs, as bool [sequences, positions].
struct NeededTokens {
  Tensor real;  ///< Some query may see them. The others are padding.
  Tensor kept;
};

/// Builds that from the plan's early values.
NeededTokens find_needed_tokens(ir::Builder& builder, const TokenPlan& plan);

}  // namespace supple::passes
