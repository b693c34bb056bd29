// Algebraic simplification, by local rules.
//
// Every rule keeps the results, NaN and the sign of zero included. So x * 1 goes and x + 0 stays.

#include <algorithm>

#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using ops::Axes;
using Result = std::optional<Tensor>;

/// The rules take a wider concatenation as it is, or each of its users would walk all its parts.
constexpr size_t kMostParts = 64;

std::optional<Application> narrow_concat(const Tensor& x) {
  const ir::Apply* concat = ops::as_op(x.var(), ops::kConcat);
  return concat && concat->operands.size() <= kMostParts ? defined_by(x, ops::kConcat)
                                                         : std::nullopt;
}

class Simplifier {
 public:
  explicit Simplifier(const ir::Module& module) : uses_(count_uses(module)) {}

  Result operator()(const Application& app) {
    if (app.is(ops::kReshape)) {
      const Shape shape = app.builder.simplify(app.as(ops::kReshape).shape);
      const Result scores = in_shape_of_scores(app.operands[0], shape);
      return scores ? scores : reshape(app.operands[0], shape);
    }
    if (app.is(ops::kTranspose)) {
      return transpose(app.operands[0], app.as(ops::kTranspose).permutation);
    }
    if (app.is(ops::kSlice)) return slice(app);
    if (app.is(ops::kConcat)) return concat(app);
    if (app.is(ops::kCast)) return cast(app);
    if (app.is(ops::kPow)) return power(app);
    if (app.is(ops::kWhere)) return where(app);
    if (app.is(ops::kConv)) return conv(app);
    if (app.is(ops::kPool)) return pool(app);
    if (app.is(ops::kMul) || app.is(ops::kDiv)) return scale(app);
    if (app.is(ops::kBroadcast)) return broadcast(app);
    return std::nullopt;
  }

 private:
  /// Reshapes compose, unless only the two together show that the sizes cannot agree.
  static Tensor reshape(const Tensor& x, const Shape& shape) {
    const auto inner = defined_by(x, ops::kReshape);
    const bool composes =
        inner && ne(inner->operands[0].size(), product(x.builder().simplify(shape))) != Dim(1);
    return ops::reshape(composes ? inner->operands[0] : x, shape);
  }

  /// `x` as `shape`, if it is a batched product of that shape whose batch was split for a mask, as
  /// some attentions do with their heads. The mask is reshaped instead, so that the attention
  /// fuses.
  static Result in_shape_of_scores(const Tensor& x, const Shape& shape, int steps = 3) {
    using namespace ops;
    if (const auto split = defined_by(x, kReshape)) {
      const auto product = defined_by(split->operands[0], kMatmul);
      const bool is_scores =
          product && product->operands[1].rank() == 3 && split->operands[0].shape() == shape;
      return is_scores ? Result(split->operands[0]) : std::nullopt;
    }
    auto masking = steps > 0 ? defined_by(x, {kAdd, kMax}) : std::nullopt;
    const Result scores =
        masking ? in_shape_of_scores(masking->operands[0], shape, steps - 1) : std::nullopt;
    if (!scores) return std::nullopt;
    masking->operands = {*scores,
                         ops::reshape(broadcast_to(masking->operands[1], x.shape()), shape)};
    return masking->apply();
  }

  /// Transposes compose, and one that moves only axes of length 1 is a reshape.
  static Tensor transpose(Tensor x, Axes permutation) {
    if (const auto inner = defined_by(x, ops::kTranspose)) {
      const Axes first = inner->as(ops::kTranspose).permutation;
      for (int64_t& axis : permutation) axis = first[axis];
      x = inner->operands[0];
    }
    Axes moved;
    Shape shape;
    for (const int64_t axis : permutation) {
      shape.push_back(x.dim(axis));
      if (shape.back() != Dim(1)) moved.push_back(axis);
    }
    return std::ranges::is_sorted(moved) ? reshape(x, shape) : ops::transpose(x, permutation);
  }

  static Result broadcast(const Application& app) {
    const Shape shape = app.builder.simplify(app.as(ops::kBroadcast).shape);
    const Shape from = app.operands[0].shape();
    if (from.size() > shape.size() ||
        ops::joined(Shape(shape.size() - from.size(), 1), from) != shape) {
      return std::nullopt;
    }
    return reshape(app.operands[0], shape);
  }

  /// Slices compose, and a slice that lies within one part of a concatenation reads that part.
  static Tensor slice(const Application& app) {
    Tensor x = app.operands[0];
    auto [starts, steps, shape] = app.as(ops::kSlice);
    for (bool changed = true; changed;) {
      changed = false;
      if (const auto inner = defined_by(x, ops::kSlice)) {
        const ops::SliceAttributes first = inner->as(ops::kSlice);
        for (size_t i = 0; i < starts.size(); ++i) {
          starts[i] = first.starts[i] + first.steps[i] * starts[i];
          steps[i] = first.steps[i] * steps[i];
        }
        x = inner->operands[0];
        changed = true;
      } else if (const auto whole = narrow_concat(x)) {
        const int64_t axis = whole->as(ops::kConcat).axis;
        Dim start = starts[axis];
        for (const Tensor& part : whole->operands) {
          changed = steps[axis] == Dim(1) && prove(ge(start, 0)) &&
                    prove(le(start + shape[axis], part.dim(axis)));
          if (changed) {
            x = part;
            starts[axis] = start;
            break;
          }
          start = start - part.dim(axis);
        }
      }
    }
    return ops::slice(x, starts, steps, shape);
  }

  /// Empty parts go, and so does a concatenation along the same axis that nothing else uses. The
  /// checks of both have been made by now.
  Result concat(const Application& app) {
    const int64_t axis = app.as(ops::kConcat).axis;
    std::vector<Tensor> parts;
    for (size_t i = 0; i < app.operands.size(); ++i) {
      const auto inner = narrow_concat(app.operands[i]);
      if (inner && inner->as(ops::kConcat).axis == axis && is_only_use(app, i)) {
        std::ranges::copy(inner->operands, std::back_inserter(parts));
      } else if (app.operands[i].dim(axis) != Dim(0)) {
        parts.push_back(app.operands[i]);
      }
    }
    if (parts.empty()) return std::nullopt;
    return ops::concat(parts, axis);
  }

  /// A cast after one that loses nothing can start from the first one's operand.
  static Result cast(const Application& app) {
    const auto inner = defined_by(app.operands[0], ops::kCast);
    if (!inner) return std::nullopt;
    const DType from = inner->operands[0].dtype();
    const DType through = app.operands[0].dtype();
    const bool is_wider = info(from).kind == info(through).kind && info(through).bits >= 32 &&
                          info(through).bits > info(from).bits;
    const bool keeps_truth = from == DType::Bool && through != DType::F8E8M0;
    if (!is_wider && !keeps_truth) return std::nullopt;
    return ops::cast(inner->operands[0], app.as(ops::kCast).dtype);
  }

  /// The value of operand `i` if it is one constant number that leaves the other's shape alone.
  static std::optional<double> number(const Application& app, size_t i) {
    if (app.operands[i].rank() > app.operands[1 - i].rank()) return std::nullopt;
    return scalar_value(app.operands[i].var());
  }

  static Result power(const Application& app) {
    const Tensor& x = app.operands[0];
    const auto exponent = number(app, 1);
    if (exponent == 1.0) return x;
    if (exponent == 2.0) return x * x;
    return std::nullopt;
  }

  static Result where(const Application& app) {
    const auto condition = scalar_value(app.operands[0].var());
    if (!condition) return std::nullopt;
    Shape shape;
    for (const Tensor& x : app.operands)
      shape = ops::broadcast_shapes(app.builder, shape, x.shape());
    return ops::broadcast_to(app.operands[*condition != 0 ? 1 : 2], shape);
  }

  /// Padding an image with zeros is what a convolution does for taps outside it.
  static Result conv(const Application& app) {
    const auto pad = defined_by(app.operands[0], ops::kPad);
    if (!pad || scalar_value(pad->operands[1].var()) != 0.0) return std::nullopt;
    const Shape from = pad->operands[0].shape();
    const Shape to = app.operands[0].shape();
    const Shape added = pad->as(ops::kPad).before;
    ops::ConvAttributes merged = app.as(ops::kConv);
    Shape& before = merged.window.before;
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (axis == 0 || axis + 1 == from.size()) {
        if (added[axis] != Dim(0) || from[axis] != to[axis]) return std::nullopt;
      } else if (prove(ge(added[axis], 0)) && prove(le(added[axis] + from[axis], to[axis]))) {
        before[axis - 1] = before[axis - 1] + added[axis];
      } else {
        return std::nullopt;
      }
    }
    return ops::make(ops::kConv, {pad->operands[0], app.operands[1]}, merged);
  }

  /// The largest or the least of a large window is found one axis at a time.
  static Result pool(const Application& app) {
    constexpr int64_t kLargeWindow = 25;
    const auto [by, taps, window] = app.as(ops::kPool);
    const int64_t axes = std::ssize(taps);
    if (by == ops::BinaryOp::Add || std::ranges::count(taps, Dim(1)) + 1 >= axes ||
        !prove(ge(product(taps), kLargeWindow)) || std::ranges::max(window.strides) > 1) {
      return std::nullopt;
    }
    Tensor x = app.operands[0];
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Shape image = x.shape();
      ops::Window along{
          window.strides, window.dilations, Shape(axes, 0), {image.begin() + 1, image.end() - 1}};
      Shape own(axes, 1);
      std::tie(own[axis], along.before[axis], along.output[axis]) =
          std::tuple(taps[axis], window.before[axis], window.output[axis]);
      x = ops::pool(by, x, own, along);
    }
    return x;
  }

  static Result scale(const Application& app) {
    if (number(app, 1) == 1.0) return app.operands[0];
    if (app.is(ops::kMul) && number(app, 0) == 1.0) return app.operands[1];
    return std::nullopt;
  }

  bool is_only_use(const Application& app, size_t operand) const {
    return uses_.at(app.old->as<ir::Apply>()->operands[operand].get()) == 1;
  }

  ir::ValueMap<const ir::Node*, int> uses_;
};

}  // namespace

ir::Module simplify(const ir::Module& module) { return rewrite(module, Simplifier(module)); }

}  // namespace supple::passes
