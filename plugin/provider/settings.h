#pragma once

#include <optional>

#include "plugin/provider/graph.h"
#include "supple/compiler.h"

namespace supple::plugin {

/// A session's options for Supple.
class Settings {
 public:
  /// Reads the provider's options, and the config entries "supple.NAME". Throws `Error`.
  explicit Settings(const OrtSessionOptions* session);

  /// Throws `Error` if an option names a dim or an output that the model lacks.
  void check_names(const Surroundings& model) const;

  /// Those options that concern `group`, and that cannot change what other nodes are given.
  CompileOptions options_for(const Group& group, const Surroundings& surroundings) const;

  const CompileOptions& options() const { return options_; }
  std::optional<int64_t> seed() const { return seed_; }

 private:
  CompileOptions options_;
  std::optional<int64_t> seed_;
};

}  // namespace supple::plugin
