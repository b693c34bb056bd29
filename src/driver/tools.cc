#include "driver/tools.h"

#include <dlfcn.h>

#include "vm/loading/files.h"
#include "vm/threads/affinity.h"
#include "vm/threads/thread_config.h"

namespace supple::driver {

importer::Outline outline_bytes(std::string_view bytes) { return importer::outline_bytes(bytes); }

importer::Outline outline_file(const std::filesystem::path& path) {
  return importer::outline_file(path);
}

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  vm::replace_file(path, {&bytes, 1});
}

std::filesystem::path library_folder() {
  Dl_info library = {};
  dladdr(reinterpret_cast<const void*>(&library_folder), &library);
  return std::filesystem::path(library.dli_fname).parent_path();
}

int default_threads() { return vm::configure_threads({}, vm::allowed_processors()).threads; }

}  // namespace supple::driver
