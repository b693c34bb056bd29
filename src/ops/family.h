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
void define_strings(Definitions& all);
void define_trees(Definitions& all);

/// Starts a definition. The shape function takes the operands' types and the attribute struct.
template <typename A, typename ShapeFunction>
Definition define(Op<A> op, Fusion fusion, ShapeFunction shape_function) {
  Definition made{{std::string(op.name)}, fusion};
  made.shape_function = [shape_function](Types operands, const Attributes& attributes) {
    return shape_function(operands, Op<A>::decode(attributes));
  };
  made.singles = Op<A>::singles;
  return made;
}

/// The element-wise operator that does `op`.
Op<> operator_for(BinaryOp op);

inline Shape to_shape(const Axes& values) { return {values.begin(), values.end()}; }

// Shape functions throw these errors for what no size could mend.

void expect(bool holds, const ir::Message& otherwise);
void expect_operands(Types operands, size_t count);
void expect_same_dtype(Types operands);
void expect_axis(int64_t axis, const Shape& shape);
void expect_combines(BinaryOp by, DType type);

/// The shape that `a` and `b` broadcast to. What that needs is added to `checks`.
Shape broadcast_with_checks(const Shape& a, const Shape& b, std::vector<ir::Check>& checks);

/// Of two dims that a check makes equal, the one that says more.
Dim simpler(const Dim& a, const Dim& b);

/// Checks the operands of a packed contraction of this `depth`, and completes what is `inferred`.
void check_packed(const Packing& packing, Types operands, const Dim& depth,
                  InferredShape& inferred);

/// A term of such a contraction: `left` times the weight at `k` and `column` of a packed matrix.
Expr packed_term(const Use& use, const Packing& packing, const Expr& left, const Shape& batch,
                 const Dim& k, const Dim& column);

}  // namespace supple::ops
