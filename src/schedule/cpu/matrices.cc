#include "schedule/cpu/matrices.h"

#include <algorithm>
#include <unordered_set>

namespace supple::schedule::cpu {

AnyPosition::AnyPosition(Shape axes, const Dim& columns)
    : axes(std::move(axes)), column(Dim::index("column", columns)) {
  for (const Dim& extent : this->axes)
    row.push_back(extent == Dim(1) ? Dim(0) : Dim::index("row", extent));
}

std::optional<Matrix> AnyPosition::matrix_at(const kernel::Pointer& at) const {
  shape::Substitution origin{{column, 0}};
  std::optional<Dim> stride;
  for (size_t i = row.size(); i-- > 0;) {
    if (!row[i].is_symbol()) continue;
    origin.emplace(row[i], 0);
    if (!stride) stride = coefficient(at.offset, row[i]);
    if (!stride) return std::nullopt;
  }
  const Dim start = substitute(at.offset, origin);
  const Dim step = substitute(stride.value_or(0), origin);
  if (at.offset != start + ops::flatten(row, axes) * step + column || !prove(ge(step, 0)))
    return std::nullopt;
  return Matrix{{at.buffer, start}, step};
}

std::vector<Matrix> AnyPosition::matrices_in(const Expr& element) const {
  std::vector<Matrix> found;
  std::unordered_set<const kernel::ExprNode*> seen;
  for (std::vector<Expr> pending{element}; !pending.empty();) {
    const Expr expr = pending.back();
    pending.pop_back();
    // An address inside these may use a symbol that exists only there.
    if (!seen.insert(expr.get()).second || expr.as<kernel::Bind>() || expr.as<kernel::Reduce>())
      continue;
    std::ranges::copy(operands(expr), std::back_inserter(pending));
    const auto* load = expr.as<kernel::Load>();
    const auto matrix = load ? matrix_at({load->buffer, load->index}) : std::nullopt;
    if (matrix && matrix->stride != Dim(0)) found.push_back(*matrix);
  }
  return found;
}

std::vector<Matrix> matrices_of_epilogue(const Kernel& kernel, const Sink& sink) {
  const Shape& shape = kernel.shape();
  if (shape.empty() || shape.back() == Dim(1)) return {};
  const AnyPosition any(ops::leading(shape), shape.back());
  const Shape index = ops::joined(any.row, {any.column});
  const ir::Var& anchor = kernel.stage.anchor;
  const auto zero = [&](const Shape&) {
    return kernel::constant(compute_type(anchor->tensor().dtype), 0);
  };
  std::vector<Matrix> found =
      any.matrices_in(kernel.elements.with(anchor, zero).at(kernel.value, index));
  if (const auto written = any.matrix_at({sink.buffer, sink.address(index)}))
    found.insert(found.begin(), *written);
  return found;
}

}  // namespace supple::schedule::cpu
