#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "supple/custom_operator.h"
#include "supple/dtype.h"

namespace supple::vm {

/// What an executable knows of a node whose operator the host computes.
///
/// The instruction's registers are the inputs that are present, and then the attributes that are
/// tensors, in the order of their names. Its slots have a size for each axis of each output.
struct CustomCall {
  /// What the slot of an axis means. Append-only.
  enum class Extent : uint8_t { Exact, Bound, Any };

  struct Output {
    DType type = DType::F32;
    std::vector<Extent> axes;
  };

  std::string name;
  std::string signature;
  std::vector<uint8_t> has_input;  ///< For each input of the signature, 0 or 1.
  std::vector<Output> outputs;
  std::map<std::string, NodeAttribute> attributes;  ///< The views of tensors are empty.
};

}  // namespace supple::vm
