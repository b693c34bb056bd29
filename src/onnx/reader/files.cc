#include "onnx/reader/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "supple/error.h"

namespace supple::importer {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// The file that `location` names. Symbolic links may lead into the model's folder, or into the
/// folder that the model itself is a link into, which is how the Hugging Face cache stores files.
fs::path locate(const fs::path& model, const std::string& location) {
  const Error outside(str("the weights file '", location, "' is outside the model's folder"));
  const fs::path relative = fs::path(location).lexically_normal();
  if (relative.empty() || relative.is_absolute() || *relative.begin() == "..") throw outside;

  std::error_code error;
  const fs::path folder = fs::canonical(fs::absolute(model).parent_path(), error);
  fs::path file = fs::canonical(folder / relative, error);
  if (error) {
    throw Error(str("the weights file '", (folder / relative).string(),
                    "' is missing; it must be kept beside the model"));
  }
  const fs::path real_model = fs::canonical(model, error);
  if (error || !(is_inside(file, folder) || is_inside(file, real_model.parent_path()))) {
    throw outside;
  }
  return file;
}

}  // namespace

MappedFile::MappedFile(const fs::path& path) {
  const std::string what = "'" + path.string() + "'";
  std::error_code error;
  size_ = fs::file_size(path, error);
  if (error) throw Error(str("cannot read ", what, ": ", error.message()));
  if (size_ == 0) return;

  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  address_ =
      descriptor < 0 ? MAP_FAILED : mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  error.assign(errno, std::generic_category());
  if (descriptor >= 0) close(descriptor);
  if (address_ == MAP_FAILED) throw Error(str("cannot read ", what, ": ", error.message()));
  try {
    refuse_lfs_pointer(bytes(), what);
  } catch (const Error&) {
    munmap(address_, size_);
    throw;
  }
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(address_, size_);
}

void refuse_lfs_pointer(std::string_view bytes, const std::string& what) {
  if (bytes.starts_with("version https://git-lfs.github.com/spec/")) {
    throw Error(what + " is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
  }
}

std::string_view ExternalData::read(const std::string& location, uint64_t offset, uint64_t length) {
  if (!model_) {
    throw Error(str("the weights are in the file '", location,
                    "', which can be found only if the model is given by its path"));
  }
  auto file = files_.find(location);
  if (file == files_.end()) file = files_.try_emplace(location, locate(*model_, location)).first;
  const std::string_view bytes = file->second.bytes();
  if (offset > bytes.size() || length > bytes.size() - offset) {
    throw Error(str("the weights file '", location, "' is truncated: it has ", bytes.size(),
                    " bytes, but ", length, " are needed from offset ", offset));
  }
  return bytes.substr(offset, length);
}

}  // namespace supple::importer
