#pragma once

#include "onnx/table.h"

/// The families of ONNX Runtime's operators that only some decoders have, and what they share.
namespace supple::importer {

Table expert_operators();
Table multimodal_rotary_operators();
Table stateful_operators();

/// Refuses the integer attribute `name`, unless it is left out or has the value `usual`.
inline void refuse_other_than(const Node& node, const char* name, int64_t usual) {
  if (const int64_t given = node.integer(name, usual); given != usual) {
    throw Unsupported(str("the attribute '", name, "' is not supported with the value ", given,
                          ", only with ", usual));
  }
}

}  // namespace supple::importer
