#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/branch.h"
#include "ops/ops.h"

/// Tensors whose rank only the run knows. A node is imported once for each rank of each such input,
/// so the copies multiply. Most operators need no copies: broadcasting ignores leading axes of
/// length 1, and a list or a scalar means the same in any shape. Their inputs are viewed at one
/// rank first, which takes a branch for each input and no kernel.
namespace supple::importer {

struct Scope;

/// A tensor with axes of length 1 in front, so that it has one rank in every run.
struct Aligned {
  ir::Var tensor;
  Dim rank;                ///< Without those axes.
  std::vector<int> ranks;  ///< The values that `rank` may take, in rising order.
};

/// The values of a graph that have been aligned already. A chain of operators finds each result
/// here, so no branch lies between them and they can be fused.
using Alignments = std::unordered_map<ir::Var, Aligned>;

bool is_unranked(const ir::Var& value);

/// What `formula` gives for the tensor `value`, under a branch for each rank that it may have.
/// `what` names it in errors.
Values for_each_rank(ir::Builder& builder, const ir::Var& value, const std::string& what,
                     const std::function<Values(const ops::Tensor&)>& formula);

/// The tensor `value`, or its elements as a vector if it has several ranks.
ops::Tensor flattened_if_unranked(ir::Builder& builder, const ir::Var& value,
                                  const std::string& what);

/// What `import` gives for `inputs`. It is called with as few tensors of unknown rank as the
/// operator `name` allows.
Values with_known_ranks(const Scope& scope, const std::string& name, Values inputs,
                        const std::function<Values(const Values&)>& import);

}  // namespace supple::importer
