#pragma once

#include "supple/error.h"

namespace supple::nn {

/// A valid model needs something that Supple lacks. Unlike other errors, this one never becomes a
/// run-time failure of the branch that it arises in.
class Unsupported : public Error {
 public:
  using Error::Error;
};

}  // namespace supple::nn
