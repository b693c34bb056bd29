#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "ir/builder.h"
#include "kernel/expr.h"

/// The core operators as functions, so that importers and passes read like the mathematics.
/// Each folds small constants and symbolic values, and adds the run-time checks that it needs.
/// Axes are never negative here. Mistakes throw `Error`.
namespace supple::ops {

using Axes = std::vector<int64_t>;
using kernel::BinaryOp;
using kernel::Scalar;
using kernel::UnaryOp;

/// A tensor of known shape, with the builder that its uses go to.
class Tensor {
 public:
  /// Matches the shape of `var` if its type has a `?`.
  Tensor(ir::Builder& builder, const ir::Var& var);

  ir::Builder& builder() const { return *builder_; }
  const ir::Var& var() const { return var_; }
  DType dtype() const { return var_->tensor().dtype; }
  int64_t rank() const { return std::ssize(var_->tensor().shape); }
  /// In terms of what the builder knows by now.
  Shape shape() const { return builder_->simplify(var_->tensor().shape); }
  Dim dim(int64_t axis) const { return builder_->simplify(var_->tensor().shape.at(axis)); }
  Dim size() const { return product(shape()); }

 private:
  ir::Builder* builder_;
  ir::Var var_;
};

// Sources.

Tensor scalar(ir::Builder& builder, DType type, Scalar value);
Tensor constant(ir::Builder& builder, DType type, const Shape& shape,
                const std::vector<Scalar>& values);
/// The same from elements as memory holds them, for tables that may be large.
template <typename T>
Tensor table(ir::Builder& builder, DType type, const Shape& shape, const std::vector<T>& elements) {
  return {builder, ir::make_constant({type, shape}, std::as_bytes(std::span(elements)))};
}
/// A tensor of constant shape whose elements are symbolic integers, converted to `type`.
Tensor from_dims(ir::Builder& builder, const Shape& values, const Shape& shape,
                 DType type = DType::I64);
/// One symbolic integer as a scalar of `type`.
Tensor from_dim(ir::Builder& builder, const Dim& value, DType type = DType::I64);
/// 0, 1, ... extent - 1 as int64, along `axis` of a tensor whose other `rank` - 1 dims are 1.
Tensor iota(ir::Builder& builder, const Dim& extent, int64_t axis = 0, int64_t rank = 1);
Tensor full(ir::Builder& builder, DType type, const Shape& shape, Scalar value);

/// The elements of a constant.
std::optional<std::vector<Scalar>> constant_values(const ir::Var& var);
/// The elements of a small bool or integer tensor, where they are constant or symbolic.
std::optional<Shape> symbolic_values(const Tensor& x);
/// The elements of a bool or integer tensor of constant size. Those that only the run knows become
/// new symbols, which makes every shape computed from them data-dependent.
Shape read_values(const Tensor& x);

// Element-wise. Operands have one element type and broadcast as in NumPy; a number takes the type
// of the tensor beside it. kernel/expr.h defines each operation. Integer Div and Rem by zero fail.

Tensor unary(UnaryOp op, const Tensor& x);
Tensor binary(BinaryOp op, const Tensor& a, const Tensor& b);
Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no);
Tensor cast(const Tensor& x, DType type);
Tensor bitcast(const Tensor& x, DType type);
/// `value` as a scalar of the type of `x`.
Tensor like(const Tensor& x, double value);

/// The second operand of an element-wise function: a tensor or a number.
class Operand {
 public:
  Operand(Tensor tensor) : value_(std::move(tensor)) {}  // NOLINT(google-explicit-constructor)
  Operand(double number) : value_(number) {}             // NOLINT(google-explicit-constructor)
  Tensor beside(const Tensor& other) const;

 private:
  std::variant<double, Tensor> value_;
};

Tensor operator+(const Tensor& a, const Operand& b);
Tensor operator-(const Tensor& a, const Operand& b);
Tensor operator*(const Tensor& a, const Operand& b);
Tensor operator/(const Tensor& a, const Operand& b);
Tensor operator+(double a, const Tensor& b);
Tensor operator-(double a, const Tensor& b);
Tensor operator*(double a, const Tensor& b);
Tensor operator/(double a, const Tensor& b);
Tensor operator-(const Tensor& x);
Tensor operator<(const Tensor& a, const Operand& b);
Tensor operator<=(const Tensor& a, const Operand& b);
Tensor operator>(const Tensor& a, const Operand& b);
Tensor operator>=(const Tensor& a, const Operand& b);
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator!(const Tensor& x);
Tensor equal(const Tensor& a, const Operand& b);
Tensor min(const Tensor& a, const Operand& b);
Tensor max(const Tensor& a, const Operand& b);
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high);
/// The remainder with the divisor's sign.
Tensor floor_mod(const Tensor& a, const Operand& b);
inline Tensor abs(const Tensor& x) { return unary(UnaryOp::Abs, x); }
inline Tensor floor(const Tensor& x) { return unary(UnaryOp::Floor, x); }
inline Tensor ceil(const Tensor& x) { return unary(UnaryOp::Ceil, x); }
inline Tensor round(const Tensor& x) { return unary(UnaryOp::Round, x); }
inline Tensor sqrt(const Tensor& x) { return unary(UnaryOp::Sqrt, x); }
inline Tensor exp(const Tensor& x) { return unary(UnaryOp::Exp, x); }
inline Tensor log(const Tensor& x) { return unary(UnaryOp::Log, x); }
inline Tensor erf(const Tensor& x) { return unary(UnaryOp::Erf, x); }
inline Tensor tanh(const Tensor& x) { return unary(UnaryOp::Tanh, x); }
inline Tensor sigmoid(const Tensor& x) { return unary(UnaryOp::Sigmoid, x); }

// Movement.

/// The caller has made sure that the sizes agree; no dim of `shape` has a special meaning.
Tensor reshape(const Tensor& x, const Shape& shape);
Tensor unsqueeze(const Tensor& x, const Axes& axes);  ///< Positions in the result.
Tensor squeeze(const Tensor& x, const Axes& axes);    ///< Checks that they are 1.
Tensor transpose(const Tensor& x, const Axes& permutation);
Tensor move_axis(const Tensor& x, int64_t from, int64_t to);
/// Checks that each dim of `x` is 1 or already that of `shape`.
Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// The shape that `a` and `b` broadcast to, after a check that they do.
Shape broadcast_shapes(ir::Builder& builder, const Shape& a, const Shape& b);
/// result[i] = x[starts + steps * i]. The caller has made sure that this stays inside `x`.
Tensor slice(const Tensor& x, const Shape& starts, const Shape& steps, const Shape& shape);
Tensor slice(const Tensor& x, int64_t axis, const Dim& start, const Dim& length);
/// Pads with the scalar `value`. A negative amount crops.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& value);
Tensor concat(const std::vector<Tensor>& parts, int64_t axis);
/// result[i] = x[i / block] along `axis`, for i below `length`.
Tensor repeat(const Tensor& x, int64_t axis, int64_t block, const Dim& length);

// Indexing. An index is an integer tensor; it counts from the end when negative, and one that is
// out of range is a run-time error.

/// How one axis of a tensor is indexed: by the position along that axis of the result, or by a
/// tensor that broadcasts to the result.
using Subscript = std::variant<int64_t, Tensor>;

/// result[i] = x[subscripts at i], with a subscript for each axis of `x`. The caller has made sure
/// that an axis that follows one of the result is at least as long.
Tensor gather(const Tensor& x, const std::vector<Subscript>& subscripts, const Shape& shape);
/// ONNX's Gather: `axis` of `x` is replaced by the axes of `indices`.
Tensor take(const Tensor& x, int64_t axis, const Tensor& indices);
/// A copy of `x` in which, for each position i of `updates` in order, x[subscripts at i] is
/// replaced by updates[i], or combined with it.
Tensor scatter(const Tensor& x, const std::vector<Subscript>& subscripts, const Tensor& updates,
               std::optional<BinaryOp> combine = {});

// Reductions, by Add, Mul, Min, Max, And or Or.

/// The reduced axes stay, with length 1. An empty axis gives the identity.
Tensor reduce(BinaryOp op, const Tensor& x, const Axes& axes);
inline Tensor sum(const Tensor& x, const Axes& axes) { return reduce(BinaryOp::Add, x, axes); }
Tensor mean(const Tensor& x, const Axes& axes);
/// result[i] combines x[0..i] along `axis`.
Tensor cumulate(BinaryOp op, const Tensor& x, int64_t axis);

// Contractions and windows. Images are channels-last: [batch, spatial axes..., channels].

/// [..., m, k] by [..., k, n]. Both have rank 2 or more, and the leading axes broadcast.
Tensor matmul(const Tensor& a, const Tensor& b);

/// Output position o and tap t read input position o * stride + t * dilation - before. Taps
/// outside the input are left out. Each list has an entry for each spatial axis.
struct Window {
  Axes strides, dilations;
  Shape before;
  Shape output;  ///< The result's spatial dims.
};

/// `weights` is [taps..., input channels / groups, output channels].
Tensor conv(const Tensor& x, const Tensor& weights, const Window& window, int64_t groups = 1);
Tensor pool(BinaryOp op, const Tensor& x, const Shape& taps, const Window& window);

// Sorting and selection. All give int64 positions.

/// The `k` largest or smallest along the last axis, best first and ties in order.
Tensor top_k(const Tensor& x, const Dim& k, bool largest);
/// The order that sorts the rows of a matrix lexicographically, ties in order.
Tensor sort_rows(const Tensor& x);
/// Where a bool vector is true. Its length is a new symbol.
Tensor nonzero(const Tensor& mask);
/// Rows of (image, class, box), their number a new symbol. `boxes` is float32 [images, n, 4] with
/// opposite corners, `scores` [images, classes, n]; `overlap` and `least` are scalars, and a
/// `least` of NaN admits every score. At most `limit` >= 0 boxes of a class are kept.
Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Dim& limit,
                           const Tensor& overlap, const Tensor& least);

}  // namespace supple::ops
