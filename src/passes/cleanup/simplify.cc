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

std::optional<Site> narrow_concat(const Tensor& x) {
  const ir::Apply* concat = ops::as_op(x.var(), "concat");
  return concat && concat->operands.size() <= kMostParts ? defined_by(x, "concat") : std::nullopt;
}

class Simplifier {
 public:
  explicit Simplifier(const ir::Module& module) : uses_(count_uses(module)) {}

  Result operator()(const Site& site) {
    if (site.is("reshape")) return reshape(site.operands[0], site.attributes.dims("shape"));
    if (site.is("transpose")) {
      return transpose(site.operands[0], site.attributes.integers("permutation"));
    }
    if (site.is("slice")) return slice(site);
    if (site.is("concat")) return concat(site);
    if (site.is("cast")) return cast(site);
    if (site.is("pow")) return power(site);
    if (site.is("where")) return where(site);
    if (site.is("conv")) return conv(site);
    if (site.is("mul") || site.is("div")) return scale(site);
    if (site.is("broadcast")) return broadcast(site);
    return std::nullopt;
  }

 private:
  static Tensor reshape(const Tensor& x, const Shape& shape) {
    const auto inner = defined_by(x, "reshape");
    return ops::reshape(inner ? inner->operands[0] : x, shape);
  }

  /// Transposes compose, and one that moves only axes of length 1 is a reshape.
  static Tensor transpose(Tensor x, Axes permutation) {
    if (const auto inner = defined_by(x, "transpose")) {
      const Axes first = inner->attributes.integers("permutation");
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

  static Result broadcast(const Site& site) {
    const Shape shape = site.builder.simplify(site.attributes.dims("shape"));
    const Shape from = site.operands[0].shape();
    if (from.size() > shape.size() ||
        ops::joined(Shape(shape.size() - from.size(), 1), from) != shape) {
      return std::nullopt;
    }
    return reshape(site.operands[0], shape);
  }

  /// Slices compose, and a slice that lies within one part of a concatenation reads that part.
  static Tensor slice(const Site& site) {
    Tensor x = site.operands[0];
    Shape starts = site.attributes.dims("starts");
    Shape steps = site.attributes.dims("steps");
    const Shape& shape = site.attributes.dims("shape");
    for (bool changed = true; changed;) {
      changed = false;
      if (const auto inner = defined_by(x, "slice")) {
        for (size_t i = 0; i < starts.size(); ++i) {
          const Dim& step = inner->attributes.dims("steps")[i];
          starts[i] = inner->attributes.dims("starts")[i] + step * starts[i];
          steps[i] = step * steps[i];
        }
        x = inner->operands[0];
        changed = true;
      } else if (const auto whole = narrow_concat(x)) {
        const int64_t axis = whole->attributes.integer("axis");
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
  Result concat(const Site& site) {
    const int64_t axis = site.attributes.integer("axis");
    std::vector<Tensor> parts;
    for (size_t i = 0; i < site.operands.size(); ++i) {
      const auto inner = narrow_concat(site.operands[i]);
      if (inner && inner->attributes.integer("axis") == axis && is_only_use(site, i)) {
        std::ranges::copy(inner->operands, std::back_inserter(parts));
      } else if (site.operands[i].dim(axis) != Dim(0)) {
        parts.push_back(site.operands[i]);
      }
    }
    if (parts.empty()) return std::nullopt;
    return ops::concat(parts, axis);
  }

  /// A cast after one that loses nothing can start from the first one's operand.
  static Result cast(const Site& site) {
    const auto inner = defined_by(site.operands[0], "cast");
    if (!inner) return std::nullopt;
    const DType from = inner->operands[0].dtype();
    const DType through = site.operands[0].dtype();
    const bool is_wider = info(from).kind == info(through).kind && info(through).bits >= 32 &&
                          info(through).bits > info(from).bits;
    const bool keeps_truth = from == DType::Bool && through != DType::F8E8M0;
    if (!is_wider && !keeps_truth) return std::nullopt;
    return ops::cast(inner->operands[0], site.attributes.dtype("dtype"));
  }

  /// The value of operand `i` if it is one constant number that leaves the other's shape alone.
  static std::optional<double> number(const Site& site, size_t i) {
    if (site.operands[i].rank() > site.operands[1 - i].rank()) return std::nullopt;
    return scalar_value(site.operands[i].var());
  }

  static Result power(const Site& site) {
    const Tensor& x = site.operands[0];
    const auto exponent = number(site, 1);
    if (exponent == 1.0) return x;
    if (exponent == 2.0) return x * x;
    return std::nullopt;
  }

  static Result where(const Site& site) {
    const auto condition = scalar_value(site.operands[0].var());
    if (!condition) return std::nullopt;
    Shape shape;
    for (const Tensor& x : site.operands)
      shape = ops::broadcast_shapes(site.builder, shape, x.shape());
    return ops::broadcast_to(site.operands[*condition != 0 ? 1 : 2], shape);
  }

  /// Padding an image with zeros is what a convolution does for taps outside it.
  static Result conv(const Site& site) {
    const auto pad = defined_by(site.operands[0], "pad");
    if (!pad || scalar_value(pad->operands[1].var()) != 0.0) return std::nullopt;
    const Shape from = pad->operands[0].shape();
    const Shape to = site.operands[0].shape();
    const Shape& added = pad->attributes.dims("before");
    Shape before = site.attributes.dims("before");
    for (size_t axis = 0; axis < from.size(); ++axis) {
      if (axis == 0 || axis + 1 == from.size()) {
        if (added[axis] != Dim(0) || from[axis] != to[axis]) return std::nullopt;
      } else if (prove(ge(added[axis], 0)) && prove(le(added[axis] + from[axis], to[axis]))) {
        before[axis - 1] = before[axis - 1] + added[axis];
      } else {
        return std::nullopt;
      }
    }
    Site merged = site;
    merged.operands[0] = pad->operands[0];
    merged.attributes["before"] = before;
    return merged.apply();
  }

  static Result scale(const Site& site) {
    if (number(site, 1) == 1.0) return site.operands[0];
    if (site.is("mul") && number(site, 0) == 1.0) return site.operands[1];
    return std::nullopt;
  }

  bool is_only_use(const Site& site, size_t operand) const {
    return uses_.at(site.old->as<ir::Apply>()->operands[operand].get()) == 1;
  }

  ir::ValueMap<const ir::Node*, int> uses_;
};

}  // namespace

ir::Module simplify(const ir::Module& module) { return rewrite(module, Simplifier(module)); }

}  // namespace supple::passes
