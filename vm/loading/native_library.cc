#include "vm/loading/native_library.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include <filesystem>
#include <system_error>

#include "supple/error.h"

namespace supple::vm {

NativeLibrary::NativeLibrary(std::string_view image) try
    : file_(memfd_create("supple-kernels", MFD_CLOEXEC)) {
  file_.write(image);
  // The loader knows a library by its path, so that names the process. Under "self", a forked child
  // that closes its descriptors would get its parent's library in place of a new one, and a
  // debugger would open a descriptor of its own.
  std::error_code error;
  const std::filesystem::path descriptors = std::filesystem::canonical("/proc/self/fd", error);
  if (error) throw Error("it needs /proc: " + error.message());
  handle_ = dlopen((descriptors / str(file_.number())).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle_ == nullptr) throw Error(dlerror());
} catch (const Error& error) {
  throw Error(str("cannot load the executable's native code: ", error.what()));
}

NativeLibrary::~NativeLibrary() { dlclose(handle_); }

Kernel NativeLibrary::find(const std::string& symbol) const {
  void* address = dlsym(handle_, symbol.c_str());
  if (address == nullptr) throw Error(str("the executable's native code lacks '", symbol, "'"));
  return reinterpret_cast<Kernel>(address);
}

}  // namespace supple::vm
