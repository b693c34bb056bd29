#include "supple/signature.h"

#include "supple/error.h"

namespace supple {
namespace {

std::string text_of(const ValueType& type) { return to_string(type); }

std::string text_of(const Axis& axis) {
  if (axis.size >= 0) return str(axis.size);
  return axis.name.empty() ? "?" : axis.name;
}

template <typename Item>
std::string joined(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items) text += (text.empty() ? "" : ", ") + text_of(item);
  return text;
}

}  // namespace

std::string to_string(const ValueType& type) {
  switch (type.kind) {
    case ValueType::Kind::Tensor:
      return str(type.dtype, "[", type.shape ? joined(*type.shape) : "...", "]");
    case ValueType::Kind::Sequence:
      return "sequence of " + joined(type.elements);
    case ValueType::Kind::Optional:
      return "optional " + joined(type.elements);
    case ValueType::Kind::Tuple:
      return "(" + joined(type.elements) + ")";
    case ValueType::Kind::Map:
      return str(
          type.elements.at(1).shape && type.elements[1].shape->size() == 2 ? "sequence of " : "",
          "map from ", type.elements.at(0).dtype, " to ", type.elements.at(1).dtype);
    case ValueType::Kind::Data:
      break;
  }
  return type.name;
}

}  // namespace supple
