#pragma once

#include <string>
#include <string_view>

#include "format/abi.h"
#include "vm/loading/files.h"

namespace supple::vm {

/// A shared object that is loaded from memory. Failures throw `Error`.
class NativeLibrary {
 public:
  explicit NativeLibrary(std::string_view image);
  NativeLibrary(const NativeLibrary&) = delete;
  NativeLibrary& operator=(const NativeLibrary&) = delete;
  ~NativeLibrary();

  /// The result is valid as long as the library lives.
  Kernel find(const std::string& symbol) const;

 private:
  /// The dynamic loader knows the library by the path of this descriptor. Were it closed, the next
  /// library could get the same number, and loading that would return this one.
  Descriptor file_;
  void* handle_;
};

}  // namespace supple::vm
