#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace supple::importer {

/// What has to be known of a model that is not compiled, since the cache has it.
struct Outline {
  struct Dimension {
    int64_t size;  ///< Negative unless it is given.
    std::string name, denotation;
  };
  struct Port {
    std::string name;
    std::optional<std::vector<Dimension>> shape;  ///< Of a tensor with a declared rank.
  };
  /// An initializer of the main graph whose data is in another file.
  struct ExternalTensor {
    std::string name;
    int32_t element_type;
    std::vector<int64_t> shape;
    std::map<std::string, std::string> place;  ///< "location", and perhaps "offset" and "length".
  };

  std::set<std::string> weight_files;  ///< The locations of all its external data.
  std::vector<Port> inputs, outputs;
  std::vector<ExternalTensor> external;
  std::string graph_description;
};

/// Skips the weights, and stops quietly at damage, which is the compiler's to report.
Outline outline_bytes(std::string_view bytes);
/// Throws `Error` if the file cannot be read.
Outline outline_file(const std::filesystem::path& path);

}  // namespace supple::importer
