// Makes a norm that the model writes out as accurate as the operator.
//
// Wherever a tensor loses its own mean, the mean's rounding stays in the difference, and the
// division by the deviation then magnifies it. `ops::center` leaves none.

#include <optional>

#include "ir/traverse.h"
#include "ops/statistics.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

/// Each reader of a 16-bit tensor has a cast of its own.
bool are_same(const Var& a, const Var& b) {
  return a == b || (ops::as_op(a, ops::kCast) && a->expr == b->expr);
}

/// x - total / count, where `total` sums x.
struct Centering {
  Var total, count;
};

std::optional<Centering> as_centering(const Var& x, Var mean) {
  const DType type = x->tensor().dtype;
  if (type != DType::F32 && type != DType::F64) return std::nullopt;
  while (const ir::Apply* reshape = ops::as_op(mean, ops::kReshape)) mean = reshape->operands[0];
  const ir::Apply* quotient = ops::as_op(mean, ops::kDiv);
  const ir::Apply* total = quotient ? ops::as_op(quotient->operands[0], ops::kReduce) : nullptr;
  if (!total || ops::kReduce.of(quotient->operands[0]).by != ops::BinaryOp::Add ||
      !are_same(total->operands[0], x)) {
    return std::nullopt;
  }
  return Centering{quotient->operands[0], quotient->operands[1]};
}

bool has_value(const Tensor& x, const Dim& number) {
  if (const auto symbolic = ops::kFromDims.match(x.var())) {
    return x.builder().simplify(symbolic->values) == Shape{number};
  }
  return number.constant() &&
         scalar_value(x.var()) == scalar_value(ops::from_dim(x.builder(), number, x.dtype()).var());
}

std::optional<Tensor> center(const Application& app) {
  if (!app.is(ops::kSub)) return std::nullopt;
  const Tensor& x = app.operands[0];
  const auto found = as_centering(x.var(), app.operands[1].var());
  if (!found) return std::nullopt;
  const ops::Axes axes = ops::kReduce.of(found->total).axes;
  if (app.operands[1].shape() != Tensor(app.builder, found->total).shape() ||
      !has_value({app.builder, found->count}, count_along(x, axes))) {
    return std::nullopt;
  }
  return ops::center(x, axes).value;
}

}  // namespace

ir::Module center_exactly(const ir::Module& module) {
  bool has_work = false;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      const ir::Apply* sub = ops::as_op(var, ops::kSub);
      has_work = has_work || (sub && as_centering(sub->operands[0], sub->operands[1]));
    });
  }
  return has_work ? rewrite(module, center) : module;
}

}  // namespace supple::passes
