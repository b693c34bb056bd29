#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "plugin/ort.h"

namespace supple::plugin {

/// The weights that a program gives a session from its own memory. ONNX Runtime does not list them,
/// but it refuses to be given a name twice. So each name is tried on a copy of the options.
class GivenWeights {
 public:
  explicit GivenWeights(const OrtSessionOptions* session);

  /// Whether `AddInitializer` has the name. ONNX Runtime applies that only after plugins have
  /// compiled, so the graph's value is not the one that counts.
  bool is_shared(const std::string& initializer);

  /// Whether the program has supplied the external data of this initializer.
  bool is_external(const std::string& initializer) const;

  /// Whether it has supplied the content of one of the files that `model` names.
  bool has_file_of(const std::filesystem::path& model) const;

 private:
  Ort::SessionOptions given_;
  Ort::SessionOptions tried_;
  std::map<std::string, bool> shared_;
};

}  // namespace supple::plugin
