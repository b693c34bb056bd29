#pragma once

#include <filesystem>

#include "driver/modules/model.h"

/// A module with its weights, as one file. docs/ir.md describes the format.
namespace supple::driver {

inline constexpr const char* kModuleExtension = ".sirb";

/// Replaces `path` atomically.
SUPPLE_API void save_module(const Model& model, const std::filesystem::path& path);
Model load_module(const std::filesystem::path& path);

}  // namespace supple::driver
