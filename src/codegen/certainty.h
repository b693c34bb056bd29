#pragma once

#include <unordered_map>
#include <unordered_set>

#include "kernel/free_symbols.h"

namespace supple::codegen {

/// Finds the nodes that evaluating an expression is sure to evaluate, whichever way its selects
/// go. They may be computed ahead of any branch or loop, once for all their uses.
class Certainty {
 public:
  using Nodes = std::unordered_set<const kernel::ExprNode*>;

  /// It leaves out the nodes that use a symbol bound inside `root`.
  const Nodes& of(const kernel::Expr& root);
  /// The nodes of `of(body)` that do not use `symbol`.
  Nodes invariants(const kernel::Expr& body, const Dim& symbol);

 private:
  struct Entry {
    kernel::Expr root;  ///< Keeps the addresses of its nodes from being reused.
    Nodes nodes;
  };

  void collect(const kernel::Expr& expr, Nodes& nodes);

  std::unordered_map<const kernel::ExprNode*, Entry> known_;
  kernel::FreeSymbols free_;
};

}  // namespace supple::codegen
