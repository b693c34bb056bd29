// Matrix products, with a right operand that is plain or packed.

#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;

InferredShape product_shape(const ir::TensorType& a, const Shape& b, bool widens) {
  expect(a.dtype != DType::Bool, message("it does not take bool"));
  const ir::Message otherwise = message("cannot multiply ", a.shape, " by ", b);
  expect(a.shape.size() >= 2 && b.size() >= 2, otherwise);
  InferredShape inferred{{a.dtype, {}}, {{eq(a.shape.back(), b.end()[-2]), otherwise}}};
  const Shape batch = broadcast_with_checks(leading(a.shape, 2), leading(b, 2), inferred.checks);
  inferred.result.shape = joined(batch, {a.shape.end()[-2], b.back()});
  if (widens) inferred.result.dtype = compute_type(a.dtype);
  return inferred;
}

/// Where the result at `index` reads the batch of an operand, whose matrices have `axes`.
Shape batch_of(const Use& use, size_t operand, int64_t axes, const Shape& index) {
  return broadcast_index(leading(index, 2), leading(use.result.shape, 2),
                         leading(use.shape(operand), axes));
}

Expr left_at(const Use& use, const Shape& index, const Dim& k) {
  return use.read(0, joined(batch_of(use, 0, 2, index), {index.end()[-2], k}));
}

Definition define_plain() {
  Definition op = define(kMatmul, Fusion::Contraction, [](Types operands, MatmulAttributes given) {
    expect_operands(operands, 2);
    expect_same_dtype(operands);
    return product_shape(operands[0], operands[1].shape, given.widens);
  });
  op.element = [](const Use& use, const Shape& index) {
    return kernel::reduce(BinaryOp::Add, use.shape(1).end()[-2], [&](const Dim& k) {
      return left_at(use, index, k) *
             use.read(1, joined(batch_of(use, 1, 2, index), {k, index.back()}));
    });
  };
  return op;
}

Definition define_packed() {
  Definition op = define(
      kPackedMatmul, Fusion::Contraction, [](Types operands, const PackedMatmulAttributes& given) {
        expect(operands.size() >= 2 && !operands[0].shape.empty() && operands[1].shape.size() >= 3,
               message("it takes a matrix and panels"));
        const Dim& depth = operands[0].shape.back();
        const Shape right = joined(leading(operands[1].shape, 3), {depth, given.columns});
        InferredShape inferred = product_shape(operands[0], right, given.widens);
        check_packed(given.packing, operands, depth, inferred);
        return inferred;
      });
  op.is_lowered = true;
  op.element = [](const Use& use, const Shape& index) {
    const Packing packing = kPackedMatmul.decode(use.attributes).packing;
    return kernel::reduce(BinaryOp::Add, use.shape(0).back(), [&](const Dim& k) {
      return packed_term(use, packing, left_at(use, index, k), batch_of(use, 1, 3, index), k,
                         index.back());
    });
  };
  return op;
}

/// The numbers in some panels, as a matrix again: its integers as int32, without their scales.
Definition define_unpack() {
  Definition op =
      define(kUnpack, Fusion::Movement, [](Types operands, const UnpackAttributes& given) {
        expect_operands(operands, 1);
        expect(operands[0].shape.size() == 3 && given.shape.size() == 2 && given.packing.width > 0,
               message("it takes the panels of one matrix"));
        const WeightFormat& format = given.packing.format();
        const DType floats = format.columns > 1 ? DType::F32 : operands[0].dtype;
        return InferredShape{{format.kind == WeightFormat::Kind::BFloat16 ? DType::F32
                              : format.kind == WeightFormat::Kind::Plain  ? floats
                                                                          : DType::I32,
                              given.shape}};
      });
  op.is_lowered = true;
  op.cost = 0;
  op.element = [](const Use& use, const Shape& index) {
    const Packing packing = kUnpack.decode(use.attributes).packing;
    const auto element = [&](const Dim& step, const Dim& i) {
      return use.read(0, {index[1] / packing.width, step, i});
    };
    return cast(packing.weight(element, index[0], index[1] % packing.width),
                compute_type(use.result.dtype));
  };
  return op;
}

}  // namespace

void define_matmul(Definitions& all) {
  all.insert(all.end(), {define_plain(), define_packed(), define_unpack()});
}

Tensor matmul(const Tensor& a, const Tensor& b) { return make(kMatmul, {a, b}); }

}  // namespace supple::ops
