#include "vm/native_library.h"

#include <dlfcn.h>
#include <sys/mman.h>

#include "supple/error.h"

namespace supple::vm {

NativeLibrary::NativeLibrary(std::string_view image) try
    : file_(memfd_create("supple-kernels", MFD_CLOEXEC)) {
  file_.write(image);
  handle_ = dlopen(str("/proc/self/fd/", file_.number()).c_str(), RTLD_NOW | RTLD_LOCAL);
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
