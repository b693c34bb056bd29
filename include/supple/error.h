#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace supple {

/// What a model, an input or a file did wrong, in the user's own names. A message that starts
/// with "internal error" reports a bug in Supple.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Streams all of `parts` into one string.
template <typename... Parts>
std::string str(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

}  // namespace supple
