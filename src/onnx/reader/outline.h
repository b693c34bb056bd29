#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

namespace supple::importer {

/// What a cache of executables has to know of a model that it does not compile.
struct Outline {
  std::set<std::string> weight_files;  ///< The locations of its external data.
  std::set<std::string> input_dim_names;
  std::string graph_description;
};

/// Skips the weights, and stops quietly at damage, which is the compiler's to report.
Outline outline_bytes(std::string_view bytes);
/// Throws `Error` if the file cannot be read.
Outline outline_file(const std::filesystem::path& path);

}  // namespace supple::importer
