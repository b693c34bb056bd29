#pragma once

#include <string>

#include "format/program.h"
#include "onnx/import.h"
#include "passes/hints/input_dims.h"
#include "passes/memory/footprint.h"
#include "passes/rows/batching.h"
#include "passes/rows/skip_padding.h"
#include "supple/compiler.h"

/// What the compiler has found out about a model, for `supple inspect`.
namespace supple::report {

/// What the stages of a compilation leave for its report.
struct Findings {
  passes::InputDims dims;
  importer::Remarks remarks = {};
  ir::Module fused = {};
  std::string entry = "main";  ///< The function of `fused` that serves every size.
  passes::Footprint memory = {};
  passes::PaddingVerdict padding = {};
  passes::Batching batching = {};
};

/// The JSON that docs/inspect.md describes, or nothing where its formulas overflow.
std::string write_report(const Findings& findings, const CompileOptions& options,
                         const vm::Program& program);

}  // namespace supple::report
