#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "nn/trees/ensemble.h"

namespace supple::nn {

/// Stores the weights of an ensemble's leaves in the smallest form that ops/trees.h has for them.
class Leaves {
 public:
  Leaves(const Ensemble& ensemble, DType type, BinaryOp by);

  /// The one target of a tree, if all trees have one.
  int32_t target_of(size_t tree) const { return tree < targets_.size() ? targets_[tree] : 0; }
  /// What a leaf holds in place of a threshold. Leaves with equal weights hold the same.
  int64_t content_of(const Ensemble::Node& leaf);
  /// The further operands, for all the leaves that have been asked about.
  std::vector<Tensor> tables(ir::Builder& builder) const;

 private:
  double identity() const;
  double combined(double total, double weight) const;

  const Ensemble& ensemble_;
  DType type_;
  BinaryOp by_;
  std::vector<int32_t> targets_;
  bool has_tables_ = false;
  std::vector<const Ensemble::Node*> distinct_;
  std::unordered_map<std::string, int32_t> numbers_;  ///< By the bytes of their weights.
};

}  // namespace supple::nn
