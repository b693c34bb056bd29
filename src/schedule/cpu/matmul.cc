// Matrix products and attention.
//
// A left operand that lies in memory in rows is read where it is; any other is computed into
// scratch, a block of rows at a time. If those rows come from another product, as attention's
// probabilities do from its scores, that product's block is computed just before, also in scratch.

#include "schedule/cpu/contraction.h"
#include "schedule/cpu/cpu.h"
#include "schedule/cpu/right_operand.h"
#include "schedule/cpu/rows.h"

namespace supple::schedule::cpu {
namespace {

using ops::joined;
using ops::leading;

/// The operands of one product.
class Product {
 public:
  Product(const Kernel& kernel, ir::Var var, bool may_flatten)
      : kernel_(kernel),
        var_(std::move(var)),
        a_(operand(var_, 0)),
        b_(operand(var_, 1)),
        is_packed_(!ops::as_op(var_, "matmul")),
        width_(kernel.options.target.panel_width(type())),
        is_flat_(may_flatten && product(right_batch()) == Dim(1)) {}

  /// With one right operand for the whole batch, the batch's rows are the rows of one product.
  Shape batch() const { return is_flat_ ? Shape{} : leading(var_->tensor().shape, 2); }
  Shape row_axes() const {
    return is_flat_ ? leading(a_->tensor().shape) : Shape{a_->tensor().shape.end()[-2]};
  }
  Dim rows() const { return product(row_axes()); }
  Dim columns() const { return var_->tensor().shape.back(); }
  Dim depth() const { return b_->tensor().shape.end()[-2]; }
  DType type() const { return compute_type(var_->tensor().dtype); }
  /// How many elements of the left operand are one step of the depth.
  int64_t group() const { return size_of(type()) / size_of(left_type(var_)); }
  bool is_packed() const { return is_packed_; }
  int width() const { return width_; }

  /// The left operand from row `first` on, if it lies in memory as a micro-kernel reads it.
  std::optional<Matrix> left_in_place(const Shape& batch, const Dim& first) const {
    const Shape& shape = a_->tensor().shape;
    if (!exact_quotient(shape.back(), group())) return std::nullopt;
    if (const kernel::Buffer buffer = kernel_.elements.memory_of(a_); buffer && is_flat_) {
      if (buffer->type != left_type(var_)) return std::nullopt;
      return Matrix{{buffer, first * shape.back()}, shape.back()};
    }
    const Shape axes = row_axes();
    Shape row;
    for (const Dim& extent : axes)
      row.push_back(extent == Dim(1) ? Dim(0) : Dim::index("row", extent));
    const Dim k = Dim::index("k", shape.back());
    const Expr element =
        as_left(var_, kernel_.elements.at(a_, joined(left_index(batch, row), {k})));
    const auto* load = element.as<kernel::Load>();
    if (!load || coefficient(load->index, k) != Dim(1)) return std::nullopt;

    // The rows must be evenly spaced across all the axes that number them.
    shape::Substitution origin{{k, 0}};
    std::optional<Dim> stride;
    for (size_t i = row.size(); i-- > 0;) {
      if (!row[i].is_symbol()) continue;
      origin.emplace(row[i], 0);
      if (!stride) stride = coefficient(load->index, row[i]);
      if (!stride) return std::nullopt;
    }
    const Dim start = substitute(load->index, origin);
    const Dim step = substitute(stride.value_or(0), origin);
    if (load->index != start + ops::flatten(row, axes) * step + k || !prove(ge(step, 0)) ||
        !exact_quotient(step, group())) {
      return std::nullopt;
    }
    return Matrix{{load->buffer, start + first * step}, step};
  }

  Matrix left(const Elements& elements, const Shape& batch, const Span& rows,
              const Dim& most) const {
    if (const auto direct = left_in_place(batch, rows.begin)) return *direct;
    Builder& builder = kernel_.builder;
    const Dim stride = padded_stride(depth()) * group();
    const Dim length = group() == 1 ? depth() : a_->tensor().shape.back();
    const kernel::Buffer buffer = builder.scratch("left", left_type(var_), most * stride);
    with_sums(kernel_, [&](Sums sums) {
      for_each_position(builder, row_axes(), rows, [&](const Shape& row, const Dim& before) {
        const auto store = [&](const Dim& k, const Expr& element) {
          builder.store(buffer, before * stride + k, as_left(var_, element));
        };
        write_row(kernel_, elements, a_, left_index(batch, row), {0, length}, store, sums);
      });
    });
    return {{buffer}, stride};
  }

  Multiplier right(const Shape& batch, const Span& panels, const Dim& most) const {
    const Shape at = is_flat_ ? Shape(right_batch().size(), 0)
                              : ops::broadcast_index(batch, this->batch(), right_batch());
    if (is_packed_) {
      const Panels weights = packed(at);
      const Depth steps(kernel_, depth(), type(), weights.block);
      const Dim size = product(b_->tensor().shape);
      return in_sections(kernel_, steps, by_panels(kernel_, weights, size, 0, steps));
    }
    const auto element = [at, b = b_, &elements = kernel_.elements](const Dim& k,
                                                                    const Dim& column) {
      return elements.at(b, joined(at, {k, column}));
    };
    return RightOperand(kernel_, element, depth(), columns(), type())
        .multiplier(rows(), panels, most);
  }

 private:
  Panels packed(const Shape& batch) const {
    const auto memory = [&](size_t i) { return kernel_.elements.memory_of(operand(var_, i)); };
    Panels panels{{memory(1), ops::flatten(joined(batch, {0, 0, 0}), b_->tensor().shape)}};
    if (const ir::Apply* blocks = ops::as_op(var_, "matmul_blocks")) {
      panels.scales = {memory(2)};
      if (blocks->operands.size() > 3) panels.zeros = {memory(3)};
      panels.block = blocks->attributes.integer("block");
      panels.has_nibbles = blocks->attributes.integer("bits") == 4;
    }
    return panels;
  }

  Shape right_batch() const { return leading(b_->tensor().shape, is_packed_ ? 3 : 2); }

  /// The index of a row of the left operand.
  Shape left_index(const Shape& batch, const Shape& row) const {
    if (is_flat_) return row;
    return joined(ops::broadcast_index(batch, this->batch(), leading(a_->tensor().shape, 2)), row);
  }

  const Kernel& kernel_;
  ir::Var var_, a_, b_;
  bool is_packed_;
  int width_;
  bool is_flat_;
};

Contraction::Rows attend(const Kernel& kernel, const Product& outer, const ir::Var& scores,
                         const Shape& batch, const Dim& most) {
  Builder& builder = kernel.builder;
  const Product inner(kernel, scores, false);
  const Shape at = ops::broadcast_index(batch, outer.batch(), inner.batch());
  const Dim panels = ceil_div(inner.columns(), inner.width());
  const Multiplier multiply_by_keys = inner.right(at, {0, panels}, panels);
  const Dim stride = panels * inner.width() + inner.width();
  const kernel::Buffer block = builder.scratch("scores", inner.type(), most * stride);

  return [=, &kernel, &outer](const Span& rows) {
    // The scores may turn out to be one row that a mask broadcasts.
    const Dim first = ops::broadcast_index({rows.begin}, {outer.rows()}, {inner.rows()})[0];
    const Span own{first,
                   inner.rows() == outer.rows() ? rows.count : min(rows.count, inner.rows())};
    multiply_by_keys(inner.left(kernel.elements, at, own, most), own.count, {0, inner.columns()},
                     {{block}, stride});
    const Elements elements = kernel.elements.with(scores, [&](const Shape& index) {
      return load(block, (index.end()[-2] - first) * stride + index.back());
    });
    return outer.left(elements, batch, rows, most);
  };
}

}  // namespace

void write_matmul(const Kernel& kernel, const ir::Var& anchor) {
  const ir::Var scores = scores_of(kernel.function);
  const Product product(kernel, anchor, !scores);
  Contraction c{product.batch(), product.rows(), product.columns(), product.depth(),
                product.type()};
  c.computes_left = !product.left_in_place(Shape(c.batch.size(), 0), 0);
  c.computes_right = !product.is_packed();
  if (scores) c.extra_row_elements = scores->tensor().shape.back();
  c.left = [&](const Shape& batch, const Dim& most) -> Contraction::Rows {
    if (scores) return attend(kernel, product, scores, batch, most);
    return [=, &kernel, &product](const Span& rows) {
      return product.left(kernel.elements, batch, rows, most);
    };
  };
  c.right = [&](const Shape& batch, const Span& panels, const Dim& most) {
    return product.right(batch, panels, most);
  };
  c.finish = [&](const Shape& batch, const Span& rows, const Span& columns, const auto& result) {
    const Span numbered{ops::flatten(batch, c.batch) * c.rows + rows.begin, rows.count};
    write_epilogue(kernel, anchor, numbered, columns, result);
  };
  write_contraction(kernel, c);
}

}  // namespace supple::schedule::cpu
