// Convolution by Winograd's algorithm, which ops/winograd.h defines.
//
// A task takes a block of tiles. It transforms their input patches into a matrix [tile, round and
// channel] for each point, multiplies each by its own matrix of weights, and transforms the results
// back, a group of panels at a time. A dilated convolution is a plain one on each of the image's
// interleaved grids.
//
// A tile that the `Guard` does not find safe is computed directly instead.
#include "schedule/cpu/rows.h"
#include "schedule/cpu/windows.h"
#include "schedule/cpu/winograd_weights.h"

namespace supple::schedule::cpu {
namespace {

using namespace ops::winograd;
using namespace cpu::winograd;
using kernel::Pointer;
using Extra = ops::Packing::Extra;

/// Tiles in a block. Larger weights come from further away, so each must serve more tiles, and more
/// still if it is transformed for them.
constexpr int64_t kShortBlock = 24;
constexpr int64_t kTallBlock = 48;
constexpr int64_t kTransformingBlock = 96;
constexpr int64_t kSmallWeights = 36 * 64 * 128;
/// Channels whose weights are transformed together.
constexpr int64_t kChunk = 64;
// Fetching weights, and transforming them, take as long as multiplying so many rows by them.
constexpr int64_t kRowsPerFetch = 12;
constexpr int64_t kRowsPerTransform = 12;

/// [images, tiles along each spatial axis].
Shape tiles_of(const ir::Var& conv, const Form& form) {
  const std::vector<int64_t> dilations = ops::convolution_of(conv).window.dilations;
  Shape tiles = ops::leading(conv->tensor().shape);
  for (const Transform& each : form.transforms) {
    if (each.taps == 1) continue;
    Dim& extent = tiles[each.axis + 1];
    extent = ceil_div(extent, each.outputs() * dilations[each.axis]) * dilations[each.axis];
  }
  return tiles;
}

/// The format in which the points are multiplied.
GemmFormat of_points(GemmFormat format, const target::Target& target) {
  format.right = format.sums;
  if (!format.packing.is_integer()) return format;
  format.packing.kernel = &choose_micro_kernel(target, ops::WeightFormat::Kind::Words);
  format.left = DType::I16;
  return format;
}

class Winograd {
 public:
  explicit Winograd(const Kernel& kernel)
      : kernel_(kernel),
        builder_(kernel.builder),
        var_(kernel.stage.anchor),
        conv_(ops::convolution_of(var_)),
        form_(form_of(conv_).value()),
        input_(operand(var_, 0)->tensor().shape),
        output_(var_->tensor().shape),
        tiles_(tiles_of(var_, form_)),
        channels_(*conv_.weights.end()[-2].constant()),
        rounds_(std::ssize(form_.rounds)),
        direct_(kernel.options.target, var_),
        format_(of_points(direct_, kernel.options.target)),
        panels_(*operand(var_, 1)->tensor().shape[1].constant()) {
    const int64_t weights = form_.points() * rounds_ * channels_ * panels_ * format_.width();
    const int64_t usual = !direct_.packing.has_winograd_panels ? kTransformingBlock
                          : weights <= kSmallWeights           ? kShortBlock
                                                               : kTallBlock;
    const int64_t unit = winograd_rows(var_);
    own_ = own_cells(kernel, tiles_, unit, unit / form_.outputs_along(0));
    block_tiles_ = let_size(
        builder_, "most",
        round_up(min(kernel_.tuned(Knob::BlockTiles, usual), own_.count), format_.tile_rows), 1);
  }

  /// A share's `panels` are groups, if there are several.
  void share_among_threads(const Schedule::Task& run) const {
    const int tile_rows = format_.tile_rows;
    const Dim& tiles = own_.count;
    const int64_t across = conv_.groups > 1 ? conv_.groups : panels_;
    const Dim threads = thread_count(builder_);
    const Dim tasks = task_count(
        builder_, threads, tiles * conv_.groups * Costs(form_, conv_, direct_.packing).tile / 2);
    const Dim has_tiles = either(ge(tiles, threads * block_tiles_ * 2 / 3), lt(across, threads));
    const Dim by_tiles = clamp(round_up(ceil_div(tiles, block_tiles_), threads), 1,
                               min(tasks, ceil_div(tiles, tile_rows)));
    const Dim tile_parts = let_size(builder_, "tile_parts", select(has_tiles, by_tiles, 1), 1);
    const Dim panel_parts =
        let_size(builder_, "panel_parts", select(has_tiles, 1, min(tasks, threads)), 1);
    builder_.parallel(tile_parts * panel_parts, [&](const Dim& task) {
      const Span some = share(builder_, tiles, tile_parts, task % tile_parts, tile_rows);
      run({{own_.begin + some.begin, some.count},
           share(builder_, across, panel_parts, task / tile_parts)});
    });
  }

  void compute(const Share& own, const Sink& sink) const {
    const int width = format_.width();
    const int64_t group_columns = std::min(kGroupColumns, panels_ * width);
    const Dim row_stride =
        shape::round_up(rounds_ * channels_, kernel_.options.target.lanes(format_.left));
    const Dim input_stride =
        padded_stride(block_tiles_ * row_stride / format_.group()) * format_.group();
    const Dim result_stride = padded_stride(block_tiles_ * group_columns);
    const kernel::Buffer inputs =
        builder_.scratch("inputs", format_.left, form_.points() * input_stride);
    const kernel::Buffer results =
        builder_.scratch("results", format_.sums, form_.points() * result_stride);
    const kernel::Buffer is_safe = builder_.scratch("is_safe", DType::Bool, block_tiles_);
    const kernel::Buffer pixels =
        builder_.scratch("pixels", format_.sums, kGroupColumns * form_.outputs());
    const auto convolve = [&](const Span& block, const Dim& group, const Span& all_panels) {
      for_each_position(builder_, tiles_, block, [&](const Shape& tile, const Dim& before) {
        transform_tile(tile, group, {{inputs, before * row_stride}, input_stride},
                       {is_safe, before});
      });
      for_each_block(builder_, all_panels, kGroupColumns / width, 1, [&](const Span& panels) {
        const Span columns = columns_of(builder_, panels, width, output_.back() / conv_.groups);
        const Products products{{{inputs}, row_stride},
                                input_stride,
                                {{results}, group_columns},
                                result_stride,
                                block.count,
                                columns.count,
                                {group * panels_ + panels.begin, panels.count}};
        direct_.packing.has_winograd_panels ? by_stored_weights(products)
                                            : by_plain_weights(products);
        for_each_position(builder_, tiles_, block, [&](const Shape& tile, const Dim& before) {
          const Matrix points{{results, before * group_columns}, result_stride};
          builder_.when(
              is_integer() ? kernel::condition(1) : load(is_safe, before),
              [&] { transform_results(kernel_, form_, points, columns.count, pixels); },
              [&] { convolve_directly(tile, group, columns, pixels); });
          write_tile(tile, pixels,
                     {group * (output_.back() / conv_.groups) + columns.begin, columns.count},
                     sink);
        });
      });
    };
    for_each_block(builder_, own.rows, block_tiles_, format_.tile_rows, [&](const Span& block) {
      if (conv_.groups == 1) return convolve(block, 0, own.panels);
      builder_.loop("group", own.panels.count,
                    [&](const Dim& i) { convolve(block, own.panels.begin + i, {0, panels_}); });
    });
  }

 private:
  /// A block of tiles by some panels, at each point.
  struct Products {
    Matrix inputs;
    Dim input_stride;  ///< From one point to the next.
    Matrix results;
    Dim result_stride;
    Dim tiles, columns;
    Span panels;  ///< Counted over all the groups.
  };

  bool is_integer() const { return direct_.packing.is_integer(); }
  kernel::Buffer memory(size_t i) const { return kernel_.elements.memory_of(operand(var_, i)); }
  kernel::Buffer memory(Extra extra) const { return memory(*direct_.packing.position(extra)); }

  /// The position of a tile's first output along a spatial axis.
  Dim corner(const Shape& tile, int64_t axis) const {
    const int outputs = form_.outputs_along(axis);
    const int64_t dilation = outputs > 1 ? conv_.window.dilations[axis] : 1;
    return tile[axis + 1] / dilation * outputs * dilation + tile[axis + 1] % dilation;
  }

  /// How many rows and columns of a tile lie inside the result.
  Shape outputs_of(const Shape& tile) const {
    Shape real;
    for (const Transform& each : form_.transforms) {
      const auto left = [&] {
        return ceil_div(output_[each.axis + 1] - corner(tile, each.axis),
                        conv_.window.dilations[each.axis]);
      };
      real.push_back(each.taps == 1 ? Dim(1)
                                    : let_size(builder_, "real", clamp(left(), 0, each.outputs())));
    }
    return real;
  }

  /// The output at a row and a column of a tile.
  Shape pixel_of(const Shape& tile, const Shape& at) const {
    Shape pixel{tile[0]};
    for (int64_t axis = 0; axis + 1 < std::ssize(tile); ++axis) {
      pixel.push_back(corner(tile, axis));
      for (const int which : {0, 1}) {
        if (form_.transforms[which].axis == axis)
          pixel.back() = pixel.back() + at[which] * conv_.window.dilations[axis];
      }
    }
    return pixel;
  }

  /// Runs `body` for each round, with the counts of its taps, its number and its first tap. Rounds
  /// with equal counts share their code.
  void for_each_round(
      const std::function<void(const std::array<int, 2>&, const Dim&, const Shape&)>& body) const {
    for (int64_t begin = 0, end = 0; begin < rounds_; begin = end) {
      while (end < rounds_ && form_.rounds[end].taps == form_.rounds[begin].taps) ++end;
      builder_.loop("round", end - begin, [&](const Dim& i) {
        Shape first;
        for (size_t axis = 0; axis + 1 < tiles_.size(); ++axis) {
          Shape taps;
          for (int64_t round = begin; round < end; ++round)
            taps.emplace_back(form_.rounds[round].first[axis]);
          first.push_back(builder_.let("tap", pick(taps, i)));
        }
        body(form_.rounds[begin].taps, begin + i, first);
      });
    }
  }

  Patch patch_of(const Shape& tile, const Dim& group, const std::array<int, 2>& counts,
                 const Shape& first_tap) const {
    const ops::Window& window = conv_.window;
    Shape at{tile[0]};
    Dim is_real = 1;
    for (int64_t axis = 0; axis < std::ssize(first_tap); ++axis) {
      at.push_back(tap_position(window, axis, corner(tile, axis), first_tap[axis]));
      if (form_.outputs_along(axis) == 1)
        is_real = both(is_real, ops::is_inside(at.back(), input_[axis + 1]));
    }
    // The stride in memory, the first pixel inside the image, and the first beyond it.
    const auto along = [&](const Transform& each) -> std::array<Dim, 3> {
      if (each.taps == 1) return {0, 0, 1};
      const int64_t step = window.strides[each.axis] * window.dilations[each.axis];
      const Dim& start = at[each.axis + 1];
      return {step * product(std::span(input_).subspan(each.axis + 2)), ceil_div(-start, step),
              ceil_div(input_[each.axis + 1] - start, step)};
    };
    const auto [y_stride, top, bottom] = along(form_.transforms[0]);
    const auto [x_stride, left, right] = along(form_.transforms[1]);
    const Pointer start{memory(0), ops::flatten(ops::joined(at, {group * channels_}), input_)};
    return {counts, start, y_stride, x_stride, top, select(is_real, bottom, 0),
            left,   right, channels_};
  }

  void transform_tile(const Shape& tile, const Dim& group, const Matrix& points,
                      const Pointer& is_safe) const {
    const Guard::Rounds rounds = [&](const auto& visit) {
      for_each_round([&](const std::array<int, 2>& counts, const Dim& round, const Shape& first) {
        visit(patch_of(tile, group, counts, first), round);
      });
    };
    const auto points_of = [&](const Dim& round) {
      return Matrix{{points.start.buffer, points.start.offset + round * channels_}, points.stride};
    };
    if (is_integer()) {
      const Dim fill =
          builder_.let("fill", cast(fill_of(kernel_), DType::I64), {INT8_MIN, UINT8_MAX});
      return rounds([&](const Patch& patch, const Dim& round) {
        transform_integers(kernel_, form_, direct_, patch, fill, points_of(round));
      });
    }
    const Guard guard(kernel_, form_, {memory(Extra::ChannelPeaks), group * channels_});
    rounds([&](const Patch& patch, const Dim& round) { guard.transform(patch, points_of(round)); });
    guard.decide(rounds, outputs_of(tile), is_safe);
  }

  /// The first round that has a weight at `point` for an `end` of 0, and the one after the last
  /// for 1.
  Dim round_at(const Dim& point, int end) const {
    const int last_row = form_.points() - kPoints;
    const auto in_row = [&](int first) {
      return select(eq(point % kPoints, kInfinity), form_.rounds_at(first + kInfinity)[end],
                    form_.rounds_at(first)[end]);
    };
    return let_size(builder_, "round", select(ge(point, last_row), in_row(last_row), in_row(0)));
  }

  void multiply_at(const Products& products, const Dim& point, const Dim& first_input,
                   const Pointer& weights, const GemmBlock& block, const Ahead& next) const {
    const Matrix& a = products.inputs;
    const Matrix& c = products.results;
    multiply(builder_, kernel_.options,
             {{a.start.buffer, point * products.input_stride + first_input}, a.stride},
             {format_, weights}, {{c.start.buffer, point * products.result_stride}, c.stride},
             block, next);
  }

  void by_stored_weights(const Products& products) const {
    const int width = format_.width();
    const int64_t steps = form_.points() * rounds_ * channels_;
    const Depth depth(kernel_, rounds_ * channels_, format_);
    const auto weights_at = [&](const Dim& point, const Dim& panel) {
      return Pointer{memory(Extra::WinogradPanels),
                     (panel * steps + point * rounds_ * channels_) * width};
    };
    builder_.loop("point", form_.points(), [&](const Dim& point) {
      const Dim first = round_at(point, 0);
      const Span section{first * channels_, (round_at(point, 1) - first) * channels_};
      // After the last point comes the first of the next panels.
      const Dim wraps = eq(point, form_.points() - 1);
      const Pointer next =
          weights_at(select(wraps, 0, point + 1), panel_after(products.panels, wraps));
      multiply_at(products, point, 0, weights_at(point, products.panels.begin),
                  {products.tiles, products.columns, section, steps, depth.chunk},
                  {next, steps * width, width});
    });
  }

  /// The first of `panels`, or if `moves_on` the one that is used after them.
  Dim panel_after(const Span& panels, const Dim& moves_on) const {
    const Dim end = panels.begin + panels.count;
    return select(moves_on, select(lt(end, conv_.groups * panels_), end, 0), panels.begin);
  }

  void by_plain_weights(const Products& products) const {
    const int width = format_.width();
    const Shape taps = ops::leading(conv_.weights, 2);
    const int64_t tap_steps = channels_ / direct_.group();
    const Dim panel_stride = product(taps) * tap_steps * width;
    const int64_t chunks = *shape::ceil_div(channels_, kChunk).constant();
    const int64_t chunk = *shape::ceil_div(tap_steps, chunks).constant();
    const int64_t widening = direct_.group() / format_.group();
    const Dim stride = padded_stride(chunk * widening * kGroupColumns);
    const kernel::Buffer transformed = builder_.scratch("weights", format_.right, kPoints * stride);
    const auto tap_stride = [&](const Transform& each) {
      if (each.taps == 1) return Dim(0);
      return conv_.window.strides[each.axis] * product(std::span(taps).subspan(each.axis + 1)) *
             tap_steps * width;
    };
    builder_.loop("chunk", shape::ceil_div(tap_steps, chunk), [&](const Dim& number) {
      const Dim steps = let_size(builder_, "steps", min(tap_steps - number * chunk, chunk), 1);
      // Meanwhile the products fetch the next chunk, each a piece of one tap.
      const Dim is_last = ge((number + 1) * chunk, tap_steps);
      const Dim ahead = let_size(builder_, "ahead",
                                 panel_after(products.panels, is_last) * panel_stride +
                                     select(is_last, 0, number + 1) * chunk * width);
      const int64_t pieces =
          std::max<int64_t>(form_.points() * rounds_ / *product(taps).constant(), 1);
      for_each_round([&](const std::array<int, 2>& counts, const Dim& round, const Shape& first) {
        const auto points_along = [&](int which) {
          const Transform& each = form_.transforms[which];
          return each.points() - (counts[which] < each.taps ? 1 : 0);
        };
        const Taps own{
            counts,
            {memory(1), products.panels.begin * panel_stride +
                            (ops::flatten(first, taps) * tap_steps + number * chunk) * width},
            tap_stride(form_.transforms[0]),
            tap_stride(form_.transforms[1]),
            panel_stride,
            products.panels.count,
            steps};
        builder_.loop("y", points_along(0), [&](const Dim& y) {
          transform_weights(kernel_, form_, direct_, own, y, {{transformed}, stride});
          builder_.loop("x", points_along(1), [&](const Dim& x) {
            const Dim point = y * kPoints + x;
            const Dim piece = min(round * form_.points() + point, product(taps) * pieces - 1);
            Ahead next{{transformed}, 0, 0};
            if (direct_.right == format_.right) {
              next = {{memory(1), ahead + piece / pieces * tap_steps * width +
                                      piece % pieces * chunk * width / pieces},
                      panel_stride,
                      shape::ceil_div(width, pieces * widening)};
            }
            const Dim adds = either(gt(number, 0), gt(round, round_at(point, 0)));
            const Dim depth = steps * widening;
            multiply_at(products, point, round * channels_ + number * chunk * direct_.group(),
                        {transformed, x * stride},
                        {products.tiles, products.columns, {0, depth}, depth, depth, adds}, next);
          });
        });
      });
    });
  }

  void convolve_directly(const Shape& tile, const Dim& group, const Span& columns,
                         const kernel::Buffer& pixels) const {
    const Dim stride = padded_stride(product(ops::leading(conv_.weights)));
    const Matrix windows{{builder_.scratch("windows", DType::F32, stride * form_.outputs())},
                         stride};
    const Shape outputs{form_.transforms[0].outputs(), form_.transforms[1].outputs()};
    builder_.loops(outputs, [&](const Shape& at) {
      copy_window(kernel_, direct_, windows.from(ops::flatten(at, outputs)).start,
                  pixel_of(tile, at), group);
    });
    by_weights(kernel_, var_, {group})(windows, form_.outputs(), columns,
                                       {{pixels}, kGroupColumns});
  }

  void write_tile(const Shape& tile, const kernel::Buffer& pixels, const Span& columns,
                  const Sink& sink) const {
    builder_.loops(outputs_of(tile), [&](const Shape& at) {
      const Shape row = ops::reshape_index(pixel_of(tile, at), ops::leading(output_),
                                           ops::leading(kernel_.shape()));
      const Elements elements = kernel_.elements.with(var_, [&](const Shape& index) {
        const Dim number = at[0] * form_.transforms[1].outputs() + at[1];
        return load(pixels, number * kGroupColumns + index.back() - columns.begin);
      });
      write_row(kernel_, elements, kernel_.value, row, columns,
                [&](const Dim& column, const Expr& element) {
                  sink.store(builder_, ops::joined(row, {column}), element);
                });
    });
  }

  const Kernel& kernel_;
  Builder& builder_;
  ir::Var var_;
  ops::Convolution conv_;
  Form form_;
  Shape input_, output_;
  Shape tiles_;
  int64_t channels_;  ///< Of a group's input.
  int64_t rounds_;
  GemmFormat direct_, format_;  ///< Of the plain weights, and of the transformed ones.
  int64_t panels_;              ///< Of a group.
  Span own_;                    ///< The tiles to compute.
  Dim block_tiles_;
};

}  // namespace

int64_t winograd_rows(const ir::Var& conv) {
  const auto packed = ops::kPackedConv.match(conv);
  if (!packed || !packed->packing.has_winograd) return 1;
  const int outputs = form_of(ops::convolution_of(conv)).value().outputs_along(0);
  return outputs > 1 ? outputs * packed->conv.window.dilations[0] : 1;
}

Dim prefers_winograd(const Kernel& kernel) {
  const ir::Var& anchor = kernel.stage.anchor;
  const ops::Packing packing = ops::kPackedConv.of(anchor).packing;
  if (!packing.has_winograd) return 0;
  const ops::Convolution conv = ops::convolution_of(anchor);
  const Form form = form_of(conv).value();
  const Costs costs(form, conv, packing);
  const Dim tiles = product(tiles_of(anchor, form));
  const Dim for_weights = packing.has_winograd_panels
                              ? max(kRowsPerFetch - tiles, 0)
                              : ceil_div(tiles, kTransformingBlock) * kRowsPerTransform;
  const Dim direct =
      max(product(ops::leading(anchor->tensor().shape)), kRowsPerFetch) * costs.pixel;
  // Where windows hold little but padding, few tiles would pass the guard.
  const Dim is_filled = ge(4 * product(ops::leading(operand(anchor, 0)->tensor().shape)),
                           product(ops::leading(anchor->tensor().shape)));
  return kernel.tuned(
      Knob::Winograd,
      both(is_filled, lt(tiles * costs.tile + for_weights * costs.products, direct)));
}

void with_winograd(const Kernel& kernel, const ScheduleUser& use) {
  const Winograd winograd(kernel);
  use({std::bind_front(&Winograd::share_among_threads, &winograd),
       std::bind_front(&Winograd::compute, &winograd)});
}

}  // namespace supple::schedule::cpu
