#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "supple/executable.h"

namespace supple::driver {

/// The folder that holds the cache. An entry is the file KEY.supple, and its date says when it was
/// last used. Entries appear by renaming and carry checksums, and a process keeps the one that it
/// has loaded even if that is removed, so readers take no lock.
class CacheFolder {
 public:
  /// Makes the folder if need be. Throws `Error` if it cannot, or if it is not to be trusted.
  CacheFolder(std::filesystem::path path, uint64_t most_bytes);

  /// Null if there is no such entry, or a damaged one.
  std::shared_ptr<const Executable> load(const std::string& key, bool mapped) const;

  /// Removes the entries used longest ago to make room. Throws `Error`.
  void store(const std::string& key, const Executable& executable) const;

  /// Holds KEY.lock, which spares processes that start together from all compiling. It holds
  /// nothing if the folder is read-only or its file system has no locks.
  class Turn {
   public:
    Turn(const CacheFolder& folder, const std::string& key);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    std::filesystem::path path_;
    int descriptor_;
  };

 private:
  std::filesystem::path entry(const std::string& key) const { return path_ / (key + ".supple"); }
  void trim() const;

  std::filesystem::path path_;
  uint64_t most_bytes_;
};

}  // namespace supple::driver
