#pragma once

#include <vector>

#include "ir/facts.h"
#include "ir/value_map.h"
#include "passes/rewrite.h"

namespace supple::passes {

/// The applications that one kernel computes.
struct Group {
  std::vector<Var> members;  ///< In program order. The last is the result.
  Var scores = {};           ///< The first of the two products, if they make an attention.
  std::vector<int64_t> links =
      {};  ///< In a chain, where each link but the first starts among `members`.
};

/// For each application whose result is stored, its group. An application that is no key is only
/// computed inside other kernels. A key with no members is a view or bare memory, and needs no
/// kernel.
using Groups = ir::ValueMap<const ir::Node*, Group>;

/// Groups the applications directly in `block`. `facts` is used only to compare shapes; where it
/// is not yet established, the run fails before the result is used.
Groups find_groups(const ir::Block& block, const ir::Facts& facts, bool merge);

}  // namespace supple::passes
