// A shape function as straight-line code over the frame's slots.

#include <unordered_set>

#include "ir/traverse.h"
#include "kernel/builder.h"
#include "schedule/schedule.h"

namespace supple::schedule {

kernel::Function schedule_shapes(std::string name, const ir::ShapeFunction& function,
                                 const std::unordered_map<Dim, int32_t>& slots) {
  const kernel::Buffer frame = kernel::make_buffer("slots", DType::I64);
  kernel::Builder builder;

  std::unordered_set<Dim> bound;
  for (const auto& output : function.outputs) bound.insert(output.symbol);
  for (const Dim& dim : used_dims(function)) {
    for (const Dim& symbol : symbols(dim)) {
      if (bound.insert(symbol).second)
        builder.add({kernel::Let{symbol, load(frame, slots.at(symbol))}});
    }
  }

  int check = 0;
  const auto fail_if = [&](const kernel::Expr& is_wrong, const Shape& shown) {
    builder.when(is_wrong, [&] {
      std::vector<kernel::Expr> values;
      for (const Dim& dim : shown) values.push_back(kernel::index(dim));
      builder.add({kernel::Evaluate{kernel::fail(DType::I64, check, std::move(values))}});
      builder.add({kernel::Return{}});
    });
    ++check;
  };
  for (const auto& step : function.checks) {
    fail_if(kernel::condition(negate(step.check.condition)), step.check.message.values);
  }
  for (const auto& size : function.sizes) {
    // In floating point the product cannot wrap around.
    kernel::Expr bytes = kernel::constant(DType::F64, size_of(size.type.dtype));
    for (const Dim& dim : size.type.shape) bytes = bytes * cast(kernel::index(dim), DType::F64);
    const kernel::Expr limit = kernel::constant(DType::F64, shape::kMaxExtent);
    fail_if(binary(kernel::BinaryOp::Lt, limit, bytes), size.type.shape);
  }

  for (const auto& output : function.outputs) {
    builder.add({kernel::Let{output.symbol, kernel::index(output.value)}});
    builder.store(frame, slots.at(output.symbol), kernel::index(output.symbol));
  }
  return {std::move(name), {frame}, {}, builder.finish()};
}

}  // namespace supple::schedule
