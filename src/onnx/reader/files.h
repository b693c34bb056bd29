#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace supple::importer {

/// A file's contents, mapped for reading.
class MappedFile {
 public:
  /// Throws `Error` if the file cannot be read, or is only a Git LFS pointer.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  size_t size_ = 0;
};

/// Throws `Error` if `bytes`, the contents of `what`, are a Git LFS pointer.
void refuse_lfs_pointer(std::string_view bytes, const std::string& what);

/// The files beside a model that hold its weights.
class ExternalData {
 public:
  /// A model without a path has no such files.
  explicit ExternalData(std::optional<std::filesystem::path> model = {})
      : model_(std::move(model)) {}

  /// Valid as long as this is. Throws `Error` unless `location` is inside the model's folder and
  /// has that many bytes.
  std::string_view read(const std::string& location, uint64_t offset, uint64_t length);

 private:
  std::optional<std::filesystem::path> model_;
  std::map<std::string, MappedFile> files_;
};

}  // namespace supple::importer
