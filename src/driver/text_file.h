#pragma once

#include <filesystem>
#include <fstream>
#include <string>

#include "supple/error.h"

namespace supple::driver {

inline std::string read_text_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path)) {
    throw Error(str("cannot read '", path.string(), "'"));
  }
  return str(file.rdbuf());
}

}  // namespace supple::driver
