#include "onnx/operators/common.h"

#include <algorithm>

#include "ir/limits.h"
#include "onnx/ranks.h"

namespace supple::importer {

Tensor flattened(const Tensor& x) { return reshape(x, {x.size()}); }

Tensor broadcast_input(const Node& node, int index, const Shape& shape,
                       const std::function<Tensor(const Tensor&)>& view) {
  ir::Builder& builder = node.builder();
  const ir::Var given = unwrap_optional(builder, node.value(index));
  const Values viewed = for_each_rank(builder, given, str("input ", index), [&](const Tensor& x) {
    const Tensor y = broadcastable_to(view(x), shape);
    const int64_t missing = is_unranked(given) ? std::ssize(shape) - y.rank() : 0;
    return Values{(missing == 0 ? y : unsqueeze(y, axis_range(0, missing))).var()};
  });
  return {builder, viewed.front()};
}

Tensor channels_last(const Tensor& x) { return move_axis(x, 1, x.rank() - 1); }

Tensor channels_first(const Tensor& x) { return move_axis(x, x.rank() - 1, 1); }

Shape valid_shape(const Node& node, const Shape& given) {
  const ir::Message otherwise = message(given, " is not a valid shape");
  Shape shape;
  for (const Dim& dim : given) shape.push_back(extent(node.builder(), dim, otherwise));
  return shape;
}

AxisSet::AxisSet(ir::Builder& builder, const Shape& axes, int64_t rank) : rank_(rank) {
  ir::check_rank(std::max(rank, std::ssize(axes)));
  for (const Dim& given : axes) {
    const Dim axis = bounded(given);
    builder.require(both(ge(axis, -rank), lt(axis, rank)),
                    message("axis ", given, " is out of range for rank ", Dim(rank)));
    const Dim counted = select(lt(axis, 0), axis + rank, axis);
    for (const Dim& earlier : axes_) {
      builder.require(ne(counted, earlier), message("the axes ", axes, " name one axis twice"));
    }
    axes_.push_back(counted);
  }
}

Shape AxisSet::spread(const Shape& values, const Shape& others) const {
  Shape result = others;
  for (int64_t axis = 0; axis < rank_; ++axis) {
    for (size_t i = 0; i < axes_.size(); ++i) {
      result[axis] = select(eq(axes_[i], axis), values[i], result[axis]);
    }
  }
  return result;
}

Shape AxisSet::mask() const { return spread(Shape(axes_.size(), 1), Shape(rank_, 0)); }

std::optional<Axes> AxisSet::constant() const {
  Axes axes;
  for (const Dim& axis : axes_) {
    const std::optional<int64_t> known = axis.constant();
    if (!known) return std::nullopt;
    axes.push_back(*known);
  }
  return axes;
}

Shape without(const Shape& shape, const Shape& mask, int64_t count) {
  // Dim j of the result is dim j + k of `shape`, where k dims before that one are dropped. The last
  // choice that applies is the one that is made.
  Shape result = part(shape, 0, std::ssize(shape) - count);
  for (int64_t j = 0; j < std::ssize(result); ++j) {
    Dim dropped = 0;
    for (int64_t i = 0; i < j + count; ++i) {
      dropped = dropped + mask[i];
      if (i >= j) result[j] = select(gt(dropped, i - j), shape[i + 1], result[j]);
    }
  }
  return result;
}

ir::Var optional_input(const Node& node, int index) {
  return node.has_input(index) ? node.value(index) : nullptr;
}

Tensor first_result(const std::string& name, const Node& node) {
  return {node.builder(), importers().at(name)(node).values.front()};
}

Importer same_as(const std::string& name, int inputs) {
  return [=](const Node& node) {
    Values given;
    for (int i = 0; i < std::min(inputs, node.input_count()); ++i) {
      given.push_back(optional_input(node, i));
    }
    return importers().at(name)(node.with_inputs(std::move(given)));
  };
}

std::optional<Shape> attribute_or_input(const Node& node, const char* name, int index, int since) {
  if (node.opset() >= since) {
    return node.has_input(index) ? std::optional(node.dims(index)) : std::nullopt;
  }
  if (!node.has(name)) return std::nullopt;
  const std::vector<int64_t>& values = node.integers(name);
  return Shape(values.begin(), values.end());
}

}  // namespace supple::importer
