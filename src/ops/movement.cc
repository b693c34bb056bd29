// Operators that move elements to positions that depend on shapes alone.

#include <algorithm>
#include <numeric>

#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;

template <typename A, typename ShapeFunction>
Definition movement(Op<A> handle, ShapeFunction shape_function) {
  Definition op = define(handle, Fusion::Movement, shape_function);
  op.cost = 0;
  return op;
}

/// The attribute `name`, which must have an entry for each axis of `shape`.
Shape per_axis(Shape dims, const char* name, const Shape& shape) {
  expect(dims.size() == shape.size(),
         message("'", name, "' needs an entry for each axis of ", shape));
  return dims;
}

/// `inside` at `index` - `starts` where that lies within `extents`, and `outside` elsewhere.
Expr within(const Shape& index, const Shape& whole, const Shape& starts, const Shape& extents,
            const std::function<Expr(const Shape&)>& inside, const std::function<Expr()>& outside) {
  Shape local = index;
  Dim is_inside = 1;
  for (size_t i = 0; i < index.size(); ++i) {
    local[i] = index[i] - starts[i];
    if (!prove(le(starts[i], 0))) is_inside = both(is_inside, ge(local[i], 0));
    if (!prove(ge(starts[i] + extents[i], whole[i]))) {
      is_inside = both(is_inside, lt(local[i], extents[i]));
    }
  }
  if (is_inside == Dim(0) || product(extents) == Dim(0)) return outside();
  if (is_inside == Dim(1)) return inside(local);
  return select(kernel::condition(is_inside), inside(local), outside());
}

Definition define_reshape() {
  Definition op = movement(kReshape, [](Types operands, const ShapeAttributes& given) {
    expect_operands(operands, 1);
    const Shape& shape = given.shape;
    const auto before = product(operands[0].shape).constant();
    const auto after = product(shape).constant();
    expect(!before || !after || before == after,
           message("cannot reshape ", operands[0].shape, " to ", shape));
    return InferredShape{{operands[0].dtype, shape}};
  });
  op.element = [](const Use& use, const Shape& index) {
    return use.read(0, reshape_index(index, use.result.shape, use.shape(0)));
  };
  return op;
}

Definition define_transpose() {
  Definition op = movement(kTranspose, [](Types operands, const TransposeAttributes& given) {
    expect_operands(operands, 1);
    const Axes& permutation = given.permutation;
    Axes all(operands[0].shape.size());
    std::iota(all.begin(), all.end(), 0);
    expect(std::ranges::is_permutation(permutation, all),
           message(to_shape(permutation), " is no order of the axes of ", operands[0].shape));
    InferredShape inferred{{operands[0].dtype, {}}};
    for (const int64_t axis : permutation) inferred.result.shape.push_back(operands[0].shape[axis]);
    return inferred;
  });
  op.element = [](const Use& use, const Shape& index) {
    const Axes permutation = kTranspose.decode(use.attributes).permutation;
    Shape source(index.size());
    for (size_t i = 0; i < index.size(); ++i) source[permutation[i]] = index[i];
    return use.read(0, source);
  };
  return op;
}

Definition define_broadcast() {
  Definition op = movement(kBroadcast, [](Types operands, const ShapeAttributes& given) {
    expect_operands(operands, 1);
    const Shape& from = operands[0].shape;
    const Shape& to = given.shape;
    const ir::Message otherwise = message("cannot broadcast ", from, " to ", to);
    expect(from.size() <= to.size(), otherwise);
    InferredShape inferred{{operands[0].dtype, to}};
    for (size_t i = 0; i < from.size(); ++i) {
      const Dim& wanted = to[to.size() - from.size() + i];
      inferred.checks.push_back({either(eq(from[i], wanted), eq(from[i], 1)), otherwise});
    }
    return inferred;
  });
  op.fusion = Fusion::Elementwise;
  op.element = [](const Use& use, const Shape& index) { return use.broadcast(0, index); };
  return op;
}

Definition define_slice() {
  Definition op = movement(kSlice, [](Types operands, const SliceAttributes& given) {
    expect_operands(operands, 1);
    const Shape& from = operands[0].shape;
    per_axis(given.starts, "starts", from);
    per_axis(given.steps, "steps", from);
    return InferredShape{{operands[0].dtype, per_axis(given.shape, "shape", from)}};
  });
  op.element = [](const Use& use, const Shape& index) {
    auto [source, steps, shape] = kSlice.decode(use.attributes);
    for (size_t i = 0; i < index.size(); ++i) source[i] = source[i] + steps[i] * index[i];
    return use.read(0, source);
  };
  return op;
}

Definition define_pad() {
  Definition op = movement(kPad, [](Types operands, const PadAttributes& given) {
    expect_operands(operands, 2);
    expect_same_dtype(operands);
    expect(operands[1].shape.empty(), message("the padding value must be a scalar"));
    per_axis(given.before, "before", operands[0].shape);
    return InferredShape{{operands[0].dtype, per_axis(given.shape, "shape", operands[0].shape)}};
  });
  op.element = [](const Use& use, const Shape& index) {
    return within(
        index, use.result.shape, kPad.decode(use.attributes).before, use.shape(0),
        [&](const Shape& local) { return use.read(0, local); }, [&] { return use.read(1, {}); });
  };
  op.cost = 2;
  return op;
}

/// The position of an axis of `length` whose element `mode` repeats at `position`.
Dim repeated_position(const std::string& mode, const Dim& position, const Dim& length) {
  if (mode == "edge") return clamp(position, 0, length - 1);
  if (mode == "wrap") return position % length;
  const Dim period = shape::max(2 * (length - 1), 1);
  return shape::min(position % period, period - position % period);
}

Definition define_extend() {
  Definition op = movement(kExtend, [](Types operands, const ExtendAttributes& given) {
    expect_operands(operands, 1);
    const Shape& from = operands[0].shape;
    per_axis(given.before, "before", from);
    expect(given.mode == "edge" || given.mode == "reflect" || given.mode == "wrap",
           message("the mode must be edge, reflect or wrap"));
    InferredShape inferred{{operands[0].dtype, per_axis(given.shape, "shape", from)}};
    for (size_t i = 0; i < from.size(); ++i) {
      inferred.checks.push_back({either(gt(from[i], 0), eq(given.shape[i], 0)),
                                 message("cannot pad ", from, " to ", given.shape)});
    }
    return inferred;
  });
  op.element = [](const Use& use, const Shape& index) {
    const auto [before, shape, mode] = kExtend.decode(use.attributes);
    Shape near = index;
    Shape far = index;
    Dim is_near = 1;
    for (size_t i = 0; i < index.size(); ++i) {
      const Dim& length = use.shape(0)[i];
      if (before[i] == Dim(0) && shape[i] == length) continue;
      const Dim at = index[i] - before[i];
      far[i] = repeated_position(mode, at, length);
      // Within one length of the ends, no division is needed.
      const Dim under = mode == "edge" ? Dim(0) : mode == "wrap" ? at + length : -at;
      const Dim over = mode == "edge"   ? length - 1
                       : mode == "wrap" ? at - length
                                        : 2 * (length - 1) - at;
      near[i] = select(ge(at, 0), select(lt(at, length), at, over), under);
      if (mode != "edge")
        is_near = both(is_near, both(lt(before[i], length), lt(shape[i] - before[i], 2 * length)));
    }
    return select(kernel::condition(is_near), use.read(0, near), use.read(0, far));
  };
  op.cost = 4;
  return op;
}

Definition define_concat() {
  Definition op = movement(kConcat, [](Types operands, const ConcatAttributes& given) {
    expect(!operands.empty(), message("there is nothing to concatenate"));
    expect_same_dtype(operands);
    const int64_t axis = given.axis;
    expect_axis(axis, operands[0].shape);
    InferredShape inferred{operands[0]};
    Shape& shape = inferred.result.shape;
    for (const ir::TensorType& part : operands.subspan(1)) {
      const ir::Message otherwise = message("cannot concatenate ", operands[0].shape, " and ",
                                            part.shape, " along axis ", Dim(axis));
      expect(part.shape.size() == shape.size(), otherwise);
      for (int64_t i = 0; i < std::ssize(shape); ++i) {
        if (i != axis) inferred.checks.push_back({eq(shape[i], part.shape[i]), otherwise});
        shape[i] = i == axis ? shape[i] + part.shape[i] : simpler(shape[i], part.shape[i]);
      }
    }
    return inferred;
  });
  op.element = [](const Use& use, const Shape& index) {
    const int64_t axis = kConcat.decode(use.attributes).axis;
    Shape starts{0};
    for (const ir::TensorType& part : use.operands)
      starts.push_back(starts.back() + part.shape[axis]);
    // A binary search over the parts.
    const std::function<Expr(size_t, size_t)> among = [&](size_t begin, size_t end) {
      if (end - begin == 1) {
        Shape local = index;
        local[axis] = index[axis] - starts[begin];
        return use.read(begin, local);
      }
      const size_t middle = (begin + end) / 2;
      const Dim is_before = lt(index[axis], starts[middle]);
      if (is_before == Dim(1) || starts[middle] == starts[end]) return among(begin, middle);
      if (is_before == Dim(0) || starts[middle] == starts[begin]) return among(middle, end);
      return select(kernel::condition(is_before), among(begin, middle), among(middle, end));
    };
    return among(0, use.operands.size());
  };
  op.cost = 2;
  return op;
}

Definition define_repeat() {
  Definition op =
      define(kRepeat, Fusion::Movement, [](Types operands, const RepeatAttributes& given) {
        expect_operands(operands, 1);
        const auto& [axis, block, length] = given;
        expect_axis(axis, operands[0].shape);
        expect(block > 0 && block <= shape::kMaxExtent,
               message("no block can have the size ", Dim(block)));
        InferredShape inferred{operands[0]};
        Dim& extent = inferred.result.shape[axis];
        inferred.checks = {{le(length, extent * block),
                            message(extent, " blocks do not cover a length of ", length)}};
        extent = length;
        return inferred;
      });
  op.element = [](const Use& use, Shape index) {
    const auto [axis, block, length] = kRepeat.decode(use.attributes);
    index[axis] = index[axis] / block;
    return use.read(0, index);
  };
  return op;
}

/// A tensor whose elements are unspecified until `insert` gives them values.
Definition define_empty() {
  Definition op = movement(kEmpty, [](Types operands, const EmptyAttributes& given) {
    expect_operands(operands, 0);
    return InferredShape{{given.dtype, given.shape}};
  });
  op.is_pure = false;
  op.is_lowered = true;
  op.element = [](const Use& use, const Shape&) {
    return kernel::constant(compute_type(use.result.dtype), 0);
  };
  return op;
}

/// The first operand with the second written over it at `starts`. It works in place, so the first
/// operand is `empty` or an `insert`, and no other `insert` extends it or writes the same elements.
Definition define_insert() {
  Definition op = movement(kInsert, [](Types operands, const InsertAttributes& given) {
    expect_operands(operands, 2);
    expect_same_dtype(operands);
    per_axis(given.starts, "starts", operands[0].shape);
    per_axis(given.starts, "starts", operands[1].shape);
    return InferredShape{operands[0]};
  });
  op.is_pure = false;
  op.is_lowered = true;
  op.element = [](const Use& use, const Shape& index) {
    return within(
        index, use.result.shape, kInsert.decode(use.attributes).starts, use.shape(1),
        [&](const Shape& local) { return use.read(1, local); }, [&] { return use.read(0, index); });
  };
  return op;
}

}  // namespace

void define_movement(Definitions& all) {
  all.insert(all.end(), {define_reshape(), define_transpose(), define_broadcast(), define_slice(),
                         define_pad(), define_extend(), define_concat(), define_repeat(),
                         define_empty(), define_insert()});
}

Tensor reshape(const Tensor& x, const Shape& shape) { return make(kReshape, {x}, {shape}); }

Tensor unsqueeze(const Tensor& x, const Axes& axes) {
  Axes sorted = axes;
  std::ranges::sort(sorted);
  expect(std::ranges::adjacent_find(sorted) == sorted.end(), message("an axis is given twice"));
  Shape shape = x.shape();
  for (const int64_t axis : sorted) {
    expect(axis >= 0 && axis <= std::ssize(shape), message("axis ", Dim(axis), " is out of range"));
    shape.insert(shape.begin() + axis, 1);
  }
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  const Shape from = x.shape();
  for (const int64_t axis : axes) {
    expect_axis(axis, from);
    x.builder().require(eq(from[axis], 1),
                        message("cannot squeeze axis ", Dim(axis), " of ", from, ": it is not 1"));
  }
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) shape.push_back(from[axis]);
  }
  return reshape(x, shape);
}

Tensor transpose(const Tensor& x, const Axes& permutation) {
  return make(kTranspose, {x}, {permutation});
}

Tensor move_axis(const Tensor& x, int64_t from, int64_t to) {
  expect_axis(from, x.shape());
  expect_axis(to, x.shape());
  Axes permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + to, from);
  return transpose(x, permutation);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) { return make(kBroadcast, {x}, {shape}); }

Shape broadcast_shapes(ir::Builder& builder, const Shape& a, const Shape& b) {
  std::vector<ir::Check> checks;
  const Shape shape = broadcast_with_checks(builder.simplify(a), builder.simplify(b), checks);
  for (ir::Check& check : checks) builder.require(check.condition, std::move(check.message));
  return builder.simplify(shape);
}

Tensor slice(const Tensor& x, const Shape& starts, const Shape& steps, const Shape& shape) {
  return make(kSlice, {x}, {starts, steps, shape});
}

Tensor slice(const Tensor& x, int64_t axis, const Dim& start, const Dim& length) {
  Shape shape = x.shape();
  expect_axis(axis, shape);
  Shape starts(shape.size(), 0);
  starts[axis] = start;
  shape[axis] = length;
  return slice(x, starts, Shape(shape.size(), 1), shape);
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, const Tensor& value) {
  Shape shape = x.shape();
  expect(before.size() == shape.size() && after.size() == shape.size(),
         message("the padding needs an entry for each axis of ", shape));
  for (size_t i = 0; i < shape.size(); ++i) {
    const Dim padded = before[i] + shape[i] + after[i];
    x.builder().require(ge(padded, 0),
                        message("cannot crop ", x.shape(), " by ", before, " and ", after));
    shape[i] = padded;
  }
  return make(kPad, {x, reshape(value, {})}, {before, shape});
}

Tensor concat(const std::vector<Tensor>& parts, int64_t axis) {
  expect(!parts.empty(), message("there is nothing to concatenate"));
  return make(kConcat, parts, {axis});
}

Tensor repeat(const Tensor& x, int64_t axis, int64_t block, const Dim& length) {
  return make(kRepeat, {x}, {axis, block, length});
}

}  // namespace supple::ops
