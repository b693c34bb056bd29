#include "ir/agree.h"

#include <algorithm>

namespace supple::ir {
namespace {

bool dims_agree(const Dim& value, const Dim& expected) {
  if (expected == unknown_dim()) return true;
  return value != unknown_dim() && (value == expected || !value.constant() || !expected.constant());
}

bool all_agree(const std::vector<Type>& values, const std::vector<Type>& expected) {
  return std::ranges::equal(values, expected, agrees);
}

}  // namespace

bool agrees(const Type& value, const Type& expected) {
  if (const auto *a = value.as<TensorType>(), *b = expected.as<TensorType>(); a && b) {
    return a->dtype == b->dtype && std::ranges::equal(a->shape, b->shape, dims_agree);
  }
  if (const auto *a = value.as<TupleType>(), *b = expected.as<TupleType>(); a && b) {
    return all_agree(a->fields, b->fields);
  }
  if (const auto *a = value.as<SequenceType>(), *b = expected.as<SequenceType>(); a && b) {
    return a->is_optional == b->is_optional && all_agree(a->element, b->element);
  }
  if (const auto *a = value.as<ClosureType>(), *b = expected.as<ClosureType>(); a && b) {
    return all_agree(b->parameters, a->parameters) && all_agree(a->result, b->result);
  }
  return fits(value, expected);
}

}  // namespace supple::ir
