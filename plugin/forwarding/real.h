#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "plugin/ort.h"

/// Finding the real ONNX Runtime, and this library's own place.
namespace supple::plugin {

/// The ONNX Runtime that the code at `caller` means. If there is none, it says why, and the result
/// is null.
const OrtApiBase* find_real(const void* caller);

/// The path by which this library was loaded, which may be a link in ONNX Runtime's place.
std::string own_path();

/// The paths of all the libraries in the process.
std::vector<std::string> loaded_libraries();

/// How many bytes from `address` on belong to the same segment of a library.
size_t bytes_from(const void* address);

/// Writes a line to the standard error stream.
void say(const std::string& message);

}  // namespace supple::plugin
