#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

/// The system calls on files. Failures throw `Error` with the system's reason.
namespace supple::vm {

/// Owns a file descriptor.
class Descriptor {
 public:
  /// Takes the result of a call that opens a file.
  explicit Descriptor(int number);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  void write(std::string_view bytes) const;

 private:
  int number_;
};

struct FileContent {
  std::shared_ptr<const void> owner;
  std::string_view bytes;  ///< Aligned to 64 bytes.
};

/// A copy, on which nothing that happens to the file has any effect.
FileContent read_file(const std::filesystem::path& path);
FileContent map_file(const std::filesystem::path& path);

/// Writes `pieces` to a file beside `path`, and then renames it to `path`.
void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace supple::vm
