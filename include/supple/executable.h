#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include <vector>
#include "supple/export.h"
#include "supple/signature.h"

namespace supple {

namespace vm {
class Image;
struct Program;
}  // namespace vm

/// A compiled model. It is immutable, so any number of threads and VMs may share one. It holds
/// native code: load only files that you would trust as a shared library.
class SUPPLE_API Executable {
 public:
  /// Reads a saved executable into memory of its own, so the file may then be changed at will.
  /// Throws `Error` with the cause if the file is truncated, altered, newer than this library or
  /// something else.
  static std::shared_ptr<const Executable> load(const std::filesystem::path& path);

  /// The same, but the weights stay in the file, so all processes that map it share one copy. It
  /// may be deleted, or replaced by a rename as `save` does. Rewriting it in place, as `cp` does,
  /// changes the results or ends the process.
  static std::shared_ptr<const Executable> map(const std::filesystem::path& path);

  /// The same for the content of a saved executable, which it copies.
  static std::shared_ptr<const Executable> from_bytes(std::string_view bytes);

  /// For Supple's own use: executables come from `compile` and `load`.
  explicit Executable(std::unique_ptr<const vm::Image> image);
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  ~Executable();

  /// Replaces `path` atomically: if this throws `Error` or is interrupted, an earlier file is
  /// whole.
  void save(const std::filesystem::path& path) const;

  /// What `save` writes.
  std::string to_bytes() const;

  /// The result lives as long as the executable.
  const Signature& signature() const;

  /// The levels of processor that it has kernels for, the best first, as the option `target` spells
  /// them: "cpu:x86-64-v3,avxvnni". Only an executable for "cpu:x86-64-any" has several.
  const std::vector<std::string>& levels() const;

  /// The level that a VM runs here: the best that this processor has, or else the last.
  const std::string& level() const;

  /// Whether it was compiled for a GPU.
  bool uses_cuda() const;

  /// What the compiler has found out about the model, as the JSON that `supple inspect` prints. It
  /// is empty for an executable that was saved without one, and lives as long as the executable.
  const std::string& report() const;

  /// The bytecode as text, for people to read.
  std::string disassemble() const;

 private:
  friend class VM;

  std::unique_ptr<const vm::Image> image_;
};

namespace vm {
/// For the compiler's own use. Verifies `program` and wraps it. The native code is loaded when the
/// first VM is made, so an executable for another processor can still be saved.
std::shared_ptr<const Executable> make_executable(Program program);
/// The same for several levels, the best first.
std::shared_ptr<const Executable> make_executable(std::vector<Program> levels);
}  // namespace vm

}  // namespace supple
