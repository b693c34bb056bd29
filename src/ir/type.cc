#include "ir/type.h"

#include <algorithm>

namespace supple::ir {
namespace {

/// The element type and the possible ranks of a tensor of either kind.
std::optional<AnyRankType> as_any_rank(const Type& type) {
  if (const auto* tensor = type.as<TensorType>()) {
    return AnyRankType{tensor->dtype, {static_cast<int>(tensor->shape.size())}};
  }
  if (const auto* any = type.as<AnyRankType>()) return *any;
  return std::nullopt;
}

std::optional<Type> join_tensors(const Type& a, const Type& b) {
  auto left = as_any_rank(a);
  const auto right = as_any_rank(b);
  if (!left || !right || left->dtype != right->dtype) return std::nullopt;
  if (a.as<TensorType>() && b.as<TensorType>() && left->ranks == right->ranks) {
    TensorType joined = *a.as<TensorType>();
    const Shape& other = b.as<TensorType>()->shape;
    for (size_t i = 0; i < other.size(); ++i) {
      if (joined.shape[i] != other[i]) joined.shape[i] = unknown_dim();
    }
    return joined;
  }
  AnyRankType joined{left->dtype, {}};
  std::ranges::set_union(left->ranks, right->ranks, std::back_inserter(joined.ranks));
  return joined;
}

}  // namespace

const Dim& unknown_dim() {
  static const Dim dim = Dim::symbol("?");
  return dim;
}

bool TupleType::operator==(const TupleType&) const = default;
bool SequenceType::operator==(const SequenceType&) const = default;
bool ClosureType::operator==(const ClosureType&) const = default;

bool is_known_tensor(const Type& type) {
  const auto* tensor = type.as<TensorType>();
  return tensor && std::ranges::find(tensor->shape, unknown_dim()) == tensor->shape.end();
}

Dim byte_size(const TensorType& type) { return product(type.shape) * size_of(type.dtype); }

Type map_dims(const Type& type, const std::function<Dim(const Dim&)>& change) {
  Type result = type;
  const auto map_all = [&](std::vector<Type>& types) {
    for (Type& inner : types) inner = map_dims(inner, change);
  };
  if (auto* tensor = std::get_if<TensorType>(&result)) {
    for (Dim& dim : tensor->shape) {
      if (dim != unknown_dim()) dim = change(dim);
    }
  } else if (auto* tuple = std::get_if<TupleType>(&result)) {
    map_all(tuple->fields);
  } else if (auto* sequence = std::get_if<SequenceType>(&result)) {
    map_all(sequence->element);
  } else if (auto* closure = std::get_if<ClosureType>(&result)) {
    map_all(closure->parameters);
    map_all(closure->result);
  }
  return result;
}

std::optional<Type> join(const Type& a, const Type& b) {
  if (a == b || b.as<NeverType>()) return a;
  if (a.as<NeverType>()) return b;
  if (const auto *left = a.as<TupleType>(), *right = b.as<TupleType>(); left && right) {
    if (left->fields.size() != right->fields.size()) return std::nullopt;
    TupleType joined;
    for (size_t i = 0; i < left->fields.size(); ++i) {
      const auto field = join(left->fields[i], right->fields[i]);
      if (!field) return std::nullopt;
      joined.fields.push_back(*field);
    }
    return joined;
  }
  if (const auto *left = a.as<SequenceType>(), *right = b.as<SequenceType>(); left && right) {
    const auto element = join(left->element[0], right->element[0]);
    if (!element || left->is_optional != right->is_optional) return std::nullopt;
    return SequenceType{{*element}, left->is_optional};
  }
  if (const auto *left = a.as<ClosureType>(), *right = b.as<ClosureType>(); left && right) {
    const auto result = join(left->result[0], right->result[0]);
    if (!result || left->parameters != right->parameters) return std::nullopt;
    return ClosureType{left->parameters, {*result}};
  }
  return join_tensors(a, b);
}

bool fits(const Type& value, const Type& expected) { return join(value, expected) == expected; }

}  // namespace supple::ir
