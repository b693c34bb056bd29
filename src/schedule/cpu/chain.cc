// A chain of layers, each of which reads what the one before has just left in the cache.
//
// Each link is a kernel of its own that computes a `Band`, and is called as a helper. The values
// between the links live in scratch. Their size decides, at run time, how the chain runs:
//
//   - If they are small, each link does the whole batch, on all the threads.
//   - If an image's are small, each task takes a few whole images at a time.
//   - Otherwise each task goes down its part of an image in bands. Scratch then holds only some
//   rows
//     of each value, and those that the next band needs again move to its front.
//
// A link chooses its algorithm by the whole sizes, so no result depends on the bands.
#include <algorithm>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "ops/windows.h"
#include "schedule/cpu/cpu.h"

namespace supple::schedule::cpu {
namespace {

/// Fewer pixels than this in a band do not repay a pass over a link's weights.
constexpr int64_t kLeastPixels = 48;
constexpr int64_t kLeastWinogradPixels = 384;
/// A task computes again what its first rows share with those above, so it should have this many.
constexpr int64_t kTaskRows = 16;
constexpr int64_t kTasksPerThread = 4;
/// Elements that a link may read beyond a value.
constexpr int64_t kSlack = 64;

struct Link {
  Helpers::Helper helper;
  std::vector<ir::Var> arguments;  ///< Parameters of the chain, or the value of the link before.
  ir::Var value;
  Shape shape;  ///< Of the value, channels-last.
  /// Row r reads `span` rows of the link before, from r * stride - before on.
  int64_t stride = 1;
  Dim before = 0, span = 1;
  int64_t unit = 1;  ///< Its bands start at multiples of this.
  int64_t least_pixels = kLeastPixels;

  Dim line() const { return product(std::span(shape).subspan(2)); }
  Dim line_bytes() const { return line() * size_of(value->tensor().dtype); }
};

/// `stage` as a kernel function, with what it reads added to `arguments`.
ir::Function outlined(const ir::Function& chain, const ir::Stage& stage, const ir::Var& anchor,
                      std::vector<ir::Var>& arguments) {
  const std::vector<ir::Var> members =
      ops::joined(ops::joined(stage.producers, {stage.anchor}), stage.epilogue);
  ir::Function link{.name = str(chain.name, ".", &stage - chain.stages.data()),
                    .dims = chain.dims,
                    .is_kernel = true};
  ir::Copier copier;
  for (const ir::Var& var : chain.body.bindings) {
    if (std::ranges::count(members, var) == 0) continue;
    for (const ir::Var& used : operands(var->expr)) {
      if (used->as<ir::Constant>() || copier.values.contains(used.get())) continue;
      arguments.push_back(used);
      link.parameters.push_back(copier.values[used.get()] = ir::make_parameter(used->type));
    }
    link.body.bindings.push_back(copier.values[var.get()] = copier.copy(var));
  }
  link.body.result = link.body.bindings.back();
  link.result = link.body.result->type;
  link.stages = {{stage.kind, copier.lookup(anchor)}};
  return link;
}

Link link_of(const Kernel& kernel, const ir::Stage& stage, const LinkScheduler& schedule) {
  Link link{.value = stage.epilogue.empty() ? stage.anchor : stage.epilogue.back()};
  const bool changes_layout = stage.kind == StageKind::Map && &stage == &kernel.stage;
  const ir::Var& anchor = changes_layout ? operand(stage.anchor, 0) : stage.anchor;
  link.helper = std::make_shared<kernel::Function>(
      schedule(outlined(kernel.function, stage, anchor, link.arguments)));
  link.shape = anchor->tensor().shape;
  if (changes_layout) return link;
  const auto slide = [&](const ops::Window& window, const Dim& taps) {
    link.stride = window.strides[0];
    link.before = window.before[0];
    link.span = (taps - 1) * window.dilations[0] + 1;
  };
  if (const auto pool = ops::kPool.match(anchor)) slide(pool->window, pool->taps[0]);
  if (ops::is_convolution(anchor)) {
    const ops::Convolution conv = ops::convolution_of(anchor);
    slide(conv.window, conv.weights[0]);
    link.unit =
        conv.is_depthwise && link.shape.size() == 3 ? kDepthwiseBlock : winograd_rows(anchor);
    if (!conv.is_depthwise && link.unit > 1) link.least_pixels = kLeastWinogradPixels;
  }
  return link;
}

class Chain {
 public:
  Chain(const Kernel& kernel, const LinkScheduler& schedule)
      : kernel_(kernel), builder_(kernel.builder) {
    for (const ir::Stage& stage : kernel.function.stages)
      links_.push_back(link_of(kernel, stage, schedule));
    last_ = links_.size() - 1;
  }

  void write() {
    const Link& end = links_[last_];
    const Dim& batch = end.shape[0];
    const Dim& height = end.shape[1];
    const int64_t cache = kernel_.options.target.l2_bytes;
    const int64_t budget = cache / 2;
    Dim image_bytes = 0;
    Dim row_bytes = 0;  // For each row of the result.
    Dim least_rows = 1;
    int64_t rows_for_one = 1;
    for (size_t i = last_ + 1; i-- > 0; rows_for_one *= links_[i].stride) {
      const Link& link = links_[i];
      const Dim pixels =
          product(std::span(link.shape).subspan(2, link.shape.size() - 3)) * rows_for_one;
      least_rows = max(least_rows, ceil_div(link.least_pixels, max(pixels, 1)));
      if (i == last_) continue;
      image_bytes = image_bytes + link.shape[1] * link.line_bytes();
      row_bytes = row_bytes + rows_for_one * link.line_bytes();
    }
    const Dim threads = thread_count(builder_);
    image_bytes = let_size(builder_, "image_bytes", max(image_bytes, 1), 1);
    const Dim is_small = le(batch * image_bytes, threads * budget);
    const Dim is_whole = builder_.let("is_whole", either(is_small, le(image_bytes, budget)));
    const Dim images =
        let_size(builder_, "images", select(is_small, batch, max(budget / image_bytes, 1)), 1);
    const Dim rows = let_size(
        builder_, "rows",
        round_up(select(is_whole, height, max(budget / max(row_bytes, 1), least_rows)), end.unit),
        1);
    const Dim unit = let_size(builder_, "unit", select(is_whole, rows, end.unit), 1);
    const Shape grid{let_size(builder_, "batches", ceil_div(batch, images)),
                     let_size(builder_, "units", ceil_div(height, unit), 1)};
    const Dim each = clamp(batch * height / (threads * kTaskRows), 1,
                           select(eq(threads, 1), 1, kTasksPerThread));
    const Dim tasks = let_size(builder_, "tasks", min(threads * each, product(grid)));

    Shape room(last_);  // Rows that each value's scratch holds.
    Dim most = rows;
    for (size_t i = last_; i-- > 0;) {
      const Link& reader = links_[i + 1];
      most = round_up(most, reader.unit) * reader.stride + reader.span + 2 * (links_[i].unit - 1);
      const Dim& all = links_[i].shape[1];
      room[i] = let_size(builder_, "room", select(is_whole, images * all, min(most, all)));
    }
    builder_.parallel(tasks, [&](const Dim& task) {
      for (size_t i = 0; i < last_; ++i) {
        buffers_.push_back(builder_.scratch("value", links_[i].value->tensor().dtype,
                                            room[i] * links_[i].line() + kSlack));
      }
      for_each_run(builder_, grid, share(builder_, product(grid), tasks, task),
                   [&](const Shape& number, const Span& run, const Dim&) {
                     const Dim image = number[0] * images;
                     const Dim top = let_size(builder_, "top", run.begin * unit);
                     const Span own{
                         top, let_size(builder_, "count", min(run.count * unit, height - top))};
                     write_images({image, let_size(builder_, "count", min(batch - image, images))},
                                  own, rows, is_whole);
                   });
    });
  }

 private:
  Dim now(const kernel::Variable& variable) const {
    return builder_.let(variable->name, read(variable), {0, shape::kMaxExtent});
  }

  /// The first row of link `i` that the next link reads from its row `row` on.
  Dim first_needed(size_t i, const Dim& row) const {
    const Link& reader = links_[i + 1];
    const int64_t unit = links_[i].unit;
    return let_size(
        builder_, "first",
        clamp(row * reader.stride - reader.before, 0, links_[i].shape[1]) / unit * unit);
  }

  /// The row after the last that it reads for its rows up to `end`.
  Dim end_needed(size_t i, const Dim& end) const {
    const Link& reader = links_[i + 1];
    const Dim beyond =
        (round_up(end, reader.unit) - 1) * reader.stride - reader.before + reader.span;
    return let_size(builder_, "end",
                    min(round_up(max(beyond, 0), links_[i].unit), links_[i].shape[1]));
  }

  /// Computes `own` rows of `images`, at most `most` at a time.
  void write_images(const Span& images, const Span& own, const Dim& most,
                    const Dim& is_whole) const {
    // The scratch of each link holds its rows from `base` up to `done`.
    std::vector<kernel::Variable> base(last_ + 1);
    std::vector<kernel::Variable> done(last_ + 1);
    Dim first = own.begin;
    for (size_t i = last_ + 1; i-- > 0;) {
      if (i < last_) first = select(is_whole, 0, first_needed(i, first));
      base[i] = builder_.declare("base", kernel::index(first));
      done[i] = builder_.declare("done", kernel::index(first));
    }
    for_each_block(builder_, own, most, links_[last_].unit, [&](const Span& band) {
      Shape ends(last_ + 1, band.begin + band.count);
      for (size_t i = last_; i-- > 0;) {
        ends[i] = let_size(builder_, "end",
                           select(is_whole, links_[i].shape[1], end_needed(i, ends[i + 1])));
        const Dim kept = select(is_whole, 0, min(first_needed(i, now(done[i + 1])), now(done[i])));
        move_to_front(i, let_size(builder_, "kept", kept), base[i], now(done[i]));
      }
      std::optional<kernel::Pointer> before;
      for (size_t i = 0; i <= last_; ++i) {
        const Link& link = links_[i];
        std::vector<kernel::Pointer> buffers;
        for (const ir::Var& argument : link.arguments) {
          buffers.push_back(argument->as<ir::Apply>()
                                ? before.value()
                                : kernel::Pointer{kernel_.elements.memory_of(argument)});
        }
        // A link addresses the whole value, of which scratch holds a part.
        before = i == last_
                     ? kernel::Pointer{kernel_.sink.buffer}
                     : kernel::Pointer{buffers_[i], -(images.begin * link.shape[1] + now(base[i])) *
                                                        link.line()};
        buffers.push_back(*before);
        const Dim from = now(done[i]);
        builder_.when(lt(from, ends[i]), [&] {
          builder_.call(link.helper, buffers,
                        ops::joined(kernel_.function.dims,
                                    {images.begin, images.count, from, ends[i] - from}));
          builder_.assign(done[i], kernel::index(ends[i]));
        });
      }
    });
  }

  /// Drops the rows of link `i` above `kept`.
  void move_to_front(size_t i, const Dim& kept, const kernel::Variable& base,
                     const Dim& done) const {
    const Dim line = links_[i].line();
    const Dim distance = let_size(builder_, "distance", max(kept - now(base), 0) * line);
    builder_.when(gt(distance, 0), [&] {
      const int lanes = kernel_.options.target.lanes(buffers_[i]->type);
      builder_.vector_loop(let_size(builder_, "count", (done - kept) * line), lanes,
                           [&](const Dim& at) {
                             builder_.store(buffers_[i], at, load(buffers_[i], distance + at));
                           });
      builder_.assign(base, kernel::index(kept));
    });
  }

  const Kernel& kernel_;
  Builder& builder_;
  std::vector<Link> links_;
  size_t last_ = 0;
  std::vector<kernel::Buffer> buffers_;  ///< For the value of each link but the last.
};

}  // namespace

void write_chain(const Kernel& kernel, const LinkScheduler& schedule_link) {
  Chain(kernel, schedule_link).write();
}

}  // namespace supple::schedule::cpu
