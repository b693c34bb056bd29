#pragma once

#include <utility>
#include <vector>

#include "nn/trees/ensemble.h"
#include "shape/interruption.h"

namespace supple::nn {

/// Visits the trees of an ensemble, of any depth, one after another.
class Traversal {
 public:
  explicit Traversal(const Ensemble& ensemble)
      : nodes_(ensemble.nodes),
        marks_(nodes_.size()),
        allowance_(kMostSharing * std::ssize(nodes_) + kFreeVisits) {}

  /// Calls `finish` once with the position of each node from `root` on, children first.
  /// `children` gives the two of a node that is no leaf.
  template <typename Children, typename Finish>
  void visit(int32_t root, const Children& children, const Finish& finish) {
    interruption_point();
    const uint32_t open = ++last_mark_, done = ++last_mark_;
    for (pending_.assign(1, root); !pending_.empty();) {
      const int32_t position = pending_.back();
      const bool is_leaf = nodes_[position].test == Ensemble::Test::Leaf;
      if (marks_[position] < open && !is_leaf) {
        marks_[position] = open;
        const auto [yes, no] = children(position);
        if (marks_[yes] == open || marks_[no] == open) throw Error("a tree has a cycle");
        pending_.push_back(yes);
        pending_.push_back(no);
        continue;
      }
      pending_.pop_back();
      if (std::exchange(marks_[position], done) == done) continue;
      if (--allowance_ < 0) throw Error("its trees share too many nodes");
      finish(position);
    }
  }

  template <typename Finish>
  void visit(int32_t root, const Finish& finish) {
    visit(
        root,
        [&](int32_t position) { return std::pair(nodes_[position].yes, nodes_[position].no); },
        finish);
  }

 private:
  /// Each tree gets its own copy of what it shares with others, and a small file must stay small.
  static constexpr int64_t kMostSharing = 16, kFreeVisits = 1 << 20;

  const std::vector<Ensemble::Node>& nodes_;
  std::vector<uint32_t> marks_;
  std::vector<int32_t> pending_;
  uint32_t last_mark_ = 0;
  int64_t allowance_;
};

}  // namespace supple::nn
