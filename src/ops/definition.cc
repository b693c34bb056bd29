#include <dmlc/logging.h>

#include <algorithm>

#include "ops/family.h"
#include "ops/numerical.h"

namespace supple::ops {

std::span<const Definition> all_definitions() {
  static const Definitions all = [] {
    Definitions made;
    for (const auto define : {define_sources, define_elementwise, define_movement,
                              define_subscripts, define_reductions, define_matmul, define_windows,
                              define_selection, define_numerical, define_strings, define_trees}) {
      define(made);
    }
    std::ranges::sort(made, {}, &Definition::name);
    return made;
  }();
  return all;
}

const Definition* find(std::string_view name) {
  const auto all = all_definitions();
  const auto found = std::ranges::lower_bound(all, name, std::less<>{}, &Definition::name);
  return found != all.end() && found->name == name ? &*found : nullptr;
}

const Definition& definition(AnyOp op) {
  const Definition* found = find(op.name);
  CHECK(found) << "the operator " << op.name << " has no definition";
  return *found;
}

Use use_of(const ir::Var& var) {
  const auto& apply = std::get<ir::Apply>(var->expr);
  Use use{{}, var->tensor(), apply.attributes, nullptr};
  for (const ir::Var& operand : apply.operands) use.operands.push_back(operand->tensor());
  return use;
}

Expr Use::broadcast(size_t operand, const Shape& index) const {
  return read(operand, broadcast_index(index, result.shape, shape(operand)));
}

Tensor::Tensor(ir::Builder& builder, const ir::Var& var)
    : builder_(&builder), var_(builder.match_shape(var)) {
  var_->tensor();
}

Tensor apply(ir::Builder& builder, const Definition& op, const std::vector<Tensor>& operands,
             Attributes attributes) {
  std::vector<ir::Var> vars;
  vars.reserve(operands.size());
  for (const Tensor& operand : operands) vars.push_back(operand.var());
  return {builder, apply(builder, op, std::move(vars), std::move(attributes))};
}

void expect(bool holds, const ir::Message& otherwise) {
  if (!holds) throw Error(otherwise.to_string());
}

void expect_operands(Types operands, size_t count) {
  if (operands.size() == count) return;
  throw Error(str("expected ", count, " operands, but got ", operands.size()));
}

void expect_same_dtype(Types operands) {
  for (const ir::TensorType& operand : operands) {
    if (operand.dtype == operands[0].dtype) continue;
    throw Error(str("cannot combine ", operands[0].dtype, " with ", operand.dtype));
  }
}

void expect_axis(int64_t axis, const Shape& shape) {
  if (axis >= 0 && axis < std::ssize(shape)) return;
  throw Error(str("axis ", axis, " is out of range for a tensor of rank ", shape.size()));
}

Shape broadcast_with_checks(const Shape& a, const Shape& b, std::vector<ir::Check>& checks) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& left = a[a.size() - back];
    const Dim& right = b[b.size() - back];
    const Dim agree = either(eq(left, right), either(eq(left, 1), eq(right, 1)));
    if (agree != Dim(1))
      checks.push_back({agree, ir::message("cannot broadcast ", a, " with ", b)});
    result[result.size() - back] = agree == Dim(0) ? left : broadcast(left, right);
  }
  return result;
}

Dim simpler(const Dim& a, const Dim& b) {
  const auto complexity = [](const Dim& dim) {
    return dim.constant() ? 0 : dim.is_symbol() ? 1 : 2;
  };
  return complexity(b) < complexity(a) ? b : a;
}

}  // namespace supple::ops
