#include "schedule/cpu/right_operand.h"

#include "schedule/cpu/blocking.h"
#include "schedule/cpu/matrices.h"
#include "schedule/cpu/multiply.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

/// So few columns would leave most lanes idle. Each is a dot product with the depth in the lanes,
/// whatever the number of rows, since that adds the terms in an order of its own.
constexpr int64_t kMostDotProducts = 4;
/// Up to so many rows pass each panel together, so it is packed only just before they do.
constexpr int64_t kMostPassingRows = 144;
/// Panels that are packed side by side.
constexpr int64_t kPackedTogether = 8;
/// How far ahead of the row being read one is fetched.
constexpr int64_t kRowsAhead = 8;
/// The same for the steps of a dot product.
constexpr int64_t kStepsAhead = 512;

void prefetch(Builder& builder, const Expr& element) {
  if (const auto* load = element.as<kernel::Load>())
    builder.add({kernel::Prefetch{load->buffer, load->index}});
}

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
  const Dim is_piecewise =
      kernel_.stage.attention
          ? Dim(0)
          : both(le(rows, kMostPassingRows),
                 gt(most * panel_size * size_of(type_), kernel_.options.target.l2_bytes / 2));
  const Dim longest = round_up(
      kernel_.tuned(Knob::Chunk, longest_chunk(kernel_.options.target, format_)), kMaxLanes);
  const Dim room =
      select(is_piecewise, kPackedTogether * longest * format_.width(), most * panel_size);
  const kernel::Buffer buffer = builder_.scratch("right", type_, select(is_in_place, 0, room));
  builder_.when(negate(either(is_in_place, is_piecewise)),
                [&] { pack(panels, steps, {buffer}, depth_.steps); });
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
        [&] {
          builder_.when(
              is_piecewise, [&] { by_pieces(a, count, columns, c, section, buffer); },
              [&] { tiled(a, count, columns, c, section); });
        });
  };
}

void RightOperand::for_each_step(const Dim& first, int count, const Span& steps,
                                 const StepBody& body) const {
  // Lanes beyond the last column repeat it.
  const auto column = [&](int vector, const Dim& lane) {
    const Dim at = first + vector * lanes_ + lane;
    return exact_quotient(columns_, count * lanes_) ? at : min(at, columns_ - 1);
  };
  // Narrower integers have so many lanes that a square of them does not fit the registers.
  const Dim squares = size_of(type_) >= 4 ? steps.count / lanes_ : 0;
  builder_.loop("square", squares, [&](const Dim& square) {
    const Dim k = steps.begin + square * lanes_;
    // The hardware does not follow so many short streams.
    for (int i = 0; i < count * lanes_; ++i) fetch(k, first + count * lanes_ + i);
    builder_.lanes(lanes_, [&](const Dim& lane) {
      for (int v = 0; v < count; ++v) {
        std::vector<kernel::Variable> vectors;
        vectors.reserve(lanes_);
        for (int i = 0; i < lanes_; ++i)
          vectors.push_back(builder_.declare("column", element_(k + lane, column(v, i)), lanes_));
        transpose(builder_, vectors);
        for (int i = 0; i < lanes_; ++i) body(v, k + i, lane, read(vectors[i]));
      }
    });
  });
  builder_.loop("k", steps.count - squares * lanes_, [&](const Dim& i) {
    const Dim k = steps.begin + squares * lanes_ + i;
    builder_.lanes(lanes_, [&](const Dim& lane) {
      for (int v = 0; v < count; ++v) body(v, k, lane, element_(k, column(v, lane)));
    });
  });
}

void RightOperand::by_pieces(const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c,
                             const Span& section, const kernel::Buffer& buffer) const {
  const int width = format_.width();
  const int64_t widest = (runs_along_depth_ ? format_.tile_panels : kPackedTogether) * width;
  builder_.loops({ceil_div(columns.count, widest), depth_.count(section)}, [&](const Shape& at) {
    const Dim count = let_size(builder_, "columns", min(columns.count - at[0] * widest, widest));
    const Span chunk = depth_.at(section, at[1]);
    const Dim steps = let_size(builder_, "steps", chunk.count, 1);
    pack({(columns.begin + at[0] * widest) / width, ceil_div(count, width)}, {chunk.begin, steps},
         {buffer, -chunk.begin * width}, steps);
    multiply(builder_, kernel_.options, {{a.start.buffer, a.start.offset + chunk.begin}, a.stride},
             {format_, {buffer}}, c.from(0, at[0] * widest),
             {rows, count, {0, steps}, steps, steps, gt(at[1], 0)}, {{buffer}, 0, 0});
  });
}

void RightOperand::fetch(const Dim& k, const Dim& column) const {
  const AnyPosition any({depth_.steps}, columns_);
  const Expr element = element_(any.row[0], any.column);
  if (!element.as<kernel::Load>()) return;
  shape::Substitution position{{any.column, column}};
  if (any.row[0].is_symbol()) position.emplace(any.row[0], k);
  prefetch(builder_, substitute(element, position));
}

void RightOperand::pack(const Span& panels, const Span& steps, const kernel::Pointer& to,
                        const Dim& panel_steps) const {
  const int width = format_.width();
  const auto store = [&](const Dim& panel, const Dim& k, const Dim& column, const Expr& element) {
    builder_.store(to.buffer, to.offset + (panel * panel_steps + k) * width + column, element);
  };
  if (runs_along_depth_) {
    return builder_.loop("panel", panels.count, [&](const Dim& panel) {
      const Dim first = (panels.begin + panel) * width;
      builder_.loop("vector", ceil_div(min(columns_ - first, width), lanes_),
                    [&](const Dim& vector) {
                      for_each_step(first + vector * lanes_, 1, steps,
                                    [&](int, const Dim& k, const Dim& lane, const Expr& element) {
                                      store(panel, k, vector * lanes_ + lane, element);
                                    });
                    });
    });
  }
  builder_.loops({ceil_div(panels.count, kPackedTogether), steps.count}, [&](const Shape& at) {
    const Dim k = steps.begin + at[1];
    builder_.loop(
        "panel", min(panels.count - at[0] * kPackedTogether, kPackedTogether), [&](const Dim& i) {
          const Dim panel = at[0] * kPackedTogether + i;
          const Dim first = (panels.begin + panel) * width;
          for (int64_t line = 0; !kernel_.stage.attention && line < width;
               line += kCacheLine / size_of(type_))
            fetch(k + kRowsAhead, first + line);
          const auto copy = [&](bool is_full) {
            builder_.lanes(width, [&](const Dim& lane) {
              const Expr is_real = kernel::condition(is_full ? Dim(1) : lt(first + lane, columns_));
              store(panel, k, lane,
                    select(is_real, element_(k, first + lane), kernel::constant(type_, 0)));
            });
          };
          const Dim is_full =
              exact_quotient(columns_, width) ? Dim(1) : le(first + width, columns_);
          builder_.when(is_full, [&] { copy(true); }, [&] { copy(false); });
        });
  });
}

void RightOperand::along_rows(const Left& left, const Span& columns, const Span& section,
                              const Store& store) const {
  // Eight sums keep the multiply-add units busy.
  const int widest = std::min(8 * lanes_, kMaxLanes);
  const int width =
      exact_quotient(columns_, widest) ? widest : wide_width(kernel_.options.target, columns_);
  if (!prove(le(columns_, 2 * kMaxLanes)) && !kernel_.stage.attention)
    return along_long_rows(left, columns, section, store);
  builder_.vector_loop(columns.count, width, [&](const Dim& column) {
    const Expr zero = kernel::constant(type_, 0);
    const kernel::Variable total = builder_.declare("total", zero, width);
    builder_.loop("chunk", depth_.count(section), [&](const Dim& i) {
      const Span chunk = depth_.at(section, i);
      const kernel::Variable sum = builder_.declare("sum", zero, width);
      builder_.loop("k", chunk.count, [&](const Dim& step) {
        const Dim k = chunk.begin + step;
        for (int64_t line = 0; line < width; line += kCacheLine / size_of(type_))
          fetch(k + 2 * kRowsAhead, columns.begin + column + line);
        builder_.assign(sum, mul_add(left(k), element_(k, columns.begin + column), read(sum)));
      });
      builder_.assign(total, read(total) + read(sum));
    });
    store(column, read(total));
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
  // Each sum waits for its own last step, so short squares go two at a time.
  const int count = lanes_ <= 8 ? 2 : 1;
  const auto zeros = [&](const char* name) {
    std::vector<kernel::Variable> made;
    made.reserve(count);
    for (int v = 0; v < count; ++v) made.push_back(builder_.declare(name, zero, lanes_));
    return made;
  };
  builder_.loop("strip", ceil_div(columns.count, count * lanes_), [&](const Dim& strip) {
    const Dim first = strip * count * lanes_;
    const auto totals = zeros("total");
    builder_.loop("chunk", depth_.count(section), [&](const Dim& i) {
      const auto sums = zeros("sum");
      for_each_step(columns.begin + first, count, depth_.at(section, i),
                    [&](int v, const Dim& k, const Dim&, const Expr& element) {
                      builder_.assign(sums[v], mul_add(left(k), element, read(sums[v])));
                    });
      builder_.lanes(lanes_, [&](const Dim&) {
        for (int v = 0; v < count; ++v) builder_.assign(totals[v], read(totals[v]) + read(sums[v]));
      });
    });
    for (int v = 0; v < count; ++v) {
      builder_.when(lt(first + v * lanes_, columns.count), [&] {
        builder_.lanes(lanes_,
                       [&](const Dim& lane) { store(first + v * lanes_ + lane, read(totals[v])); });
      });
    }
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
        // The hardware stops fetching at the end of each page.
        for (int64_t line = 0; line < width; line += kCacheLine / size_of(type_))
          prefetch(builder_, left(k + kStepsAhead + line));
        builder_.assign(sum, mul_add(left(k), element_(k, columns.begin + column), read(sum)));
      });
      builder_.assign(total, read(total) + across_lanes(kernel::BinaryOp::Add, sum));
    });
    store(column, read(total));
  });
}

}  // namespace supple::schedule::cpu
