#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "ir/type.h"

namespace supple::report {

/// Writes dims as formulas for people. Each symbol gets a name of its own, which is a Python
/// identifier, and a long part gets a name too, or formulas would grow with the model's depth.
class Formulas {
 public:
  /// Each dim is written as what `restate` gives for it.
  explicit Formulas(std::function<Dim(const Dim&)> restate) : restate_(std::move(restate)) {}

  /// Gives `symbol` a name like `wish`, and returns it. Formulas make use of `range`.
  std::string declare(const Dim& symbol, const std::string& wish, shape::Range range);
  /// From now on `dim` is written as a name like `wish`, unless it is a name or a number.
  void abbreviate(const Dim& dim, const std::string& wish);

  /// `dim` over symbols that bear these names.
  Dim shown(const Dim& dim) { return with_names(restate_(dim)); }
  /// The same for the length of an axis, which gets a name also if it is a long sum.
  Dim size(const Dim& dim);
  std::string text(const Dim& dim) { return str(shown(dim)); }
  /// As "float32[batch, 3]".
  std::string text(const ir::Type& type);

  /// The names of the long parts, and what they stand for. Each uses only earlier ones.
  const std::vector<std::pair<Dim, Dim>>& abbreviations() const { return abbreviations_; }

 private:
  Dim named(const std::string& wish, shape::Range range);
  Dim with_names(const Dim& dim);
  Dim abbreviation(const Dim& made, const std::string& wish = "");
  void collect_atoms(const Dim& dim, shape::Substitution& atoms);

  std::function<Dim(const Dim&)> restate_;
  shape::Substitution shown_;
  std::set<std::string> names_;
  std::map<std::string, int> repeats_;
  std::vector<std::pair<Dim, Dim>> abbreviations_;
  shape::Substitution abbreviation_of_;
  int numbered_ = 0;
};

/// A condition as a sentence: "a must be b, unless a is 1".
std::string in_words(const Dim& condition);

}  // namespace supple::report
