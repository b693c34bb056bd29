#pragma once

#include <array>
#include <cstdio>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "format/string_table.h"
#include "supple/value.h"

namespace supple::importer {

/// A file that is open for reading. It is never mapped, since whoever overwrites a mapped file can
/// end the process. Failures throw `Error`.
class InputFile {
 public:
  /// It differs once the file has been written to or replaced.
  using Version = std::array<int64_t, 5>;

  /// Refuses a Git LFS pointer.
  explicit InputFile(const std::filesystem::path& path);

  uint64_t size() const { return version_[0]; }
  const Version& version() const { return version_; }

  /// Valid until the next call. It fails if the file has changed since it was opened.
  std::string_view read(uint64_t offset, uint64_t length);
  [[noreturn]] void refuse_change() const;

 private:
  Version current_version() const;
  [[noreturn]] void refuse(std::error_code error) const;

  std::string what_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  Version version_ = {};
  std::unique_ptr<char[]> buffer_;
  uint64_t capacity_ = 0;
};

/// Throws `Error` if `bytes`, the contents of `what`, are a Git LFS pointer.
void refuse_lfs_pointer(std::string_view bytes, const std::string& what);

/// Whether the location of external data, as it is spelled, lies within the model's folder.
bool stays_in_folder(const std::string& location);

/// What a model's tensors refer to: weights in files beside it or in the host's memory, and text.
class ExternalData {
 public:
  /// A model without a path has no such files.
  explicit ExternalData(std::optional<std::filesystem::path> model = {},
                        std::map<std::string, supple::Tensor> initializers = {})
      : initializers(std::move(initializers)), model_(std::move(model)) {}

  std::map<std::string, supple::Tensor> initializers;  ///< They replace the model's own.
  bool lends = false;  ///< They outlive all that is read, so they need not be copied.
  /// The text of string tensors, whose elements are its numbers.
  std::shared_ptr<vm::StringTable> strings = std::make_shared<vm::StringTable>();

  /// Valid until the next call. Throws `Error` unless `location` is inside the model's folder and
  /// has that many bytes.
  std::string_view read(const std::string& location, uint64_t offset, uint64_t length);

 private:
  std::optional<std::filesystem::path> model_;
  /// One file is open at a time, since a model may have more than a process has descriptors.
  std::optional<InputFile> file_;
  std::string location_;
  std::map<std::string, InputFile::Version> versions_;
};

}  // namespace supple::importer
