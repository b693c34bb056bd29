#pragma once

#include "ops/definition.h"
#include "ops/indexing.h"
#include "ops/ops.h"

/// What the files that define operators share.
namespace supple::ops {

using Definitions = std::vector<Definition>;

void define_sources(Definitions& all);
void define_elementwise(Definitions& all);
void define_movement(Definitions& all);
void define_subscripts(Definitions& all);
void define_reductions(Definitions& all);
void define_matmul(Definitions& all);
void define_windows(Definitions& all);
void define_selection(Definitions& all);

/// Applies the operator `name`.
Tensor make(ir::Builder& builder, std::string_view name, const std::vector<Tensor>& operands,
            Attributes attributes = {});
inline Tensor make(std::string_view name, const std::vector<Tensor>& operands,
                   Attributes attributes = {}) {
  return make(operands.at(0).builder(), name, operands, std::move(attributes));
}

inline Shape to_shape(const Axes& values) { return {values.begin(), values.end()}; }

// Shape functions throw these errors for what no size could mend.

void expect(bool holds, const ir::Message& otherwise);
void expect_operands(Types operands, size_t count);
void expect_same_dtype(Types operands);
void expect_axis(int64_t axis, const Shape& shape);

/// The operation that the attribute `name` combines elements of `type` by.
BinaryOp combiner(const Attributes& attributes, DType type, const char* name = "by");

/// The shape that `a` and `b` broadcast to. What that needs is added to `checks`.
Shape broadcast_with_checks(const Shape& a, const Shape& b, std::vector<ir::Check>& checks);

/// Of two dims that a check makes equal, the one that says more.
Dim simpler(const Dim& a, const Dim& b);

}  // namespace supple::ops
