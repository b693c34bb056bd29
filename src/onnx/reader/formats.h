#pragma once

#include <string_view>

namespace supple::importer {

/// What `bytes` are, where they are a kind of file that is mistaken for a binary ONNX model, and
/// how to get the model from it. Empty for any other data.
std::string_view explain_format(std::string_view bytes);

}  // namespace supple::importer
