#pragma once

#include <functional>

#include "plugin/ort.h"

namespace supple::plugin {

/// Calls `create` with a copy of `options`, which may be null, to which the provider is added. If
/// that fails, it says why and makes the session as the program asked for it.
OrtStatus* create_session(const OrtEnv* env, const OrtSessionOptions* options,
                          const std::function<OrtStatus*(const OrtSessionOptions*)>& create);

}  // namespace supple::plugin
