#include "ir/type.h"

namespace supple::ir {
namespace {

template <typename Item>
void print_list(std::ostream& out, const std::vector<Item>& items, const char* separator) {
  for (size_t i = 0; i < items.size(); ++i) out << (i > 0 ? separator : "") << items[i];
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Type& type) {
  if (const auto* tensor = type.as<TensorType>()) {
    return out << info(tensor->dtype).ir_name << tensor->shape;
  }
  if (const auto* any = type.as<AnyRankType>()) {
    print_list(out << info(any->dtype).ir_name << "[rank ", any->ranks, " | ");
    return out << ']';
  }
  if (const auto* tuple = type.as<TupleType>()) {
    print_list(out << '(', tuple->fields, ", ");
    return out << (tuple->fields.size() == 1 ? ",)" : ")");
  }
  if (const auto* sequence = type.as<SequenceType>()) {
    return out << (sequence->is_optional ? "optional<" : "seq<") << sequence->element[0] << '>';
  }
  if (const auto* closure = type.as<ClosureType>()) {
    print_list(out << "fn(", closure->parameters, ", ");
    return out << ") -> " << closure->result[0];
  }
  if (const auto* data = type.as<DataType>()) return out << data->name;
  if (type.as<NeverType>()) return out << "never";
  return out << (type.as<StorageType>() ? "storage" : "shape_function");
}

}  // namespace supple::ir
