#pragma once

#include <functional>
#include <memory>
#include <unordered_map>
#include <vector>

#include "ops/definition.h"
#include "ops/indexing.h"

namespace supple::schedule {

using kernel::Expr;
using ops::op_of;
using ops::operand;
using StageKind = ir::Stage::Kind;

/// The values of a kernel function as scalar expressions: an element of a value is its operator's
/// definition with the operands' elements put in. This is all that fusion means to a schedule.
class Elements {
 public:
  using Reader = std::function<Expr(const Shape& index)>;

  explicit Elements(const ir::Function& function);

  /// The element of `var` at `index`, in its `compute_type`. Asking twice gives one shared node.
  Expr at(const ir::Var& var, const Shape& index) const;
  /// The same by the operator's definition, even if `var` has a reader.
  Expr compute(const ir::Var& var, const Shape& index) const;

  /// A copy in which `reader` gives the elements of `var`, as a schedule has computed them itself.
  Elements with(const ir::Var& var, Reader reader) const;

  /// The buffer that holds `var` densely, if it is a parameter or a reshape of one; else null.
  kernel::Buffer memory_of(const ir::Var& var) const;

  ops::Use use(const ir::Var& var) const;
  const ir::Function& function() const { return *function_; }

 private:
  const ir::Function* function_;
  std::unordered_map<const ir::Node*, kernel::Buffer> buffers_;
  std::unordered_map<const ir::Node*, Reader> readers_;
  mutable std::unordered_map<const ir::Node*, std::vector<std::pair<Shape, Expr>>> known_;
};

/// How many loads in `element` step through memory one element at a time along `symbol`.
int64_t contiguous_loads(const Expr& element, const Dim& symbol);

}  // namespace supple::schedule
