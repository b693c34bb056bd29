#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ir/type.h"

namespace supple::ir {

/// An operator's attributes. Integers, and lists of them, are dims, so they may be symbolic.
/// Above the IR, they are read and written as the structs of ops/core.h.
struct Attributes : std::map<std::string, std::variant<Shape, std::string>, std::less<>> {
  using map::map;

  // Each throws `Error` where the attribute is missing or of another kind.
  const Shape& dims(std::string_view name) const;
  const std::string& text(std::string_view name) const;
};

/// Text with dims in it, whose values are filled in when it is shown.
struct Message {
  std::string text;  ///< Has one "{}" for each of `values`.
  Shape values;

  Message& operator<<(std::string_view part);
  Message& operator<<(const char* part) { return *this << std::string_view(part); }
  Message& operator<<(const Dim& dim);
  Message& operator<<(const Shape& shape);  ///< As "[{}, {}]".
  Message& operator<<(DType type);

  /// The text, with each dim as a number or a formula.
  std::string to_string() const;
  bool operator==(const Message&) const = default;
};

/// Joins text, dims, shapes and element types: message("cannot broadcast ", a, " with ", b).
template <typename... Parts>
Message message(const Parts&... parts) {
  Message result;
  (result << ... << parts);
  return result;
}

/// What must hold for a computation to make sense, and what to tell the user otherwise.
struct Check {
  Dim condition;
  Message message;
  bool operator==(const Check&) const = default;
};

/// What a shape function must read.
enum class ShapeKind : uint8_t {
  DataIndependent,  ///< Shapes alone.
  DataDependent,    ///< Values, which `match_values` hands to it as symbols.
  UpperBound,       ///< Shapes, for a bound on the first axis; the kernel reports the true size.
};

/// What an operator's shape function gives for symbolic operands.
struct InferredShape {
  TensorType result;
  std::vector<Check> checks = {};
};

/// What the IR knows of an operator. src/ops adds the computation.
struct Operator {
  std::string name;
  /// Throws `Error` for operands or attributes that no values of the symbols could make right.
  std::function<InferredShape(std::span<const TensorType>, const Attributes&)> shape_function;
  /// No operator reads values for its shape: a `match_values` before it does, and hands them to its
  /// attributes.
  ShapeKind shape_kind = ShapeKind::DataIndependent;
  /// Whether it only gives a value, and the same one for the same operands. No other is folded,
  /// merged with an equal one, repeated, or moved out of a loop.
  bool is_pure = true;
  /// Whether only passes introduce it. It relies on how they use it, so source text may not.
  bool is_lowered = false;
};

/// The type rule: the shape function's result, with `?` where that is only a bound.
TensorType result_type(const Operator& op, const InferredShape& inferred);

}  // namespace supple::ir
