// Matrix products and attention.
//
// A left operand that lies in memory in rows is read where it is; any other is computed into
// scratch, a block of rows at a time. If those rows come from another product, as attention's
// probabilities do from its scores, that product's block is computed just before, also in scratch.

#include "schedule/cpu/gemm.h"
#include "schedule/cpu/matrices.h"
#include "schedule/cpu/right_operand.h"
#include "schedule/cpu/rounded.h"
#include "schedule/cpu/rows.h"

namespace supple::schedule::cpu {
namespace {

using ops::joined;
using ops::leading;

/// The operands of one product.
class Product {
 public:
  Product(const Kernel& kernel, ir::Var var)
      : kernel_(kernel),
        var_(std::move(var)),
        a_(operand(var_, 0)),
        b_(operand(var_, 1)),
        is_packed_(ops::packing_of(var_).has_value()),
        format_(kernel.options.target, var_),
        is_flat_(!kernel.stage.attention && product(right_batch()) == Dim(1)),
        steps_{0, b_->tensor().shape.end()[-2]} {
    if (const auto& attention = kernel.stage.attention; attention && var_ == kernel.stage.anchor) {
      steps_ = {attention->first_key, attention->end_key - attention->first_key};
    }
  }

  /// With one right operand for the whole batch, the batch's rows are the rows of one product.
  Shape batch() const { return is_flat_ ? Shape{} : leading(var_->tensor().shape, 2); }
  Shape row_axes() const {
    return is_flat_ ? leading(a_->tensor().shape) : Shape{a_->tensor().shape.end()[-2]};
  }
  Dim rows() const { return product(row_axes()); }
  Dim columns() const { return var_->tensor().shape.back(); }
  Dim depth() const { return steps_.count; }
  const GemmFormat& format() const { return format_; }
  int64_t group() const { return format_.group(); }
  bool is_packed() const { return is_packed_; }

  /// The left operand from row `first` on, if it lies in memory as a micro-kernel reads it.
  std::optional<Matrix> left_in_place(const Shape& batch, const Dim& first) const {
    const Shape& shape = a_->tensor().shape;
    if (format_.run > 0 || !exact_quotient(shape.back(), group())) return std::nullopt;
    if (const kernel::Buffer buffer = kernel_.elements.memory_of(a_); buffer && is_flat_) {
      if (buffer->type != format_.left) return std::nullopt;
      return Matrix{{buffer, first * shape.back()}, shape.back()};
    }
    const AnyPosition any(row_axes(), shape.back());
    const Expr element = format_.as_left(left_at(batch, any));
    const auto* load = element.as<kernel::Load>();
    const auto matrix = load ? any.matrix_at({load->buffer, load->index}) : std::nullopt;
    if (!matrix || !exact_quotient(matrix->stride, group())) return std::nullopt;
    return matrix->from(first);
  }

  /// What the left operand is made from, from row `first` on.
  std::vector<Matrix> sources_of_left(const Shape& batch, const Dim& first) const {
    const AnyPosition any(row_axes(), a_->tensor().shape.back());
    std::vector<Matrix> sources = any.matrices_in(left_at(batch, any));
    for (Matrix& source : sources) source = source.from(first);
    return sources;
  }

  Matrix left(const Elements& elements, const Shape& batch, const Span& rows,
              const Dim& most) const {
    if (const auto direct = left_in_place(batch, rows.begin)) return *direct;
    Builder& builder = kernel_.builder;
    if (format_.run > 0) return rounded_left(batch, rows, most);
    const Dim stride = padded_stride(depth()) * group();
    const Dim length = group() == 1 ? depth() : a_->tensor().shape.back();
    const kernel::Buffer buffer = builder.scratch("left", format_.left, most * stride);
    with_sums(kernel_, [&](Sums sums) {
      for_each_position(builder, row_axes(), rows, [&](const Shape& row, const Dim& before) {
        const auto store = [&](const Dim& k, const Expr& element) {
          builder.store(buffer, before * stride + k - steps_.begin, format_.as_left(element));
        };
        // Half a word of garbage might be NaN, which a weight of zero does not hide.
        if (format_.left == DType::BF16 && !exact_quotient(length, group()))
          builder.store(buffer, before * stride + length, kernel::constant(format_.left, 0));
        write_row(kernel_, elements, a_, left_index(batch, row), {steps_.begin, length}, store,
                  sums);
      });
    });
    return {{buffer}, stride};
  }

  Multiplier right(const Shape& batch, const Span& panels, const Dim& most) const {
    const Shape at = is_flat_ ? Shape(right_batch().size(), 0)
                              : ops::broadcast_index(batch, this->batch(), right_batch());
    if (is_packed_) return by_weights(kernel_, var_, at);
    const auto element = [at, b = b_, first = steps_.begin, &elements = kernel_.elements](
                             const Dim& k, const Dim& column) {
      return elements.at(b, joined(at, {first + k, column}));
    };
    return RightOperand(kernel_, element, depth(), columns(), format_)
        .multiplier(rows(), panels, most);
  }

 private:
  Matrix rounded_left(const Shape& batch, const Span& rows, const Dim& most) const {
    Builder& builder = kernel_.builder;
    const Dim& length = a_->tensor().shape.back();
    const Dim stride =
        padded_stride(format_.left_offset(depth())) * (size_of(DType::I32) / size_of(format_.left));
    const kernel::Buffer rounded = builder.scratch("left", format_.left, most * stride);
    const kernel::Buffer floats = builder.scratch("row", DType::F32, length);
    for_each_position(builder, row_axes(), rows, [&](const Shape& row, const Dim& before) {
      write_row(kernel_, kernel_.elements, a_, left_index(batch, row), {0, length},
                [&](const Dim& k, const Expr& element) { builder.store(floats, k, element); });
      round_row(kernel_, format_, {floats}, {rounded, before * stride}, length);
    });
    return {{rounded}, stride};
  }

  Expr left_at(const Shape& batch, const AnyPosition& any) const {
    return kernel_.elements.at(a_, joined(left_index(batch, any.row), {any.column}));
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
  GemmFormat format_;
  bool is_flat_;
  Span steps_;  ///< Of the depth. An attention takes only its range of keys.
};

Gemm::Rows attend(const Kernel& kernel, const Product& outer, const ir::Var& scores,
                  const Shape& batch, const Dim& most) {
  Builder& builder = kernel.builder;
  const Product inner(kernel, scores);
  const int width = inner.format().width();
  const Shape at = ops::broadcast_index(batch, outer.batch(), inner.batch());
  const Dim panels = ceil_div(inner.columns(), width);
  const Multiplier multiply_by_keys = inner.right(at, {0, panels}, panels);
  const Dim stride = panels * width + width;
  const kernel::Buffer block = builder.scratch("scores", inner.format().sums, most * stride);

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

void with_matmul(const Kernel& kernel, const ScheduleUser& use) {
  const ir::Var scores = kernel.stage.attention ? kernel.stage.attention->scores : nullptr;
  const Product product(kernel, kernel.stage.anchor);
  const Span own = own_cells(kernel, product.row_axes());
  const GemmSize size{.batch = product.batch(),
                      .rows = own.count,
                      .columns = product.columns(),
                      .depth = product.depth(),
                      .computes_left = !product.left_in_place(Shape(product.batch().size(), 0), 0),
                      .computes_right = !product.is_packed(),
                      .extra_row_elements = scores ? scores->tensor().shape.back() : 0};
  Gemm gemm{size, product.format(), own.begin};
  gemm.left = [&](const Shape& batch, const Dim& most) -> Gemm::Rows {
    if (scores) return attend(kernel, product, scores, batch, most);
    return [=, &kernel, &product](const Span& rows) {
      Matrix left = product.left(kernel.elements, batch, rows, most);
      left.wanted = product.sources_of_left(batch, rows.begin + rows.count);
      return left;
    };
  };
  gemm.right = [&](const Shape& batch, const Span& panels, const Dim& most) {
    return product.right(batch, panels, most);
  };
  gemm.corner = [&](const Shape& batch) {
    return std::array<Dim, 2>{ops::flatten(batch, size.batch) * size.rows, 0};
  };
  with_gemm(kernel, gemm, use);
}

}  // namespace supple::schedule::cpu
