#pragma once

#include <optional>
#include <ostream>
#include <string>
#include <variant>
#include <vector>

#include "shape/dim.h"
#include "supple/dtype.h"

namespace supple::ir {

struct Type;

/// `?`: a dimension that only the value itself knows. It takes no part in arithmetic, and two of
/// them need not be equal. `match_shape` replaces it with a symbol.
const Dim& unknown_dim();

/// A dense tensor in row-major order.
struct TensorType {
  DType dtype;
  Shape shape;
  bool operator==(const TensorType&) const = default;
};

/// A tensor that has one of several ranks, listed in rising order.
struct AnyRankType {
  DType dtype;
  std::vector<int> ranks;
  bool operator==(const AnyRankType&) const = default;
};

/// The empty tuple is the type of bindings that are made only for their effect.
struct TupleType {
  std::vector<Type> fields;
  bool operator==(const TupleType&) const;
};

/// A sequence, or an optional, which is a sequence of at most one.
struct SequenceType {
  std::vector<Type> element;  ///< Exactly one. It is `NeverType` in a sequence known to be empty.
  bool is_optional = false;
  bool operator==(const SequenceType&) const;
};

/// An algebraic data type that the module defines.
struct DataType {
  std::string name;
  bool operator==(const DataType&) const = default;
};

struct ClosureType {
  std::vector<Type> parameters;
  std::vector<Type> result;  ///< Exactly one.
  bool operator==(const ClosureType&) const;
};

/// The type of a computation that always fails. It fits wherever any type is expected.
struct NeverType {
  bool operator==(const NeverType&) const = default;
};

struct StorageType {
  bool operator==(const StorageType&) const = default;
};

struct ShapeFunctionType {
  bool operator==(const ShapeFunctionType&) const = default;
};

struct Type : std::variant<TupleType, TensorType, AnyRankType, SequenceType, DataType, ClosureType,
                           NeverType, StorageType, ShapeFunctionType> {
  using variant::variant;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(this);
  }
};

/// Whether `type` is a tensor with a static rank and no `?`. Operators take only these.
bool is_known_tensor(const Type& type);

/// The bytes that a tensor takes.
Dim byte_size(const TensorType& type);

/// `type` with `change` applied to each dim but `?`.
Type map_dims(const Type& type, const std::function<Dim(const Dim&)>& change);

/// The most exact type that covers both: dims that differ become `?`, and ranks that differ make
/// an `AnyRankType`. Nothing, where element types or kinds differ.
std::optional<Type> join(const Type& a, const Type& b);

/// Whether every value of type `value` is also one of type `expected`.
bool fits(const Type& value, const Type& expected);

std::ostream& operator<<(std::ostream& out, const Type& type);

}  // namespace supple::ir
