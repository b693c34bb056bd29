// Layout propagation.
//
// The importer wraps each convolution and pool in transposes to channels-last and back. This pass
// sinks a transpose below every operator that works equally well in the other layout, until it
// meets its inverse and both vanish. An operator moves only if that adds no transpose of data:
// other operands must be constant, or be small because they are broadcast.

#include <algorithm>
#include <numeric>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using ops::Axes;
using Result = std::optional<Tensor>;

Axes inverse(const Axes& permutation) {
  Axes result(permutation.size());
  for (int64_t i = 0; i < std::ssize(permutation); ++i) result[permutation[i]] = i;
  return result;
}

template <typename T>
std::vector<T> permuted(const std::vector<T>& values, const Axes& permutation) {
  std::vector<T> result;
  result.reserve(permutation.size());
  for (const int64_t axis : permutation) result.push_back(values[axis]);
  return result;
}

/// The permutation of the transpose that defines `x`; empty if none does.
Axes layout_of(const Tensor& x) {
  return ops::kTranspose.match(x.var()).value_or(ops::TransposeAttributes{}).permutation;
}

Tensor transposed(const Tensor& x, const Axes& permutation) {
  const auto inner = defined_by(x, ops::kTranspose);
  if (!inner) return ops::transpose(x, permutation);
  return ops::transpose(inner->operands[0], permuted(layout_of(x), permutation));
}

/// `x`, which broadcasts to a tensor transposed by `layout`, as it was before that transpose.
Tensor untransposed(const Tensor& x, const Axes& layout) {
  if (x.rank() == 0) return x;
  const Shape full = ops::joined(Shape(layout.size() - x.rank(), 1), x.shape());
  return transposed(ops::reshape(x, full), inverse(layout));
}

/// For each axis of `to` that is not 1, the axes of `from` that a reshape makes it from, as runs
/// of both that hold the same elements. Nothing if the sizes cannot be matched.
std::optional<std::vector<std::pair<Axes, Axes>>> runs_of(const Shape& from, const Shape& to) {
  const auto long_axes = [](const Shape& shape) {
    Axes axes;
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
      if (shape[i] != Dim(1)) axes.push_back(i);
    }
    return axes;
  };
  Axes left = long_axes(from);
  Axes right = long_axes(to);
  std::vector<std::pair<Axes, Axes>> runs;
  const auto take_run = [&] {
    for (auto i = left.begin(); i != left.end();) {
      const Axes source(left.begin(), ++i);
      for (auto j = right.begin(); j != right.end();) {
        const Axes target(right.begin(), ++j);
        if (product(permuted(from, source)) != product(permuted(to, target))) continue;
        runs.emplace_back(source, target);
        left.erase(left.begin(), i);
        right.erase(right.begin(), j);
        return true;
      }
    }
    return false;
  };
  while (take_run()) {
  }
  if (!left.empty() || !right.empty()) return std::nullopt;
  return runs;
}

/// The attributes that `app` has once it comes before the transpose by `layout`.
ir::Attributes attributes_before(const Application& app, const Axes& layout) {
  using namespace ops;
  const auto back = [&](const Shape& dims) { return permuted(dims, inverse(layout)); };
  if (app.is(kBroadcast)) return kBroadcast.encode({back(app.as(kBroadcast).shape)});
  if (app.is(kConcat)) return kConcat.encode({layout[app.as(kConcat).axis]});
  if (app.is(kSlice)) {
    const auto [starts, steps, shape] = app.as(kSlice);
    return kSlice.encode({back(starts), back(steps), back(shape)});
  }
  if (app.is(kPad)) {
    const auto [before, shape] = app.as(kPad);
    return kPad.encode({back(before), back(shape)});
  }
  if (app.is(kRepeat)) {
    const auto [axis, block, length] = app.as(kRepeat);
    return kRepeat.encode({layout[axis], block, length});
  }
  if (app.is(kExtend)) {
    const auto [before, shape, mode] = app.as(kExtend);
    return kExtend.encode({back(before), back(shape), mode});
  }
  if (!app.is(kReduce)) return app.attributes;
  ReduceAttributes reduce = app.as(kReduce);
  reduce.axes = permuted(layout, reduce.axes);
  std::ranges::sort(reduce.axes);
  return kReduce.encode(reduce);
}

/// Whether `x` is a batched product, perhaps scaled.
bool is_scores(const Tensor& x) {
  const bool is_scaled = ops::is_any_of(x.var(), {ops::kMul, ops::kDiv});
  const Var& product = is_scaled ? ops::operand(x.var(), 0) : x.var();
  return ops::as_op(product, ops::kMatmul) && ops::operand(product, 1)->tensor().shape.size() > 2;
}

class Sinker {
 public:
  Result operator()(const Application& app) {
    if (app.is(ops::kTranspose)) {
      return transposed(app.operands[0], app.as(ops::kTranspose).permutation);
    }
    if (app.is(ops::kReshape)) return reshape(app);
    if (app.is(ops::kGather)) return gather(app);
    if (app.is(ops::kPool)) return pool(app);
    if (app.op.fusion != ops::Fusion::Elementwise &&
        !app.is_any_of(
            {ops::kSlice, ops::kPad, ops::kExtend, ops::kRepeat, ops::kConcat, ops::kReduce})) {
      return std::nullopt;
    }
    const Axes layout = best_layout(app);
    if (layout.empty()) return std::nullopt;

    Application moved = app;
    for (Tensor& operand : moved.operands) operand = untransposed(operand, layout);
    moved.attributes = attributes_before(app, layout);
    return transposed(moved.apply(), layout);
  }

 private:
  /// The layout that most operands have, if they are at least as many as must change theirs.
  Axes best_layout(const Application& app) {
    const size_t rank = app.old->tensor().shape.size();
    const auto long_axes = [](const Tensor& x) {
      return x.rank() - std::ranges::count(x.shape(), Dim(1));
    };
    // An operand that is broadcast along whole axes is small, and so is its transpose.
    int64_t least = 2;
    for (const Tensor& operand : app.operands) {
      if (app.op.fusion == ops::Fusion::Elementwise) least = std::max(least, long_axes(operand));
    }
    // An attention's scores keep their place in its kernel, however a bias on them is laid out.
    if (std::ranges::any_of(app.operands, is_scores)) return {};
    Axes best;
    int best_gain = -1;
    for (const Tensor& candidate : app.operands) {
      const Axes layout = layout_of(candidate);
      if (layout.size() != rank || constants_.contains(candidate.var())) continue;
      int gain = 0;
      bool adds_transpose = false;
      for (const Tensor& operand : app.operands) {
        if (long_axes(operand) < least || constants_.contains(operand.var())) continue;
        gain += layout_of(operand) == layout ? 1 : -1;
        adds_transpose = adds_transpose || layout_of(operand) != layout;
      }
      // A transpose of whole rows costs nothing where it is, so it is not traded for another.
      if (adds_transpose && gain == 0 && ops::keeps_last_axis(layout)) continue;
      if (gain > best_gain) std::tie(best, best_gain) = std::pair(layout, gain);
    }
    return best;
  }

  /// A reshape moves up if the axes that it merges are neighbours before the transpose too.
  static Result reshape(const Application& app) {
    const auto transpose = defined_by(app.operands[0], ops::kTranspose);
    if (!transpose) return std::nullopt;
    const Axes layout = layout_of(app.operands[0]);
    const Shape source = transpose->operands[0].shape();
    const Shape target = app.builder.simplify(app.as(ops::kReshape).shape);
    auto runs = runs_of(app.operands[0].shape(), target);
    if (!runs) return std::nullopt;
    for (const auto& [merged, made] : *runs) {
      for (size_t i = 1; i < merged.size(); ++i) {
        const int64_t before = layout[merged[i - 1]];
        const int64_t after = layout[merged[i]];
        if (after < before ||
            product(std::span(source).subspan(before + 1, after - before - 1)) != Dim(1)) {
          return std::nullopt;
        }
      }
    }
    // Axes of length 1 stay behind the axis that they follow, but never behind the last one.
    std::ranges::sort(*runs, {}, [&](const auto& run) { return layout[run.first[0]]; });
    Axes order;
    for (const auto& run : *runs) std::ranges::copy(run.second, std::back_inserter(order));
    for (int64_t axis = 0; axis < std::ssize(target); ++axis) {
      if (target[axis] != Dim(1)) continue;
      auto place = axis == 0 ? order.begin() : std::ranges::find(order, axis - 1) + 1;
      if (place == order.end() && place != order.begin()) --place;
      order.insert(place, axis);
    }
    return transposed(ops::reshape(transpose->operands[0], permuted(target, order)),
                      inverse(order));
  }

  /// A gather that keeps the rank moves if the contiguous axis passes through it, as the channels
  /// do when an image is resized.
  static Result gather(const Application& app) {
    const Axes layout = layout_of(app.operands[0]);
    const auto [follows, shape] = app.as(ops::kGather);
    if (layout.empty() || layout.size() != shape.size()) return std::nullopt;
    const Axes back = inverse(layout);
    if (follows[back.back()] != back.back()) return std::nullopt;

    std::vector<ops::Subscript> subscripts;
    subscripts.reserve(follows.size());
    size_t next = 1;
    for (const int64_t followed : follows) {
      subscripts.push_back(followed == -1
                               ? ops::Subscript(untransposed(app.operands[next++], layout))
                               : ops::Subscript(layout[followed]));
    }
    const Tensor x = untransposed(app.operands[0], layout);
    return transposed(ops::gather(x, permuted(subscripts, back), permuted(shape, back)), layout);
  }

  /// A pool of a channels-first image sees each channel as an image of its own.
  static Result pool(Application app) {
    constexpr int64_t kShortestLine = 16;
    const Tensor x = app.operands[0];
    const Axes layout = layout_of(x);
    Axes channels_last(x.rank(), 1);
    std::iota(channels_last.begin(), channels_last.end() - 1, 1);
    channels_last.front() = 0;
    if (layout != channels_last || prove(lt(x.dim(x.rank() - 2), kShortestLine)))
      return std::nullopt;
    const Tensor planes = untransposed(x, layout);
    Shape shape = ops::joined(ops::leading(x.shape()), {1});
    shape[0] = planes.dim(0) * planes.dim(1);
    app.operands = {ops::reshape(planes, shape)};
    const Shape pooled =
        ops::joined({planes.dim(0), planes.dim(1)}, app.as(ops::kPool).window.output);
    return ops::transpose(ops::reshape(app.apply(), pooled), layout);
  }

  Constants constants_;
};

}  // namespace

ir::Module propagate_layout(const ir::Module& module) { return rewrite(module, Sinker()); }

}  // namespace supple::passes
