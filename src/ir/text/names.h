#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>

#include "ir/ir.h"

namespace supple::ir::text {

/// The names under which one function's values and symbols are printed. What is used without
/// having been bound gets a name too, so that a faulty module can be looked at.
class Names {
 public:
  explicit Names(bool uses_hints) : uses_hints_(uses_hints) {}

  /// Each gives the name with its `%`.
  std::string bind(const Var& var);
  std::string bind(const Var& var, const std::string& hint);
  std::string of(const Var& var);

  /// The text that binds `symbol`: its name, and its range unless that is `usual`.
  std::string bind(const Dim& symbol, shape::Range usual);
  /// `dim` over stand-ins, which have the printed names. They are made in the order in which the
  /// parser makes its symbols, and that order decides the order of terms.
  Dim of(const Dim& dim);
  /// Names the long parts of `dim` that have no name yet, and gives each as "NAME = FORMULA". From
  /// then on `of` uses those names, until `forget` is called with an earlier count of them.
  std::vector<std::string> abbreviate(const Dim& dim);
  size_t abbreviations() const { return abbreviated_.size(); }
  void forget(size_t count);

  bool is_symbol(const std::string& name) const { return symbol_names_.taken.contains(name); }

 private:
  struct Pool {
    /// `hint`, with a number after it if it is taken.
    std::string take(const std::string& hint);

    std::unordered_set<std::string> taken;
    std::unordered_map<std::string, int> last_suffix;
  };

  bool uses_hints_;
  Pool value_names_, symbol_names_;
  int numbered_values_ = 0;
  std::unordered_map<const Node*, std::string> values_;
  shape::Substitution stand_ins_;
  Shape abbreviated_;
  int numbered_formulas_ = 0;
  std::unordered_set<Dim> seen_;  ///< By `abbreviate`.
};

}  // namespace supple::ir::text
