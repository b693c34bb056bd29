#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "onnx/reader/outline.h"
#include "target/target.h"
#include "vm/loading/files.h"

/// What the Python package uses besides the public headers: this function, a model's outline,
/// the description of this processor, and the atomic save.
namespace supple::report {

/// The value of a formula of a report. Nothing, if it depends on a name that `size_of` has no value
/// for. Throws `Error` if it overflows.
std::optional<int64_t> evaluate_formula(
    std::string_view formula,
    const std::function<std::optional<int64_t>(const std::string&)>& size_of);

}  // namespace supple::report
