#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ir.h"

namespace supple::importer {

/// Sizes for dynamic dims of inputs, by the dim's name or by "INPUT:AXIS".
using FixedDims = std::map<std::string, int64_t>;

/// Reads an ONNX file, with its external data. Throws `Error`.
ir::Module import_file(const std::filesystem::path& path, const FixedDims& dims);

/// Reads a serialized model. Throws `Error`.
ir::Module import_bytes(std::string_view bytes, const FixedDims& dims);

/// The operators that have an importer or a function body in ONNX, in alphabetical order. Those
/// outside the default domain are named as "com.microsoft.Attention".
std::vector<std::string> supported_operators();

}  // namespace supple::importer
