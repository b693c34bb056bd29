#pragma once

#include <vector>

#include "nn/trees/leaves.h"
#include "nn/trees/traversal.h"

namespace supple::nn {

/// A tree whose tests all have the one form of ops/trees.h.
struct SplitTree {
  /// The position of a split, or the complement of that of a leaf.
  using Link = int32_t;

  struct Split {
    int32_t code;  ///< Twice the feature, plus 1 for its negative.
    Link low, high;
    int32_t depth;  ///< The most splits from here to a leaf.
    int64_t threshold;
  };

  std::vector<Split> splits;  ///< Each comes after its children, which it may share.
  std::vector<int64_t> leaves;
  Link root = 0;

  int32_t depth_of(Link link) const { return link < 0 ? 0 : splits[link].depth; }
};

/// Brings the trees of an ensemble into that form. A set of categories becomes a binary search
/// among its members. Converters spell one as a chain of equalities, each with a copy of one
/// subtree.
class Splitter {
 public:
  Splitter(const Ensemble& ensemble, DType type, Leaves& leaves);

  /// Valid until the next call.
  const SplitTree& split(int32_t root);

 private:
  using Link = SplitTree::Link;

  /// The tests for equality from one node on that make a set.
  struct Set {
    std::vector<double> members;
    bool holds_for_nan = false;
    int32_t no;
  };

  void find_copies(int32_t root);
  int32_t original(int32_t position) const {
    return originals_.empty() ? position : originals_[position];
  }
  Set set_at(int32_t position) const;
  Link add(int32_t code, int64_t threshold, Link low, Link high);
  Link add_comparison(const Ensemble::Node& node, Link yes, Link no);
  Link add_set(const Ensemble::Node& node, const Set& set, Link yes, Link no);
  Link add_search(int32_t code, std::span<const int64_t> cuts, Link even, Link odd);

  const Ensemble& ensemble_;
  DType type_;
  Leaves& leaves_;
  Traversal copies_, splitting_;
  std::vector<int32_t> originals_;  ///< For each node, one that is equal. Empty without equalities.
  std::vector<Link> links_;         ///< What each node has become.
  SplitTree tree_;
};

}  // namespace supple::nn
