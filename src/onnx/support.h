#pragma once

#include "onnx/model.h"

namespace supple::importer {

/// Throws one `Error` that lists all the operators and values of `model` that Supple lacks, if any.
void check_support(const Model& model);

}  // namespace supple::importer
