#pragma once

#include "kernel/expr.h"

/// The kernel IR's operators on single values of `type`.
namespace supple::kernel {

Scalar apply(UnaryOp op, DType type, Scalar x);
Scalar apply(BinaryOp op, DType type, Scalar a, Scalar b);

/// a * b + c, rounded once.
Scalar apply_mul_add(DType type, Scalar a, Scalar b, Scalar c);

}  // namespace supple::kernel
