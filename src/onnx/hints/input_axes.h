#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "onnx/import.h"
#include "onnx/model.h"

namespace supple::importer {

/// What the user's hints say about an axis that is, or has become, dynamic.
struct AxisHint {
  shape::Range range = {0, shape::kMaxExtent};
  std::optional<int64_t> exported_size;  ///< Where the model had fixed it.
};

/// By "INPUT:AXIS".
using AxisHints = std::map<std::string, AxisHint>;

/// Applies the option `dynamic` to `inputs`. Throws `Error` for a key that fits no axis.
AxisHints make_dynamic(std::vector<ValueInfo>& inputs,
                       const std::map<std::string, std::string>& dynamic);

/// Fixes the axes of `inputs` whose ranges have one size, and adds the other ranges to `hints`.
void limit_axes(std::vector<ValueInfo>& inputs, const AxisRanges& ranges, AxisHints& hints);

}  // namespace supple::importer
