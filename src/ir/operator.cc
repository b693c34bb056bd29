#include "ir/operator.h"

namespace supple::ir {
namespace {

template <typename T>
const T& attribute(const Attributes& attributes, std::string_view name, const char* expected) {
  const auto found = attributes.find(name);
  if (found == attributes.end()) throw Error(str("attribute '", name, "' is missing"));
  const T* value = std::get_if<T>(&found->second);
  if (!value) throw Error(str("attribute '", name, "' must be ", expected));
  return *value;
}

}  // namespace

const Shape& Attributes::dims(std::string_view name) const {
  return attribute<Shape>(*this, name, "a list of integers");
}

const std::string& Attributes::text(std::string_view name) const {
  return attribute<std::string>(*this, name, "a word");
}

Message& Message::operator<<(std::string_view part) {
  // Text may hold a user's name, in which "{}" is no place for a value.
  for (const char c : part) {
    if (c == '}' && text.ends_with('{')) text += ' ';
    text += c;
  }
  return *this;
}

Message& Message::operator<<(const Dim& dim) {
  if (const auto value = dim.constant()) return *this << std::to_string(*value);
  text += "{}";
  values.push_back(dim);
  return *this;
}

Message& Message::operator<<(const Shape& shape) {
  *this << "[";
  for (size_t i = 0; i < shape.size(); ++i) *this << (i > 0 ? ", " : "") << shape[i];
  return *this << "]";
}

Message& Message::operator<<(DType type) { return *this << info(type).name; }

std::string Message::to_string() const {
  std::string result;
  size_t start = 0;
  for (const Dim& value : values) {
    const size_t place = text.find("{}", start);
    if (place == std::string::npos) break;
    result += str(text.substr(start, place - start), value);
    start = place + 2;
  }
  return result + text.substr(start);
}

TensorType result_type(const Operator& op, const InferredShape& inferred) {
  TensorType type = inferred.result;
  if (op.shape_kind == ShapeKind::UpperBound) type.shape.at(0) = unknown_dim();
  return type;
}

}  // namespace supple::ir
