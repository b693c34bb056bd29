// The type rules of the primitives.

#include "ir/builder.h"

namespace supple::ir {
namespace {

const SequenceType& sequence_type(const Var& value) {
  const auto* type = value->type.as<SequenceType>();
  if (!type) throw Error(str("expected a sequence, but got ", value->type));
  return *type;
}

Type with_element(const Type& element, const Var& added) {
  const auto type = join(element, added->type);
  if (!type) throw Error(str("a sequence of ", element, " cannot hold ", added->type));
  return *type;
}

Type concatenated(const Type& element, const Shape& dims) {
  if (element.as<NeverType>()) return element;
  const int64_t axis = dims[0].constant().value_or(-1);
  const bool is_new = dims[1] != Dim(0);
  if (const auto* any = element.as<AnyRankType>()) {
    AnyRankType result{any->dtype, {}};
    for (const int rank : any->ranks) result.ranks.push_back(rank + (is_new ? 1 : 0));
    return result;
  }
  const auto* tensor = element.as<TensorType>();
  if (!tensor) throw Error(str("cannot concatenate a sequence of ", element));
  TensorType result = *tensor;
  if (axis < 0 || axis >= std::ssize(result.shape) + (is_new ? 1 : 0)) {
    throw Error(str("axis ", dims[0], " is out of range for ", element));
  }
  if (is_new) result.shape.insert(result.shape.begin() + axis, 0);
  result.shape[axis] = unknown_dim();
  return result;
}

Type primitive_type(Primitive primitive, const std::vector<Var>& operands, const Shape& dims) {
  const auto expect = [&](size_t operand_count, size_t dim_count) {
    if (operands.size() == operand_count && dims.size() == dim_count) return;
    throw Error(str("expected ", operand_count, " operands and ", dim_count, " dims, but got ",
                    operands.size(), " and ", dims.size()));
  };
  switch (primitive) {
    case Primitive::SequenceMake: {
      expect(operands.size(), 0);
      Type element = NeverType{};
      for (const Var& operand : operands) element = with_element(element, operand);
      return SequenceType{{element}};
    }
    case Primitive::SequenceAppend:
    case Primitive::SequenceInsert:
      expect(2, primitive == Primitive::SequenceInsert || !dims.empty() ? 1 : 0);
      return SequenceType{{with_element(sequence_type(operands[0]).element[0], operands[1])}};
    case Primitive::SequenceErase:
      expect(1, 1);
      return sequence_type(operands[0]);
    case Primitive::SequenceAt:
      expect(1, 1);
      return sequence_type(operands[0]).element[0];
    case Primitive::SequenceConcat:
      expect(1, 2);
      return concatenated(sequence_type(operands[0]).element[0], dims);
    case Primitive::SequenceLength:
      expect(1, 0);
      sequence_type(operands[0]);
      break;
    case Primitive::Rank:
      expect(1, 0);
      if (!operands[0]->type.as<AnyRankType>()) operands[0]->tensor();
      break;
    case Primitive::Custom:
      throw Error("only the nodes of an ONNX model can call a custom operator");
    case Primitive::WriteCache:
      throw Error("only the compiler can write a cache in place: use overwrite");
  }
  return TensorType{DType::I64, {}};
}

}  // namespace

Var Builder::builtin(Primitive primitive, std::vector<Var> operands, Shape dims) {
  Type type = primitive_type(primitive, operands, dims);
  return bind(std::move(type), Builtin{primitive, std::move(operands), std::move(dims)});
}

}  // namespace supple::ir
