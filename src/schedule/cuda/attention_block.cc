// What one block of an attention does.
//
// A block takes some rows, and walks along the keys a tile at a time. It computes a tile of scores,
// turns it into weights in shared memory with a few threads for each row, and adds their product
// with the values to its sums. No score reaches global memory.
//
// A softmax takes one such walk: its weights are relative to the largest score so far, and the sums
// are scaled down whenever that grows. Any other reduction of the rows takes a walk of its own
// beforehand, which computes the scores again.

#include <algorithm>
#include <functional>
#include <limits>
#include <optional>
#include <unordered_set>

#include "schedule/cuda/attention.h"

namespace supple::schedule::cuda::attention {
namespace {

using kernel::BinaryOp;
using kernel::Variable;
using ops::broadcast_index;
using ops::leading;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool can_fail(const Expr& root) {
  bool found = false;
  kernel::visit(root, [&](const Expr& expr) { found = found || expr.as<kernel::Fail>(); });
  return found;
}

/// `operand` stretched to `outer` positions, if the run gives it only one.
Operand stretched(const Operand& operand, const Dim& outer) {
  const auto element = [=](const Dim& i, const Dim& k) {
    return operand.element(broadcast_index({i}, {outer}, {operand.outer})[0], k);
  };
  return {outer, operand.depth, element, operand.is_left};
}

class Attention {
 public:
  Attention(const Kernel& kernel, ThreadBlock& block, const Plan& plan, const Shape& position)
      : kernel_(kernel),
        block_(block),
        builder_(block.builder),
        plan_(plan),
        elements_(kernel.elements),
        batch_(leading(position, 3)),
        part_(position.end()[-3]),
        first_row_(position.end()[-2] * plan.rows),
        first_column_(position.back() * plan.columns),
        inner_batch_(broadcast_index(batch_, plan.outer.batch, plan.inner.batch)),
        queries_(stretched(plan.inner.left(inner_batch_), plan.outer.rows)),
        keys_(plan.inner.right(inner_batch_)),
        values_(plan.outer.right(batch_)),
        query_tile_(tile_for(queries_, plan.of_scores, plan.rows, plan.depth)),
        key_tile_(tile_for(keys_, plan.of_scores, plan.keys, plan.depth)),
        value_tile_(tile_for(values_, plan.of_values, plan.columns, plan.keys)),
        weights_(block, plan.of_values.tile_type, plan.rows, plan.keys, true),
        scores_(block, DType::F32, plan.rows, plan.keys),
        factors_(block.shared("factors", DType::F32, plan.rows)),
        team_(kThreads / plan.rows),
        row_(builder_.let("row", block.thread / team_)) {}

  void write() {
    if (plan_.is_resident) fetch(block_, query_tile_, queries_, first_row_, 0);
    const std::optional<ir::Softmax>& softmax = plan_.softmax;
    scored_.insert(plan_.scores);
    for (const ir::Var& var : kernel_.function.body.bindings) {
      const bool is_online = softmax && (var == softmax->max || var == softmax->total);
      const auto is_scored = [&](const ir::Var& one) { return scored_.contains(one); };
      if (!kernel_.reduces_rows(var)) {
        if (std::ranges::any_of(var->as<ir::Apply>()->operands, is_scored)) scored_.insert(var);
      } else if (!is_online) {
        reduce(var);
      }
    }
    const Sums sums(block_, plan_.of_values, weights_, value_tile_);
    softmax ? weigh_by_softmax(sums, *softmax) : weigh_by_formula(sums);

    const Product& outer = plan_.outer;
    const auto finish = [&](const Dim& i, const Dim& j, const Expr& sum) {
      const auto place = place_of(outer, batch_, first_row_ + i, first_column_ + j);
      const Dim offset = (place.first * plan_.split.parts + part_) * outer.columns + place.second;
      builder_.when(
          eq(plan_.split.parts, 1), [&] { write_epilogue(kernel_, plan_.anchor, place, sum); },
          [&] { builder_.store(plan_.split.sums, offset, sum); });
    };
    sums.hand_over(outer.rows - first_row_, outer.columns - first_column_, lanes_for(outer.columns),
                   finish);
  }

 private:
  Tile tile_for(const Operand& operand, const Arithmetic& arithmetic, int outer, int depth) const {
    const DType type = arithmetic.tile_type;
    return {block_, type, outer, depth, lies_along_depth(operand, type)};
  }

  /// Runs `body` for each tile of the rows of `var`, with the scores of its keys in shared memory.
  /// The last walk takes only this block's part of the tiles that hold the range of keys, and has
  /// the values of the tile on their way, in the group of copies before the latest.
  void walk(const ir::Var& var, bool is_last,
            const std::function<void(const Dim& first_key)>& body) const {
    const Dim length = is_last ? plan_.outer.depth : var->tensor().shape.back();
    const Dim skipped = is_last ? plan_.first_key / plan_.keys : 0;
    const Dim tiles = ceil_div(is_last ? plan_.end_key : length, plan_.keys) - skipped;
    const Dim parts = is_last ? plan_.split.parts : 1;
    const Dim each =
        let_size(builder_, "each", let_size(builder_, "span", tiles + parts - 1) / parts);
    const Dim start = is_last ? let_size(builder_, "start", part_ * each) : Dim(0);
    const Dim count = let_size(builder_, "count", clamp(tiles - start, 0, each));
    const Operand keys = stretched(keys_, length);
    // A row that is not made from the scores may have another length than theirs.
    const bool has_scores = scored_.contains(var);
    const auto fetch_keys_ahead = [&](const Dim& step) {
      builder_.when(has_scores && plan_.is_resident ? lt(step, count) : Dim(0), [&] {
        fetch(block_, key_tile_, keys, (skipped + start + step) * plan_.keys, 0);
      });
      block_.commit_copies();
    };

    fetch_keys_ahead(0);
    builder_.loop("keys", count, [&](const Dim& step) {
      const Dim first_key = let_size(builder_, "tile", skipped + start + step) * plan_.keys;
      block_.await_copies();
      if (is_last) fetch(block_, value_tile_, values_, first_column_, first_key);
      block_.commit_copies();
      if (has_scores) compute_scores(keys, first_key);
      fetch_keys_ahead(step + 1);
      body(first_key);
    });
  }

  void compute_scores(const Operand& keys, const Dim& first_key) const {
    const Sums sums(block_, plan_.of_scores, query_tile_, key_tile_);
    if (plan_.is_resident) {
      sums.add_product(query_tile_, key_tile_);
    } else {
      builder_.loop("chunk", ceil_div(keys.depth, plan_.depth), [&](const Dim& chunk) {
        fetch(block_, query_tile_, queries_, first_row_, chunk * plan_.depth);
        fetch(block_, key_tile_, keys, first_key, chunk * plan_.depth);
        block_.commit_copies();
        block_.await_copies();
        sums.add_product(query_tile_, key_tile_);
        block_.barrier();
      });
    }
    sums.store(scores_);
    block_.barrier();
  }

  int own_vectors() const { return plan_.keys / team_ / kLanes; }

  void for_own_vector(const Dim& number, const Builder::IndexScope& body) const {
    const Dim vector = number * team_ + block_.thread % team_;
    builder_.lanes(kLanes, [&](const Dim& lane) { body(vector * kLanes + lane); });
  }

  /// Visits this thread's part of its row of a tile.
  void for_own_keys(const Builder::IndexScope& body) const {
    builder_.loop("vector", own_vectors(),
                  [&](const Dim& number) { for_own_vector(number, body); });
  }

  /// The index of this thread's row. Threads beyond the last row repeat it.
  Shape own_row() const {
    return ops::joined(batch_, {min(first_row_ + row_, plan_.outer.rows - 1)});
  }

  Expr score(const Dim& j) const { return load(scores_.buffer, scores_.at(row_, j)); }

  /// Gives `body` the element of `var` for each of this thread's keys of the tile, or `beyond` past
  /// the end of the row. Only the last tile can reach there. It clamps positions, with no branch.
  void for_own_elements(const ir::Var& var, const Dim& first_key, const Expr& beyond,
                        const std::function<void(const Dim& j, const Expr& element)>& body) const {
    const Shape& shape = var->tensor().shape;
    const Product& outer = plan_.outer;
    const Shape row =
        broadcast_index(own_row(), ops::joined(outer.batch, {outer.rows}), leading(shape));
    const auto element = [&](const Dim& j, const Dim& key) {
      const Expr value = elements_.with(plan_.scores, [&](const Shape&) { return score(j); })
                             .at(var, ops::joined(row, {key}));
      // Scores outside the tensor are 0, which must not fail a check.
      const Dim is_real = both(lt(first_row_ + row_, outer.rows), lt(first_key + j, shape.back()));
      return can_fail(value) ? select(kernel::condition(is_real), value, beyond) : value;
    };
    const auto whole = [&](const Dim& j) { body(j, element(j, first_key + j)); };
    const auto last = [&](const Dim& j) {
      const Dim key = first_key + j;
      const Expr value = element(j, min(key, shape.back() - 1));
      body(j, blend(kernel::condition(lt(key, shape.back())), value, beyond));
    };
    // Unrolled, the loads of a mask are all under way at once.
    const auto unrolled = [&] {
      for (int number = 0; number < own_vectors(); ++number) for_own_vector(number, whole);
    };
    builder_.when(le(first_key + plan_.keys, shape.back()), unrolled, [&] { for_own_keys(last); });
  }

  /// The lanes of `partial` combined over all the threads of the row.
  Expr across_row(BinaryOp by, const Variable& partial) const {
    const Variable total = builder_.declare("total", across_lanes(by, partial));
    builder_.add(gpu::stmt(gpu::AcrossThreads{by, total, team_}));
    return read(total);
  }

  void reduce(const ir::Var& var) {
    const ir::Var& source = operand(var, 0);
    const BinaryOp by = ops::kReduce.of(var).by;
    const Expr start = identity(by, compute_type(source->tensor().dtype));
    const DType type = compute_type(var->tensor().dtype);
    const Variable partial = builder_.declare("partial", identity(by, type), kLanes);
    walk(source, false, [&](const Dim& first_key) {
      for_own_elements(source, first_key, start, [&](const Dim&, const Expr& x) {
        builder_.assign(partial, binary(by, read(partial), cast(x, type)));
      });
    });
    elements_ =
        elements_.with(var, [total = across_row(by, partial)](const Shape&) { return total; });
  }

  /// The last walk. `prepare` writes the weights of a tile, while its values arrive.
  void weigh(const std::function<void(const Dim& first_key)>& prepare,
             const Builder::Scope& multiply) const {
    walk(operand(plan_.anchor, 0), true, [&](const Dim& first_key) {
      prepare(first_key);
      block_.await_copies(1);
      multiply();
    });
  }

  void set_weight(const Dim& j, const Expr& weight) const {
    ops::store_element(builder_, weights_.buffer, weights_.at(row_, j), weight);
  }

  void set_factor(const Expr& factor) const {
    builder_.when(eq(block_.thread % team_, 0), [&] { builder_.store(factors_, row_, factor); });
  }

  void weigh_by_formula(const Sums& sums) const {
    const auto prepare = [&](const Dim& first_key) {
      for_own_elements(operand(plan_.anchor, 0), first_key, number(0),
                       [&](const Dim& j, const Expr& weight) { set_weight(j, weight); });
    };
    weigh(prepare, [&] { sums.add_product(weights_, value_tile_); });
  }

  void weigh_by_softmax(const Sums& sums, const ir::Softmax& softmax) const {
    const Variable largest = builder_.declare("largest", number(-kInfinity));
    const Variable partial = builder_.declare("partial", number(0), kLanes);
    const auto prepare = [&](const Dim& first_key) {
      const Variable top = builder_.declare("top", read(largest), kLanes);
      for_own_elements(softmax.input, first_key, number(-kInfinity),
                       [&](const Dim& j, const Expr& x) {
                         builder_.store(scores_.buffer, scores_.at(row_, j), x);
                         builder_.assign(top, binary(BinaryOp::Max, read(top), score(j)));
                       });
      const Expr now = across_row(BinaryOp::Max, top);
      const Expr base = read(builder_.declare("base", base_for(now)));
      const Expr factor = read(builder_.declare("factor", exp(read(largest) - base)));
      builder_.assign(largest, now);
      set_factor(factor);
      builder_.lanes(kLanes, [&](const Dim&) { builder_.assign(partial, read(partial) * factor); });
      for_own_keys([&](const Dim& j) {
        const Variable weight = builder_.declare("weight", score(j) - base, kLanes);
        builder_.add(gpu::stmt(gpu::QuickExp{weight}));
        builder_.assign(partial, read(partial) + read(weight));
        set_weight(j, read(weight));
      });
    };
    weigh(prepare, [&] {
      sums.update([&](const Dim& row, const Expr& sum) { return sum * load(factors_, row); });
      sums.add_product(weights_, value_tile_);
    });

    const Expr total = across_row(BinaryOp::Add, partial);
    const auto normalize = [&] {
      block_.barrier();
      set_factor(plan_.factor_for(elements_, own_row(), base_for(read(largest)), total));
      block_.barrier();
      sums.update(
          [&](const Dim& row, const Expr& sum) { return scaled(sum, load(factors_, row)); });
    };
    const Split& split = plan_.split;
    const auto leave_to_join = [&] {
      const Dim row = first_row_ + row_;
      const Dim offset = place_of(plan_.outer, batch_, row, 0).first * split.parts + part_;
      const Dim is_first = both(eq(block_.thread % team_, 0), eq(first_column_, 0));
      builder_.when(both(is_first, lt(row, plan_.outer.rows)), [&] {
        builder_.store(split.largest, offset, read(largest));
        builder_.store(split.totals, offset, total);
      });
    };
    builder_.when(eq(split.parts, 1), normalize, leave_to_join);
  }

  const Kernel& kernel_;
  ThreadBlock& block_;
  Builder& builder_;
  const Plan& plan_;
  Elements elements_;  ///< With the reductions that are done.
  Shape batch_;
  Dim part_, first_row_, first_column_;
  Shape inner_batch_;
  Operand queries_, keys_, values_;
  Tile query_tile_, key_tile_, value_tile_, weights_;
  Results scores_;
  kernel::Buffer factors_;
  int team_;                            ///< The threads that share a row.
  Dim row_;                             ///< This thread's, in the tile.
  std::unordered_set<ir::Var> scored_;  ///< What is made from the scores, key for key.
};

}  // namespace

void write_block(const Kernel& kernel, ThreadBlock& block, const Plan& plan,
                 const Shape& position) {
  Attention(kernel, block, plan, position).write();
}

}  // namespace supple::schedule::cuda::attention
