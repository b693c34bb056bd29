// Operators that sort or select. The VM's routines compute them.

#include "ops/family.h"
#include "ops/strings.h"

namespace supple::ops {
namespace {

using ir::message;

Dim type_number(DType type) { return static_cast<int64_t>(type); }

void expect_sortable(DType type) {
  expect(type == compute_type(type), message("it does not take ", type));
}

Definition define_top_k() {
  Definition op = define(kTopK, Fusion::Opaque, [](Types operands, const TopKAttributes& given) {
    expect_operands(operands, 1);
    expect_sortable(operands[0].dtype);
    expect_axis(0, operands[0].shape);
    const Dim& k = given.k;
    const Dim& n = operands[0].shape.back();
    return InferredShape{
        {DType::I64, joined(leading(operands[0].shape), {shape::max(k, 0)})},
        {{both(ge(k, 0), le(k, n)), message("cannot take the top ", k, " of ", n, " elements")}}};
  });
  op.routine = [](const Use& use) {
    const auto [k, largest] = kTopK.decode(use.attributes);
    return RoutineCall{vm::Routine::TopK,
                       {product(leading(use.shape(0))), use.shape(0).back(), k,
                        type_number(use.operands[0].dtype), largest ? 1 : 0}};
  };
  return op;
}

Definition define_sort_rows() {
  Definition op = define(kSortRows, Fusion::Opaque, [](Types operands, NoAttributes) {
    expect_operands(operands, 1);
    expect_sortable(operands[0].dtype);
    expect(operands[0].shape.size() == 2, message(operands[0].shape, " is not a matrix"));
    return InferredShape{{DType::I64, {operands[0].shape[0]}}};
  });
  op.routine = [](const Use& use) {
    return RoutineCall{vm::Routine::SortRows,
                       joined(use.shape(0), {type_number(use.operands[0].dtype)})};
  };
  return op;
}

Definition define_nonzero() {
  Definition op = define(kNonzero, Fusion::Opaque, [](Types operands, NoAttributes) {
    expect_operands(operands, 1);
    expect(operands[0].dtype == DType::Bool && operands[0].shape.size() == 1,
           message("the mask must be a bool vector"));
    return InferredShape{{DType::I64, operands[0].shape}};
  });
  op.shape_kind = ir::ShapeKind::UpperBound;
  op.routine = [](const Use& use) { return RoutineCall{vm::Routine::NonZero, use.shape(0)}; };
  return op;
}

Definition define_non_max_suppression() {
  Definition op = define(
      kNonMaxSuppression, Fusion::Opaque, [](Types operands, const SuppressionAttributes& given) {
        expect_operands(operands, 4);
        expect_same_dtype(operands);
        const Shape& boxes = operands[0].shape;
        const Shape& scores = operands[1].shape;
        const ir::Message otherwise = message("boxes ", boxes, " and scores ", scores,
                                              " must be [images, n, 4] and [images, classes, n]");
        expect(operands[0].dtype == DType::F32, message("it does not take ", operands[0].dtype));
        expect(boxes.size() == 3 && scores.size() == 3, otherwise);
        expect(operands[2].shape.empty() && operands[3].shape.empty(),
               message("the thresholds must be scalars"));
        const Dim kept = shape::clamp(given.limit, 0, scores[2]);
        return InferredShape{{DType::I64, {scores[0] * scores[1] * kept, 3}},
                             {{eq(boxes[0], scores[0]), otherwise},
                              {eq(boxes[1], scores[2]), otherwise},
                              {eq(boxes[2], 4), otherwise}}};
      });
  op.shape_kind = ir::ShapeKind::UpperBound;
  op.routine = [](const Use& use) {
    const Dim limit =
        shape::clamp(kNonMaxSuppression.decode(use.attributes).limit, 0, use.shape(1)[2]);
    return RoutineCall{vm::Routine::NonMaxSuppression, joined(use.shape(1), {limit})};
  };
  return op;
}

Tensor sortable(const Tensor& x) {
  return x.dtype() == DType::String ? rank_strings(x) : cast(x, compute_type(x.dtype()));
}

}  // namespace

void define_selection(Definitions& all) {
  all.insert(all.end(),
             {define_top_k(), define_sort_rows(), define_nonzero(), define_non_max_suppression()});
}

Tensor top_k(const Tensor& x, const Dim& k, bool largest) {
  return make(kTopK, {sortable(x)}, {k, largest});
}

Tensor sort_rows(const Tensor& x) { return make(kSortRows, {sortable(x)}); }

Tensor nonzero(const Tensor& mask) { return make(kNonzero, {mask}); }

Tensor non_max_suppression(const Tensor& boxes, const Tensor& scores, const Dim& limit,
                           const Tensor& overlap, const Tensor& least) {
  return make(kNonMaxSuppression, {boxes, scores, overlap, least}, {limit});
}

}  // namespace supple::ops
