#pragma once

#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "driver/report/flow.h"
#include "driver/report/guards.h"
#include "onnx/results.h"
#include "passes/hints/rules.h"

namespace supple::report {

/// An axis of a value that the model names.
struct Place {
  std::string value;
  size_t axis;
};

/// A learned size as a report has it.
struct OwnSize {
  Dim symbol;
  std::optional<Place> place = {};  ///< The axis of its node's result that is exactly this long.
};

/// Restates the compiler's sizes in the model's terms. Where the compiler learns by how much a
/// node lengthens an axis, the report has the length of that axis, and later sizes follow from it.
class OwnSizes {
 public:
  /// `merged` replaces some symbols of `inputs` by others. Every run makes the checks `conditions`.
  OwnSizes(const Flow& flow, const importer::NodeResults& results, const Shape& inputs,
           shape::Substitution merged, const std::vector<passes::Condition>& conditions);

  Dim operator()(const Dim& dim);

  /// One for each of `Flow::learned`.
  const std::vector<OwnSize>& learned() const { return learned_; }

  /// The results of `node`, with `?` for the sizes that the report has no formula for.
  std::vector<importer::NodeResults::Result> results_of(const std::string& node);

 private:
  OwnSize restate(const Learned& learned);
  bool is_known(const Dim& dim) const;
  bool is_checked(const Dim& condition, const std::string& within) const;

  const importer::NodeResults& results_;
  Guards guards_;
  shape::Substitution replaced_;
  std::unordered_set<Dim> known_;
  std::unordered_map<std::string, std::unordered_set<Dim>> checked_;  ///< By what they lie within.
  std::vector<OwnSize> learned_;
};

}  // namespace supple::report
