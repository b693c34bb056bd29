// Filter banks whose result leaves the network at once.
//
// A convolution with a short window and many outputs takes less time than transposing its result
// does. Where both its input and its result are wanted channels-first, it becomes the product of
// its weights by its patches, which has that layout. The layout pass then cancels the transposes.

#include "ir/traverse.h"
#include "ir/value_map.h"
#include "ops/indexing.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

/// Each tap is a copy of its own.
constexpr int64_t kMostDepth = 16;
/// The result must be this many times as large as the patches.
constexpr int64_t kLeastGrowth = 4;

bool is_filter_bank(const Var& var) {
  const auto conv = ops::kConv.match(var);
  if (!conv || conv->groups != 1 || var->tensor().dtype != DType::F32) return false;
  const Shape& weights = ops::operand(var, 1)->tensor().shape;
  const auto depth = product(ops::leading(weights)).constant();
  const Var& x = ops::operand(var, 0);
  // One channel lies the same in both layouts, so no transpose is left before it.
  return depth > 0 && depth <= kMostDepth && prove(ge(weights.back(), kLeastGrowth * *depth)) &&
         (changes_layout(x, true) || x->tensor().shape.back() == Dim(1));
}

/// Those that only element-wise operators part from a transpose to channels-first.
ir::ValueSet<Var> find_filter_banks(const ir::Module& module) {
  auto uses = count_uses(module);
  std::vector<Var> pending;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      if (changes_layout(var, false)) pending.push_back(ops::operand(var, 0));
    });
  }
  ir::ValueSet<Var> banks;
  for (Var var : pending) {
    while (uses[var.get()] == 1 && var->as<ir::Apply>() && !operands(var->expr).empty() &&
           ops::op_of(var).fusion == ops::Fusion::Elementwise)
      var = Var(ops::operand(var, 0));
    if (uses[var.get()] == 1 && is_filter_bank(var)) banks.insert(var);
  }
  return banks;
}

/// [images, taps * channels, pixels], for the channels-first `x`.
Tensor patches_of(const Tensor& x, const Shape& taps, const ops::Window& window) {
  Shape before{0, 0};
  Shape after{0, 0};
  for (int64_t axis = 0; axis < std::ssize(taps); ++axis) {
    const Dim reach = max(window.output[axis] - 1, 0) * window.strides[axis] +
                      (taps[axis] - 1) * window.dilations[axis] + 1;
    before.push_back(window.before[axis]);
    after.push_back(max(reach - before.back() - x.dim(2 + axis), 0));
  }
  const Tensor padded = pad(x, before, after, like(x, 0));
  const Shape outer{x.dim(0), x.dim(1)};
  std::vector<Tensor> planes;
  for (int64_t number = 0; number < *product(taps).constant(); ++number) {
    Shape tap = ops::unflatten(number, taps);
    for (size_t axis = 0; axis < tap.size(); ++axis) tap[axis] = tap[axis] * window.dilations[axis];
    planes.push_back(slice(padded, ops::joined({0, 0}, tap),
                           ops::joined({1, 1}, ops::to_shape(window.strides)),
                           ops::joined(outer, window.output)));
  }
  return reshape(ops::concat(planes, 1),
                 {x.dim(0), product(taps) * x.dim(1), product(window.output)});
}

}  // namespace

ir::Module multiply_filter_banks(const ir::Module& module) {
  const ir::ValueSet<Var> banks = find_filter_banks(module);
  if (banks.empty()) return module;
  return propagate_layout(rewrite(module, [&](const Application& app) -> std::optional<Tensor> {
    if (!banks.contains(app.old)) return std::nullopt;
    const ops::Window window = app.as(ops::kConv).window;
    const Tensor& x = app.operands[0];
    const Shape shape = app.operands[1].shape();
    const Tensor filters =
        transpose(reshape(app.operands[1], {product(ops::leading(shape)), shape.back()}), {1, 0});
    const Tensor patches =
        patches_of(move_axis(x, x.rank() - 1, 1), ops::leading(shape, 2), window);
    const Shape planes = ops::joined({x.dim(0), shape.back()}, window.output);
    return move_axis(reshape(matmul(filters, patches), planes), 1, x.rank() - 1);
  }));
}

}  // namespace supple::passes
