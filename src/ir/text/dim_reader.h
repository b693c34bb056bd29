#pragma once

#include <functional>
#include <map>
#include <string>

#include "ir/operator.h"
#include "ir/text/cursor.h"

namespace supple::ir::text {

/// Reads dims, and knows the symbols that are in scope.
class DimReader {
 public:
  explicit DimReader(Cursor& cursor) : cursor_(cursor) {}

  /// What each name stands for. Whoever opens a scope restores this at its end.
  std::map<std::string, Dim, std::less<>> scope;
  /// Whether a name that is not in scope becomes a new symbol, instead of an error.
  bool binds_on_use = false;
  /// Receives, where set, what the simplifier takes for granted about a dim that was just read.
  std::function<void(Check)> on_premise;

  Dim dim();
  /// A dim as 0 or 1.
  Dim condition();
  /// "[a, b]".
  Shape list();
  /// A number that fits in int64_t, with its sign.
  int64_t integer();

  /// Whether a name that is not in scope comes next, as a whole item of a list.
  bool at_new_name() const;
  /// Reads "name" or "name in [low, high]", and makes its symbol without binding the name.
  Dim new_symbol(shape::Range usual);
  /// Does that, and binds the name.
  Dim declare(shape::Range usual);
  /// Likewise for a number that can be anything in `usual`: a written range becomes a premise.
  Dim declare_matched(shape::Range usual);
  /// Reads "name = dim", and lets the name stand for that dim.
  void define();

 private:
  Dim conjunction();
  Dim comparison();
  Dim sum();
  Dim term();
  Dim factor();
  Dim function();
  int64_t bound();

  Cursor& cursor_;
};

}  // namespace supple::ir::text
