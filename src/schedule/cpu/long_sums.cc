#include "schedule/cpu/long_sums.h"

#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// The sum of this many equal terms, which is the worst case, is right to about four digits.
constexpr int64_t kLongestChain = 1 << 14;

/// The most terms that one running total of `var` takes. Each lane of a row has a total for all the
/// axes; otherwise each axis has its own.
Dim longest_chain(const Kernel& kernel, const ir::Var& var) {
  Shape extents;
  if (ops::as_op(var, "conv")) extents = ops::leading(operand(var, 1)->tensor().shape);
  if (ops::as_op(var, "pool")) extents = attributes(var).dims("taps");
  if (ops::as_op(var, "reduce")) {
    const Shape& shape = operand(var, 0)->tensor().shape;
    for (const int64_t axis : attributes(var).integers("axes")) extents.push_back(shape[axis]);
  }
  if (reduces_rows(var)) {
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
  for (const ir::Var& var : kernel.function.body.bindings) {
    const DType type = compute_type(var->tensor().dtype);
    const kernel::BinaryOp by = attributes(var).contains("by")
                                    ? ops::combiner_named(attributes(var).text("by"))
                                    : kernel::BinaryOp::Add;
    if (total_type(Sums::Long, by, type) != type)
      longest = max(longest, longest_chain(kernel, var));
  }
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
