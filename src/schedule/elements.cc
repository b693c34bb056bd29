#include "schedule/elements.h"

#include <algorithm>

#include "kernel/scalar.h"

namespace supple::schedule {

Elements::Elements(const ir::Function& function) : function_(&function) {
  for (const ir::Var& parameter : function.parameters) {
    buffers_.emplace(parameter.get(),
                     kernel::make_buffer(str("in", buffers_.size()), parameter->tensor().dtype));
  }
}

Expr Elements::at(const ir::Var& var, const Shape& index) const {
  for (const auto& [position, element] : known_[var.get()]) {
    if (position == index) return element;
  }
  const auto reader = readers_.find(var.get());
  Expr element = reader == readers_.end() ? compute(var, index) : reader->second(index);
  known_[var.get()].emplace_back(index, element);
  return element;
}

Expr Elements::compute(const ir::Var& var, const Shape& index) const {
  const ir::TensorType& type = var->tensor();
  if (const kernel::Buffer buffer = memory_of(var)) {
    return ops::load_element(buffer, ops::flatten(index, type.shape));
  }
  if (const auto* constant = var->as<ir::Constant>()) {
    return kernel::constant(compute_type(type.dtype),
                            kernel::read_scalar(type.dtype, constant->data.get()));
  }
  return ops::definition(*var->as<ir::Apply>()).element(use(var), index);
}

Elements Elements::with(const ir::Var& var, Reader reader) const {
  Elements copy = *this;
  copy.known_.clear();
  copy.readers_[var.get()] = std::move(reader);
  return copy;
}

kernel::Buffer Elements::memory_of(const ir::Var& var) const {
  if (const ir::Apply* reshape = ops::as_op(var, ops::kReshape))
    return memory_of(reshape->operands[0]);
  const auto found = buffers_.find(var.get());
  return found == buffers_.end() ? nullptr : found->second;
}

ops::Use Elements::use(const ir::Var& var) const {
  ops::Use use = ops::use_of(var);
  const std::vector<ir::Var>& bindings = function_->body.bindings;
  use.check = static_cast<int>(std::ranges::find(bindings, var) - bindings.begin());
  use.read = [this, var](size_t operand, const Shape& index) {
    return at(var->as<ir::Apply>()->operands[operand], index);
  };
  return use;
}

int64_t contiguous_loads(const Expr& element, const Dim& symbol) {
  int64_t count = 0;
  kernel::visit(element, [&](const Expr& expr) {
    const auto* load = expr.as<kernel::Load>();
    if (load && coefficient(load->index, symbol) == Dim(1)) ++count;
  });
  return count;
}

}  // namespace supple::schedule
