#pragma once

#include <unordered_map>
#include <vector>

#include "kernel/expr.h"

namespace supple::kernel {

/// Finds the symbols that an expression uses and does not bind. It remembers each node's answer.
class FreeSymbols {
 public:
  const std::vector<Dim>& of(const Expr& expr);
  bool uses(const Expr& expr, const Dim& symbol);

 private:
  struct Entry {
    Expr node;  ///< Keeps the key's address from being reused.
    std::vector<Dim> symbols;
  };
  std::unordered_map<const ExprNode*, Entry> known_;
};

}  // namespace supple::kernel
