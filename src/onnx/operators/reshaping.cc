// Operators that keep the elements in their order.

#include <algorithm>

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// Whether `target` describes `size` elements for all values of its symbols, with no dim copied.
bool is_literal(const ir::Builder& builder, const Dim& size, Shape target) {
  const bool infers = std::erase(target, Dim(-1)) > 0;
  const auto is_size = [&](const Dim& dim) { return dim != 0 && builder.knows(ge(dim, 0)); };
  if (!std::ranges::all_of(target, is_size)) return false;
  return infers ? exact_quotient(size, product(target)).has_value() : product(target) == size;
}

/// `target` with the dims of `from` in place of its zeros.
///
/// Where a dim of a literal target turns out to be 0, the input is empty, and copying a dim that is
/// not 0 gives an error or an empty tensor of a shape that nobody meant. Both are an error here,
/// which keeps the choice out of the dims of all later tensors.
Shape copy_zeros(ir::Builder& builder, const Shape& from, Shape target,
                 const ir::Message& otherwise) {
  const bool must_stay = is_literal(builder, product(from), target);
  for (size_t i = 0; i < target.size(); ++i) {
    Dim& dim = target[i];
    if (dim == 0) {
      if (i >= from.size()) throw Error(otherwise.to_string());
      dim = from[i];
    } else if (i >= from.size() || builder.knows(ne(dim, 0)) || exact_quotient(from[i], dim)) {
      continue;
    } else if (must_stay) {
      builder.require(either(ne(dim, 0), eq(from[i], 0)), otherwise);
    } else {
      dim = builder.simplify(select(eq(dim, 0), from[i], dim));
    }
  }
  return target;
}

/// The shape that `target` describes for `size` elements. One of its dims may be -1.
Shape resolve_target(ir::Builder& builder, const Dim& size, const Shape& target,
                     const ir::Message& otherwise) {
  Shape shape;
  Shape is_inferred;
  Dim inferred_count = 0;
  Dim known = 1;
  for (const Dim& dim : target) {
    const bool is_size = builder.knows(ge(dim, 0));
    is_inferred.push_back(is_size ? 0 : eq(dim, -1));
    inferred_count = inferred_count + is_inferred.back();
    shape.push_back(extent(builder, select(is_inferred.back(), 1, dim), otherwise));
    // Sizes that come from data could make the product wrap around to the right number.
    if (!is_size && !dim.constant()) {
      builder.require(le(known, shape::kMaxExtent / max(shape.back(), 1)), otherwise);
    }
    known = known * shape.back();
  }
  builder.require(le(inferred_count, 1), otherwise);
  const Dim infers = ne(inferred_count, 0);
  builder.require(either(negate(infers), ne(known, 0)), otherwise);
  const std::optional<Dim> cancelled = exact_quotient(size, known);
  const Dim rest = cancelled ? *cancelled : size / known;
  builder.require(eq(select(infers, rest, 1) * known, size), otherwise);
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = select(is_inferred[i], rest, shape[i]);
  return shape;
}

Results import_reshape(const Node& node) {
  const Tensor x = node.input(0);
  Shape target = node.dims(1);
  const ir::Message otherwise = message("cannot reshape ", x.shape(), " to ", target);

  if (!node.flag("allowzero")) target = copy_zeros(node.builder(), x.shape(), target, otherwise);
  return reshape(x, resolve_target(node.builder(), x.size(), target, otherwise));
}

Results import_flatten(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t given = node.integer("axis", 1);
  const int64_t axis = given == x.rank() ? given : normalize_axis(given, x.rank());
  const Shape shape = x.shape();
  return reshape(x, {product(part(shape, 0, axis)), product(part(shape, axis, x.rank()))});
}

Results import_squeeze(const Node& node) {
  const Tensor x = node.input(0);
  const Shape shape = x.shape();
  const Shape axes = attribute_or_input(node, "axes", 1, 13).value_or(Shape{});
  if (!axes.empty()) {
    const Shape mask = AxisSet(node.builder(), axes, x.rank()).mask();
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      node.builder().require(
          either(negate(mask[axis]), eq(shape[axis], 1)),
          message("cannot squeeze axis ", Dim(axis), " of ", shape, ": it is not 1"));
    }
    if (std::ssize(axes) > x.rank()) throw Error(str("cannot squeeze ", axes, " of ", shape));
    return reshape(x, without(shape, mask, std::ssize(axes)));
  }
  Shape mask;
  Dim ones = 0;
  for (const Dim& dim : shape) ones = ones + mask.emplace_back(eq(dim, 1));
  const int64_t count = node.choose("the number of dims that are 1", ones, 0, x.rank());
  return reshape(x, without(shape, mask, count));
}

Results import_unsqueeze(const Node& node) {
  const Tensor x = node.input(0);
  const std::optional<Shape> axes = attribute_or_input(node, "axes", 1, 13);
  if (!axes) throw Error("it has no axes");
  const Shape mask = AxisSet(node.builder(), *axes, x.rank() + std::ssize(*axes)).mask();
  Shape shape;
  Dim source = 0;
  for (const Dim& is_new : mask) {
    Dim dim = 1;
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      dim = select(eq(source, axis), x.dim(axis), dim);
    shape.push_back(select(is_new, 1, dim));
    source = source + 1 - is_new;
  }
  return reshape(x, shape);
}

}  // namespace

Table reshaping_operators() {
  return {
      {"Flatten", import_flatten},     {"Identity", [](const Node& node) { return node.value(0); }},
      {"Reshape", import_reshape},     {"Squeeze", import_squeeze},
      {"Unsqueeze", import_unsqueeze},
  };
}

}  // namespace supple::importer
