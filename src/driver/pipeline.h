#pragma once

#include <memory>
#include <optional>

#include "ir/ir.h"
#include "onnx/import.h"
#include "passes/hints/input_dims.h"
#include "schedule/tuning.h"
#include "supple/compiler.h"
#include "target/target.h"

namespace supple::driver {

/// The options, checked and in the form in which the pipeline uses them.
struct Settings {
  const CompileOptions& options;
  std::vector<target::Target> levels = {};  ///< The best first.
  schedule::Tuning tuning = {};
  std::optional<DType> weights = {};
  std::optional<bool> rounds_activations = {};
  passes::AxisRanges ranges = {};  ///< From `dims` and `bounds`.
};

/// Without `ranges`, which depend on the model. Throws `Error` for an option that is wrong.
Settings settings_for(const CompileOptions& options);

/// Everything from an imported module to an executable.
std::shared_ptr<const Executable> build(ir::Module module, const Settings& settings,
                                        const importer::Remarks& remarks = {});

}  // namespace supple::driver
