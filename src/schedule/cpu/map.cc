// The schedule for kernels without a contraction.
//
// With a stage of rows, threads share the rows and rows.cc does each. Otherwise the
// kernel is one formula: neighbouring axes that it cannot tell apart are merged, the last one is
// vectorized, and any other reduction is a loop that keeps a vector of results.

#include <algorithm>

#include "schedule/cpu/cpu.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// A longer last axis is cut into pieces, so that threads can share it.
constexpr int64_t kPiece = 2048;
/// A last axis this short leaves most lanes idle.
constexpr int64_t kShortAxis = 4;
constexpr int64_t kCyclesPerRow = 4;

/// An estimate of the kernel's time.
Dim cycles_of(const Kernel& kernel) {
  int64_t cost = std::ssize(kernel.function.parameters) + 2;
  Dim elements = product(kernel.shape());
  for (const ir::Var& var : kernel.function.body.bindings) cost += op_of(var).cost;
  for (const ir::Var& var : kernel.anchors({StageKind::Rows, StageKind::Reduce})) {
    elements = max(elements, product(operand(var, 0)->tensor().shape));
  }
  const Dim rows = kernel.shape().empty() ? Dim(1) : product(ops::leading(kernel.shape()));
  return elements * cost / kernel.options.target.lanes(DType::F32) + rows * kCyclesPerRow;
}

/// Only a task has scratch, so one that `needs_scratch` is started even if it is alone.
void share_rows(const Kernel& kernel, const Dim& rows, bool needs_scratch,
                const Schedule::Task& run) {
  Builder& builder = kernel.builder;
  const Dim tasks =
      rows == Dim(1) ? Dim(1) : task_count(builder, thread_count(builder), cycles_of(kernel));
  if (tasks == Dim(1) && !needs_scratch) return run({{0, rows}});
  builder.parallel(tasks, [&](const Dim& task) { run({share(builder, rows, tasks, task)}); });
}

/// Which element to store, for each value of the symbols.
class Formula {
 public:
  Formula(const Kernel& kernel, Sums sums) {
    for (const Dim& extent : kernel.shape()) {
      index.push_back(extent == Dim(1) ? Dim(0) : Dim::index("i", extent));
      if (extent == Dim(1)) continue;
      symbols.push_back(index.back());
      extents.push_back(extent);
    }
    element = with_totals(sums, kernel.elements.at(kernel.value, index));
    for (size_t axis = symbols.size(); axis-- > 1;) try_merging(axis, kernel.sink.address(index));
  }

  Formula with(const shape::Substitution& positions) const {
    Formula copy = *this;
    copy.element = substitute(element, positions);
    copy.index = substitute(index, positions);
    return copy;
  }

  int64_t contiguous_loads(size_t axis) const {
    return schedule::contiguous_loads(element, symbols[axis]);
  }

  /// Whether it is a reduction whose loads are all whole vectors or single elements along `symbol`.
  bool reduces_vectors(const Dim& symbol) const {
    bool reduces = false;
    bool is_plain = true;
    kernel::visit(element, [&](const Expr& expr) {
      reduces = reduces || expr.as<kernel::Reduce>();
      if (const auto* load = expr.as<kernel::Load>()) {
        const auto step = coefficient(load->index, symbol);
        is_plain = is_plain && (step == Dim(0) || step == Dim(1));
      }
    });
    return reduces && is_plain;
  }

  Shape symbols;
  Shape extents;
  Expr element;
  Shape index;  ///< An axis that others are merged into runs on beyond its end.

 private:
  void try_merging(size_t inner, const Dim& address) {
    const size_t outer = inner - 1;
    const auto is_flat = [&](const Dim& dim) {
      const auto outer_step = coefficient(dim, symbols[outer]);
      const auto inner_step = coefficient(dim, symbols[inner]);
      return outer_step && inner_step && *outer_step == *inner_step * extents[inner];
    };
    bool merges = is_flat(address);
    kernel::visit(element, [&](const Expr& expr) {
      if (const auto* load = expr.as<kernel::Load>()) merges = merges && is_flat(load->index);
      if (const auto* number = expr.as<kernel::Index>()) merges = merges && is_flat(number->value);
    });
    if (!merges) return;
    const Dim extent = extents[outer] * extents[inner];
    const Dim merged = Dim::index("i", extent);
    *this = with({{symbols[outer], 0}, {symbols[inner], merged}});
    symbols[outer] = merged;
    extents[outer] = extent;
    symbols.erase(symbols.begin() + static_cast<int64_t>(inner));
    extents.erase(extents.begin() + static_cast<int64_t>(inner));
  }
};

void with_formula(const Kernel& kernel, Sums sums, const ScheduleUser& use) {
  Builder& builder = kernel.builder;
  Formula formula(kernel, sums);
  if (formula.symbols.empty()) {
    return use({[&](const Schedule::Task& run) { share_rows(kernel, 1, false, run); },
                [&](const Share&, const Sink& sink) {
                  sink.store(builder, formula.index, formula.element);
                }});
  }
  const auto take_last = [&] {
    const std::pair last(formula.symbols.back(), formula.extents.back());
    formula.symbols.pop_back();
    formula.extents.pop_back();
    return last;
  };
  // A short last axis, such as an image's colours, is a plain loop around the one before it.
  const size_t axes = formula.symbols.size();
  const bool is_short = axes > 1 && formula.extents.back().range().max <= kShortAxis &&
                        formula.contiguous_loads(axes - 2) > formula.contiguous_loads(axes - 1);
  const auto short_axis = is_short ? take_last() : std::pair(Dim::symbol("none"), Dim(1));
  const auto last_axis = take_last();
  const Dim& column = last_axis.first;
  const Dim& extent = last_axis.second;
  const int width =
      (formula.reduces_vectors(column) ? wide_width : vector_width)(kernel.options.target, extent);
  const Dim pieces = prove(le(extent, kPiece)) ? Dim(1) : ceil_div(extent, kPiece);

  const auto write_piece = [&](const Shape& row, const Sink& sink) {
    const Dim begin = row.back() * kPiece;
    Dim count = extent;
    if (pieces != Dim(1)) {
      count = exact_quotient(extent, width)
                  ? let_size(builder, "vectors", min(extent - begin, kPiece) / width) * width
                  : let_size(builder, "count", min(extent - begin, kPiece));
    }
    builder.loop("c", short_axis.second, [&](const Dim& c) {
      shape::Substitution positions{{short_axis.first, c}};
      for (size_t i = 0; i + 1 < row.size(); ++i) positions.emplace(formula.symbols[i], row[i]);
      Formula inner = formula.with(positions);
      inner.element = hoist_invariants(builder, inner.element, {column});
      builder.vector_loop(count, width, [&](const Dim& step) {
        const Formula lane = inner.with({{column, begin + step}});
        sink.store(builder, lane.index, lane.element);
      });
    });
  };
  const Shape rows = ops::joined(formula.extents, {pieces});
  const auto compute = [&](const Share& own, const Sink& sink) {
    // Nested loops over all the rows need no division to find their positions.
    if (own.rows.count == product(rows)) {
      return builder.loops(rows, [&](const Shape& row) { write_piece(row, sink); });
    }
    for_each_position(builder, rows, own.rows,
                      [&](const Shape& row, const Dim&) { write_piece(row, sink); });
  };
  use({[&](const Schedule::Task& run) { share_rows(kernel, product(rows), false, run); }, compute});
}

void with_rows(const Kernel& kernel, Sums sums, const ScheduleUser& use) {
  const Shape rows = ops::leading(kernel.shape());
  const auto compute = [&](const Share& own, const Sink& sink) {
    for_each_position(kernel.builder, rows, own.rows, [&](const Shape& row, const Dim&) {
      const auto store = [&](const Dim& column, const Expr& element) {
        sink.store(kernel.builder, ops::joined(row, {column}), element);
      };
      write_row(kernel, kernel.elements, kernel.value, row, {0, kernel.shape().back()}, store,
                sums);
    });
  };
  use({[&](const Schedule::Task& run) { share_rows(kernel, product(rows), true, run); }, compute});
}

}  // namespace

void with_map(const Kernel& kernel, const ScheduleUser& use) {
  const bool has_rows = !kernel.shape().empty() && !kernel.anchors({StageKind::Rows}).empty();
  with_sums(kernel, [&](Sums sums) { (has_rows ? with_rows : with_formula)(kernel, sums, use); });
}

}  // namespace supple::schedule::cpu
