// Compiles a model once for all processes. No fault of the cache is an error: the model is compiled
// instead.

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "driver/cache/folder.h"
#include "driver/cache/key.h"
#include "supple/compiler.h"
#include "supple/error.h"

namespace supple {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMegabyte = 1'000'000;

/// An empty variable counts as unset.
std::string variable(const char* name, const std::string& otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

bool is_on(const char* name) {
  const std::string text = variable(name, "0");
  if (text != "0" && text != "1") throw Error(str(name, ": expected 0 or 1, got '", text, "'"));
  return text == "1";
}

uint64_t most_bytes() {
  const std::string text = variable("SUPPLE_CACHE_MB", "8000");
  uint64_t megabytes = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
  if (error != std::errc() || *end != '\0')
    throw Error(str("SUPPLE_CACHE_MB: expected a whole number of megabytes, got '", text, "'"));
  return std::min(megabytes, UINT64_MAX / kMegabyte) * kMegabyte;
}

fs::path with_home(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  std::string home = variable("HOME", "");
  if (const passwd* user = home.empty() ? getpwuid(getuid()) : nullptr) home = user->pw_dir;
  if (home.empty()) throw Error("this user has no home folder");
  return home + path.substr(1);
}

/// Whether all of a model lies in files that have names. One that lacks a name, such as a memfd, is
/// reached through /proc.
bool is_on_disk(const fs::path& model) {
  std::vector<fs::path> files = driver::weight_files(model);
  files.push_back(model);
  return std::ranges::all_of(files, [](const fs::path& file) {
    std::error_code error;
    return fs::hard_link_count(file, error) > 0 && !error;
  });
}

/// A model, by what the cache needs of it.
struct Source {
  bool is_on_disk;
  std::function<std::optional<std::string>()> key;
  std::function<std::shared_ptr<const Executable>()> compile;
};

std::shared_ptr<const Executable> find_or_compile(const Source& source,
                                                  const CompileOptions& options,
                                                  const CacheLog& log) {
  const auto say = [&](CacheEvent event, const auto&... parts) {
    if (log) log(event, str(parts...));
  };
  const auto compile = [&] {
    say(CacheEvent::Compiling, "compiling the model");
    return source.compile();
  };
  const uint64_t limit = most_bytes();
  const bool mapped = is_on("SUPPLE_CACHE_MAPPED");
  // A model that is on no disk, such as a decrypted one, stays off it unless the user asks.
  const bool may_keep = is_on("SUPPLE_CACHE_FROM_MEMORY") || source.is_on_disk;
  if (limit == 0 || !may_keep || !options.dump.empty()) return compile();

  const std::string name =
      variable("SUPPLE_CACHE_DIR", variable("XDG_CACHE_HOME", "~/.cache") + "/supple/executables");
  std::optional<driver::CacheFolder> folder;
  try {
    folder.emplace(with_home(name), limit);
  } catch (const Error& error) {
    say(CacheEvent::Warning, "compiled models are not cached in '", name, "': ", error.what());
    return compile();
  }
  const std::optional<std::string> key = source.key();
  if (!key) return compile();
  if (auto found = folder->load(*key, mapped)) return found;
  const driver::CacheFolder::Turn turn(*folder, *key);
  if (auto found = folder->load(*key, mapped)) return found;

  auto executable = compile();
  try {
    // If the model has changed meanwhile, it is unknown which content was compiled.
    if (source.key() == key) folder->store(*key, *executable);
  } catch (const Error& error) {
    say(CacheEvent::Warning, "the compiled model is not cached: ", error.what());
  }
  return executable;
}

}  // namespace

std::shared_ptr<const Executable> compile_cached(const fs::path& model,
                                                 const CompileOptions& options,
                                                 const CacheLog& log) {
  return find_or_compile({.is_on_disk = options.initializers.empty() && is_on_disk(model),
                          .key = [&] { return driver::key_of_file(model, options); },
                          .compile = [&] { return compile(model, options); }},
                         options, log);
}

std::shared_ptr<const Executable> compile_onnx_cached(std::string_view bytes,
                                                      const CompileOptions& options,
                                                      const CacheLog& log, const fs::path& origin) {
  return find_or_compile({.is_on_disk = is_on_disk(origin),
                          .key = [&] { return driver::key_of_bytes(bytes, options); },
                          .compile = [&] { return compile_onnx(bytes, options); }},
                         options, log);
}

}  // namespace supple
