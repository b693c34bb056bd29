#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supple/compiler.h"

/// Names an executable by all that decides its content, in 64 hexadecimal digits. Neither the
/// model's path nor the dates of its files count. There is no key if a file cannot be read or an
/// option is wrong, which is the compiler's to report.
namespace supple::driver {

std::optional<std::string> key_of_file(const std::filesystem::path& model,
                                       const CompileOptions& options);
std::optional<std::string> key_of_bytes(std::string_view model, const CompileOptions& options);

/// The files of a model's external data, without those that leave its folder, which the compiler
/// refuses.
std::vector<std::filesystem::path> weight_files(const std::filesystem::path& model);

}  // namespace supple::driver
