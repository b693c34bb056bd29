#include "schedule/cpu/rows.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/traverse.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// Keeping a value costs a store and a load, so it must take more than that to compute.
constexpr int kMinKeptCost = 4;

/// The values that `var` is computed from without moving along its rows, in program order.
std::vector<ir::Var> along_rows(const Kernel& kernel, const ir::Var& var) {
  std::unordered_set<ir::Var> reached{var};
  std::vector<ir::Var> found;
  for (const ir::Var& member : kernel.function.body.bindings | std::views::reverse) {
    if (!reached.contains(member)) continue;
    found.push_back(member);
    const ir::Apply& apply = *member->as<ir::Apply>();
    if (ops::definition(apply).fusion == ops::Fusion::Elementwise || kernel.reduces_rows(member) ||
        ops::as_op(member, ops::kReshape)) {
      reached.insert(apply.operands.begin(), apply.operands.end());
    }
  }
  std::ranges::reverse(found);
  return found;
}

/// How many vectors of a row to work on at once, for a formula of `members`. Around an integer
/// contraction that is always several, since bytes fill few lanes.
int interleaved_vectors(const Kernel& kernel, const std::vector<ir::Var>& members) {
  constexpr int kRequantizing = 16;
  const auto packing = ops::packing_of(kernel.stage.anchor);
  // A lookup takes as long for a few bytes as for a whole vector of them.
  if (std::ranges::any_of(members,
                          [](const ir::Var& member) { return as_op(member, ops::kLookup); }))
    return std::min(kernel.options.target.vector_bytes, kMaxLanes) /
           kernel.options.target.lanes(DType::F32);
  int cost = 0;
  for (const ir::Var& member : members) cost += op_of(member).cost;
  return interleaving(kernel.options.target,
                      packing && packing->is_integer() ? kRequantizing : cost);
}

class RowWriter {
 public:
  RowWriter(const Kernel& kernel, const Elements& elements, const ir::Var& var, Sums sums)
      : kernel_(kernel), builder_(kernel.builder), elements_(elements), sums_(sums) {
    const std::vector<ir::Var> members = along_rows(kernel, var);
    if (std::ranges::none_of(members, std::bind_front(&Kernel::reduces_rows, &kernel))) {
      interleaved_ = interleaved_vectors(kernel, members);
      return;
    }
    std::unordered_map<ir::Var, int> users;
    for (const ir::Var& member : members) {
      const std::vector<ir::Var> used = operands(member->expr);
      for (const ir::Var& operand : std::unordered_set(used.begin(), used.end())) ++users[operand];
    }
    std::unordered_map<ir::Var, int> cost;  // Of computing a value again.
    for (const ir::Var& member : members) {
      const ops::Definition& op = op_of(member);
      int total = op.cost;
      for (const ir::Var& operand : operands(member->expr)) {
        total += cost.contains(operand) ? cost[operand] : operand->as<ir::Constant>() ? 0 : 1;
      }
      const Shape& shape = member->tensor().shape;
      const bool is_row = !shape.empty() && shape.back() != Dim(1);
      cost[member] = is_row ? std::min(total, kMinKeptCost) : 0;
      if (kernel.reduces_rows(member)) {
        elements_ = elements_.with(
            member, [=, this](const Shape& index) { return reduced(member, index); });
      } else if (op.fusion == ops::Fusion::Contraction) {
        cost[member] = 1;
      } else if (users[member] > 1 && cost[member] >= kMinKeptCost) {
        cost[member] = 1;
        kept_.emplace(member, std::vector<Kept>{});
        elements_ =
            elements_.with(member, [=, this](const Shape& index) { return kept(member, index); });
      }
    }
  }

  /// One vector loop over `columns` of a row. `prepare` runs once all that it needs has been
  /// staged.
  void sweep(const Elements::Reader& element_at, const Shape& row, const Dim& extent,
             const Span& columns, int width, const std::function<void()>& prepare,
             const RowSink& sink) {
    const Dim column = Dim::index("column", extent);
    columns_.push_back(column);
    Expr element = element_at(ops::joined(row, {extent == Dim(1) ? Dim(0) : column}));
    columns_.pop_back();
    if (prepare) prepare();
    const auto loop = [&] {
      element = hoist_invariants(builder_, with_totals(sums_, element), {column});
      const auto write = [&](const Dim& at) { sink(at, substitute(element, {{column, at}})); };
      cpu::sweep(builder_, columns.count, width,
                 extent.range().max >= int64_t{width} * interleaved_ ? interleaved_ : 1,
                 [&](const Dim& step) { write(columns.begin + step); });
    };
    builder_.when(gt(columns.count, 0), loop);
  }

  Elements::Reader reader(const ir::Var& var) {
    return [=, this](const Shape& index) { return elements_.at(var, index); };
  }

 private:
  struct Kept {
    Shape row;
    kernel::Buffer buffer;
  };

  /// A value can be staged only if its row stays the same throughout the loops being prepared.
  bool is_steady(const Shape& row) const {
    return std::ranges::none_of(row, [&](const Dim& position) {
      return std::ranges::any_of(columns_,
                                 [&](const Dim& column) { return depends_on(position, column); });
    });
  }

  kernel::Buffer find_kept(const ir::Var& var, const Shape& row) const {
    const std::vector<Kept>& all = kept_.at(var);
    const auto found = std::ranges::find(all, row, &Kept::row);
    return found == all.end() ? nullptr : found->buffer;
  }

  kernel::Buffer keep(const ir::Var& var, const Shape& row) {
    const ir::TensorType& type = var->tensor();
    kept_.at(var).push_back(
        {row, builder_.scratch("row", compute_type(type.dtype), type.shape.back())});
    return kept_.at(var).back().buffer;
  }

  Expr kept(const ir::Var& var, const Shape& index) {
    const Shape row = ops::leading(index);
    if (!is_steady(row)) return elements_.compute(var, index);
    kernel::Buffer buffer = find_kept(var, row);
    if (!buffer) {
      const Dim& extent = var->tensor().shape.back();
      sweep(
          [&](const Shape& at) { return elements_.compute(var, at); }, row, extent, {0, extent},
          vector_width(kernel_.options.target, extent), [&] { buffer = keep(var, row); },
          [&](const Dim& column, const Expr& element) { builder_.store(buffer, column, element); });
    }
    return load(buffer, index.back());
  }

  Expr reduced(const ir::Var& var, const Shape& index) {
    if (!is_steady(index)) return elements_.compute(var, index);
    const ir::Var& source = operand(var, 0);
    const Shape& shape = source->tensor().shape;
    const kernel::BinaryOp by = ops::kReduce.of(var).by;
    const int width = wide_width(kernel_.options.target, shape.back());
    const DType type = compute_type(var->tensor().dtype);
    const Expr none = identity(by, total_type(sums_, by, type));
    const kernel::Variable partial = builder_.declare("partial", none, width);
    // A row whose length only the run knows starts with several vectors at once, if it is long.
    const int wide = wide_width(kernel_.options.target, shape.back().range().max);
    const bool may_widen = !shape.back().constant() && wide > width && !kernel_.stage.attention;
    const Dim head = may_widen ? shape.back() / wide * wide : 0;
    const kernel::Variable wide_partial =
        may_widen ? builder_.declare("partial", none, wide) : nullptr;
    const std::vector<int64_t> axes = ops::kReduce.of(var).axes;
    Shape others;
    for (const int64_t axis : std::span(axes).first(axes.size() - 1)) others.push_back(shape[axis]);
    builder_.loops(others, [&](const Shape& positions) {
      Shape row = ops::leading(index);
      for (size_t i = 0; i < positions.size(); ++i) row[axes[i]] = positions[i];
      // A source that is to be kept is stored by the same loop.
      const bool keeps = kept_.contains(source) && !find_kept(source, row);
      const Elements::Reader computed = [&](const Shape& at) {
        return elements_.compute(source, at);
      };
      kernel::Buffer buffer;
      const auto add_up = [&](const Span& columns, const kernel::Variable& total) {
        sweep(
            keeps ? computed : reader(source), row, shape.back(), columns, total->lanes,
            [&] { buffer = keeps && !buffer ? keep(source, row) : buffer; },
            [&](const Dim& column, const Expr& element) {
              const Expr value = read(builder_.declare("value", element, total->lanes));
              if (buffer) builder_.store(buffer, column, value);
              builder_.assign(total, binary(by, read(total), cast(value, total->type)));
            });
      };
      if (may_widen) add_up({0, head}, wide_partial);
      add_up({head, shape.back() - head}, partial);
    });
    const kernel::Variable total = builder_.declare("total", across_lanes(by, partial));
    builder_.when(gt(head, 0), [&] {
      builder_.assign(total, binary(by, read(total), across_lanes(by, wide_partial)));
    });
    return read(builder_.declare("total", cast(read(total), type)));
  }

  const Kernel& kernel_;
  Builder& builder_;
  Elements elements_;
  Sums sums_;
  Shape columns_;
  int interleaved_ = 1;
  std::unordered_map<ir::Var, std::vector<Kept>> kept_;
};

}  // namespace

void write_row(const Kernel& kernel, const Elements& elements, const ir::Var& var, const Shape& row,
               const Span& columns, const RowSink& sink, Sums sums) {
  RowWriter writer(kernel, elements, var, sums);
  const Dim& extent = var->tensor().shape.back();
  writer.sweep(writer.reader(var), row, extent, columns,
               vector_width(kernel.options.target, extent), nullptr, sink);
}

void write_epilogue(const Kernel& kernel, const Span& rows, const Span& columns,
                    const std::function<Expr(const Dim&, const Dim&)>& result, const Sink& sink) {
  const ir::Var& anchor = kernel.stage.anchor;
  if (kernel.shape().empty()) {
    const auto only = [&](const Shape&) { return result(0, 0); };
    return sink.store(kernel.builder, {}, kernel.elements.with(anchor, only).at(kernel.value, {}));
  }
  for_each_position(kernel.builder, ops::leading(kernel.shape()), rows,
                    [&](const Shape& row, const Dim& before) {
                      const Elements elements = kernel.elements.with(
                          anchor, [&](const Shape& index) { return result(before, index.back()); });
                      write_row(kernel, elements, kernel.value, row, columns,
                                [&](const Dim& column, const Expr& element) {
                                  sink.store(kernel.builder, ops::joined(row, {column}), element);
                                });
                    });
}

}  // namespace supple::schedule::cpu
