#pragma once

#include <optional>
#include <vector>

#include "ops/definition.h"

/// Small integer tensors, whose elements are followed as symbolic integers.
namespace supple::ops {

/// The most elements that are computed so.
inline constexpr int64_t kMaxSymbolic = 64;

inline bool holds_dims(DType type) {
  return type == DType::I64 || type == DType::I32 || type == DType::Bool;
}

/// Whether `type` has a constant shape, with at most `limit` elements in all and along each axis.
bool is_small(const ir::TensorType& type, int64_t limit);

/// The element at `offset` of the result, if it is a formula of the operands' `values`.
std::optional<Dim> symbolic_element(const Definition& op, Use use, const std::vector<Shape>& values,
                                    int64_t offset);

}  // namespace supple::ops
