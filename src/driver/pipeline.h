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

/// A graph pass of the user's.
struct InsertedPass {
  std::string name;
  std::string after;  ///< The pass that it follows. If empty, it runs before any optimization.
  /// Gives a module that has passed the verifier, or nothing where it changes nothing.
  std::function<std::optional<ir::Module>(const ir::Module&)> run;
};

/// The options, checked and in the form in which the pipeline uses them.
struct Settings {
  const CompileOptions& options;
  std::vector<target::Target> levels = {};  ///< The best first.
  schedule::Tuning tuning = {};
  std::optional<DType> weights = {};
  std::optional<bool> rounds_activations = {};
  passes::AxisRanges ranges = {};  ///< From `dims` and `bounds`.
  std::vector<InsertedPass> inserted = {};
};

/// Without `ranges`, which depend on the model. Throws `Error` for an option that is wrong.
Settings settings_for(const CompileOptions& options);

/// Whether a pass has left all functions as they were. Values are immutable, so this is quick.
bool is_untouched(const ir::Module& before, const ir::Module& after);

/// Verifies what a pass of Supple's own has made. A fault is a failed `CHECK`.
void verify_after(const std::string& pass, const ir::Module& module);

/// Compiles and runs a module that has no inputs, and gives its outputs as constants.
std::vector<ir::Var> evaluate_on_host(const ir::Module& module);

/// Everything from an imported module to an executable.
std::shared_ptr<const Executable> build(ir::Module module, const Settings& settings,
                                        const importer::Remarks& remarks = {});

}  // namespace supple::driver
