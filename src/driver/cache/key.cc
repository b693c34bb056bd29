#include "driver/cache/key.h"

#include <dlfcn.h>

#include <nlohmann/json.hpp>

#include "codegen/digest.h"
#include "onnx/reader/files.h"

#include "supple/error.h"
#include "target/target.h"

namespace supple::driver {
namespace {

namespace fs = std::filesystem;

/// So much of a file stays in the processor's cache between reading it and hashing it.
constexpr uint64_t kReadBytes = 256 << 10;

/// The first page of this library, as it was loaded. It holds the build ID, which differs between
/// any two builds.
std::string_view build() {
  Dl_info library = {};
  dladdr(reinterpret_cast<const void*>(&build), &library);
  return {static_cast<const char*>(library.dli_fbase), 4096};
}

/// Hashes a series of parts, each with its length.
class Key {
 public:
  explicit Key(const CompileOptions& options) {
    // All members are named, so that a new one cannot be forgotten.
    const auto& [target, dims, tuning, dump, optimize, share_storage, winograd, residue_variants,
                 weights, bounds, preferred, dynamic, skip_unsupported, custom_operators, precision,
                 should_stop, skip_padding, last_position, activations, initializers] = options;
    std::string levels;
    for (const target::Target& level : target::levels_of(target)) levels += to_string(level);
    nlohmann::json settings = {levels,
                               dims,
                               tuning.empty(),
                               optimize,
                               share_storage,
                               winograd,
                               residue_variants.has_value(),
                               residue_variants.value_or(0),
                               weights,
                               preferred,
                               dynamic,
                               skip_unsupported,
                               precision,
                               skip_padding,
                               last_position,
                               activations};
    for (const auto& [dim, range] : bounds)
      settings.push_back({"bounds", dim, range.min, range.max});
    for (const CustomOperator& each : custom_operators)
      settings.push_back({"operator", each.name, each.signature});
    for (const auto& [name, tensor] : initializers)
      settings.push_back({"initializer", name, tensor.dtype(), tensor.shape()});

    // Unlike JSON's text, CBOR takes names that are not UTF-8.
    std::string encoded;
    nlohmann::json::to_cbor(settings, encoded);
    add(build());
    add(encoded);
    if (!tuning.empty()) add_file(tuning);
    for (const auto& [name, tensor] : initializers) {
      if (tensor.device()) throw Error("a tensor on a device cannot be hashed");
      add({tensor.data<char>(), static_cast<size_t>(tensor.bytes())});
      for (int64_t i = 0; tensor.dtype() == DType::String && i < tensor.size(); ++i)
        add(tensor.string(i));
    }
  }

  void add(std::string_view bytes) {
    digest_.add(str(bytes.size(), ":"));
    digest_.add(bytes);
  }

  void add_file(const fs::path& path) {
    importer::InputFile file(path);
    digest_.add(str(file.size(), ":"));
    for (uint64_t at = 0; at < file.size(); at += kReadBytes)
      digest_.add(file.read(at, std::min(kReadBytes, file.size() - at)));
  }

  std::string finish() { return digest_.finish(); }

 private:
  codegen::Digest digest_;
};

}  // namespace

std::vector<fs::path> weight_files(const fs::path& model) {
  std::vector<fs::path> files;
  for (const std::string& location : external_data_locations(model)) {
    if (importer::stays_in_folder(location))
      files.push_back(model.parent_path() / fs::path(location).lexically_normal());
  }
  return files;
}

std::optional<std::string> key_of_file(const fs::path& model, const CompileOptions& options) try {
  Key key(options);
  key.add_file(model);
  for (const fs::path& file : weight_files(model)) key.add_file(file);
  return key.finish();
} catch (const Error&) {
  return std::nullopt;
}

std::optional<std::string> key_of_bytes(std::string_view model, const CompileOptions& options) try {
  Key key(options);
  key.add(model);
  return key.finish();
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace supple::driver
