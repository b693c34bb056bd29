#include "schedule/cpu/vectors.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "kernel/free_symbols.h"

namespace supple::schedule::cpu {
namespace {

/// How far along its rows a transpose fetches what it will write.
constexpr int64_t kTilesAhead = 8;

class Hoister {
 public:
  Hoister(Builder& builder, Shape varying) : builder_(builder), varying_(std::move(varying)) {}

  Expr finish(const Expr& element) {
    walk(element);
    return substitute(element, {}, hoisted_);
  }

 private:
  bool varies(const Expr& expr) {
    return std::ranges::any_of(varying_,
                               [&](const Dim& symbol) { return free_.uses(expr, symbol); });
  }

  void walk(const Expr& expr) {
    if (!seen_.insert(expr.get()).second) return;
    if (expr.as<kernel::Const>() || expr.as<kernel::Index>() || expr.as<kernel::Read>()) return;
    if (!varies(expr)) {
      hoisted_.emplace(expr.get(),
                       read(builder_.declare("invariant", substitute(expr, {}, hoisted_))));
    } else if (const auto* bind = expr.as<kernel::Bind>()) {
      if (varies(bind->value)) {
        varying_.push_back(bind->symbol);
        walk(bind->value);
      } else {
        builder_.add({kernel::Let{bind->symbol, substitute(bind->value, {}, hoisted_)}});
        hoisted_.emplace(expr.get(), bind->body);
      }
      walk(bind->body);
    } else if (const auto* select = expr.as<kernel::Select>(); select && select->lazy) {
      walk(select->condition);
    } else if (!expr.as<kernel::Reduce>()) {
      for (const Expr& operand : operands(expr)) walk(operand);
    }
  }

  Builder& builder_;
  Shape varying_;
  kernel::FreeSymbols free_;
  kernel::NodeSubstitution hoisted_;
  std::unordered_set<const kernel::ExprNode*> seen_;
};

}  // namespace

int vector_width(const target::Target& target, const Dim& extent) {
  const int lanes = target.lanes(DType::F32);
  const int64_t most = extent.range().max;
  return most >= lanes
             ? lanes
             : static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(most, 1))));
}

int wide_width(const target::Target& target, const Dim& extent) {
  const int width = vector_width(target, extent);
  for (const int vectors : {4, 2}) {
    if (prove(ge(extent, vectors * vectors * width)) || exact_quotient(extent, vectors * width)) {
      return std::min(vectors * width, kMaxLanes);
    }
  }
  return width;
}

void transpose(Builder& builder, std::vector<kernel::Variable>& vectors) {
  const int width = static_cast<int>(vectors.size());
  // Each round swaps one bit of a vector's number with the same bit of a lane's.
  for (int bit = 1; bit < width; bit *= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < width; ++lane) {
      low.push_back(lane & bit ? width + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (int i = 0; i < width; ++i) {
      if (i & bit) continue;
      const kernel::Variable a = vectors[i];
      const kernel::Variable b = vectors[i + bit];
      vectors[i] = builder.declare("low", shuffle(a, b, low), width);
      vectors[i + bit] = builder.declare("high", shuffle(a, b, high), width);
    }
  }
}

int interleaving(const target::Target& target, int cost) {
  // A longer chain has enough beside it, and would take long to compile.
  constexpr int kLeastCost = 12;
  constexpr int kMostCost = 64;
  if (cost < kLeastCost || cost > kMostCost) return 1;
  return std::min(target.vector_registers / 8, kMaxLanes / target.lanes(DType::F32));
}

void sweep(Builder& builder, const Dim& count, int width, int interleaved,
           const Builder::IndexScope& body) {
  const int wide = width * interleaved;
  const Dim rounds = interleaved > 1 ? count / wide : 0;
  builder.loop("round", rounds, [&](const Dim& round) {
    builder.lanes(wide, [&](const Dim& lane) { body(round * wide + lane); });
  });
  builder.vector_loop(count - rounds * wide, width,
                      [&](const Dim& step) { body(rounds * wide + step); });
}

void copy_transposed(const Kernel& kernel, const Matrix& from, const Matrix& to, const Dim& rows,
                     const Dim& columns) {
  const DType type = to.start.buffer->type;
  const std::string name = str("transpose_", info(type).ir_name);
  const auto make = [&] {
    const int side = kernel.options.target.lanes(size_of(type) > 4 ? type : DType::F32);
    const kernel::Buffer in = kernel::make_buffer("in", type);
    const kernel::Buffer out = kernel::make_buffer("out", type);
    const Shape given{Dim::symbol("in_stride"), Dim::symbol("out_stride"), Dim::symbol("rows"),
                      Dim::symbol("columns")};
    Builder builder;
    const auto tile = [&](const Dim& y, const Dim& x, const Dim& height, const Dim& width) {
      std::vector<kernel::Variable> vectors;
      builder.lanes(side, [&](const Dim& lane) {
        for (int i = 0; i < side; ++i)
          vectors.push_back(builder.declare("row", load(in, (y + i) * given[0] + x + lane), side));
        transpose(builder, vectors);
      });
      builder.lanes(side, height, [&](const Dim& lane) {
        for (int i = 0; i < side; ++i)
          builder.when(lt(i, width), [&] {
            builder.store(out, (x + i) * given[1] + y + lane, read(vectors[i]));
          });
      });
    };
    builder.loops({ceil_div(given[3], side), ceil_div(given[2], side)}, [&](const Shape& at) {
      const Dim y = at[1] * side;
      const Dim x = at[0] * side;
      builder.when(
          both(le(y + side, given[2]), le(x + side, given[3])),
          [&] {
            // The hardware does not follow so many streams.
            for (int i = 0; i < side; ++i) {
              builder.add({kernel::Prefetch{out, (x + i) * given[1] + y + kTilesAhead * side}});

              builder.add({kernel::Prefetch{in, (y + i) * given[0] + x + 2 * side}});
            }
            tile(y, x, side, side);
          },
          [&] { tile(y, x, given[2] - y, given[3] - x); });
    });
    return std::make_shared<kernel::Function>(
        kernel::Function{name, {in, out}, given, builder.finish()});
  };
  kernel.builder.call(kernel.options.helpers->get(name, make), {from.start, to.start},
                      {from.stride, to.stride, rows, columns});
}

std::vector<kernel::Variable> interleave(Builder& builder,
                                         const std::vector<kernel::Variable>& parts) {
  const int width = parts[0]->lanes;
  const int count = static_cast<int>(parts.size());
  std::vector<kernel::Variable> mixed(count, parts[0]);
  for (int number = 0; number < count; ++number) {
    for (int part = 1; part < count; ++part) {
      std::vector<int> order(width);
      for (int lane = 0; lane < width; ++lane) {
        const int position = number * width + lane;
        order[lane] = position % count == part ? width + position / count
                      : part == 1              ? position / count
                                               : lane;
      }
      mixed[number] = builder.declare("mixed", shuffle(mixed[number], parts[part], order), width);
    }
  }
  return mixed;
}

Expr hoist_invariants(Builder& builder, const Expr& element, const Shape& symbols) {
  return Hoister(builder, symbols).finish(element);
}

}  // namespace supple::schedule::cpu
