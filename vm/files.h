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

struct MappedFile {
  std::shared_ptr<const void> mapping;
  std::string_view bytes;  ///< Aligned to a page.
};

MappedFile map_file(const std::filesystem::path& path);

/// Writes `pieces` to a file beside `path`, and then renames it to `path`.
void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace supple::vm
