#include "passes/weights/quantized.h"

#include <algorithm>
#include <cmath>

#include "kernel/scalar.h"

namespace supple::passes {
namespace {

using ops::Axes;
using Found = std::optional<Quantized>;

/// How many operators back the narrow numbers are looked for.
constexpr int kMostSteps = 8;

bool is_small_integer(DType type) { return is_integer(type) && info(type).bits <= 8; }

Tensor filled(const Tensor& values, double value) {
  return ops::constant(values.builder(), DType::F32, Shape(values.rank(), 1), {value});
}

bool is_number(const Tensor& x, double value) { return scalar_value(x.var()) == value; }

/// A zero point or a scale, without the casts and the repetition that spread it over the values.
struct Parameter {
  Tensor source;
  int64_t block_axis = -1;
  int64_t block = 1;
};

/// The small integers that `x` holds exactly. A cast from one such type to another may wrap around.
Tensor before_cast(const Tensor& x) {
  const auto cast = defined_by(x, ops::kCast);
  const bool widens = cast && is_small_integer(cast->operands[0].dtype()) && size_of(x.dtype()) > 1;
  return widens && (is_float(x.dtype()) || is_signed(x.dtype())) ? cast->operands[0] : x;
}

Parameter peel(const Tensor& x) {
  const Tensor source = before_cast(x);
  const auto repeat = defined_by(source, ops::kRepeat);
  if (!repeat) return {source};
  const ops::RepeatAttributes blocks = repeat->as(ops::kRepeat);
  return {before_cast(repeat->operands[0]), blocks.axis, blocks.block};
}

/// Makes `given` the zero or the scale of `q`, if it fits.
bool take(Quantized& q, Tensor Quantized::* field, const Parameter& given) {
  const int64_t added = q.values.rank() - given.source.rank();
  if (added < 0) return false;
  if (given.block_axis >= 0) {
    const int64_t axis = given.block_axis + added;
    const bool is_same = q.block_axis == axis && q.block == given.block;
    if (!is_same && (q.block_axis >= 0 || !q.is_uniform(axis))) return false;
    std::tie(q.block_axis, q.block) = std::pair(axis, given.block);
  }
  const Shape shape = ops::joined(Shape(added, 1), given.source.shape());
  if (given.block_axis < 0 && q.block_axis >= 0 && shape[q.block_axis] != Dim(1)) return false;
  q.*field = cast(reshape(given.source, shape), DType::F32);
  return true;
}

Found with_zero(Quantized q, const Tensor& zero) {
  const Parameter given = peel(zero);
  if (!is_number(q.zero, 0) || !is_number(q.scale, 1) || !take(q, &Quantized::zero, given)) {
    return std::nullopt;
  }
  const DType type = q.values.dtype();
  q.has_whole_zero = given.source.dtype() == type;
  const auto known = ops::constant_values(given.source.var());
  if (!known || known->empty()) return q;
  const auto real = [](ops::Scalar value) {
    return std::visit([](auto number) { return static_cast<double>(number); }, value);
  };
  q.has_whole_zero = std::ranges::all_of(
      *known, [&](ops::Scalar value) { return real(kernel::convert(value, type)) == real(value); });
  if (std::ranges::count(*known, known->front()) == std::ssize(*known)) {
    q.zero = filled(q.values, real(known->front()));
  }
  return q;
}

Found with_scale(Quantized q, const Tensor& scale) {
  const bool fits =
      is_float(scale.dtype()) && is_number(q.scale, 1) && take(q, &Quantized::scale, peel(scale));
  return fits ? Found(q) : std::nullopt;
}

Found transposed(Quantized q, const Axes& permutation) {
  for (Tensor* part : {&q.values, &q.zero, &q.scale}) *part = transpose(*part, permutation);
  if (q.block_axis >= 0) {
    q.block_axis = std::ranges::find(permutation, q.block_axis) - permutation.begin();
  }
  return q;
}

Found sliced(Quantized q, const Shape& starts, const Shape& steps, const Shape& shape) {
  if (q.block_axis >= 0) return std::nullopt;
  for (Tensor* part : {&q.zero, &q.scale}) {
    Shape own_starts = starts;
    Shape own_shape = shape;
    for (int64_t axis = 0; axis < part->rank(); ++axis) {
      if (part->dim(axis) == Dim(1)) {
        std::tie(own_starts[axis], own_shape[axis]) = std::pair(0, 1);
      } else if (part->dim(axis) != q.values.dim(axis)) {
        return std::nullopt;  // Only the run knows whether it is broadcast.
      }
    }
    *part = slice(*part, own_starts, steps, own_shape);
  }
  q.values = slice(q.values, starts, steps, shape);
  return q;
}

Found reshaped(const Quantized& q, const Shape& shape) {
  if (!q.is_uniform()) return std::nullopt;
  const Shape ones(shape.size(), 1);
  return Quantized{reshape(q.values, shape), reshape(q.zero, ones), reshape(q.scale, ones),
                   q.has_whole_zero};
}

Found find(const Tensor& x, int steps) {
  const ir::Apply* apply = x.var()->as<ir::Apply>();
  const bool is_exact = x.dtype() == DType::I32 || (is_float(x.dtype()) && size_of(x.dtype()) > 1);
  if (!apply || steps == 0 || !is_exact || x.dtype() == DType::F64) return std::nullopt;
  const ir::Operator& op = *apply->op;
  const auto operand = [&](size_t i) { return Tensor(x.builder(), apply->operands[i]); };
  // An operand that is broadcast has fewer values than the result.
  const auto inner = [&](size_t i) {
    return ops::definition(*apply).fusion == ops::Fusion::Movement ||
                   operand(i).shape() == x.shape()
               ? find(operand(i), steps - 1)
               : std::nullopt;
  };
  if (op == ops::kCast && is_small_integer(operand(0).dtype())) {
    return Quantized{operand(0), filled(x, 0), filled(x, 1)};
  }
  if (op == ops::kCast) return is_float(x.dtype()) ? inner(0) : std::nullopt;
  if (op == ops::kMul) {
    for (const size_t i : {0, 1}) {
      if (const Found q = inner(i)) return with_scale(*q, operand(1 - i));
    }
  } else if (op == ops::kSub) {
    if (const Found q = inner(0)) return with_zero(*q, operand(1));
  } else if (const auto transpose = ops::kTranspose.match(x.var())) {
    if (const Found q = inner(0)) return transposed(*q, transpose->permutation);
  } else if (const auto slice = ops::kSlice.match(x.var())) {
    if (const Found q = inner(0)) return sliced(*q, slice->starts, slice->steps, x.shape());
  } else if (op == ops::kReshape) {
    if (const Found q = inner(0)) return reshaped(*q, x.shape());
  }
  return std::nullopt;
}

Tensor find_narrow(const Tensor& x, int steps) {
  if (steps == 0 || x.dtype() != DType::F32) return x;
  if (const auto cast = defined_by(x, ops::kCast)) {
    return is_half(cast->operands[0].dtype()) ? cast->operands[0] : x;
  }
  auto moved =
      defined_by(x, {ops::kTranspose, ops::kReshape, ops::kSlice, ops::kConcat, ops::kGather});
  if (!moved) return x;
  const size_t count = moved->is(ops::kGather) ? 1 : moved->operands.size();
  for (Tensor& operand : std::span(moved->operands).first(count)) {
    operand = find_narrow(operand, steps - 1);
    if (operand.dtype() == DType::F32 || operand.dtype() != moved->operands[0].dtype()) return x;
  }
  return moved->apply();
}

}  // namespace

Found as_quantized(const Tensor& x) { return find(x, kMostSteps); }

Tensor before_widening(const Tensor& x) { return find_narrow(x, kMostSteps); }

}  // namespace supple::passes
