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
  const auto transpose = defined_by(x, "transpose");
  return transpose ? transpose->attributes.integers("permutation") : Axes{};
}

Tensor transposed(const Tensor& x, const Axes& permutation) {
  const auto inner = defined_by(x, "transpose");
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

class Sinker {
 public:
  Result operator()(const Site& site) {
    if (site.is("transpose")) {
      return transposed(site.operands[0], site.attributes.integers("permutation"));
    }
    if (site.is("reshape")) return reshape(site);
    if (site.is("gather")) return gather(site);
    const bool is_per_axis = site.is("slice") || site.is("pad") || site.is("broadcast");
    if (site.op.fusion != ops::Fusion::Elementwise && !is_per_axis && !site.is("concat") &&
        !site.is("reduce")) {
      return std::nullopt;
    }
    const Axes layout = best_layout(site);
    if (layout.empty()) return std::nullopt;

    Site moved = site;
    for (Tensor& operand : moved.operands) operand = untransposed(operand, layout);
    for (auto& [name, value] : moved.attributes) {
      auto* dims = std::get_if<Shape>(&value);
      if (dims && is_per_axis) *dims = permuted(*dims, inverse(layout));
      if (dims && !is_per_axis) {
        Axes axes = permuted(layout, site.attributes.integers(name));
        std::ranges::sort(axes);
        *dims = ops::to_shape(axes);
      }
    }
    return transposed(moved.apply(), layout);
  }

 private:
  /// The layout that most operands have, if they are at least as many as must change theirs.
  Axes best_layout(const Site& site) {
    const size_t rank = site.old->tensor().shape.size();
    const auto long_axes = [](const Tensor& x) {
      return x.rank() - std::ranges::count(x.shape(), Dim(1));
    };
    // An operand that is broadcast along whole axes is small, and so is its transpose.
    int64_t least = 2;
    for (const Tensor& operand : site.operands) {
      if (site.op.fusion == ops::Fusion::Elementwise) least = std::max(least, long_axes(operand));
    }
    Axes best;
    int best_gain = -1;
    for (const Tensor& candidate : site.operands) {
      const Axes layout = layout_of(candidate);
      if (layout.size() != rank || constants_.contains(candidate.var())) continue;
      int gain = 0;
      bool adds_transpose = false;
      for (const Tensor& operand : site.operands) {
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
  static Result reshape(const Site& site) {
    const auto transpose = defined_by(site.operands[0], "transpose");
    if (!transpose) return std::nullopt;
    const Axes layout = layout_of(site.operands[0]);
    const Shape source = transpose->operands[0].shape();
    const Shape target = site.builder.simplify(site.attributes.dims("shape"));
    auto runs = runs_of(site.operands[0].shape(), target);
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
  static Result gather(const Site& site) {
    const Axes layout = layout_of(site.operands[0]);
    const Shape& shape = site.attributes.dims("shape");
    const Axes follows = site.attributes.integers("follows");
    if (layout.empty() || layout.size() != shape.size()) return std::nullopt;
    const Axes back = inverse(layout);
    if (follows[back.back()] != back.back()) return std::nullopt;

    std::vector<ops::Subscript> subscripts;
    subscripts.reserve(follows.size());
    size_t next = 1;
    for (const int64_t followed : follows) {
      subscripts.push_back(followed == -1
                               ? ops::Subscript(untransposed(site.operands[next++], layout))
                               : ops::Subscript(layout[followed]));
    }
    const Tensor x = untransposed(site.operands[0], layout);
    return transposed(ops::gather(x, permuted(subscripts, back), permuted(shape, back)), layout);
  }

  Constants constants_;
};

}  // namespace

ir::Module propagate_layout(const ir::Module& module) { return rewrite(module, Sinker()); }

}  // namespace supple::passes
