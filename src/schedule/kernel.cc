#include "schedule/kernel.h"

namespace supple::schedule {
namespace {

bool only_places(const ir::Var& root) {
  if (!ops::as_op(root, "transpose")) return false;
  const std::vector<int64_t> permutation = attributes(root).integers("permutation");
  return permutation.back() == std::ssize(permutation) - 1;
}

}  // namespace

Kernel::Kernel(const ir::Function& function, const Options& options, kernel::Builder& builder)
    : function(function),
      options(options),
      builder(builder),
      elements(function),
      out(kernel::make_buffer("out", function.body.result->tensor().dtype)),
      value(function.body.result) {
  if (ops::as_op(value, "insert")) {
    value = operand(value, 1);
  } else if (only_places(value)) {
    value = operand(value, 0);
  }
}

Dim Kernel::address(const Shape& index) const {
  const ir::Var& root = function.body.result;
  Shape place = index;
  if (ops::as_op(root, "insert")) {
    const Shape& starts = attributes(root).dims("starts");
    for (size_t i = 0; i < place.size(); ++i) place[i] = index[i] + starts[i];
  } else if (root != value) {
    const std::vector<int64_t> permutation = attributes(root).integers("permutation");
    for (size_t i = 0; i < place.size(); ++i) place[i] = index[permutation[i]];
  }
  return ops::flatten(place, root->tensor().shape);
}

void Kernel::store(const Shape& index, const Expr& element) const {
  ops::store_element(builder, out, address(index), element);
}

}  // namespace supple::schedule
