#pragma once

#include "onnx/table.h"
#include "ops/definition.h"

/// What ONNX Runtime's operators for decoders share.
namespace supple::importer {

/// For the products of a node with quantized weights. Its level 4 lets their input be rounded.
inline ops::MatmulAttributes accuracy_of(const Node& node) {
  return {.may_round = node.integer("accuracy_level", 0) == 4};
}

/// Refuses the integer attribute `name`, unless it is left out or has the value `usual`.
inline void refuse_other_than(const Node& node, const char* name, int64_t usual) {
  if (const int64_t given = node.integer(name, usual); given != usual) {
    throw Unsupported(str("the attribute '", name, "' is not supported with the value ", given,
                          ", only with ", usual));
  }
}

}  // namespace supple::importer
