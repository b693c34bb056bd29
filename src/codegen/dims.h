#pragma once

#include "codegen/emitter.h"

/// Code for symbolic integers. No operation on them can fault, so each is computed outside all the
/// loops that it does not depend on.
namespace supple::codegen {

/// An i64 if `dim` is uniform. Otherwise a vector: of i32 if its range allows, else of i64.
Value* emit_dim(Emitter& e, const Dim& dim);

/// A `Dim` that is 0 or 1, as i1.
Value* emit_condition(Emitter& e, const Dim& condition);

struct Address {
  Placed base;               ///< A uniform pointer.
  Value* offsets = nullptr;  ///< If the index varies: each lane's distance from it, in elements.
};

Address emit_address(Emitter& e, const kernel::Buffer& buffer, const Dim& index);

/// Binds `symbol` to `value`, which was emitted for `source`, in the innermost scope.
void bind_value(Emitter& e, const Dim& symbol, const kernel::Expr& source, Value* value);

}  // namespace supple::codegen
