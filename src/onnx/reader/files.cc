#include "onnx/reader/files.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "shape/interruption.h"
#include "supple/error.h"

namespace supple::importer {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kLongestRead = uint64_t{16} << 20;
constexpr std::string_view kLfsOpening = "version https://git-lfs.github.com/spec/";

std::error_code last_error() { return {errno, std::generic_category()}; }

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

/// The file that `location` names. Symbolic links may lead into the model's folder, or into the
/// folder that the model itself is a link into, which is how the Hugging Face cache stores files.
fs::path locate(const fs::path& model, const std::string& location) {
  const Error outside(str("the weights file '", location, "' is outside the model's folder"));
  if (!stays_in_folder(location)) throw outside;
  const fs::path relative = fs::path(location).lexically_normal();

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

bool stays_in_folder(const std::string& location) {
  const fs::path relative = fs::path(location).lexically_normal();
  return !relative.empty() && !relative.is_absolute() && *relative.begin() != "..";
}

InputFile::InputFile(const fs::path& path)
    : what_("'" + path.string() + "'"), file_(nullptr, fclose) {
  // This refuses all but regular files. Opening a pipe would wait for a writer.
  std::error_code error;
  if (fs::file_size(path, error) == static_cast<uintmax_t>(-1)) refuse(error);
  file_.reset(fopen(path.c_str(), "rbe"));
  if (!file_) refuse(last_error());
  version_ = current_version();
  refuse_lfs_pointer(read(0, std::min<uint64_t>(size(), kLfsOpening.size())), what_);
}

std::string_view InputFile::read(uint64_t offset, uint64_t length) {
  if (length > capacity_) {
    buffer_.reset();
    capacity_ = 0;
    buffer_ = std::make_unique_for_overwrite<char[]>(length);
    capacity_ = length;
  }
  for (uint64_t done = 0; done < length;) {
    interruption_point();
    const ssize_t count =
        pread(fileno(file_.get()), buffer_.get() + done, std::min(length - done, kLongestRead),
              static_cast<off_t>(offset + done));
    if (count == 0) refuse_change();
    if (count < 0 && errno != EINTR) refuse(last_error());
    if (count > 0) done += count;
  }
  if (current_version() != version_) refuse_change();
  return {buffer_.get(), length};
}

InputFile::Version InputFile::current_version() const {
  struct stat status = {};
  if (fstat(fileno(file_.get()), &status) != 0) refuse(last_error());
  return {status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
          static_cast<int64_t>(status.st_dev), static_cast<int64_t>(status.st_ino)};
}

void InputFile::refuse_change() const { throw Error(what_ + " changed while it was being read"); }

void InputFile::refuse(std::error_code error) const {
  throw Error(str("cannot read ", what_, ": ", error.message()));
}

void refuse_lfs_pointer(std::string_view bytes, const std::string& what) {
  if (bytes.starts_with(kLfsOpening)) {
    throw Error(what + " is a Git LFS pointer, not the file itself; fetch it with `git lfs pull`");
  }
}

std::string_view ExternalData::read(const std::string& location, uint64_t offset, uint64_t length) {
  if (!model_) {
    throw Error(str("the weights are in the file '", location,
                    "', which can be found only if the model is given by its path"));
  }
  if (!file_ || location != location_) {
    file_.emplace(locate(*model_, location));
    location_ = location;
  }
  if (versions_.try_emplace(location, file_->version()).first->second != file_->version()) {
    file_->refuse_change();
  }
  if (offset > file_->size() || length > file_->size() - offset) {
    throw Error(str("the weights file '", location, "' is truncated: it has ", file_->size(),
                    " bytes, but ", length, " are needed from offset ", offset));
  }
  return file_->read(offset, length);
}

}  // namespace supple::importer
