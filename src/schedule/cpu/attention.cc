// Attention with a running softmax.
//
// A task takes some rows of one group. It walks the keys a block at a time, packs that block's keys
// and values once, and passes its rows by them, also in blocks. Each row keeps its peak so far, and
// its total and its weighted sums relative to that peak. A block of rows takes only the keys that
// hidden_keys.cc finds it may see.
//
// Blocks of keys start at fixed positions, and a hidden key adds exactly nothing. So a row's bits
// depend neither on the rows beside it, nor on what is skipped. Only a hidden key or value that is
// not finite adds something, NaN. Written-out attention passes that on wherever it lies. For an
// attention operator, a task that meets one starts again a row at a time, so that no row gets it
// from keys that only its neighbours see.

#include <limits>

#include "kernel/approximate.h"
#include "schedule/attention_rows.h"
#include "schedule/cpu/gemm.h"
#include "schedule/cpu/hidden_keys.h"
#include "schedule/cpu/right_operand.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

using kernel::BinaryOp;
using kernel::Buffer;
using kernel::UnaryOp;
using ops::joined;

constexpr int64_t kBlockRows = 24;
/// Packing a key and its value takes as long as passing four rows by them.
constexpr int64_t kTaskRows = 576;
/// What a row costs apart from its products, which counts where there are few keys.
constexpr int64_t kRowCycles = 400;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Expr real(double value) { return kernel::constant(DType::F32, value); }
Expr wide(const Expr& value) { return cast(value, DType::F64); }
Expr exp(const Expr& value) { return kernel::decaying_exp(value); }
/// It may drop a NaN, which then shows in the row's total.
Expr larger(const Expr& peak, const Expr& value) {
  return blend(binary(BinaryOp::Lt, peak, value), value, peak);
}

/// Some rows of a group, at most `most`.
class AttentionTask {
 public:
  AttentionTask(const Kernel& kernel, const AttentionRows& all, const Share& share, const Dim& most)
      : kernel_(kernel),
        builder_(kernel.builder),
        attention_(*kernel.stage.attention),
        softmax_(*attention_.softmax),
        all_(all),
        group_(share.batch),
        rows_(share.rows),
        format_(kernel.options.target, kernel.stage.anchor),
        lanes_(format_.lanes()),
        width_(format_.width()),
        block_keys_(longest_chunk(kernel.options.target, format_) / (2 * width_) * 2 * width_),
        score_stride_(block_keys_ + 16),
        blocks_(ceil_div(rows_.count, kBlockRows)),
        query_stride_(round_up(all.depth(), width_)),
        sum_stride_(round_up(all.columns(), width_)),
        queries_(builder_.scratch("queries", DType::F32, most * query_stride_)),
        scores_(builder_.scratch("scores", DType::F32, kBlockRows * score_stride_)),
        products_(builder_.scratch("products", DType::F32, kBlockRows * sum_stride_)),
        sums_(builder_.scratch("sums", DType::F64, most * sum_stride_)),
        totals_(builder_.scratch("totals", DType::F64, most * lanes_)),
        peaks_(builder_.scratch("peaks", DType::F32, most + kMaxLanes)),
        changes_(builder_.scratch("changes", DType::F32, kBlockRows + kMaxLanes)),
        parts_(builder_.scratch("parts", DType::F32, 2 * width_)),
        limits_(builder_.scratch("limits", DType::I64, 2 * ceil_div(most, kBlockRows))),
        hidden_(builder_.scratch("hidden", DType::F32, ceil_div(most, kBlockRows))) {}

  /// If a key that was skipped turns out to matter, the task starts again with those keys. If the
  /// rows must go one at a time instead, it sets `row_by_row` and stores nothing.
  void compute(const Sink& sink, const kernel::Variable& row_by_row) {
    for_each_row({0, rows_.count}, [&](const Dim& row, const Shape& index) {
      const ir::Var& query = operand(attention_.scores, 0);
      write_row(kernel_, kernel_.elements, query, all_.row_in(query, index), {0, all_.depth()},
                [&](const Dim& k, const Expr& x) {
                  builder_.store(queries_, row * query_stride_ + k, x);
                });
    });
    Shape any_row;
    for (const Dim& extent : ops::leading(kernel_.stage.anchor->tensor().shape))
      any_row.push_back(extent == Dim(1) ? Dim(0) : Dim::index("at", extent));
    const MaskedScore formula = score_in(any_row, Dim::index("key", all_.keys()));
    const bool searches = formula.has_other_masks();
    const bool may_skip = searches || formula.has_limits();
    const bool checks_skipped = may_skip && spreads_nan(softmax_);
    const Expr size = searches ? largest_score() : real(kAnyScore);
    const kernel::Variable is_open = builder_.declare("is_open", kernel::condition(1));
    builder_.loop("attempt", searches || checks_skipped ? 2 : 1, [&](const Dim& attempt) {
      builder_.when(read(is_open), [&] {
        walk_keys(eq(attempt, 0), searches, size);
        builder_.assign(is_open, searches ? sees_hidden_keys() : kernel::condition(0));
        if (checks_skipped)
          builder_.assign(is_open, binary(BinaryOp::Or, read(is_open), hides_non_finite()));
      });
    });
    const auto finish_rows = [&] {
      for_each_row({0, rows_.count},
                   [&](const Dim& row, const Shape& index) { finish(row, index, sink); });
    };
    if (!may_skip || spreads_nan(softmax_)) return finish_rows();
    builder_.when(
        binary(BinaryOp::And, kernel::condition(gt(rows_.count, 1)), has_nan_sum()),
        [&] { builder_.assign(row_by_row, kernel::condition(1)); }, finish_rows);
  }

 private:
  /// `body` receives a row's number in the task, and its index in the result.
  void for_each_row(const Span& rows, const std::function<void(const Dim&, const Shape&)>& body) {
    builder_.loop("row", rows.count, [&](const Dim& i) {
      body(rows.begin + i, all_.locate(group_, rows_.begin + rows.begin + i));
    });
  }

  void for_each_block(const std::function<void(const Dim& block, const Span& rows)>& body) {
    builder_.loop("block", blocks_, [&](const Dim& block) {
      const Dim first = block * kBlockRows;
      body(block, {first, let_size(builder_, "rows", min(rows_.count - first, kBlockRows))});
    });
  }

  MaskedScore score_in(const Shape& row, const Dim& key) const {
    return {key, [&](const Expr& score) {
              return kernel_.elements.with(attention_.scores, [&](const Shape&) { return score; })
                  .at(softmax_.input, joined(all_.row_in(softmax_.input, row), {key}));
            }};
  }

  Expr sink_of(const Shape& row) const {
    const ir::Var& sink = softmax_.sink;
    const Shape index = all_.row_in(sink, row);
    return kernel_.elements.at(sink, sink->tensor().shape.empty() ? index : joined(index, {0}));
  }

  /// The largest size among the first `length` elements of some `lines`. NaN is the largest.
  Expr largest(const Span& lines, const Dim& length, const RightOperand::Element& at) {
    const kernel::Variable peak = builder_.declare("peak", kernel::constant(DType::I32, 0), lanes_);
    builder_.loop("line", lines.count, [&](const Dim& line) {
      const Dim any = Dim::index("any", length);
      const Expr element = hoist_invariants(builder_, at(lines.begin + line, any), {any});
      builder_.vector_loop(length, lanes_, [&](const Dim& k) {
        const Expr bits = bitcast(unary(UnaryOp::Abs, substitute(element, {{any, k}})), DType::I32);
        builder_.assign(peak, binary(BinaryOp::Max, read(peak), bits));
      });
    });
    return read(
        builder_.declare("largest", bitcast(across_lanes(BinaryOp::Max, peak), DType::F32)));
  }

  Expr largest_key(const Span& keys) {
    return largest(keys, all_.depth(),
                   [&](const Dim& key, const Dim& k) { return all_.key(group_, key, k); });
  }

  Expr largest_value(const Span& keys) {
    return largest(keys, all_.columns(),
                   [&](const Dim& key, const Dim& k) { return all_.value(group_, key, k); });
  }

  /// A bound on the size of the raw scores, so that a mask with a modest penalty hides keys too.
  /// A task with few rows has none, so it must not decide whether a NaN among the values shows.
  Expr largest_score() {
    const kernel::Variable size = builder_.declare("size", real(kAnyScore));
    builder_.when(ge(rows_.count, 2 * kBlockRows), [&] {
      const Expr key = largest_key({0, all_.keys()});
      const Expr query = largest({0, rows_.count}, all_.depth(), [&](const Dim& row, const Dim& k) {
        return load(queries_, row * query_stride_ + k);
      });
      Expr bound = key * query * cast(kernel::index(all_.depth() + 1), DType::F32);
      if (!spreads_nan(softmax_)) {
        const Expr is_finite =
            binary(BinaryOp::Lt, largest_value({0, all_.keys()}), real(kInfinity));
        bound = blend(is_finite, bound, real(kAnyScore));
      }
      builder_.assign(size, bound);
    });
    return read(size);
  }

  /// Whether some block of rows has skipped a key or a value that is not finite.
  Expr hides_non_finite() {
    const kernel::Variable first = builder_.declare("first", kernel::index(0));
    const kernel::Variable end = builder_.declare("end", kernel::index(all_.keys()));
    builder_.loop("block", blocks_, [&](const Dim& block) {
      builder_.assign(first, binary(BinaryOp::Max, read(first), load(limits_, 2 * block)));
      builder_.assign(end, binary(BinaryOp::Min, read(end), load(limits_, 2 * block + 1)));
    });
    const Dim before =
        let_size(builder_, "before", min(position("first", read(first)), all_.keys()));
    const Dim after = let_size(builder_, "after", max(position("end", read(end)), before));
    const kernel::Variable zero = builder_.declare("zero", real(0));
    builder_.loop("side", 2, [&](const Dim& side) {
      const Span keys{
          let_size(builder_, "begin", side * after),
          let_size(builder_, "count", select(eq(side, 0), before, all_.keys() - after))};
      const Expr key = largest_key(keys);
      const Expr value = largest_value(keys);
      builder_.assign(zero, read(zero) + key * 0 + value * 0);
    });
    return unary(UnaryOp::Not, binary(BinaryOp::Eq, read(zero), real(0)));
  }

  Expr has_nan_sum() {
    const kernel::Variable all = builder_.declare("all", wide(real(0)), lanes_);
    builder_.loop("row", rows_.count, [&](const Dim& row) {
      builder_.vector_loop(all_.columns(), lanes_, [&](const Dim& column) {
        builder_.assign(all, read(all) + load(sums_, row * sum_stride_ + column));
      });
    });
    const Expr sum = read(builder_.declare("sum", across_lanes(BinaryOp::Add, all)));
    return unary(UnaryOp::Not, binary(BinaryOp::Eq, sum, sum));
  }

  /// A finite penalty hides nothing from a row whose other scores are as low.
  Expr sees_hidden_keys() {
    const kernel::Variable sees = builder_.declare("sees", kernel::condition(0));
    builder_.loop("row", rows_.count, [&](const Dim& row) {
      const Expr above = load(peaks_, row) - load(hidden_, row / kBlockRows);
      builder_.assign(
          sees, binary(BinaryOp::Or, read(sees), binary(BinaryOp::Le, above, real(kNoWeight))));
    });
    return read(sees);
  }

  Dim position(const char* name, const Expr& value) {
    return builder_.let(name, value, {0, shape::kMaxExtent});
  }

  /// Notes the keys of each block of rows, and gives those of the task. Unless it `skips`, an
  /// attention operator still leaves out what minus infinity hides.
  std::pair<Dim, Dim> find_keys(const Dim& skips, bool searches, const Expr& size) {
    const kernel::Variable first = builder_.declare("first", kernel::index(all_.keys()));
    const kernel::Variable end = builder_.declare("end", kernel::index(0));
    for_each_block([&](const Dim& block, const Span& rows) {
      const ForEachRow scores = [&](const Dim& key, const auto& body) {
        for_each_row(rows, [&](const Dim&, const Shape& index) { body(score_in(index, key)); });
      };
      const Span keys{attention_.first_key, attention_.end_key - attention_.first_key};
      const Dim narrows = spreads_nan(softmax_) ? skips : Dim(1);
      const Expr bar = blend(kernel::condition(skips), real(kLikelyHidden), real(-kInfinity));
      SeenKeys seen =
          find_seen_keys(builder_, keys, width_, scores, searches ? narrows : Dim(0), size, bar);
      seen.first = select(narrows, seen.first, attention_.first_key);
      seen.end = select(narrows, seen.end, attention_.end_key);
      builder_.store(limits_, 2 * block, kernel::index(seen.first));
      builder_.store(limits_, 2 * block + 1, kernel::index(seen.end));
      builder_.store(hidden_, block, seen.hidden);
      builder_.when(lt(seen.first, seen.end), [&] {
        builder_.assign(first, binary(BinaryOp::Min, read(first), kernel::index(seen.first)));
        builder_.assign(end, binary(BinaryOp::Max, read(end), kernel::index(seen.end)));
      });
    });
    return {position("first", read(first)), position("end", read(end))};
  }

  void walk_keys(const Dim& skips, bool searches, const Expr& size) {
    for_each_row({0, rows_.count}, [&](const Dim& row, const Shape& index) {
      const Expr lowest = real(std::numeric_limits<float>::lowest());
      builder_.store(peaks_, row, softmax_.sink ? larger(lowest, sink_of(index)) : lowest);
      builder_.lanes(lanes_, [&](const Dim& lane) {
        builder_.store(totals_, row * lanes_ + lane, wide(real(0)));
      });
      builder_.vector_loop(sum_stride_, lanes_, [&](const Dim& column) {
        builder_.store(sums_, row * sum_stride_ + column, wide(real(0)));
      });
    });
    const auto [first, end] = find_keys(skips, searches, size);
    const Dim skipped = let_size(builder_, "skipped", first / block_keys_);
    builder_.loop("keys", max(ceil_div(end, block_keys_) - skipped, 0), [&](const Dim& step) {
      const Dim start = let_size(builder_, "start", skipped + step) * block_keys_;
      take_block(start, within(start, first, end));
    });
  }

  /// The keys from `first` to `end` that lie in the block at `start`, counted from there. They
  /// start at a pair of panels.
  Span within(const Dim& start, const Dim& first, const Dim& end) {
    const Dim begin =
        let_size(builder_, "panel", clamp(first - start, 0, block_keys_) / (2 * width_)) * 2 *
        width_;
    return {begin, let_size(builder_, "count", clamp(end - start - begin, 0, block_keys_ - begin))};
  }

  /// Few rows wait for memory, which delivers several plain streams fastest. So one element of each
  /// cache line is loaded first, from both halves of the keys and of the values side by side.
  /// Prefetch instructions bring less. A single row makes do with them, since it reads each key
  /// only once.
  void fetch(const Span& keys) {
    constexpr int64_t kLine = 16;
    const Dim half = let_size(builder_, "half", keys.count / 2);
    const kernel::Variable any = builder_.declare("any", kernel::constant(DType::I32, 0));
    builder_.loop("key", half, [&](const Dim& step) {
      builder_.loop("line", min(all_.depth(), all_.columns()) / kLine, [&](const Dim& line) {
        for (const Dim& key : {keys.begin + step, keys.begin + half + step}) {
          for (const Expr& x :
               {all_.key(group_, key, line * kLine), all_.value(group_, key, line * kLine)})
            builder_.assign(any, binary(BinaryOp::Or, read(any), bitcast(x, DType::I32)));
        }
      });
    });
    builder_.store(parts_, 0, bitcast(read(any), DType::F32));
  }

  void take_block(const Dim& start, const Span& keys) {
    const auto key = [&](const Dim& k, const Dim& column) { return all_.key(group_, column, k); };
    const auto value = [&](const Dim& k, const Dim& column) {
      return all_.value(group_, start + k, column);
    };
    builder_.when(both(gt(all_.rows(), 1), le(all_.rows(), kBlockRows)),
                  [&] { fetch({start + keys.begin, keys.count}); });
    const Multiplier by_keys =
        RightOperand(kernel_, key, all_.depth(), all_.keys(), format_)
            .multiplier(all_.rows(), {(start + keys.begin) / width_, ceil_div(keys.count, width_)},
                        block_keys_ / width_);
    const Dim panels = ceil_div(all_.columns(), width_);
    const SectionMultiplier by_values =
        RightOperand(kernel_, value, block_keys_, all_.columns(), format_)
            .section_multiplier(all_.rows(), {0, panels}, panels, keys);

    for_each_block([&](const Dim& block, const Span& rows) {
      const Span own = within(start, position("first", load(limits_, 2 * block)),
                              position("end", load(limits_, 2 * block + 1)));
      builder_.when(gt(own.count, 0), [&] {
        by_keys({{queries_, rows.begin * query_stride_}, query_stride_}, rows.count,
                {start + own.begin, own.count}, {{scores_, own.begin}, score_stride_});
        mask(rows, start, own);
        weigh(rows, own);
        by_values({{scores_}, score_stride_}, rows.count, {0, all_.columns()},
                  {{products_}, sum_stride_}, own);
        builder_.loop("row", rows.count, [&](const Dim& row) {
          const Expr change = read(builder_.declare("change", wide(load(changes_, row))));
          builder_.vector_loop(round_up(all_.columns(), lanes_), lanes_, [&](const Dim& column) {
            const Dim at = (rows.begin + row) * sum_stride_ + column;
            builder_.store(sums_, at,
                           mul_add(load(sums_, at), change,
                                   wide(load(products_, row * sum_stride_ + column))));
          });
        });
      });
    });
  }

  /// Turns the raw scores into the softmax's input, in whole panels. Then raises the rows' peaks,
  /// and leaves the factors by which that changes what they have gathered.
  void mask(const Span& rows, const Dim& start, const Span& keys) {
    const Dim key = Dim::index("key", all_.keys());
    for_each_row(rows, [&](const Dim& number, const Shape& index) {
      const Dim row = number - rows.begin;
      const MaskedScore formula = score_in(index, key);
      const Expr raw = load(scores_, row * score_stride_ + key - start);
      const Expr element =
          hoist_invariants(builder_, formula.with(raw, is_within(formula, start, key)), {key});
      const kernel::Variable peak = builder_.declare("peak", load(peaks_, number), width_);
      const auto write_panel = [&](const Dim& panel, const Dim& active) {
        const Dim first = keys.begin + panel * width_;
        const kernel::Variable score = builder_.declare("score", real(-kInfinity), width_);
        builder_.lanes(width_, active, [&](const Dim& lane) {
          builder_.assign(score, substitute(element, {{key, start + first + lane}}));
        });
        builder_.lanes(width_, [&](const Dim& lane) {
          builder_.store(scores_, row * score_stride_ + first + lane, read(score));
          builder_.assign(peak, larger(read(peak), read(score)));
        });
      };
      builder_.loop("panel", keys.count / width_,
                    [&](const Dim& panel) { write_panel(panel, width_); });
      builder_.when(gt(keys.count % width_, 0),
                    [&] { write_panel(keys.count / width_, keys.count % width_); });
      builder_.store(changes_, row, largest_of(peak));
    });
    builder_.loop("vector", ceil_div(rows.count, lanes_), [&](const Dim& vector) {
      builder_.lanes(lanes_, [&](const Dim& lane) {
        const Dim row = vector * lanes_ + lane;
        const Expr old = read(builder_.declare("old", load(peaks_, rows.begin + row), lanes_));
        const Expr peak = blend(kernel::condition(lt(row, rows.count)), load(changes_, row), old);
        builder_.store(peaks_, rows.begin + row, peak);
        builder_.store(changes_, row, exp(old - peak));
      });
    });
  }

  /// Whether `key` is within the row's limits. Counted from the block's start, they fit 32 bits.
  Expr is_within(const MaskedScore& row, const Dim& start, const Dim& key) {
    if (!row.has_limits()) return {};
    const auto counted = [&](const Expr& limit) {
      const Dim own = clamp(position("limit", limit) - start, 0, block_keys_);
      return read(builder_.declare("limit", cast(kernel::index(own), DType::I32)));
    };
    const auto [first, end] = limits_of(row, all_.keys());
    const Expr own = cast(kernel::index(key - start), DType::I32);
    Expr is_before_end = binary(BinaryOp::Lt, own, counted(end));
    if (row.firsts().empty()) return is_before_end;
    return binary(BinaryOp::And, is_before_end, binary(BinaryOp::Le, counted(first), own));
  }

  /// The largest of lanes that hold no NaN. As integers of the same order, they compare faster.
  Expr largest_of(const kernel::Variable& peak) {
    const auto ordered = [](const Expr& bits) {
      const Expr sign = binary(BinaryOp::Shr, bits, kernel::constant(DType::I32, 31));
      return binary(BinaryOp::Xor, bits,
                    binary(BinaryOp::And, sign, kernel::constant(DType::I32, INT32_MAX)));
    };
    const kernel::Variable ranks =
        builder_.declare("ranks", kernel::constant(DType::I32, 0), width_);
    builder_.lanes(width_, [&](const Dim&) {
      builder_.assign(ranks, ordered(bitcast(read(peak), DType::I32)));
    });
    return bitcast(ordered(across_lanes(BinaryOp::Max, ranks)), DType::F32);
  }

  /// Turns the scores into weights, and adds those to the rows' totals. An exponential is a long
  /// chain, so it takes two panels at once.
  void weigh(const Span& rows, const Span& keys) {
    const int pair = 2 * width_;
    const Dim panels = let_size(builder_, "panels", ceil_div(keys.count, width_));
    builder_.loop("row", rows.count, [&](const Dim& row) {
      const Expr peak = read(builder_.declare("peak", load(peaks_, rows.begin + row)));
      const auto weight = [&](const Dim& key, int lanes) {
        const Dim at = row * score_stride_ + keys.begin + key;
        const Expr value = read(builder_.declare("weight", exp(load(scores_, at) - peak), lanes));
        builder_.store(scores_, at, value);
        return value;
      };
      builder_.lanes(pair, [&](const Dim& lane) {
        const kernel::Variable total = builder_.declare("total", real(0), pair);
        builder_.loop("pair", panels / 2, [&](const Dim& i) {
          builder_.assign(total, read(total) + weight(i * pair + lane, pair));
        });
        builder_.store(parts_, lane, read(total));
      });
      builder_.when(eq(panels % 2, 1), [&] {
        builder_.lanes(width_, [&](const Dim& lane) {
          const Expr last = weight((panels - 1) * width_ + lane, width_);
          builder_.store(parts_, lane, load(parts_, lane) + last);
        });
      });
      builder_.lanes(lanes_, [&](const Dim& lane) {
        const auto part = [&](int i) { return load(parts_, i * lanes_ + lane); };
        const Expr total = wide((part(0) + part(1)) + (part(2) + part(3)));
        const Dim at = (rows.begin + row) * lanes_ + lane;
        builder_.store(totals_, at, mul_add(load(totals_, at), wide(load(changes_, row)), total));
      });
    });
  }

  void finish(const Dim& row, const Shape& index, const Sink& sink) {
    const kernel::Variable parts = builder_.declare("parts", wide(real(0)), lanes_);
    builder_.lanes(lanes_, [&](const Dim& lane) {
      builder_.assign(parts, load(totals_, row * lanes_ + lane));
    });
    Expr total = across_lanes(BinaryOp::Add, parts);
    const Expr one = wide(real(1));
    if (softmax_.sink) {
      total = total + wide(exp(sink_of(index) - load(peaks_, row)));
    } else if (softmax_.zeros_masked_rows) {
      total = binary(BinaryOp::Max, total, one);
    }
    total =
        read(builder_.declare("total", blend(kernel::condition(eq(all_.keys(), 0)), one, total)));
    if (softmax_.clears_nan)
      total = read(
          builder_.declare("total", blend(binary(BinaryOp::Eq, total, wide(real(0))), one, total)));
    const Expr share = read(builder_.declare("share", one / total));
    const auto result = [&](const Dim&, const Dim& column) {
      const Expr value = cast(load(sums_, row * sum_stride_ + column) * share, DType::F32);
      return softmax_.clears_nan ? blend(binary(BinaryOp::Lt, wide(real(0)), total), value, real(0))
                                 : value;
    };
    const ir::Var& anchor = kernel_.stage.anchor;
    const Shape& shape = anchor->tensor().shape;
    if (kernel_.shape() != shape) {
      const Dim number = ops::flatten(index, ops::leading(shape));
      return write_epilogue(kernel_, {number, 1}, {0, all_.columns()}, result, sink);
    }
    const Elements elements =
        kernel_.elements.with(anchor, [&](const Shape& at) { return result(0, at.back()); });
    write_row(kernel_, elements, kernel_.value, index, {0, all_.columns()},
              [&](const Dim& column, const Expr& x) {
                sink.store(builder_, joined(index, {column}), x);
              });
  }

  const Kernel& kernel_;
  Builder& builder_;
  const ir::Attention& attention_;
  const ir::Softmax& softmax_;
  const AttentionRows& all_;
  Shape group_;
  Span rows_;
  GemmFormat format_;
  int lanes_, width_;
  /// At most a chunk, so that skipping some leaves the order of adding as it is.
  int64_t block_keys_;
  int64_t score_stride_;
  Dim blocks_, query_stride_, sum_stride_;
  Buffer queries_, scores_, products_;
  Buffer sums_, totals_, peaks_;  ///< Of each row so far. A total has a part for each lane.
  Buffer changes_, parts_;
  Buffer limits_, hidden_;  ///< The `SeenKeys` of each block of rows.
};

}  // namespace

bool has_running_softmax(const Kernel& kernel) {
  const auto& attention = kernel.stage.attention;
  const auto is_single = [](const ir::Var& var) {
    return compute_type(var->tensor().dtype) == DType::F32;
  };
  return attention && attention->softmax && kernel.anchors({StageKind::Rows}).size() == 2 &&
         is_single(attention->scores) && is_single(kernel.stage.anchor);
}

void with_attention(const Kernel& kernel, const ScheduleUser& use) {
  Builder& builder = kernel.builder;
  const AttentionRows all(kernel);
  const Dim groups = product(all.groups());
  const Dim threads = thread_count(builder);
  const Dim products = all.keys() * (all.depth() + all.columns());
  const Dim cycles = products / kernel.options.target.panel_width(DType::F32) + kRowCycles;
  const Dim tasks = task_count(builder, threads, groups * max(all.rows(), 4) * cycles);
  // Rows are split so that they fit the cache, and so that every thread has some.
  const Dim tallest = let_size(builder, "tallest", kernel.tuned(Knob::BlockRows, kTaskRows), 1);
  const Dim for_threads = min(ceil_div(min(tasks, threads), groups), all.rows());
  const Dim parts = let_size(builder, "parts", max(ceil_div(all.rows(), tallest), for_threads), 1);
  const int64_t unit = GemmFormat(kernel.options.target, kernel.stage.anchor).tile_rows;
  const Dim most = let_size(builder, "most_rows", largest_share(all.rows(), parts, unit), 1);

  const auto share_among_threads = [&](const Schedule::Task& task) {
    const Dim count = let_size(builder, "tasks", select(eq(tasks, 1), 1, groups * parts), 1);
    builder.parallel(count, [&](const Dim& number) {
      builder.loop("share", select(eq(tasks, 1), groups * parts, 1), [&](const Dim& step) {
        Shape position = ops::unflatten(number + step, joined(all.groups(), {parts}));
        for (Dim& part : position) part = let_size(builder, "part", part);
        task({.rows = share(builder, all.rows(), parts, position.back(), unit),
              .batch = ops::leading(position)});
      });
    });
  };
  const auto compute = [&](const Share& own, const Sink& sink) {
    const kernel::Variable row_by_row = builder.declare("row_by_row", kernel::condition(0));
    const auto take = [&](const Share& part) {
      AttentionTask(kernel, all, part, most).compute(sink, row_by_row);
    };
    builder.when(gt(own.rows.count, 0), [&] {
      if (spreads_nan(*kernel.stage.attention->softmax)) return take(own);
      // The first step has all the rows, and each later one a single row.
      builder.loop("step", own.rows.count + 1, [&](const Dim& step) {
        builder.when(binary(BinaryOp::Or, kernel::condition(eq(step, 0)), read(row_by_row)), [&] {
          Share part = own;
          part.rows = {let_size(builder, "begin", own.rows.begin + max(step - 1, 0)),
                       let_size(builder, "count", select(eq(step, 0), own.rows.count, 1))};
          take(part);
        });
      });
    });
  };
  use({share_among_threads, compute});
}

}  // namespace supple::schedule::cpu
