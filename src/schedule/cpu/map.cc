// The schedule for kernels without a contraction.
//
// With a stage of rows, threads share the rows and rows.cc does each. Otherwise the
// kernel is one `Formula`. The axis that lies along the result's memory is vectorized, and any
// other reduction is a loop that keeps a vector of results. A formula that reads along another axis
// is computed along that one, a block at a time, and transposed from scratch.
#include <algorithm>

#include <unordered_set>
#include "schedule/cpu/cpu.h"
#include "schedule/cpu/formula.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// A longer last axis is cut into pieces, so that threads can share it.
constexpr int64_t kPiece = 2048;
constexpr int64_t kCyclesPerRow = 4;
/// The side of a block that is transposed.
constexpr int64_t kBlock = 64;
/// A formula is written several times over only if it has at most this many nodes.
constexpr int64_t kSmallFormula = 128;
constexpr int kShortCost = 11;
/// Rows that a long reduction reads side by side.
constexpr int64_t kStreams = 8;

/// An estimate of the kernel's time.
Dim cycles_of(const Kernel& kernel) {
  int64_t cost = std::ssize(kernel.function.parameters) + 2;
  Dim elements = product(kernel.shape());
  for (const ir::Var& var : kernel.function.body.bindings) cost += op_of(var).cost;
  for (const ir::Var& var : kernel.anchors({StageKind::Rows, StageKind::Reduce, StageKind::Pool})) {
    elements = max(elements, product(operand(var, 0)->tensor().shape));
  }
  const Dim rows = kernel.shape().empty() ? Dim(1) : product(ops::leading(kernel.shape()));
  Dim all = elements * cost / kernel.options.target.lanes(DType::F32) + rows * kCyclesPerRow;
  if (!kernel.band) return all;
  return all / max(kernel.shape()[0] * kernel.shape()[1], 1) * kernel.band->images *
         kernel.band->rows;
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

/// Shares the positions of `grid` among threads.
void with_grid(const Kernel& kernel, const Shape& grid, bool needs_scratch,
               const std::function<void(const Shape&, const Sink&)>& write,
               const ScheduleUser& use) {
  const auto compute = [&](const Share& own, const Sink& sink) {
    // Nested loops over all the rows need no division to find their positions.
    if (own.rows.count == product(grid))
      return kernel.builder.loops(grid, [&](const Shape& at) { write(at, sink); });
    for_each_position(kernel.builder, grid, own.rows,
                      [&](const Shape& at, const Dim&) { write(at, sink); });
  };
  use({[&](const Schedule::Task& run) { share_rows(kernel, product(grid), needs_scratch, run); },
       compute});
}

/// `formula` with the first numbers of `at` for its symbols.
Formula at_position(const Formula& formula, const Shape& at) {
  shape::Substitution positions;
  for (size_t i = 0; i < formula.symbols.size(); ++i) positions.emplace(formula.symbols[i], at[i]);
  return formula.with(positions);
}

/// `across` is the axis that it reads along, and `down` the one that it stores along.
void with_blocks(const Kernel& kernel, Formula formula, size_t across, size_t down,
                 const ScheduleUser& use) {
  Builder& builder = kernel.builder;
  const Dim x = formula.symbols[across];
  const Dim y = formula.symbols[down];
  const Shape sides{formula.extents[across], formula.extents[down]};
  formula.take(std::max(across, down));
  formula.take(std::min(across, down));
  // Blocks follow each other as they lie in the result, if its strides are known.
  for (size_t last = formula.symbols.size(), axis = 0; axis + 1 < last; ++axis) {
    const auto step = [&](size_t i) {
      return coefficient(kernel.sink.address(formula.index), formula.symbols[i]);
    };
    if (const auto own = step(axis), inner = step(last - 1);
        own && inner && prove(lt(*own, *inner))) {
      std::swap(formula.symbols[axis], formula.symbols[last - 1]);
      std::swap(formula.extents[axis], formula.extents[last - 1]);
    }
  }
  const auto write = [&](const Shape& at, const Sink& sink) {
    const Formula plane = at_position(formula, at);
    const Dim left = at.end()[-2] * kBlock;
    const Dim top = at.back() * kBlock;
    const Dim columns = let_size(builder, "columns", min(sides[0] - left, kBlock));
    const Dim rows = let_size(builder, "rows", min(sides[1] - top, kBlock));
    const kernel::Buffer block = builder.scratch("block", sink.buffer->type, kBlock * kBlock);
    const auto copy_from = [&](const Matrix& source) {
      const Dim address = sink.address(plane.index);
      const kernel::Pointer corner{sink.buffer, substitute(address, {{x, left}, {y, top}})};
      copy_transposed(kernel, source, {corner, coefficient(address, x).value()}, rows, columns);
    };
    // Whole tiles of a plain copy need no scratch.
    const auto* load = plane.element.as<kernel::Load>();
    const auto stride =
        load && load->buffer->type == sink.buffer->type && coefficient(load->index, x) == Dim(1)
            ? coefficient(load->index, y)
            : std::nullopt;
    const int side = kernel.options.target.lanes(DType::F32);
    const bool is_plain = stride && !depends_on(*stride, x) && prove(ge(*stride, 0));
    builder.when(
        is_plain ? both(eq(rows % side, 0), eq(columns % side, 0)) : Dim(0),
        [&] {
          copy_from({{load->buffer, substitute(load->index, {{x, left}, {y, top}})}, *stride});
        },
        [&] {
          builder.loop("row", rows, [&](const Dim& row) {
            const Expr element =
                hoist_invariants(builder, substitute(plane.element, {{y, top + row}}), {x});
            builder.vector_loop(columns, vector_width(kernel.options.target, sides[0]),
                                [&](const Dim& column) {
                                  ops::store_element(builder, block, row * kBlock + column,
                                                     substitute(element, {{x, left + column}}));
                                });
          });
          copy_from({{block}, kBlock});
        });
  };
  with_grid(kernel,
            ops::joined(formula.extents, {ceil_div(sides[0], kBlock), ceil_div(sides[1], kBlock)}),
            true, write, use);
}

/// Writes pieces of the axis of a formula that is vectorized.
class PieceWriter {
 public:
  PieceWriter(const Kernel& kernel, const Formula& formula, Dim column, Dim extent)
      : builder_(kernel.builder), column_(std::move(column)), extent_(std::move(extent)) {
    const target::Target& target = kernel.options.target;
    bool reduces = false;
    kernel::visit(formula.element,
                  [&](const Expr& expr) { reduces = reduces || expr.as<kernel::Reduce>(); });
    const bool is_plain = formula.has_steps_up_to(column_, 1);
    is_small_ = formula.size() <= kSmallFormula;
    const bool has_borders = is_small_ && interior_of(formula.element, column_, extent_);
    width_ = (reduces && is_plain && !has_borders ? wide_width : vector_width)(target, extent_);
    const bool is_long = extent_.range().max > 2 * kMaxLanes;
    streams_ = is_plain && is_long && kernel.stage.kind == StageKind::Reduce;
    int cost = 0;
    for (const ir::Var& var : kernel.function.body.bindings) cost += op_of(var).cost;
    if (reduces || !is_plain || !is_long) return;
    // Narrow results fill a vector. A short formula runs at the pace of memory, and with less
    // counting between its loads more of them are in flight.
    const int filling =
        std::min(target.lanes(kernel.sink.buffer->type), kMaxLanes) / target.lanes(DType::F32);
    interleaved_ = cost <= kShortCost ? std::max(filling, 2) : interleaving(target, cost);
  }

  bool needs_scratch() const { return streams_; }
  Dim pieces() const { return prove(le(extent_, kPiece)) ? Dim(1) : ceil_div(extent_, kPiece); }

  Span piece(const Dim& number) const {
    if (pieces() == Dim(1)) return {0, extent_};
    const Dim count = min(extent_ - number * kPiece, kPiece);
    return {number * kPiece, exact_quotient(extent_, width_)
                                 ? let_size(builder_, "vectors", count / width_) * width_
                                 : let_size(builder_, "count", count)};
  }

  void write(Formula line, const Span& piece, const Sink& sink) const {
    line.element = hoist_invariants(builder_, line.element, {column_});
    if (streams_) line.element = with_totals_in_scratch(line.element, piece);
    const auto interior = is_small_ ? interior_of(line.element, column_, extent_) : std::nullopt;
    if (!interior) {
      return sweep(builder_, piece.count, width_, interleaved_,
                   [&](const Dim& step) { store(line, piece.begin + step, sink); });
    }
    const Dim end = piece.begin + piece.count;
    const Dim first = let_size(builder_, "first", clamp(interior->begin, piece.begin, end));
    const Dim fits = let_size(builder_, "fits", clamp(interior->end, first, end) - first);
    const Dim count = let_size(builder_, "count", select(lt(fits, width_), 0, fits));
    Formula inner = line;
    inner.element = interior->element;
    // The last vector overlaps the one before it, so that it needs no mask.
    builder_.loop("v", ceil_div(count, width_), [&](const Dim& step) {
      const Dim start = let_size(builder_, "start", first + min(step * width_, count - width_));
      builder_.lanes(width_, [&](const Dim& lane) { store(inner, start + lane, sink); });
    });
    builder_.loop("side", 2, [&](const Dim& side) {
      const Dim start =
          let_size(builder_, "start", select(eq(side, 0), piece.begin, first + count));
      const Dim length = let_size(builder_, "length", select(eq(side, 0), first, end) - start);
      builder_.when(
          le(length, kShortAxis),
          [&] { builder_.loop("x", length, [&](const Dim& x) { store(line, start + x, sink); }); },
          [&] {
            builder_.loop("v", ceil_div(length, width_), [&](const Dim& step) {
              builder_.lanes(width_, length - step * width_, [&](const Dim& lane) {
                store(line, start + step * width_ + lane, sink);
              });
            });
          });
    });
  }

  /// For a short axis that follows this one in memory: `lines` has a formula for each position.
  void write_interleaved(const std::vector<Formula>& lines, const Span& piece,
                         const Sink& sink) const {
    const Dim whole = piece.count / width_;
    builder_.loop("v", whole, [&](const Dim& step) {
      const Dim first = piece.begin + step * width_;
      builder_.lanes(width_, [&](const Dim& lane) {
        std::vector<kernel::Variable> vectors;
        vectors.reserve(lines.size());
        for (const Formula& line : lines)
          vectors.push_back(builder_.declare(
              "part", substitute(line.element, {{column_, first + lane}}), width_));
        Dim address = substitute(sink.address(lines[0].index), {{column_, first}});
        for (const kernel::Variable& vector : interleave(builder_, vectors)) {
          ops::store_element(builder_, sink.buffer, address + lane, read(vector));
          address = address + width_;
        }
      });
    });
    builder_.loop("x", piece.count % width_, [&](const Dim& x) {
      for (const Formula& line : lines) store(line, piece.begin + whole * width_ + x, sink);
    });
  }

 private:
  void store(const Formula& line, const Dim& column, const Sink& sink) const {
    const Formula lane = line.with({{column_, column}});
    sink.store(builder_, lane.index, lane.element);
  }

  /// Runs the reductions that `element` always needs over the whole piece, a few rows at a time.
  /// Memory is then read in long runs, and not in a narrow strip down all the rows.
  Expr with_totals_in_scratch(const Expr& element, const Span& piece) const {
    kernel::NodeSubstitution totals;
    std::unordered_set<const kernel::ExprNode*> seen;
    for (std::vector<Expr> pending{element}; !pending.empty();) {
      const Expr expr = pending.back();
      pending.pop_back();
      const auto* choice = expr.as<kernel::Select>();
      if (!seen.insert(expr.get()).second || expr.as<kernel::Bind>() || (choice && choice->lazy))
        continue;
      const auto* sum = expr.as<kernel::Reduce>();
      if (!sum) std::ranges::copy(operands(expr), std::back_inserter(pending));
      if (!sum || sum->extent.range().max <= kStreams || depends_on(sum->extent, column_)) continue;
      const kernel::Buffer total = builder_.scratch("totals", expr.type(), min(extent_, kPiece));
      builder_.vector_loop(piece.count, width_, [&](const Dim& i) {
        builder_.store(total, i, identity(sum->op, expr.type()));
      });
      builder_.loop("rows", ceil_div(sum->extent, kStreams), [&](const Dim& group) {
        const Dim rows =
            let_size(builder_, "rows", min(sum->extent - group * kStreams, kStreams), 1);
        builder_.vector_loop(piece.count, width_, [&](const Dim& i) {
          const Expr some = kernel::reduce(sum->op, rows, [&](const Dim& row) {
            return substitute(sum->body,
                              {{sum->symbol, group * kStreams + row}, {column_, piece.begin + i}});
          });
          builder_.store(total, i, binary(sum->op, load(total, i), some));
        });
      });
      totals.emplace(expr.get(), load(total, column_ - piece.begin));
    }
    return substitute(element, {}, totals);
  }

  Builder& builder_;
  Dim column_, extent_;
  int width_ = 1;
  int interleaved_ = 1;
  bool is_small_ = false;
  bool streams_ = false;
};

void with_formula(const Kernel& kernel, Sums sums, const ScheduleUser& use) {
  Builder& builder = kernel.builder;
  Formula formula(kernel, sums);
  if (formula.symbols.empty()) {
    return with_grid(
        kernel, {}, false,
        [&](const Shape&, const Sink& sink) {
          sink.store(builder, formula.index, formula.element);
        },
        use);
  }
  const size_t axes = formula.symbols.size();
  const Dim address = kernel.sink.address(formula.index);
  const auto step_of = [&](size_t axis) { return coefficient(address, formula.symbols[axis]); };
  const auto is_short = [&](size_t axis) {
    return formula.extents[axis].range().max <= kShortAxis;
  };
  size_t stored = axes - 1;
  for (size_t axis = 0; axis < axes; ++axis) {
    if (step_of(axis) == Dim(1)) stored = axis;
  }
  size_t loaded = stored;
  for (size_t axis = 0; axis < axes; ++axis) {
    if (!is_short(axis) && formula.contiguous_loads(axis) > 0 &&
        formula.gathers(axis) < formula.gathers(loaded))
      loaded = axis;
  }
  if (loaded != stored && !is_short(stored) && step_of(stored) == Dim(1) && step_of(loaded)) {
    return with_blocks(kernel, formula, loaded, stored, use);
  }

  // A short last axis, such as an image's colours, goes inside or around the one before it.
  const bool has_short_axis = stored > 0 && is_short(stored);
  const auto positions = formula.extents[stored].constant();
  const bool interleaves = has_short_axis && positions && step_of(stored) == Dim(1) &&
                           step_of(stored - 1) == Dim(*positions) && !is_short(stored - 1) &&
                           formula.size() <= kSmallFormula &&
                           formula.has_steps_up_to(formula.symbols[stored - 1], kShortAxis);
  const bool is_around =
      has_short_axis && formula.contiguous_loads(stored - 1) > formula.contiguous_loads(stored);
  const auto short_axis =
      interleaves || is_around ? formula.take(stored--) : std::pair(Dim::symbol("none"), Dim(1));
  const auto [column, extent] = formula.take(stored);
  const PieceWriter writer(kernel, formula, column, extent);
  // Rows come after pieces, which are mostly one, since a step along the last axis needs no
  // division.
  const auto rows_last = [](Shape all) {
    if (all.size() > 1) std::swap(all.back(), all.end()[-2]);
    return all;
  };
  const auto write = [&](const Shape& position, const Sink& sink) {
    const Shape at = rows_last(position);
    const Span piece = writer.piece(at.back());
    const auto line = [&](const Dim& c) {
      return at_position(formula, at).with({{short_axis.first, c}});
    };
    if (!interleaves)
      return builder.loop("c", short_axis.second,
                          [&](const Dim& c) { writer.write(line(c), piece, sink); });
    std::vector<Formula> lines;
    for (int64_t c = 0; c < *positions; ++c) lines.push_back(line(c));
    writer.write_interleaved(lines, piece, sink);
  };
  with_grid(kernel, rows_last(ops::joined(formula.extents, {writer.pieces()})),
            writer.needs_scratch(), write, use);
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
