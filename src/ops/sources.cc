// Tensors that come from no other tensor, and the way back from tensors to numbers.

#include <algorithm>
#include "kernel/scalar.h"
#include "ops/family.h"

namespace supple::ops {
namespace {

constexpr int64_t kMaxSymbolicValues = 256;

Definition define_from_dims() {
  Definition op =
      define(kFromDims, Fusion::Movement, [](Types operands, const FromDimsAttributes& given) {
        expect_operands(operands, 0);
        const Shape& shape = given.shape;
        expect(product(shape) == Dim(std::ssize(given.values)),
               ir::message("the values do not fill the shape ", shape));
        expect(given.dtype != DType::String, ir::message("dims are not strings"));
        return InferredShape{{given.dtype, shape}};
      });
  op.element = [](const Use& use, const Shape& index) {
    const Shape values = kFromDims.decode(use.attributes).values;
    const Dim offset = flatten(index, use.result.shape);
    Expr value = kernel::index(values.empty() ? Dim(0) : values.back());
    for (int64_t i = std::ssize(values) - 1; i-- > 0;) {
      value = select(kernel::condition(eq(offset, i)), kernel::index(values[i]), value);
    }
    return cast(cast(value, use.result.dtype), compute_type(use.result.dtype));
  };
  op.cost = 0;
  return op;
}

Definition define_iota() {
  Definition op = define(kIota, Fusion::Movement, [](Types operands, const IotaAttributes& given) {
    expect_operands(operands, 0);
    expect_axis(given.axis, given.shape);
    return InferredShape{{DType::I64, given.shape}};
  });
  op.element = [](const Use& use, const Shape& index) {
    return kernel::index(index[kIota.decode(use.attributes).axis]);
  };
  op.cost = 0;
  return op;
}

}  // namespace

void define_sources(Definitions& all) {
  all.insert(all.end(), {define_from_dims(), define_iota()});
}

Tensor constant(ir::Builder& builder, DType type, const Shape& shape,
                const std::vector<Scalar>& values) {
  expect(product(shape) == Dim(std::ssize(values)),
         ir::message("the values do not fill the shape ", shape));
  // Number 0 is the empty string.
  const auto is_zero = [](Scalar value) {
    return kernel::convert(value, DType::Bool) == Scalar(int64_t{0});
  };
  expect(type != DType::String || std::ranges::all_of(values, is_zero),
         ir::message("it does not take ", type));
  std::vector<std::byte> bytes(values.size() * size_of(type));
  for (size_t i = 0; i < values.size(); ++i) {
    kernel::write_scalar(type, &bytes[i * size_of(type)], values[i]);
  }
  return {builder, ir::make_constant({type, shape}, bytes)};
}

Tensor scalar(ir::Builder& builder, DType type, Scalar value) {
  return constant(builder, type, {}, {value});
}

Tensor like(const Tensor& x, double value) { return scalar(x.builder(), x.dtype(), value); }

Tensor from_dims(ir::Builder& builder, const Shape& values, const Shape& shape, DType type) {
  if (type == DType::I32) {
    // Symbolic values never wrap around, so int32 ones must not need to.
    for (const Dim& value : values) {
      if (value.constant()) continue;
      builder.require(both(ge(value, INT32_MIN), le(value, INT32_MAX)),
                      ir::message("the size ", value, " does not fit in int32"));
    }
  }
  return make(builder, kFromDims, {}, {values, shape, type});
}

Tensor from_dim(ir::Builder& builder, const Dim& value, DType type) {
  return from_dims(builder, {value}, {}, type);
}

Tensor iota(ir::Builder& builder, const Dim& extent, int64_t axis, int64_t rank) {
  Shape shape(rank, 1);
  expect_axis(axis, shape);
  shape[axis] = extent;
  return make(builder, kIota, {}, {shape, axis});
}

Tensor full(ir::Builder& builder, DType type, const Shape& shape, Scalar value) {
  return broadcast_to(scalar(builder, type, value), shape);
}

std::optional<std::vector<Scalar>> constant_values(const ir::Var& var) {
  const auto* constant = var->as<ir::Constant>();
  if (!constant) return std::nullopt;
  const DType type = var->tensor().dtype;
  std::vector<Scalar> values(product(var->tensor().shape).constant().value_or(0));
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = kernel::read_scalar(type, constant->data.get() + i * size_of(type));
  }
  return values;
}

std::optional<Shape> symbolic_values(const Tensor& x) {
  const auto count = x.size().constant();
  if (is_float(x.dtype()) || x.dtype() == DType::String || !count || *count > kMaxSymbolicValues)
    return std::nullopt;
  Shape values;
  if (*count == 0) return values;
  if (const auto constants = constant_values(x.var())) {
    for (const Scalar& value : *constants) values.emplace_back(std::get<int64_t>(value));
    return values;
  }
  const auto made = kFromDims.match(x.var());
  if (!made) return std::nullopt;
  values = x.builder().simplify(made->values);
  if (x.dtype() == DType::Bool) {
    for (Dim& value : values) value = ne(value, 0);
  } else if (x.dtype() != DType::I64 && x.dtype() != DType::I32) {
    return std::nullopt;
  }
  return values;
}

}  // namespace supple::ops
