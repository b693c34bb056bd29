// The operators that bring their own loops, where an inner axis lets them use vectors.
#include "ops/procedures.h"

#include <algorithm>

#include "schedule/cpu/cpu.h"
#include "schedule/cpu/long_sums.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// Running totals that are kept side by side.
constexpr int64_t kPiece = 4096;
/// Fewer lines than this are each faster alone, with their total in a register.
constexpr int64_t kLeastLines = 4;

void write_plainly(const Kernel& kernel) {
  const ir::Var& anchor = kernel.stage.anchor;
  op_of(anchor).procedure(kernel.elements.use(anchor), kernel.builder, kernel.sink.buffer);
}

void cumulate(const Kernel& kernel) {
  Builder& builder = kernel.builder;
  const ir::Var& anchor = kernel.stage.anchor;
  const ops::CumulateAttributes given = ops::kCumulate.of(anchor);
  const std::span shape = kernel.shape();
  const Dim& length = shape[given.axis];
  const Dim inner = product(shape.subspan(given.axis + 1));
  const kernel::Buffer in = kernel.elements.memory_of(operand(anchor, 0));
  const DType type = compute_type(in->type);
  const DType carried = total_type(Sums::Long, given.by, type);
  const int width = vector_width(kernel.options.target, inner);
  const auto side_by_side = [&] {
    const Shape pieces{product(shape.first(given.axis)), ceil_div(inner, kPiece)};
    const Dim tasks = task_count(builder, thread_count(builder), 4 * product(shape) / width);
    builder.parallel(tasks, [&](const Dim& task) {
      const kernel::Buffer totals = builder.scratch("totals", carried, kPiece);
      for_each_position(
          builder, pieces, share(builder, product(pieces), tasks, task),
          [&](const Shape& at, const Dim&) {
            const Dim count = let_size(builder, "count", min(inner - at[1] * kPiece, kPiece));
            builder.vector_loop(count, width, [&](const Dim& i) {
              builder.store(totals, i, identity(given.by, carried));
            });
            builder.loop("step", length, [&](const Dim& step) {
              builder.vector_loop(count, width, [&](const Dim& i) {
                const Dim offset = (at[0] * length + step) * inner + at[1] * kPiece + i;
                const Expr term = cast(ops::load_element(in, offset), carried);
                const Expr total =
                    read(builder.declare("total", binary(given.by, load(totals, i), term), width));
                builder.store(totals, i, total);
                ops::store_element(builder, kernel.sink.buffer, offset, cast(total, type));
              });
            });
          });
    });
  };
  builder.when(ge(inner, kLeastLines), side_by_side, [&] { write_plainly(kernel); });
}

/// Whether a scatter puts the last axis of its updates along the last of its result, as it is.
bool moves_rows(const ir::Var& scatter) {
  const std::vector<ir::Var>& operands = scatter->as<ir::Apply>()->operands;
  const ops::Axes follows = ops::follows_of(scatter);
  const int64_t last = std::ssize(operands[1]->tensor().shape) - 1;
  return last >= 0 && !follows.empty() && follows.back() == last &&
         std::ranges::count(follows, last) == 1 &&
         std::ranges::all_of(std::span(operands).subspan(2), [](const ir::Var& index) {
           return index->tensor().shape.empty() || index->tensor().shape.back() == Dim(1);
         });
}

void scatter_rows(const Kernel& kernel) {
  Builder& builder = kernel.builder;
  const ops::Use use = kernel.elements.use(kernel.stage.anchor);
  const kernel::Buffer in = kernel.elements.memory_of(operand(kernel.stage.anchor, 0));
  const kernel::Buffer& out = kernel.sink.buffer;
  const auto combine = ops::kScatter.of(kernel.stage.anchor).combine;
  const Shape& updates = use.shape(1);
  const int width = vector_width(kernel.options.target, updates.back());
  builder.vector_loop(product(kernel.shape()), kernel.options.target.lanes(out->type),
                      [&](const Dim& i) { builder.store(out, i, load(in, i)); });
  builder.when(gt(updates.back(), 0), [&] {
    builder.loops(ops::leading(updates), [&](const Shape& row) {
      const Dim start = ops::update_offset(use, builder, ops::joined(row, {0}));
      builder.vector_loop(updates.back(), width, [&](const Dim& i) {
        const Expr update = use.read(1, ops::joined(row, {i}));
        ops::store_element(
            builder, out, start + i,
            combine ? binary(*combine, ops::load_element(out, start + i), update) : update);
      });
    });
  });
}

}  // namespace

void write_procedure(const Kernel& kernel) {
  const ir::Var& anchor = kernel.stage.anchor;
  if (!kernel.options.optimize) return write_plainly(kernel);
  if (as_op(anchor, ops::kTrees)) return write_trees(kernel);
  if (as_op(anchor, ops::kCumulate)) return cumulate(kernel);
  as_op(anchor, ops::kScatter) && moves_rows(anchor) ? scatter_rows(kernel) : write_plainly(kernel);
}

}  // namespace supple::schedule::cpu
