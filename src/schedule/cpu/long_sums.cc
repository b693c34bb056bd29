#include "schedule/cpu/long_sums.h"

#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// The sum of this many equal terms, which is the worst case, is right to about four digits.
constexpr int64_t kLongestChain = 1 << 14;

/// The most terms that one running total of `stage` takes, if it may need a longer form. Each lane
/// of a row has a total for all the axes; otherwise each axis has its own.
Dim longest_chain(const Kernel& kernel, const ir::Stage& stage) {
  const ir::Var& var = stage.anchor;
  Shape extents;
  kernel::BinaryOp by = kernel::BinaryOp::Add;
  if (as_op(var, ops::kConv)) extents = ops::leading(operand(var, 1)->tensor().shape);
  if (const auto pool = ops::kPool.match(var))
    std::tie(by, extents) = std::pair(pool->by, pool->taps);
  if (const auto reduce = ops::kReduce.match(var)) {
    by = reduce->by;
    for (const int64_t axis : reduce->axes)
      extents.push_back(operand(var, 0)->tensor().shape[axis]);
  }
  const DType type = compute_type(var->tensor().dtype);
  if (total_type(Sums::Long, by, type) == type) return 0;
  if (stage.kind == StageKind::Rows) {
    extents.back() = ceil_div(extents.back(), wide_width(kernel.options.target, extents.back()));
    return product(extents);
  }
  Dim longest = 0;
  for (const Dim& extent : extents) longest = max(longest, extent);
  return longest;
}

}  // namespace

void with_sums(const Kernel& kernel, const std::function<void(Sums)>& write) {
  Dim longest = 0;
  for (const ir::Stage& stage : kernel.function.stages)
    longest = max(longest, longest_chain(kernel, stage));
  kernel.builder.when(
      gt(longest, kLongestChain), [&] { write(Sums::Long); }, [&] { write(Sums::Short); });
}

DType total_type(Sums sums, kernel::BinaryOp by, DType type) {
  return sums == Sums::Long && by == kernel::BinaryOp::Add && type == DType::F32 ? DType::F64
                                                                                 : type;
}

Expr with_totals(Sums sums, const Expr& element) {
  kernel::NodeSubstitution widened;
  kernel::visit(element, [&](const Expr& expr) {
    const auto* sum = expr.as<kernel::Reduce>();
    const DType type = sum ? total_type(sums, sum->op, expr.type()) : expr.type();
    if (type == expr.type()) return;
    const Expr total(
        {type, kernel::Reduce{sum->op, sum->symbol, sum->extent, cast(sum->body, type)}});
    widened.emplace(expr.get(), cast(total, expr.type()));
  });
  return substitute(element, {}, widened);
}

}  // namespace supple::schedule::cpu
