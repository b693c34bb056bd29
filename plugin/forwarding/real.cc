#include "plugin/forwarding/real.h"

#include <dlfcn.h>
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <span>

namespace supple::plugin {
namespace {

std::string path_of(const void* address) {
  Dl_info library = {};
  return dladdr(address, &library) != 0 ? library.dli_fname : "";
}

/// The ONNX Runtime that the library at `path` is or links. It stays loaded.
const OrtApiBase* open_real(const std::string& path, int flags) {
  void* handle = dlopen(path.c_str(), RTLD_LAZY | flags);
  if (handle == nullptr) return nullptr;
  void* entry = dlsym(handle, "OrtGetApiBase");
  if (entry != nullptr && path_of(entry) != own_path())
    return reinterpret_cast<const OrtApiBase* (*)()>(entry)();
  dlclose(handle);
  return nullptr;
}

template <typename Visit>
void for_each_library(Visit visit) {
  const auto call = [](dl_phdr_info* library, size_t, void* given) {
    (*static_cast<Visit*>(given))(*library);
    return 0;
  };
  dl_iterate_phdr(call, &visit);
}

}  // namespace

const OrtApiBase* find_real(const void* caller) {
  if (const char* named = std::getenv("SUPPLE_ONNXRUNTIME"); named != nullptr && *named != '\0') {
    const OrtApiBase* real = open_real(named, 0);
    if (real != nullptr) return real;
    const char* cause = dlerror();
    say(std::string("SUPPLE_ONNXRUNTIME does not name ONNX Runtime's library: ") +
        (cause != nullptr ? cause : named));
    return nullptr;
  }
  if (const OrtApiBase* real = open_real(own_path() + ".real", 0)) return real;
  std::vector<std::string> candidates = loaded_libraries();
  candidates.insert(candidates.begin(), path_of(caller));
  for (const std::string& path : candidates) {
    if (const OrtApiBase* real = open_real(path, RTLD_NOLOAD)) return real;
  }
  say("cannot find the real ONNX Runtime: put its library at " + own_path() +
      ".real, or name it in SUPPLE_ONNXRUNTIME");
  return nullptr;
}

std::string own_path() { return path_of(reinterpret_cast<const void*>(&own_path)); }

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  for_each_library([&](const dl_phdr_info& library) { paths.emplace_back(library.dlpi_name); });
  return paths;
}

size_t bytes_from(const void* address) {
  size_t bytes = 0;
  for_each_library([&](const dl_phdr_info& library) {
    for (const auto& segment : std::span(library.dlpi_phdr, library.dlpi_phnum)) {
      const uintptr_t offset =
          reinterpret_cast<uintptr_t>(address) - library.dlpi_addr - segment.p_vaddr;
      if (segment.p_type == PT_LOAD && offset < segment.p_memsz) bytes = segment.p_memsz - offset;
    }
  });
  return bytes;
}

void say(const std::string& message) { std::fprintf(stderr, "supple: %s\n", message.c_str()); }

}  // namespace supple::plugin
