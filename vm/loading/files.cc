#include "vm/loading/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "supple/error.h"
#include "supple/value.h"

namespace supple::vm {
namespace {

void require(bool succeeded) {
  if (!succeeded) throw Error(std::generic_category().message(errno));
}

void require_regular(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) throw Error("it is not a regular file");
}

Descriptor open_for_reading(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a pipe waits for a writer.
  return Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

size_t size_of(const Descriptor& file) {
  struct stat status = {};
  require(fstat(file.number(), &status) == 0);
  require_regular(status);
  return status.st_size;
}

}  // namespace

Descriptor::Descriptor(int number) : number_(number) { require(number >= 0); }

Descriptor::~Descriptor() { close(number_); }

void Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = ::write(number_, bytes.data(), bytes.size());
    require(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

FileContent read_file(const std::filesystem::path& path) {
  const Descriptor file = open_for_reading(path);
  const size_t size = size_of(file);
  const Tensor memory = Tensor::empty(DType::U8, {static_cast<int64_t>(size)});
  size_t done = 0;
  while (done < size) {
    const ssize_t count = read(file.number(), memory.data<char>() + done, size - done);
    require(count >= 0 || errno == EINTR);
    if (count == 0) break;
    if (count > 0) done += count;
  }
  return {memory.memory(), {memory.data<char>(), done}};
}

FileContent map_file(const std::filesystem::path& path) {
  const Descriptor file = open_for_reading(path);
  const size_t size = size_of(file);
  if (size == 0) return {};
  // The checksums read every page, and one call maps them faster than a fault for each.
  void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, file.number(), 0);
  require(start != MAP_FAILED);
  return {std::shared_ptr<void>(start, [size](void* address) { munmap(address, size); }),
          {static_cast<const char*>(start), size}};
}

void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces) {
  struct stat earlier = {};
  const bool replaces = stat(path.c_str(), &earlier) == 0;
  if (replaces) require_regular(earlier);
  const std::filesystem::path draft =
      path.parent_path() / str(".supple-", getpid(), "-", std::random_device()());
  // The draft of a private file is private too.
  const mode_t mode = replaces ? earlier.st_mode & ACCESSPERMS : 0666;
  const Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  try {
    for (const std::string_view piece : pieces) file.write(piece);
    if (replaces) {
      // Otherwise a power cut could leave the name with neither file's contents.
      require(fdatasync(file.number()) == 0);
      fchmod(file.number(), earlier.st_mode & ALLPERMS);
    }
    require(std::rename(draft.c_str(), path.c_str()) == 0);
  } catch (...) {
    unlink(draft.c_str());
    throw;
  }
}

}  // namespace supple::vm
