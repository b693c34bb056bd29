// Kernels with reductions.
//
// Along the last axis, a team of threads takes each row. It sweeps the row once for each reduction
// and once for the result, so softmax and the norms need nothing more; the later sweeps find the
// row in the cache. Along other axes, a reduction is a loop in the thread of each result.
//
// Where few results have many terms each, that would leave most of the GPU idle. Each reduction is
// then spread over the whole grid, and a second launch combines its parts. No order of adding
// depends on timing, so results repeat exactly.

#include <algorithm>
#include <bit>

#include "schedule/cuda/cuda.h"
#include "schedule/cuda/team.h"

namespace supple::schedule::cuda {
namespace {

using kernel::BinaryOp;

constexpr int64_t kTermsPerThread = 8;
/// Beyond this, a row whose length only the run knows gets a block rather than a warp.
constexpr int64_t kLongRow = 512;
/// A reduction with fewer terms is not worth more launches.
constexpr int64_t kSpreadRow = 16384;
constexpr int64_t kSpreadColumn = 256;
constexpr int64_t kMostParts = 32768;
constexpr int64_t kBlocksPerProcessor = 4;

/// An application of `reduce`, with its reduced axes as one.
struct Reduction {
  explicit Reduction(const ir::Var& var)
      : source(operand(var, 0)),
        by(ops::kReduce.of(var).by),
        type(compute_type(var->tensor().dtype)),
        axes(ops::kReduce.of(var).axes) {
    for (const int64_t axis : axes) extents.push_back(source->tensor().shape[axis]);
  }

  Dim terms() const { return product(extents); }

  /// Term number `k` of the result at `index`.
  Expr term(const Elements& elements, Shape index, const Dim& k) const {
    const Shape positions = ops::unflatten(k, extents);
    for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = positions[i];
    return cast(elements.at(source, index), type);
  }

  ir::Var source;
  BinaryOp by;
  DType type;
  std::vector<int64_t> axes;
  Shape extents;
};

/// Runs `body` for each index of `rows`, with a team that suits `length`. The teams that fill the
/// last block repeat the last row, since barriers need them, and are not `is_real`.
void for_each_row(Grid& grid, const Shape& rows, const Dim& length,
                  const std::function<void(const Team&, const Shape&, const Dim& is_real)>& body) {
  Builder& builder = grid.builder;
  Dim size = select(le(length, kLongRow), gpu::kWarp, kBlockThreads);
  if (const auto known = length.constant()) {
    const auto wanted = static_cast<uint64_t>(*known / kTermsPerThread);
    size = static_cast<int64_t>(std::min<uint64_t>(std::bit_ceil(wanted), kBlockThreads));
  }
  size = builder.let("team", size);
  const Dim teams = builder.let("teams", kBlockThreads / size);
  const Dim count = product(rows);
  grid.launch("rows", ceil_div(count, teams), kBlockThreads, [&](ThreadBlock& block) {
    const Dim number = let_size(builder, "number", block.number * teams + block.thread / size);
    const Dim row = let_size(builder, "row", min(number, count - 1));
    body(Team(block, size), ops::unflatten(row, rows), lt(number, count));
  });
}

void write_rows(Grid& grid, const std::vector<ir::Var>& reductions) {
  const Kernel& kernel = grid.kernel;
  Builder& builder = grid.builder;
  const Dim& columns = kernel.shape().back();
  Dim longest = columns;
  for (const ir::Var& var : reductions) longest = max(longest, Reduction(var).terms());

  const auto write_row = [&](const Team& team, const Shape& row, const Dim& is_real) {
    // A reduction is written where a formula first asks for it, unless it changes along the sweep
    // that asks. So each sweep's formula is made before its loop opens.
    Elements elements = kernel.elements;
    Shape sweeping;
    const auto prepared = [&](const Dim& count, const std::function<Expr(const Dim&)>& formula) {
      const Dim i = sweeping.emplace_back(Dim::index("i", count));
      const Expr element = formula(count == Dim(1) ? Dim(0) : i);
      sweeping.pop_back();
      return [=](const Dim& at) { return substitute(element, {{i, at}}); };
    };
    const auto changes = [&](const Dim& position) {
      return std::ranges::any_of(sweeping, [&](const Dim& i) { return depends_on(position, i); });
    };
    for (const ir::Var& var : kernel.anchors({StageKind::Rows})) {
      elements = elements.with(var, [&, var](const Shape& index) {
        if (std::ranges::any_of(index, changes)) return elements.compute(var, index);
        const Reduction r(var);
        return team.reduce(
            r.by, r.type, r.terms(), lanes_for(r.extents.back()),
            prepared(r.terms(), [&](const Dim& k) { return r.term(elements, index, k); }));
      });
    }
    const auto element = prepared(columns, [&](const Dim& column) {
      return elements.at(kernel.value, ops::joined(row, {column}));
    });
    builder.when(is_real, [&] {
      team.sweep(columns, lanes_for(columns), [&](const Dim& column) {
        kernel.store(ops::joined(row, {column}), element(column));
      });
    });
  };
  for_each_row(grid, ops::leading(kernel.shape()), longest, write_row);
}

/// Computes `var` into memory, and gives the elements that read it there.
Elements spread(Grid& grid, const Elements& elements, const ir::Var& var) {
  Builder& builder = grid.builder;
  const Reduction r(var);
  const Shape& shape = var->tensor().shape;
  const Dim results = product(shape);
  const int64_t threads = grid.gpu().processors * kBlocksPerProcessor * kBlockThreads;
  const Dim parts = builder.let(
      "parts", clamp(min(r.terms() / kTermsPerThread, threads / results), 1, kMostParts));
  const kernel::Buffer partials = grid.temporary("partials", r.type, results * parts);
  const kernel::Buffer totals = grid.temporary("totals", r.type, results);

  // Neighbouring threads read neighbouring elements.
  const bool is_last = grid.kernel.reduces_rows(var);
  const Shape space = is_last ? Shape{results, parts} : Shape{parts, results};
  grid.for_each("parts", space, [&](const Shape& at) {
    const Dim result = let_size(builder, "result", at[is_last ? 0 : 1]);
    const Dim part = let_size(builder, "part", at[is_last ? 1 : 0]);
    const kernel::Variable total = builder.declare("total", identity(r.by, r.type));
    for_each_strided(builder, part, parts, r.terms(), [&](const Dim& k) {
      const Expr term = r.term(elements, ops::unflatten(result, shape), k);
      builder.assign(total, binary(r.by, read(total), term));
    });
    builder.store(partials, result * parts + part, read(total));
  });
  for_each_row(grid, {results}, parts, [&](const Team& team, const Shape& at, const Dim& is_real) {
    const Expr total = team.reduce(r.by, r.type, parts, 1, [&](const Dim& part) {
      return load(partials, at[0] * parts + part);
    });
    builder.when(is_real, [&] {
      team.sweep(1, 1, [&](const Dim&) { builder.store(totals, at[0], total); });
    });
  });
  return elements.with(
      var, [=](const Shape& index) { return load(totals, ops::flatten(index, shape)); });
}

Dim is_worth_spreading(const Grid& grid, const ir::Var& var) {
  const bool is_last = grid.kernel.reduces_rows(var);
  const int64_t enough = grid.gpu().processors * (is_last ? 1 : kBlockThreads);
  return both(lt(product(var->tensor().shape), enough),
              ge(Reduction(var).terms(), is_last ? kSpreadRow : kSpreadColumn));
}

}  // namespace

void write_reductions(Grid& grid) {
  const Kernel& kernel = grid.kernel;
  const std::vector<ir::Var> reductions = kernel.anchors({StageKind::Rows, StageKind::Reduce});
  Dim spreads = 0;
  for (const ir::Var& var : reductions) spreads = either(spreads, is_worth_spreading(grid, var));
  grid.builder.when(
      spreads,
      [&] {
        Elements elements = kernel.elements;
        for (const ir::Var& var : reductions) elements = spread(grid, elements, var);
        write_formula(grid, elements);
      },
      [&] {
        if (kernel.shape().empty() || kernel.anchors({StageKind::Rows}).empty()) {
          return write_formula(grid, kernel.elements);
        }
        write_rows(grid, reductions);
      });
}

}  // namespace supple::schedule::cuda
