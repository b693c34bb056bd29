// Operators whose positions come from the values of other tensors.

#include <algorithm>

#include "ops/family.h"
#include "ops/procedures.h"

namespace supple::ops {
namespace {

using ir::message;

constexpr const char* kOutOfRange = "index {} is out of range for an axis of size {}";

/// What indexing `indexed` with `indices` over the iteration space `space` requires.
std::vector<ir::Check> check_subscripts(const Shape& indexed, Types indices, const Shape& space,
                                        const Axes& follows) {
  expect(follows.size() == indexed.size() && std::ranges::count(follows, -1) == std::ssize(indices),
         message("there must be one subscript for each axis of ", indexed));
  std::vector<ir::Check> checks;
  for (size_t axis = 0; axis < follows.size(); ++axis) {
    if (follows[axis] != -1) {
      expect_axis(follows[axis], space);
      continue;
    }
    // A bad index is reported and replaced by 0, which must then be a good one.
    Dim is_safe = gt(indexed[axis], 0);
    for (const Dim& extent : space) is_safe = either(is_safe, eq(extent, 0));
    checks.push_back(
        {is_safe, message("an index is out of range: axis ", Dim(static_cast<int64_t>(axis)),
                          " of ", indexed, " is empty")});
  }
  for (const ir::TensorType& index : indices) {
    expect(is_integer(index.dtype), message("indices must be integers, but are ", index.dtype));
    const ir::Message otherwise = message("cannot broadcast indices ", index.shape, " to ", space);
    expect(index.shape.size() <= space.size(), otherwise);
    for (size_t i = 0; i < index.shape.size(); ++i) {
      const Dim& wanted = space[space.size() - index.shape.size() + i];
      checks.push_back({either(eq(index.shape[i], wanted), eq(index.shape[i], 1)), otherwise});
    }
  }
  return checks;
}

/// A position in the indexed tensor, with the values of the symbols in it.
struct Position {
  Shape index;
  std::vector<std::pair<Dim, Expr>> symbols;
};

Position position_at(const Use& use, const Axes& follows, size_t first_index, const Shape& space,
                     const Shape& index) {
  Position position;
  size_t operand = first_index;
  for (const int64_t followed : follows) {
    if (followed != -1) {
      position.index.push_back(index[followed]);
      continue;
    }
    const Dim& extent = use.shape(0)[position.index.size()];
    const Expr given =
        cast(use.read(operand, broadcast_index(index, space, use.shape(operand))), DType::I64);
    const bool may_be_negative = use.operands[operand++].dtype != DType::U64;
    if (const auto known = as_dim(given); known && may_be_negative) {
      const Dim counted = select(lt(*known, 0), *known + extent, *known);
      if (prove(ge(counted, 0)) && prove(lt(counted, extent))) {
        position.index.push_back(counted);
        continue;
      }
    }
    const Expr size = kernel::index(extent);
    const Expr counted =
        may_be_negative ? blend(binary(BinaryOp::Lt, given, kernel::index(0)), given + size, given)
                        : given;
    const Expr is_inside =
        binary(BinaryOp::Lt, bitcast(counted, DType::U64), bitcast(size, DType::U64));
    position.index.push_back(Dim::symbol("at"));
    position.symbols.emplace_back(
        position.index.back(),
        select(is_inside, counted, kernel::fail(DType::I64, use.check, {given, size})));
  }
  return position;
}

Definition define_gather() {
  Definition op =
      define(kGather, Fusion::Movement, [](Types operands, const GatherAttributes& given) {
        expect(!operands.empty(), message("there is nothing to index"));
        const Shape& shape = given.shape;
        return InferredShape{
            {operands[0].dtype, shape},
            check_subscripts(operands[0].shape, operands.subspan(1), shape, given.follows)};
      });
  op.element = [](const Use& use, const Shape& index) {
    const Position position =
        position_at(use, kGather.decode(use.attributes).follows, 1, use.result.shape, index);
    Expr value = use.read(0, position.index);
    for (const auto& [symbol, at] : position.symbols) value = kernel::bind(symbol, at, value);
    return value;
  };
  op.failure = kOutOfRange;
  op.cost = 4;
  return op;
}

Definition define_scatter() {
  Definition op =
      define(kScatter, Fusion::Opaque, [](Types operands, const ScatterAttributes& given) {
        expect(operands.size() >= 2, message("there is nothing to scatter"));
        expect_same_dtype(operands.first(2));
        if (given.combine) expect_combines(*given.combine, operands[0].dtype);
        return InferredShape{operands[0], check_subscripts(operands[0].shape, operands.subspan(2),
                                                           operands[1].shape, given.follows)};
      });
  op.procedure = [](const Use& use, kernel::Builder& builder, const kernel::Buffer& out) {
    constexpr int kCopyWidth = 8;
    const Shape& shape = use.result.shape;
    builder.vector_loop(product(shape), kCopyWidth, [&](const Dim& offset) {
      store_element(builder, out, offset, use.read(0, unflatten(offset, shape)));
    });
    builder.loops(use.shape(1),
                  [&](const Shape& index) { write_update(use, builder, out, index); });
  };
  op.failure = kOutOfRange;
  return op;
}

/// The first operand, made `length` long along `axis` by zeros, with the second written at a start
/// that the third gives for each sample, or for all.
Definition define_overwrite() {
  Definition op =
      define(kOverwrite, Fusion::Movement, [](Types operands, const OverwriteAttributes& given) {
        expect_operands(operands, 3);
        expect_same_dtype(operands.first(2));
        const Shape& past = operands[0].shape;
        const Shape& fresh = operands[1].shape;
        const Shape& starts = operands[2].shape;
        expect_axis(given.axis, past);
        const ir::Message otherwise = message("cannot write ", fresh, " over ", past, " at ",
                                              starts, " starts, for a length of ", given.length);
        expect(fresh.size() == past.size() && starts.size() == 1 && operands[2].dtype == DType::I64,
               otherwise);
        InferredShape inferred{operands[0]};
        inferred.result.shape[given.axis] = given.length;
        const Dim samples = given.axis > 0 ? past[0] : 1;
        inferred.checks = {{either(eq(starts[0], 1), eq(starts[0], samples)), otherwise},
                           {ge(given.length, past[given.axis]), otherwise}};
        for (int64_t i = 0; i < std::ssize(past); ++i) {
          if (i != given.axis) inferred.checks.push_back({eq(past[i], fresh[i]), otherwise});
        }
        return inferred;
      });
  op.element = [](const Use& use, const Shape& index) {
    const auto [axis, length, clears, wraps] = kOverwrite.decode(use.attributes);
    const Expr start = use.read(2, broadcast_index({index[0]}, {use.shape(0)[0]}, use.shape(2)));
    Expr offset = kernel::index(index[axis]) - start;
    if (wraps) {
      const Expr period = kernel::index(length);
      offset = binary(BinaryOp::Rem, binary(BinaryOp::Rem, offset, period) + period, period);
    }
    const Expr count = kernel::index(use.shape(1)[axis]);
    const Expr is_new =
        binary(BinaryOp::Lt, bitcast(offset, DType::U64), bitcast(count, DType::U64));
    Expr is_kept = kernel::condition(lt(index[axis], use.shape(0)[axis]));
    if (clears)
      is_kept = binary(BinaryOp::And, is_kept, binary(BinaryOp::Lt, offset, kernel::index(0)));
    Shape source = index;
    source[axis] = Dim::symbol("at");
    const Expr fresh =
        kernel::bind(source[axis], blend(is_new, offset, kernel::index(0)), use.read(1, source));
    return select(is_new, fresh,
                  select(is_kept, use.read(0, index), kernel::constant(fresh.type(), 0)));
  };
  op.cost = 4;
  return op;
}

/// Appends the index tensors to `operands`, and gives the attribute `follows`.
Axes split(const std::vector<Subscript>& subscripts, std::vector<Tensor>& operands) {
  Axes follows;
  for (const Subscript& subscript : subscripts) {
    const auto* index = std::get_if<Tensor>(&subscript);
    if (index) operands.push_back(*index);
    follows.emplace_back(index ? -1 : std::get<int64_t>(subscript));
  }
  return follows;
}

/// x[..., at, ...] as a slice, which needs no check inside a kernel.
Tensor take_one(const Tensor& x, int64_t axis, const Dim& at) {
  const Dim extent = x.dim(axis);
  x.builder().require(both(ge(at, -extent), lt(at, extent)), {kOutOfRange, {at, extent}});
  return slice(x, axis, select(lt(at, 0), at + extent, at), 1);
}

}  // namespace

Dim update_offset(const Use& use, kernel::Builder& builder, const Shape& index) {
  const Position position =
      position_at(use, kScatter.decode(use.attributes).follows, 2, use.shape(1), index);
  for (const auto& [symbol, at] : position.symbols) builder.add({kernel::Let{symbol, at}});
  return flatten(position.index, use.result.shape);
}

void write_update(const Use& use, kernel::Builder& builder, const kernel::Buffer& out,
                  const Shape& index) {
  const Dim offset = update_offset(use, builder, index);
  Expr value = use.read(1, index);
  if (const auto combine = kScatter.decode(use.attributes).combine) {
    value = binary(*combine, load_element(out, offset), value);
  }
  store_element(builder, out, offset, value);
}

void define_subscripts(Definitions& all) {
  all.insert(all.end(), {define_gather(), define_scatter(), define_overwrite()});
}

Tensor gather(const Tensor& x, const std::vector<Subscript>& subscripts, const Shape& shape) {
  std::vector<Tensor> operands{x};
  const Axes follows = split(subscripts, operands);
  return make(kGather, operands, {follows, shape});
}

Tensor take(const Tensor& x, int64_t axis, const Tensor& indices) {
  const Shape from = x.shape();
  expect_axis(axis, from);
  const Shape after(from.begin() + axis + 1, from.end());
  const Shape shape = joined(joined({from.begin(), from.begin() + axis}, indices.shape()), after);
  if (const auto known = symbolic_values(indices); known && known->size() == 1) {
    return reshape(take_one(x, axis, known->front()), shape);
  }
  std::vector<Subscript> subscripts;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i == axis) {
      subscripts.emplace_back(reshape(indices, joined(indices.shape(), Shape(after.size(), 1))));
    } else {
      subscripts.emplace_back(i < axis ? i : i + indices.rank() - 1);
    }
  }
  return gather(x, subscripts, shape);
}

Tensor scatter(const Tensor& x, const std::vector<Subscript>& subscripts, const Tensor& updates,
               std::optional<BinaryOp> combine) {
  std::vector<Tensor> operands{x, updates};
  const Axes follows = split(subscripts, operands);
  return make(kScatter, operands, {follows, combine});
}

Axes follows_of(const ir::Var& var) {
  if (const auto gather = kGather.match(var)) return gather->follows;
  return kScatter.match(var).value_or(ScatterAttributes{}).follows;
}

}  // namespace supple::ops
