// Depthwise convolution, and grouped convolution whose groups are narrower than a vector.
//
// Output channels fill the lanes, each reading the inputs of its own group. A block of neighbouring
// outputs along the last spatial axis shares its loads of inputs and weights. Blocks away from the
// ends of that axis run without any check.

#include <map>

#include "ops/windows.h"
#include "schedule/cpu/cpu.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

using ops::joined;
using ops::leading;

constexpr int64_t kMaxTaps = 64;

class Depthwise {
 public:
  Depthwise(const Kernel& kernel, const ir::Var& conv)
      : kernel_(kernel),
        builder_(kernel.builder),
        conv_(conv),
        input_(operand(conv, 0)->tensor().shape),
        output_(conv->tensor().shape),
        taps_(leading(operand(conv, 1)->tensor().shape, 2)),
        window_(ops::kConv.of(conv).window),
        last_(taps_.size() - 1),
        groups_(ops::kConv.of(conv).groups),
        group_inputs_(operand(conv, 1)->tensor().shape.end()[-2]),
        block_(group_inputs_ == Dim(1) ? kDepthwiseBlock / 2 : kDepthwiseBlock),
        width_(vector_width(kernel.options.target, output_.back())) {}

  void share_among_threads(const Schedule::Task& run) const {
    const Span own = own_cells(kernel_, blocks(), last_ == 0 ? block_ : 1);
    const Dim tasks =
        task_count(builder_, thread_count(builder_),
                   own.count * block_ * output_.back() * product(taps_) * group_inputs_ / width_);
    builder_.parallel(tasks, [&](const Dim& task) {
      const Span some = share(builder_, own.count, tasks, task);
      run({{own.begin + some.begin, some.count}});
    });
  }

  void compute(const Share& own, const Sink& sink) const {
    const Dim& extent = output_.end()[-2];
    for_each_position(builder_, blocks(), own.rows, [&](const Shape& at, const Dim&) {
      const Dim first = at.back() * block_;
      const Dim is_inner = both(both(ge(x(first, 0), 0), le(first + block_, extent)),
                                lt(x(first + block_ - 1, taps_[last_] - 1), input_[last_ + 1]));
      const auto channels = [&](bool checks) {
        builder_.vector_loop(output_.back(), width_,
                             [&](const Dim& c) { block(leading(at), first, c, checks, sink); });
      };
      builder_.when(is_inner, [&] { channels(false); }, [&] { channels(true); });
    });
  }

 private:
  Shape blocks() const {
    return joined(leading(output_, 2), {ceil_div(output_.end()[-2], block_)});
  }
  Dim x(const Dim& at, const Dim& tap) const { return tap_position(window_, last_, at, tap); }

  Expr in_register(const Expr& value) const {
    return read(builder_.declare("value", value, width_));
  }

  void block(const Shape& line, const Dim& first, const Dim& channel, bool checks,
             const Sink& sink) const {
    const Expr zero = kernel::constant(compute_type(conv_->tensor().dtype), 0);
    std::vector<kernel::Variable> sums;
    sums.reserve(block_);
    for (int i = 0; i < block_; ++i) sums.push_back(builder_.declare("sum", zero, width_));

    builder_.loops(joined(leading(taps_), {group_inputs_}), [&](const Shape& step) {
      const Shape outer_taps = leading(step);
      const Dim input_channel = channel / (output_.back() / groups_) * group_inputs_ + step.back();
      Shape source{line[0]};
      Dim has_line = 1;
      for (size_t axis = 0; axis < last_; ++axis) {
        source.push_back(tap_position(window_, axis, line[axis + 1], outer_taps[axis]));
        has_line = both(has_line, ops::is_inside(source.back(), input_[axis + 1]));
      }
      builder_.when(has_line, [&] {
        std::map<int64_t, Expr> inputs;  // By their distance from the block's first.
        for (int64_t tap = 0; tap < taps_[last_].constant().value_or(0); ++tap) {
          const Expr weight = in_register(kernel_.elements.at(
              operand(conv_, 1), joined(outer_taps, {tap, step.back(), channel})));
          for (int i = 0; i < block_; ++i) {
            Expr& input = inputs[i * window_.strides[last_] + tap * window_.dilations[last_]];
            if (!input) {
              const Dim at = x(first + i, tap);
              const Expr is_real =
                  kernel::condition(checks ? ops::is_inside(at, input_[last_ + 1]) : Dim(1));
              input = in_register(select(
                  is_real,
                  kernel_.elements.at(operand(conv_, 0), joined(source, {at, input_channel})),
                  zero));
            }
            builder_.assign(sums[i], mul_add(input, weight, read(sums[i])));
          }
        }
      });
    });

    for (int i = 0; i < block_; ++i) {
      builder_.when(checks ? lt(first + i, output_.end()[-2]) : Dim(1), [&] {
        const Shape index =
            ops::reshape_index(joined(line, {first + i, channel}), output_, kernel_.shape());
        const Elements elements =
            kernel_.elements.with(conv_, [&](const Shape&) { return read(sums[i]); });
        sink.store(builder_, index, elements.at(kernel_.value, index));
      });
    }
  }

  const Kernel& kernel_;
  Builder& builder_;
  ir::Var conv_;
  Shape input_, output_, taps_;
  ops::Window window_;
  size_t last_;  ///< The last spatial axis.
  int64_t groups_;
  Dim group_inputs_;
  int block_;  ///< Outputs that are computed together.
  int width_;
};

}  // namespace

void with_depthwise(const Kernel& kernel, const ScheduleUser& use) {
  const ir::Var& anchor = kernel.stage.anchor;
  const ir::TensorType& weights = operand(anchor, 1)->tensor();
  const auto taps = weights.shape.end()[-3].constant();
  if (!taps || *taps > kMaxTaps || !is_float(weights.dtype)) return with_map(kernel, use);
  const Depthwise depthwise(kernel, anchor);
  use({std::bind_front(&Depthwise::share_among_threads, &depthwise),
       std::bind_front(&Depthwise::compute, &depthwise)});
}

}  // namespace supple::schedule::cpu
