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
#include "schedule/cuda/key_tiles.h"
#include "schedule/cuda/product.h"

namespace supple::schedule::cuda::attention {
namespace {

using kernel::BinaryOp;
using kernel::Variable;
using ops::broadcast_index;
using ops::joined;
using ops::leading;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

bool can_fail(const Expr& root) {
  bool found = false;
  kernel::visit(root, [&](const Expr& expr) { found = found || expr.as<kernel::Fail>(); });
  return found;
}

Expr exp(const Expr& x) { return unary(kernel::UnaryOp::Exp, x); }

/// What weights are relative to. While all keys are masked, they must be 0 and not exp(-inf + inf).
Expr base_for(const Expr& largest) {
  return blend(binary(BinaryOp::Eq, largest, number(-kInfinity)), number(0), largest);
}

class Attention {
 public:
  Attention(const Kernel& kernel, ThreadBlock& block, const Plan& plan, const Position& position)
      : kernel_(kernel),
        block_(block),
        builder_(block.builder),
        plan_(plan),
        all_(plan.all),
        at_(position),
        elements_(kernel.elements),
        own_(block, plan, position),
        queries_{all_.rows(), all_.depth(),
                 [this](const Dim& i, const Dim& k) {
                   return all_.query(all_.index_of(at_.group, i), k);
                 },
                 true},
        values_{all_.columns(), all_.keys(),
                [this](const Dim& j, const Dim& key) { return all_.value(at_.group, key, j); },
                false},
        query_tile_(tile_for(queries_, plan.of_scores, plan.rows, plan.depth)),
        key_tile_(tile_for(keys_of(all_.keys()), plan.of_scores, plan.keys, plan.depth)),
        value_tile_(tile_for(values_, plan.of_values, plan.columns, plan.keys)),
        weights_(block, plan.of_values.tile_type, plan.rows, plan.keys, true),
        scores_(block, DType::F32, plan.rows, plan.keys),
        factors_(block.shared("factors", DType::F32, plan.rows)) {}

  void write() {
    if (plan_.is_resident) fetch(block_, query_tile_, queries_, at_.first_row, 0);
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
    softmax ? weigh_by_softmax(*softmax) : weigh_by_formula();
  }

 private:
  Tile tile_for(const Operand& operand, const Arithmetic& arithmetic, int outer, int depth) const {
    const DType type = arithmetic.tile_type;
    return {block_, type, outer, depth, lies_along_depth(operand, type)};
  }

  /// The keys for a row of `length` scores. Where the run gives only one, it is repeated.
  Operand keys_of(const Dim& length) const {
    const auto element = [this, length](const Dim& j, const Dim& k) {
      return all_.key(at_.group, broadcast_index({j}, {length}, {all_.keys()})[0], k);
    };
    return {length, all_.depth(), element, false};
  }

  /// Runs `body` for some `tiles` of the rows of `var`, with the scores of their keys in shared
  /// memory. The values of the tile may be on their way too, in the group of copies before the
  /// latest.
  void walk(const ir::Var& var, const Walk& tiles, bool with_values,
            const std::function<void(const Dim& first_key)>& body) const {
    const Operand keys = keys_of(var->tensor().shape.back());
    Operand values = values_;
    values.depth = tiles.end_key.value_or(values.depth);
    const auto first_key_at = [&](const Dim& step) {
      return let_size(builder_, "tile", tiles.tile(step)) * plan_.keys;
    };
    // A row that is not made from the scores may have another length than theirs.
    const bool has_scores = scored_.contains(var);
    const auto fetch_keys_ahead = [&](const Dim& step) {
      builder_.when(has_scores && plan_.is_resident ? lt(step, tiles.count) : Dim(0),
                    [&] { fetch(block_, key_tile_, keys, first_key_at(step), 0); });
      block_.commit_copies();
    };

    fetch_keys_ahead(0);
    builder_.loop("keys", tiles.count, [&](const Dim& step) {
      const Dim first_key = first_key_at(step);
      block_.await_copies();
      if (with_values) fetch(block_, value_tile_, values, at_.first_column, first_key);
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
        fetch(block_, query_tile_, queries_, at_.first_row, chunk * plan_.depth);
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

  Expr score(const Dim& j) const { return load(scores_.buffer, scores_.at(own_.row, j)); }

  /// The element of `var` at `key` in this thread's row, given the `raw` score there.
  Expr element(const ir::Var& var, const Dim& key, const Expr& raw) const {
    return elements_.with(plan_.scores, [&](const Shape&) { return raw; })
        .at(var, joined(all_.row_in(var, own_.index), {key}));
  }

  /// Gives `body` the element of `var` for each of this thread's keys of the tile, or `beyond` past
  /// the end of the row.
  void for_own_elements(const ir::Var& var, const Dim& first_key, const Expr& beyond,
                        const std::function<void(const Dim& j, const Expr& element)>& body) const {
    own_.for_each_key(first_key, var->tensor().shape.back(),
                      [&](const Dim& j, const Dim& key, const Dim& is_real) {
                        const Expr value = element(var, key, score(j));
                        // Scores outside the tensor are 0, which must not fail a check.
                        const Dim is_inside = both(lt(own_.row, rows()), is_real);
                        body(j, can_fail(value)
                                    ? select(kernel::condition(is_inside), value, beyond)
                                    : blend(kernel::condition(is_real), value, beyond));
                      });
  }

  /// How many rows there are from the first of the tile on.
  Dim rows() const { return all_.rows() - at_.first_row; }

  Expr across_row(BinaryOp by, const Variable& partial) const {
    return own_.team.combine(by, across_lanes(by, partial));
  }

  void reduce(const ir::Var& var) {
    const ir::Var& source = operand(var, 0);
    const BinaryOp by = ops::kReduce.of(var).by;
    const Expr start = identity(by, compute_type(source->tensor().dtype));
    const DType type = compute_type(var->tensor().dtype);
    const Variable partial = builder_.declare("partial", identity(by, type), kLanes);
    const Walk tiles{ceil_div(source->tensor().shape.back(), plan_.keys), std::identity()};
    walk(source, tiles, false, [&](const Dim& first_key) {
      for_own_elements(source, first_key, start, [&](const Dim&, const Expr& x) {
        builder_.assign(partial, binary(by, read(partial), cast(x, type)));
      });
    });
    elements_ =
        elements_.with(var, [total = across_row(by, partial)](const Shape&) { return total; });
  }

  /// The last walk. `prepare` writes the weights of a tile, while its values arrive.
  void weigh(const Walk& tiles, const std::function<void(const Dim& first_key)>& prepare,
             const Builder::Scope& multiply) const {
    walk(operand(plan_.anchor, 0), tiles, true, [&](const Dim& first_key) {
      prepare(first_key);
      block_.await_copies(1);
      multiply();
    });
  }

  void set_weight(const Dim& j, const Expr& weight) const {
    ops::store_element(builder_, weights_.buffer, weights_.at(own_.row, j), weight);
  }

  /// Stores what is the same for all the threads of the row.
  void store_once(const kernel::Buffer& buffer, const Dim& first_row, const Expr& value) const {
    builder_.when(eq(own_.team.member(), 0),
                  [&] { builder_.store(buffer, first_row + own_.row, value); });
  }

  void finish(const Sums& sums) const {
    const Shape rows_of_result = leading(plan_.anchor->tensor().shape);
    sums.hand_over(rows(), all_.columns() - at_.first_column, lanes_for(all_.columns()),
                   [&](const Dim& i, const Dim& j, const Expr& sum) {
                     const Dim row =
                         ops::flatten(all_.index_of(at_.group, at_.first_row + i), rows_of_result);
                     write_epilogue(kernel_, plan_.anchor, {row, at_.first_column + j}, sum);
                   });
  }

  void weigh_by_formula() const {
    const Sums sums(block_, plan_.of_values, weights_, value_tile_);
    const auto prepare = [&](const Dim& first_key) {
      for_own_elements(operand(plan_.anchor, 0), first_key, number(0),
                       [&](const Dim& j, const Expr& weight) { set_weight(j, weight); });
    };
    KeyTiles(block_, plan_, at_, own_, nullptr).walk({}, [&](const Walk& tiles) {
      weigh(tiles, prepare, [&] { sums.add_product(weights_, value_tile_); });
    });
    finish(sums);
  }

  void weigh_by_softmax(const ir::Softmax& softmax) const {
    const KeyTiles keys(block_, plan_, at_, own_, [&](const Dim& key, const Expr& raw) {
      return element(softmax.input, key, raw);
    });
    const Sums sums(block_, plan_.of_values, weights_, value_tile_);
    const Variable largest = builder_.declare("largest", number(-kInfinity));
    const Variable partial = builder_.declare("partial", number(0), kLanes);
    const auto prepare = [&](const Dim& first_key) {
      const Variable top = builder_.declare("top", read(largest), kLanes);
      for_own_elements(softmax.input, first_key, number(-kInfinity),
                       [&](const Dim& j, const Expr& x) {
                         builder_.store(scores_.buffer, scores_.at(own_.row, j), x);
                         builder_.assign(top, binary(BinaryOp::Max, read(top), score(j)));
                       });
      const Expr now = across_row(BinaryOp::Max, top);
      const Expr base = read(builder_.declare("base", base_for(now)));
      const Expr factor = read(builder_.declare("factor", exp(read(largest) - base)));
      builder_.assign(largest, now);
      store_once(factors_, 0, factor);
      builder_.lanes(kLanes, [&](const Dim&) { builder_.assign(partial, read(partial) * factor); });
      own_.for_each([&](const Dim& j) {
        const Variable weight = builder_.declare("weight", score(j) - base, kLanes);
        builder_.add(gpu::stmt(gpu::QuickExp{weight}));
        builder_.assign(partial, read(partial) + read(weight));
        set_weight(j, read(weight));
      });
    };
    keys.walk(read(largest), [&](const Walk& tiles) {
      weigh(tiles, prepare, [&] {
        sums.update([&](const Dim& row, const Expr& sum) { return sum * load(factors_, row); });
        sums.add_product(weights_, value_tile_);
      });
    });

    const Variable total = builder_.declare("total", across_row(BinaryOp::Add, partial));
    const auto leave = [&] {
      const Dim slot = plan_.split.slot(at_.tile, at_.part);
      sums.leave(plan_.sums, slot, rows());
      store_once(plan_.largest, slot * plan_.rows, read(largest));
      store_once(plan_.totals, slot * plan_.rows, read(total));
    };
    plan_.split.join(
        block_, at_.tile, leave, [&] { gather_parts(sums, largest, total); },
        [&] {
          normalize(sums, softmax, base_for(read(largest)), read(total));
          finish(sums);
        });
  }

  /// Weighs what the parts of a split have left against each other.
  void gather_parts(const Sums& sums, const Variable& largest, const Variable& total) const {
    const Dim& parts = plan_.split.parts();
    const Dim first = plan_.split.slot(at_.tile, 0);
    const auto left = [&](const kernel::Buffer& memory, const Dim& part) {
      return load(memory, (first + part) * plan_.rows + own_.row);
    };
    builder_.assign(largest,
                    own_.team.reduce(BinaryOp::Max, DType::F32, parts, 1,
                                     [&](const Dim& part) { return left(plan_.largest, part); }));
    builder_.assign(total,
                    own_.team.reduce(BinaryOp::Add, DType::F32, parts, 1, [&](const Dim& part) {
                      builder_.store(scores_.buffer, scores_.at(own_.row, part),
                                     exp(left(plan_.largest, part) - base_for(read(largest))));
                      return left(plan_.totals, part) * score(part);
                    }));
    block_.barrier();
    sums.gather(plan_.sums, first, parts, rows(), [&](const Dim& row, const Dim& part) {
      return load(scores_.buffer, scores_.at(row, part));
    });
  }

  /// Divides each row of `sums` by the `total` of its weights, which are relative to `base`.
  void normalize(const Sums& sums, const ir::Softmax& softmax, const Expr& base,
                 const Expr& total) const {
    Expr divisor = total;
    if (const ir::Var& sink = softmax.sink) {
      const Shape index = broadcast_index(joined(own_.index, {0}), plan_.anchor->tensor().shape,
                                          sink->tensor().shape);
      divisor = divisor + exp(elements_.at(sink, index) - base);
    }
    // The largest score alone adds 1 to the total, unless every key is masked. Then the sums are 0.
    if (softmax.zeros_masked_rows) divisor = binary(BinaryOp::Max, divisor, number(1));
    // A divisor that is 0 or NaN makes all the weights NaN. The result is 0 all the same where a
    // guard clears them, or there are no keys.
    const Expr counts = softmax.clears_nan ? binary(BinaryOp::Lt, number(0), divisor)
                                           : kernel::condition(gt(all_.keys(), 0));
    block_.barrier();
    store_once(factors_, 0, blend(counts, number(1) / divisor, number(0)));
    block_.barrier();
    sums.update([&](const Dim& row, const Expr& sum) {
      const Expr factor = load(factors_, row);
      // A factor of 0 also clears NaN.
      return blend(binary(BinaryOp::Eq, factor, number(0)), number(0), sum * factor);
    });
  }

  const Kernel& kernel_;
  ThreadBlock& block_;
  Builder& builder_;
  const Plan& plan_;
  const AttentionRows& all_;
  const Position& at_;
  Elements elements_;  ///< With the reductions that are done.
  OwnScores own_;
  Operand queries_, values_;
  Tile query_tile_, key_tile_, value_tile_, weights_;
  Results scores_;
  kernel::Buffer factors_;
  std::unordered_set<ir::Var> scored_;  ///< What is made from the scores, key for key.
};

}  // namespace

void write_block(const Kernel& kernel, ThreadBlock& block, const Plan& plan,
                 const Position& position) {
  Attention(kernel, block, plan, position).write();
}

}  // namespace supple::schedule::cuda::attention
