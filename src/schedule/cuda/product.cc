#include "schedule/cuda/product.h"

#include "ops/packed_weight.h"
#include "ops/windows.h"

namespace supple::schedule::cuda {

using ops::joined;
using ops::leading;

Product matmul_product(const Elements& elements, const ir::Var& var) {
  const ir::Var& a = operand(var, 0);
  const ir::Var& b = operand(var, 1);
  const Shape& shape = var->tensor().shape;
  const Shape right_batch = leading(b->tensor().shape, 2);  // If packed, that is its one panel.
  const bool is_flat = product(right_batch) == Dim(1);
  const Shape left_rows = leading(a->tensor().shape);
  const auto packing = ops::packing_of(var);
  const int run = packing ? packing->format().positions : 1;

  Product p{.type = a->tensor().dtype,
            .batch = is_flat ? Shape{} : leading(shape, 2),
            .rows = is_flat ? product(left_rows) : left_rows.back(),
            .columns = shape.back(),
            .depth = run > 1 ? a->tensor().shape.back() : b->tensor().shape.end()[-2]};
  p.left = [=, &elements](const Shape& batch) {
    const auto element = [=, &elements](const Dim& i, const Dim& k) {
      const Shape row = is_flat
                            ? ops::unflatten(i, left_rows)
                            : joined(ops::broadcast_index(batch, p.batch, leading(left_rows)), {i});
      return elements.at(a, joined(row, {k}));
    };
    return Operand{p.rows, p.depth, element, true};
  };
  p.right = [=, &elements](const Shape& batch) {
    const Shape at =
        is_flat ? Shape(right_batch.size(), 0) : ops::broadcast_index(batch, p.batch, right_batch);
    const auto element = [=, &elements](const Dim& j, const Dim& k) {
      if (packing) return ops::packed_weight(elements.use(var), *packing, {}, k, 0, j);
      return elements.at(b, joined(at, {k, j}));
    };
    return Operand{b->tensor().shape.back(), p.depth, element, false, run};
  };
  return p;
}

Product conv_product(const Elements& elements, const ir::Var& var) {
  const ir::Var& input = operand(var, 0);
  const ir::Var& weights = operand(var, 1);
  const bool is_packed = ops::as_op(var, ops::kPackedConv) != nullptr;
  const ops::Convolution conv = ops::convolution_of(var);
  const Shape patch = leading(conv.weights);
  const Shape pixels = leading(var->tensor().shape);

  Product p{.type = input->tensor().dtype,
            .batch = {conv.groups},
            .rows = product(pixels),
            .columns = var->tensor().shape.back() / conv.groups,
            .depth = product(patch),
            .is_grouped = true};
  p.left = [=, &elements](const Shape& group) {
    const auto element = [=, &elements](const Dim& i, const Dim& k) {
      const Shape tap = ops::unflatten(k, patch);
      Shape at = ops::unflatten(i, pixels);
      Dim is_inside = 1;
      for (size_t axis = 0; axis + 1 < at.size(); ++axis) {
        at[axis + 1] = tap_position(conv.window, axis, at[axis + 1], tap[axis]);
        is_inside = both(is_inside, ops::is_inside(at[axis + 1], input->tensor().shape[axis + 1]));
      }
      const Expr value = elements.at(input, joined(at, {group[0] * patch.back() + tap.back()}));
      return select(kernel::condition(is_inside), value, kernel::constant(value.type(), 0));
    };
    return Operand{p.rows, p.depth, element, true};
  };
  p.right = [=, &elements](const Shape& group) {
    const auto element = [=, &elements](const Dim& j, const Dim& k) {
      if (is_packed) return elements.at(weights, {group[0], 0, k, j});
      return elements.at(weights, joined(ops::unflatten(k, patch), {group[0] * p.columns + j}));
    };
    return Operand{is_packed ? weights->tensor().shape.back() : p.columns, p.depth, element, false};
  };
  return p;
}

std::pair<Dim, Dim> place_of(const Product& product, const Shape& batch, const Dim& row,
                             const Dim& column) {
  const Dim number = ops::flatten(batch, product.batch);
  if (product.is_grouped) return {row, number * product.columns + column};
  return {number * product.rows + row, column};
}

// An epilogue may reshape the leading axes, but keeps the order of the rows and the last axis.
void write_epilogue(const Kernel& kernel, const ir::Var& anchor, const std::pair<Dim, Dim>& place,
                    const Expr& sum) {
  const Shape& shape = kernel.shape();
  const Shape index =
      shape.empty() ? shape : joined(ops::unflatten(place.first, leading(shape)), {place.second});
  const Elements elements = kernel.elements.with(anchor, [&](const Shape&) { return sum; });
  kernel.store(index, elements.at(kernel.value, index));
}

}  // namespace supple::schedule::cuda
