// Fourier transforms, determinants, inverses and random keys. The VM's routines compute them.

#include "ops/numerical.h"

#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;

/// An operator on each of the float64 matrices [..., n, n].
Definition define_on_matrices(Op<> handle, vm::Routine routine) {
  Definition op = define(handle, Fusion::Opaque, [routine](Types operands, NoAttributes) {
    expect_operands(operands, 1);
    expect(operands[0].dtype == DType::F64, message("it does not take ", operands[0].dtype));
    const Shape& shape = operands[0].shape;
    const ir::Message otherwise = message("expected square matrices, but got ", shape);
    expect(shape.size() >= 2, otherwise);
    return InferredShape{
        {DType::F64, routine == vm::Routine::Determinant ? leading(shape, 2) : shape},
        {{eq(shape.back(), shape.end()[-2]), otherwise}}};
  });
  op.routine = [routine](const Use& use) {
    return RoutineCall{routine, {product(leading(use.shape(0), 2)), use.shape(0).end()[-2]}};
  };
  return op;
}

Definition define_fourier() {
  Definition op =
      define(kFourier, Fusion::Opaque, [](Types operands, const FourierAttributes& given) {
        expect_operands(operands, 1);
        const auto& [type, shape] = operands[0];
        expect(type == DType::F32 || type == DType::F64, message("it does not take ", type));
        const ir::Message otherwise = message("expected real or complex vectors, but got ", shape);
        expect(shape.size() >= 2, otherwise);
        const Dim bins = given.bins.value_or(shape.end()[-2]);
        return InferredShape{
            {type, joined(leading(shape, 2), {shape::max(bins, 0), 2})},
            {{either(eq(shape.back(), 1), eq(shape.back(), 2)), otherwise},
             {le(bins, shape.end()[-2]), message(shape, " does not have ", bins, " frequencies")}}};
      });
  op.routine = [](const Use& use) {
    const Shape& shape = use.shape(0);
    return RoutineCall{vm::Routine::Spectrum,
                       {product(leading(shape, 2)), shape.end()[-2], shape.back(),
                        use.result.shape.end()[-2], size_of(use.result.dtype)}};
  };
  return op;
}

Definition define_random_key() {
  Definition op = define(kRandomKey, Fusion::Opaque, [](Types operands, RandomKeyAttributes) {
    expect_operands(operands, 1);
    expect(operands[0] == ir::TensorType{DType::I64, {}}, message("the seed must be an int64"));
    return InferredShape{{DType::U64, {}}};
  });
  op.is_pure = false;
  op.routine = [](const Use& use) {
    return RoutineCall{vm::Routine::RandomKey,
                       {kRandomKey.decode(use.attributes).is_seeded ? 1 : 0}};
  };
  return op;
}

Tensor in_float64(Op<> op, const Tensor& x) {
  expect(is_float(x.dtype()), message("it does not take ", x.dtype()));
  return cast(make(op, {cast(x, DType::F64)}), x.dtype());
}

}  // namespace

void define_numerical(Definitions& all) {
  all.insert(all.end(),
             {define_fourier(), define_on_matrices(kDeterminant, vm::Routine::Determinant),
              define_on_matrices(kInverse, vm::Routine::Inverse), define_random_key()});
}

Tensor fourier(const Tensor& x, const std::optional<Dim>& bins) {
  return cast(make(kFourier, {cast(x, compute_type(x.dtype()))}, {bins}), x.dtype());
}

Tensor determinant(const Tensor& x) { return in_float64(kDeterminant, x); }
Tensor inverse(const Tensor& x) { return in_float64(kInverse, x); }

Tensor random_key(ir::Builder& builder, std::optional<int64_t> seed) {
  return make(kRandomKey, {scalar(builder, DType::I64, seed.value_or(0))}, {seed.has_value()});
}

}  // namespace supple::ops
