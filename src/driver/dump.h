#pragma once

#include <filesystem>
#include <functional>
#include <string>

namespace supple::driver {

/// Writes the stages of a compilation to numbered files in a folder.
class Dump {
 public:
  /// With an empty `folder` it writes nothing.
  explicit Dump(std::filesystem::path folder);

  bool is_on() const { return !folder_.empty(); }
  /// `text` is asked for only if it will be written.
  void write(const std::string& name, const std::function<std::string()>& text);

 private:
  std::filesystem::path folder_;
  int written_ = 0;
};

}  // namespace supple::driver
