#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "onnx/reader/outline.h"
#include "supple/export.h"

/// What the compiler's library exports for the Python package, besides the public headers.
namespace supple::report {

/// The value of a formula of a report. Nothing, if it depends on a name that `size_of` has no value
/// for. Throws `Error` if it overflows.
SUPPLE_API std::optional<int64_t> evaluate_formula(
    std::string_view formula,
    const std::function<std::optional<int64_t>(const std::string&)>& size_of);

}  // namespace supple::report

namespace supple::driver {

/// As the importer's functions, whose symbols are private.
SUPPLE_API importer::Outline outline_bytes(std::string_view bytes);
SUPPLE_API importer::Outline outline_file(const std::filesystem::path& path);

/// Replaces `path` atomically, as saving an executable does.
SUPPLE_API void replace_file(const std::filesystem::path& path, std::string_view bytes);

/// Where this library lies, and with it Supple's others.
SUPPLE_API std::filesystem::path library_folder();

/// How many threads a VM takes by default: what the affinity mask and the quota leave.
SUPPLE_API int default_threads();

}  // namespace supple::driver
