#include "ops/trees.h"

#include "kernel/notation.h"
#include "ops/family.h"

namespace supple::ops {
namespace {

using ir::message;
using namespace kernel::notation;

constexpr shape::Range kPositions{0, TreeTables::kMostNodes - 1};

/// What `body` gives for the position `value`.
Expr at(const Expr& value, const std::function<Expr(const Dim&)>& body) {
  const Dim position = Dim::symbol("at", kPositions);
  return kernel::bind(position, cast(value, DType::I64), body(position));
}

InferredShape shape_of_trees(Types operands, const TreesAttributes& given) {
  expect(operands.size() > TreeTables::Trees, message("it lacks some of its tables"));
  const ir::TensorType& rows = operands[TreeTables::Rows];
  expect(rows.shape.size() == 2 && (rows.dtype == DType::F32 || rows.dtype == DType::F64),
         message("it takes a matrix of f32 or f64"));
  expect_combines(given.by, rows.dtype);
  return {{rows.dtype, {rows.shape[0], given.targets}}};
}

void write_trees(const Use& use, kernel::Builder& builder, const kernel::Buffer& out) {
  using enum TreeTables::Field;
  const TreeTables tables(use);
  tables.clear(builder, out, 0, tables.count(TreeTables::Rows), 1);
  builder.loops(
      {tables.count(TreeTables::Rows), tables.count(TreeTables::Trees)}, [&](const Shape& index) {
        const auto field = [&](const char* name, TreeTables::Field which) {
          return let_position(builder, name, tables.field(index[1], which));
        };
        const Dim root = field("root", Root);
        const kernel::Variable node = builder.declare("node", kernel::index(0));
        builder.loop("step", field("depth", Depth), [&](const Dim&) {
          builder.assign(node, tables.next(root, read(node), [&](const Dim& column) {
            return tables.key(index[0], column);
          }));
        });
        tables.add_leaf(builder, out, index[0], root, field("target", Target), read(node), 1);
      });
}

}  // namespace

Dim let_position(kernel::Builder& builder, std::string name, const Expr& value) {
  return builder.let(std::move(name), cast(value, DType::I64), kPositions);
}

Expr TreeTables::key(const Dim& row, const Dim& column) const {
  const Expr code = use_.read(Columns, {column});
  const Expr value =
      at(code >> 1, [&](const Dim& feature) { return use_.read(Rows, {row, feature}); });
  const int sign = info(key_type()).bits - 1;
  const Expr bits = bitcast(value, key_type());
  const Expr size = bitcast(kernel::unary(UnaryOp::Abs, value), key_type());
  // All ones where the key is negative. Both zeros have the key 0.
  const Expr negative = binary(BinaryOp::Xor, bits, cast(code, key_type()) << sign) >> sign;
  const Expr has_key =
      binary(BinaryOp::And, binary(BinaryOp::Eq, value, value), kernel::condition(ne(column, 0)));
  return blend(has_key, binary(BinaryOp::Xor, size, negative) - negative,
               identity(BinaryOp::Max, key_type()));
}

Expr TreeTables::column(const Dim& root, const Expr& node) const {
  return at(node, [&](const Dim& own) { return use_.read(Links, {root + own, 0}); });
}

Expr TreeTables::next(const Dim& root, const Expr& node, const Keys& keys) const {
  return at(node, [&](const Dim& own) {
    const Expr is_above = binary(BinaryOp::Lt, use_.read(Thresholds, {root + own}),
                                 at(use_.read(Links, {root + own, 0}), keys));
    return cast(use_.read(Links, {root + own, 1}), node.type()) + cast(is_above, node.type());
  });
}

void TreeTables::clear(kernel::Builder& builder, const kernel::Buffer& out, const Dim& first_row,
                       const Dim& count, int width) const {
  builder.vector_loop(count * attributes_.targets, width, [&](const Dim& i) {
    builder.store(out, first_row * attributes_.targets + i, identity(attributes_.by, out->type));
  });
}

void TreeTables::add_leaf(kernel::Builder& builder, const kernel::Buffer& out, const Dim& row,
                          const Dim& root, const Dim& target, const Expr& node, int width) const {
  const auto add = [&](const Dim& own_target, const Expr& weight) {
    const Dim offset = row * attributes_.targets + own_target;
    builder.store(out, offset, binary(attributes_.by, load(out, offset), weight));
  };
  const Expr content =
      at(node, [&](const Dim& own) { return use_.read(Thresholds, {root + own}); });
  if (!has_weights())
    return add(attributes_.targets == 1 ? 0 : target, bitcast(content, out->type));

  const Dim leaf = let_position(builder, "leaf", content);
  if (use_.operands.size() <= Targets) {
    return builder.vector_loop(attributes_.targets, width,
                               [&](const Dim& i) { add(i, use_.read(Weights, {leaf, i})); });
  }
  const Dim start = let_position(builder, "start", use_.read(Starts, {leaf}));
  const Dim end = let_position(builder, "end", use_.read(Starts, {leaf + 1}));
  builder.loop("weight", end - start, [&](const Dim& i) {
    add(let_position(builder, "target", use_.read(Targets, {start + i})),
        use_.read(Weights, {start + i}));
  });
}

void define_trees(Definitions& all) {
  Definition op = define(kTrees, Fusion::Opaque, shape_of_trees);
  op.is_lowered = true;  // Nothing checks the positions in its tables.
  op.procedure = write_trees;
  all.push_back(std::move(op));
}

}  // namespace supple::ops
