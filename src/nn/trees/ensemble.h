#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "nn/tensors.h"

/// Ensembles of decision trees, as a front end describes them.
namespace supple::nn {

struct Ensemble {
  /// How a feature is compared with a threshold. Only `NotEqual` holds for NaN.
  enum class Test : uint8_t {
    LessEqual,
    Less,
    GreaterEqual,
    Greater,
    Equal,
    NotEqual,
    Member,
    Leaf
  };

  struct Node {
    Test test = Test::Leaf;
    bool holds_for_nan = false;  ///< Whatever the test says.
    int32_t feature = 0;
    int32_t yes = 0, no = 0;  ///< Positions of nodes, which several parents may share.
    /// The `weights` of a leaf, or the `members` that a feature may equal.
    int32_t first = 0, count = 0;
    double threshold = 0;
  };

  struct Weight {
    int32_t target;
    double value;
  };

  /// The front end has checked that all positions, features and targets are in range.
  std::vector<Node> nodes;
  std::vector<int32_t> roots;
  std::vector<Weight> weights;
  std::vector<double> members;
  int64_t targets = 1;

  std::span<const Weight> weights_of(const Node& leaf) const {
    return std::span(weights).subspan(leaf.first, leaf.count);
  }
};

/// [rows, targets]: the weights of the leaves that each row of `x` reaches, combined in the order
/// of the trees. `x` is float32 or float64, and is compared with the thresholds exactly. A cycle
/// throws `Error`. Time and memory are linear in the ensemble.
Tensor combine_leaves(const Tensor& x, const Ensemble& ensemble, BinaryOp by);

/// Bools that broadcast to that: whether any of those leaves has a weight for the target.
Tensor has_weight(const Tensor& x, const Ensemble& ensemble);

}  // namespace supple::nn
