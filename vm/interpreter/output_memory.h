#pragma once

#include <cstdint>
#include <span>

#include "supple/value.h"

namespace supple::vm {

/// The caller's memory for the outputs of one run.
class OutputMemory {
 public:
  /// Null if the output has none so far.
  virtual const Tensor* find(size_t output) const = 0;
  /// Whether `learn_shape` may give an output some.
  virtual bool wants_shapes() const = 0;
  virtual void learn_shape(size_t output, std::span<const int64_t> shape) = 0;

 protected:
  ~OutputMemory() = default;
};

}  // namespace supple::vm
