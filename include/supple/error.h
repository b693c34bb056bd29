#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace supple {

/// What a model, an input or a file did wrong, in the user's own names.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A bug in Supple, as it reaches a host. Inside the compiler it travels as a failed `CHECK`, which
/// is no `Error`, so that no pass can catch it and blame the model.
class __attribute__((visibility("default"))) InternalError : public Error {
 public:
  explicit InternalError(const std::string& problem)
      : Error("internal error (a bug in Supple): " + problem) {}
};

/// Streams all of `parts` into one string.
template <typename... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace supple
