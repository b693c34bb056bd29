#include "driver/cache/folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <regex>
#include <tuple>
#include <vector>

#include "supple/error.h"

namespace supple::driver {

namespace fs = std::filesystem;

CacheFolder::CacheFolder(fs::path path, uint64_t most_bytes)
    : path_(std::move(path)), most_bytes_(most_bytes) {
  std::error_code error;
  if (fs::create_directories(path_, error)) fs::permissions(path_, fs::perms::owner_all, error);
  if (error) throw Error(error.message());
  if ((fs::status(path_, error).permissions() & fs::perms::others_write) != fs::perms::none)
    throw Error("every user may write there, and entries are native code");
}

std::shared_ptr<const Executable> CacheFolder::load(const std::string& key, bool mapped) const try {
  auto executable = mapped ? Executable::map(entry(key)) : Executable::load(entry(key));
  utimensat(AT_FDCWD, entry(key).c_str(), nullptr, 0);
  return executable;
} catch (const Error&) {
  return nullptr;
}

void CacheFolder::store(const std::string& key, const Executable& executable) const try {
  executable.save(entry(key));
  if (fs::file_size(entry(key)) > most_bytes_) {
    fs::remove(entry(key));
    throw Error("it is larger than SUPPLE_CACHE_MB");
  }
  trim();
} catch (const fs::filesystem_error& error) {
  throw Error(error.code().message());
}

/// Other files than entries and old leftovers are never touched.
void CacheFolder::trim() const {
  const std::regex entry_name(R"([0-9a-f]{64}\.supple)");
  // What a killed process leaves: its lock, and the draft of `Executable::save`.
  const std::regex leftover_name(R"([0-9a-f]{64}\.lock|\.supple-\d+-\d+)");
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);

  std::error_code error;  // Another process may remove any file meanwhile.
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  for (const fs::directory_entry& file : fs::directory_iterator(path_)) {
    const std::string name = file.path().filename();
    const fs::file_time_type used = file.last_write_time(error);
    const uint64_t bytes = error ? 0 : file.file_size(error);
    if (error) continue;
    if (std::regex_match(name, entry_name)) entries.emplace_back(used, bytes, file.path());
    if (std::regex_match(name, leftover_name) && used < long_ago) fs::remove(file.path(), error);
  }
  std::ranges::sort(entries, std::greater());
  uint64_t total = 0;
  for (const auto& [used, bytes, path] : entries) {
    total += bytes;
    if (total > most_bytes_) fs::remove(path, error);
  }
}

CacheFolder::Turn::Turn(const CacheFolder& folder, const std::string& key)
    : path_(folder.path_ / (key + ".lock")),
      descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) {
  while (descriptor_ >= 0 && flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) continue;
}

CacheFolder::Turn::~Turn() {
  if (descriptor_ < 0) return;
  unlink(path_.c_str());
  // Closing would not release it if another thread has forked since.
  flock(descriptor_, LOCK_UN);
  close(descriptor_);
}

}  // namespace supple::driver
