#pragma once

#include <initializer_list>
#include <string>

#include "ops/core.h"
#include "ops/ops.h"

/// The layers of neural networks, as formulas over the core operators. A front end reads its own
/// format and calls these, so every front end gives the passes the same IR. As in ops/ops.h, axes
/// are never negative and a model's mistakes throw `Error`.
///
/// This file has the small steps on tensors and shapes that the formulas share.
namespace supple::nn {

using ir::message;
using ops::Axes, ops::BinaryOp, ops::Tensor;

/// `x` in the type that arithmetic on it is done in, so that a formula rounds only once.
Tensor widened(const Tensor& x);
/// The same for an `x` that must hold floats.
Tensor widened_float(const Tensor& x);
/// The result `x` of such arithmetic in the operator's `type`. A chain of 16-bit operators is
/// rounded only where it ends: see passes/accuracy/widen_halves.cc.
Tensor narrowed(const Tensor& x, DType type);
/// `x` rounded to `type` wherever it stands, and widened again.
Tensor rounded(const Tensor& x, DType type);
/// The product of two float matrices, in at least single precision. Operands of one 16-bit type
/// stay so, for a GPU's tensor cores.
Tensor wide_product(const Tensor& a, const Tensor& b, ops::MatmulAttributes attributes = {});
/// `value` as a scalar of the type of `x`.
Tensor number(const Tensor& x, const Dim& value);
/// `x` in reverse order along `axis`.
Tensor flipped(const Tensor& x, int64_t axis);
/// `x`, after a check that it has `shape`. `what` names it in the error.
Tensor with_shape(const Tensor& x, const Shape& shape, const std::string& what);
/// `x`, after a check that it broadcasts to `shape`.
Tensor broadcastable_to(const Tensor& x, const Shape& shape);
/// x[position] along the first axis, which the caller has made sure is that long.
Tensor row(const Tensor& x, const Dim& position);

/// `first`, `first` + 1, ... `end` - 1.
Axes axis_range(int64_t first, int64_t end);
/// shape[first:end].
Shape part(const Shape& shape, int64_t first, int64_t end);
Shape joined(std::initializer_list<Shape> parts);

/// `value` as the length of an axis, after a check that it is one.
Dim extent(ir::Builder& builder, const Dim& value, const ir::Message& otherwise);
/// `value`, limited to where sums of a few such cannot overflow.
Dim bounded(const Dim& value);

}  // namespace supple::nn
