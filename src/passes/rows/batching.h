#pragma once

#include "passes/hints/input_dims.h"
#include "passes/rows/lengthening.h"
#include "passes/rows/skip_padding.h"

namespace supple::passes {

/// Axes of the inputs that have one size in a request, and the range of that size.
struct SharedAxes {
  InputDims axes;
  shape::Range sizes = {};
};

/// How a server may run several requests as one, so that each gets what it would get alone.
struct Batching {
  /// Requests of different lengths may be padded at their ends.
  struct Padding {
    PaddingMask mask;
    std::vector<std::vector<int64_t>> outputs;  ///< For each, its axes of that length.
  };

  std::string obstacle;  ///< Why it may not. Empty if it may.
  SharedAxes rows = {};  ///< Along which they are joined. Inputs without them must be equal.
  std::vector<std::optional<int64_t>> outputs = {};  ///< For each, its axis of rows, if it has one.
  SharedAxes tokens = {};                            ///< Empty unless a proof rests on them.
  std::optional<Padding> padding = {};
  std::string padding_obstacle = {};
};

/// For a module whose padding is not skipped yet. `padding` says whether it will be.
Batching find_batching(const ir::Module& module, const InputDims& dims,
                       const PaddingVerdict& padding);

}  // namespace supple::passes
