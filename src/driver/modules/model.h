#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "driver/pass_list.h"

/// Modules in the user's hands. The Python package binds what this folder exports. All of it throws
/// `Error` for a mistake of the user's.
namespace supple::driver {

/// A module, and what a compilation needs to know of how it came about.
struct Model {
  ir::Module module;
  importer::Remarks remarks = {};
  /// The hints that it relies on. A compilation enforces them, even if it is not given them again.
  passes::AxisRanges ranges = {};
  Form form = Form::Graph;
  std::vector<std::string> lowered_by = {};  ///< The passes that have taken it beyond that form.
};

using SharedModel = std::shared_ptr<const Model>;

struct OnnxBytes {
  std::string_view bytes;
};
struct Text {
  std::string_view text;
};
/// A file is ONNX unless its name ends in ".sir" or ".sirb".
using Source = std::variant<std::filesystem::path, OnnxBytes, Text, SharedModel>;

/// Throws unless `model` is as a front end makes it. `deed` is what only such a one can be.
void expect_graph(const Model& model, const char* deed);

/// The module of `source`, with the hints `dynamic`, `dims` and `bounds` applied.
SUPPLE_API SharedModel load_source(const Source& source, const CompileOptions& options);

SUPPLE_API std::shared_ptr<const Executable> compile_source(
    const Source& source, const CompileOptions& options, std::vector<InsertedPass> inserted = {});

/// The passes that a compilation with these options runs for its best level: Supple's own by their
/// names, and the others by their positions in `inserted`.
using ListedPass = std::variant<std::string, int64_t>;
SUPPLE_API std::vector<ListedPass> list_passes(const CompileOptions& options,
                                               std::vector<InsertedPass> inserted);

/// Runs the first of those passes that has this name, and removes the dead code that it leaves.
SUPPLE_API SharedModel run_pass(const SharedModel& model, const std::string& name,
                                const CompileOptions& options, std::vector<InsertedPass> inserted);

}  // namespace supple::driver
