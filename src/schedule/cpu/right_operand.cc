#include "schedule/cpu/right_operand.h"

#include "schedule/cpu/blocking.h"
#include "schedule/cpu/multiply.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// So few columns would leave most lanes idle. Each is a dot product with the depth in the lanes,
/// whatever the number of rows, since that adds the terms in an order of its own.
constexpr int64_t kMostDotProducts = 4;

}  // namespace

RightOperand::RightOperand(const Kernel& kernel, Element element, const Dim& depth, Dim columns,
                           const GemmFormat& format)
    : kernel_(kernel),
      builder_(kernel.builder),
      element_(std::move(element)),
      format_(format),
      depth_(kernel, depth, format),
      columns_(std::move(columns)),
      type_(format.sums),
      lanes_(format.lanes()) {
  const Dim k = Dim::index("k", depth);
  const Dim column = Dim::index("column", columns_);
  const Expr any = element_(k, columns_ == Dim(1) ? Dim(0) : column);
  runs_along_depth_ = contiguous_loads(any, k) > contiguous_loads(any, column);
}

Multiplier RightOperand::multiplier(const Dim& rows, const Span& panels, const Dim& most) const {
  return in_sections(kernel_, depth_, section_multiplier(rows, panels, most, {0, depth_.steps}));
}

SectionMultiplier RightOperand::section_multiplier(const Dim& rows, const Span& panels,
                                                   const Dim& most, const Span& steps) const {
  const Dim is_narrow = runs_along_depth_ ? le(columns_, kMostDotProducts) : eq(columns_, 1);
  const Dim is_in_place = either(is_narrow, le(rows, runs_along_depth_ ? 1 : 2));
  const Dim panel_size = depth_.steps * format_.width();
  const kernel::Buffer buffer =
      builder_.scratch("right", type_, select(is_in_place, 0, most * panel_size));
  builder_.when(negate(is_in_place), [&] { pack(panels, steps, buffer); });
  const SectionMultiplier tiled =
      by_panels(kernel_, {format_, {buffer}}, panels.count * panel_size, panels.begin, depth_);

  return [=, *this](const Matrix& a, const Dim& count, const Span& columns, const Matrix& c,
                    const Span& section) {
    const auto write_row = [&](const Dim& row) {
      const Left left = [&](const Dim& k) {
        return load(a.start.buffer, a.start.offset + row * a.stride + k);
      };
      const Store store = [&](const Dim& column, const Expr& sum) {
        builder_.store(c.start.buffer, c.start.offset + row * c.stride + column, sum);
      };
      const auto in_lanes =
          runs_along_depth_ ? &RightOperand::by_transposing : &RightOperand::along_rows;
      builder_.when(
          is_narrow, [&] { by_dot_products(left, columns, section, store); },
          [&] { (this->*in_lanes)(left, columns, section, store); });
    };
    builder_.when(
        is_in_place, [&] { builder_.loop("row", count, write_row); },
        [&] { tiled(a, count, columns, c, section); });
  };
}

void RightOperand::for_each_step(const Dim& first, const Span& steps, const StepBody& body) const {
  // Lanes beyond the last column repeat it.
  const auto column = [&](const Dim& lane) {
    return exact_quotient(columns_, lanes_) ? first + lane : min(first + lane, columns_ - 1);
  };
  // Narrower integers have so many lanes that a square of them does not fit the registers.
  const Dim squares = size_of(type_) >= 4 ? steps.count / lanes_ : 0;
  builder_.loop("square", squares, [&](const Dim& square) {
    const Dim k = steps.begin + square * lanes_;
    builder_.lanes(lanes_, [&](const Dim& lane) {
      std::vector<kernel::Variable> vectors;
      vectors.reserve(lanes_);
      for (int i = 0; i < lanes_; ++i)
        vectors.push_back(builder_.declare("column", element_(k + lane, column(i)), lanes_));
      transpose(builder_, vectors);
      for (int i = 0; i < lanes_; ++i) body(k + i, lane, read(vectors[i]));
    });
  });
  builder_.loop("k", steps.count - squares * lanes_, [&](const Dim& i) {
    const Dim k = steps.begin + squares * lanes_ + i;
    builder_.lanes(lanes_, [&](const Dim& lane) { body(k, lane, element_(k, column(lane))); });
  });
}

void RightOperand::pack(const Span& panels, const Span& steps, const kernel::Buffer& buffer) const {
  const int width = format_.width();
  builder_.loop("panel", panels.count, [&](const Dim& panel) {
    const Dim first = (panels.begin + panel) * width;
    const auto store = [&](const Dim& k, const Dim& column, const Expr& element) {
      builder_.store(buffer, (panel * depth_.steps + k) * width + column, element);
    };
    if (runs_along_depth_) {
      const Dim vectors = ceil_div(min(columns_ - first, width), lanes_);
      return builder_.loop("vector", vectors, [&](const Dim& vector) {
        for_each_step(first + vector * lanes_, steps,
                      [&](const Dim& k, const Dim& lane, const Expr& element) {
                        store(k, vector * lanes_ + lane, element);
                      });
      });
    }
    const auto copy = [&](bool is_full) {
      builder_.loop("k", steps.count, [&](const Dim& step) {
        const Dim k = steps.begin + step;
        builder_.lanes(width, [&](const Dim& lane) {
          const Expr is_real = kernel::condition(is_full ? Dim(1) : lt(first + lane, columns_));
          store(k, lane, select(is_real, element_(k, first + lane), kernel::constant(type_, 0)));
        });
      });
    };
    const Dim is_full = exact_quotient(columns_, width) ? Dim(1) : le(first + width, columns_);
    builder_.when(is_full, [&] { copy(true); }, [&] { copy(false); });
  });
}

void RightOperand::along_rows(const Left& left, const Span& columns, const Span& section,
                              const Store& store) const {
  const int width = wide_width(kernel_.options.target, columns_);
  if (!prove(le(columns_, 2 * kMaxLanes)) && !kernel_.stage.attention)
    return along_long_rows(left, columns, section, store);
  builder_.vector_loop(columns.count, width, [&](const Dim& column) {
    store(column, kernel::reduce(kernel::BinaryOp::Add, depth_.count(section), [&](const Dim& i) {
            const Span chunk = depth_.at(section, i);
            return kernel::reduce(kernel::BinaryOp::Add, chunk.count, [&](const Dim& step) {
              const Dim k = chunk.begin + step;
              return left(k) * element_(k, columns.begin + column);
            });
          }));
  });
}

void RightOperand::along_long_rows(const Left& left, const Span& columns, const Span& section,
                                   const Store& store) const {
  constexpr int64_t kStreams = 8;
  const Expr zero = kernel::constant(type_, 0);
  const int width = wide_width(kernel_.options.target, kMaxLanes * 4);
  const kernel::Buffer sums = builder_.scratch("sums", type_, kLongestStrip);
  const kernel::Buffer totals = builder_.scratch("totals", type_, kLongestStrip);
  builder_.loop("strip", ceil_div(columns.count, kLongestStrip), [&](const Dim& strip) {
    const Dim first = strip * kLongestStrip;
    const Dim count = let_size(builder_, "count", min(columns.count - first, kLongestStrip));
    const auto each = [&](const Builder::IndexScope& body) {
      builder_.vector_loop(count, width, body);
    };
    each([&](const Dim& i) { builder_.store(totals, i, zero); });
    builder_.loop("chunk", depth_.count(section), [&](const Dim& number) {
      const Span chunk = depth_.at(section, number);
      each([&](const Dim& i) { builder_.store(sums, i, zero); });
      builder_.loop("rows", ceil_div(chunk.count, kStreams), [&](const Dim& group) {
        const Dim rows =
            let_size(builder_, "rows", min(chunk.count - group * kStreams, kStreams), 1);
        each([&](const Dim& i) {
          const kernel::Variable sum = builder_.declare("sum", load(sums, i), width);
          builder_.loop("row", rows, [&](const Dim& row) {
            const Dim k = chunk.begin + group * kStreams + row;
            builder_.assign(sum,
                            mul_add(left(k), element_(k, columns.begin + first + i), read(sum)));
          });
          builder_.store(sums, i, read(sum));
        });
      });
      each([&](const Dim& i) { builder_.store(totals, i, load(totals, i) + load(sums, i)); });
    });
    each([&](const Dim& i) { store(first + i, load(totals, i)); });
  });
}

void RightOperand::by_transposing(const Left& left, const Span& columns, const Span& section,
                                  const Store& store) const {
  const Expr zero = kernel::constant(type_, 0);
  builder_.loop("vector", ceil_div(columns.count, lanes_), [&](const Dim& vector) {
    const kernel::Variable total = builder_.declare("total", zero, lanes_);
    builder_.loop("chunk", depth_.count(section), [&](const Dim& i) {
      const kernel::Variable sum = builder_.declare("sum", zero, lanes_);
      for_each_step(columns.begin + vector * lanes_, depth_.at(section, i),
                    [&](const Dim& k, const Dim&, const Expr& element) {
                      builder_.assign(sum, mul_add(left(k), element, read(sum)));
                    });
      builder_.lanes(lanes_, [&](const Dim&) { builder_.assign(total, read(total) + read(sum)); });
    });
    builder_.lanes(lanes_, [&](const Dim& lane) { store(vector * lanes_ + lane, read(total)); });
  });
}

void RightOperand::by_dot_products(const Left& left, const Span& columns, const Span& section,
                                   const Store& store) const {
  const Expr zero = kernel::constant(type_, 0);
  const int width = wide_width(kernel_.options.target, depth_.steps);
  // Each lane takes a chunk's worth of steps.
  Depth wide = depth_;
  wide.chunk = depth_.chunk * width;
  builder_.loop("column", columns.count, [&](const Dim& column) {
    const kernel::Variable total = builder_.declare("total", zero);
    builder_.loop("chunk", wide.count(section), [&](const Dim& i) {
      const Span chunk = wide.at(section, i);
      const kernel::Variable sum = builder_.declare("sum", zero, width);
      builder_.vector_loop(chunk.count, width, [&](const Dim& step) {
        const Dim k = chunk.begin + step;
        builder_.assign(sum, mul_add(left(k), element_(k, columns.begin + column), read(sum)));
      });
      builder_.assign(total, read(total) + across_lanes(kernel::BinaryOp::Add, sum));
    });
    store(column, read(total));
  });
}

}  // namespace supple::schedule::cpu
