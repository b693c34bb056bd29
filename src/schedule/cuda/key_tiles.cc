// Causal masks, windows and lengths that compare positions give their limits at once. Any other
// mask is read from both ends, until it shows a key that some row sees.
//
// Skipping is a guess where a mask has a finite penalty, or where a hidden NaN must spread. A
// running softmax takes tiles in any order, so a wrong guess only means taking the others late.

#include "schedule/cuda/key_tiles.h"

#include <array>
#include <cmath>

namespace supple::schedule::cuda::attention {
namespace {

using kernel::BinaryOp;
using kernel::UnaryOp;
using kernel::Variable;

/// A penalty of -10,000 hides a key whose raw score is no larger than this.
constexpr double kModestScore = 8192;

Expr larger(const Expr& a, const Expr& b) { return binary(BinaryOp::Max, a, b); }
Expr both(const Expr& a, const Expr& b) { return binary(BinaryOp::And, a, b); }
Expr either(const Expr& a, const Expr& b) { return binary(BinaryOp::Or, a, b); }
Expr is_at_most(const Expr& x, double limit) { return binary(BinaryOp::Le, x, number(limit)); }

}  // namespace

KeyTiles::KeyTiles(ThreadBlock& block, const Plan& plan, const Position& position,
                   const OwnScores& own, const std::function<Expr(const Dim&, const Expr&)>& score)
    : builder_(block.builder),
      plan_(plan),
      position_(position),
      own_(own),
      block_(block, block.threads),
      key_(Dim::index("key", plan.all.keys())) {
  const Dim first = plan.first_key / plan.keys;
  const Range all{first, let_size(builder_, "tiles", ceil_div(plan.end_key, plan.keys) - first)};
  if (!score) {
    seen_ = part_ = own_part(all);
    return;
  }
  const MaskedScore masked(key_, [&](const Expr& raw) { return score(key_, raw); });
  // Tiles that never matter need not be anyone's.
  const bool limits_are_final = !spreads_nan(*plan.softmax);
  part_ = own_part(limits_are_final ? within_limits(all, masked) : all);
  seen_ = limits_are_final ? part_ : within_limits(part_, masked);
  if_modest_ = builder_.declare("if_modest", number(-HUGE_VAL));
  at_all_ = builder_.declare("at_all", number(-HUGE_VAL));
  if (masked.has_other_masks()) seen_ = without_hidden_ends(seen_, masked);
  needs_check_ = masked.has_other_masks() || (masked.has_limits() && !limits_are_final);
}

/// `tiles` is a number of them that each thread has.
Dim KeyTiles::across_block(BinaryOp by, const Expr& tiles) const {
  const Expr all = block_.combine(by, cast(tiles, DType::I32));
  return builder_.let("tiles", cast(all, DType::I64), {0, INT32_MAX});
}

KeyTiles::Range KeyTiles::within_limits(const Range& range, const MaskedScore& score) {
  if (!score.has_limits()) return range;
  const auto [first_key, end_key] = limits_of(score, plan_.all.keys());
  const Dim own_first = builder_.let("first", first_key, {0, shape::kMaxExtent});
  const Dim own_end = builder_.let("end", end_key, {0, shape::kMaxExtent});
  const Dim sees = lt(own_first, own_end);
  const Dim end = range.first + range.count;
  Dim first = range.first;
  if (!score.firsts().empty()) {
    const Dim own = select(sees, clamp(own_first / plan_.keys, range.first, end), end);
    first = across_block(BinaryOp::Min, kernel::index(own));
  }
  const Expr furthest = block_.combine(BinaryOp::Max, kernel::index(select(sees, own_end, 0)));
  const Dim end_of_keys = builder_.let("end", furthest, {0, shape::kMaxExtent});
  if (!spreads_nan(*plan_.softmax)) end_key_ = end_of_keys;
  return {first,
          let_size(builder_, "count", max(min(ceil_div(end_of_keys, plan_.keys), end) - first, 0))};
}

KeyTiles::Range KeyTiles::own_part(const Range& range) const {
  const Dim& parts = plan_.split.parts();
  const Dim each =
      let_size(builder_, "each", let_size(builder_, "span", range.count + parts - 1) / parts);
  const Dim before = let_size(builder_, "before", position_.part * each);
  return {let_size(builder_, "first", range.first + before),
          let_size(builder_, "count", clamp(range.count - before, 0, each))};
}

KeyTiles::Range KeyTiles::without_hidden_ends(const Range& range, const MaskedScore& score) {
  const Dim& keys = plan_.all.keys();
  const auto most = [&](double size, const Dim& key) {
    return substitute(score.at_most(number(size)), {{key_, key}});
  };
  const Dim last = range.first + range.count - 1;
  const std::array hidden{builder_.declare("leading", kernel::index(0)),
                          builder_.declare("trailing", kernel::index(0))};
  builder_.loop("side", select(gt(range.count, 0), 2, 0), [&](const Dim& side) {
    const Dim is_leading = eq(side, 0);
    // Most ends are not hidden, which one key shows.
    const Dim edge = let_size(
        builder_, "edge",
        select(is_leading, range.first * plan_.keys, min((last + 1) * plan_.keys, keys) - 1));
    const Variable run = builder_.declare("run", kernel::index(0));
    builder_.when(is_at_most(most(kModestScore, edge), kLikelyHidden), [&] {
      builder_.loop("step", range.count, [&](const Dim& step) {
        builder_.when(binary(BinaryOp::Eq, read(run), kernel::index(step)), [&] {
          const Dim tile =
              let_size(builder_, "tile", select(is_leading, range.first + step, last - step));
          const Variable modest = builder_.declare("modest", number(-HUGE_VAL), kLanes);
          const Variable any = builder_.declare("any", number(-HUGE_VAL), kLanes);
          own_.for_each_key(tile * plan_.keys, keys, [&](const Dim&, const Dim& key, const Dim&) {
            builder_.assign(modest, larger(read(modest), most(kModestScore, key)));
            builder_.assign(any, larger(read(any), most(kAnyScore, key)));
          });
          const Expr peak = read(builder_.declare("peak", across_lanes(BinaryOp::Max, modest)));
          builder_.when(is_at_most(peak, kLikelyHidden), [&] {
            builder_.assign(run, read(run) + 1);
            builder_.assign(if_modest_, larger(read(if_modest_), peak));
            builder_.assign(at_all_, larger(read(at_all_), across_lanes(BinaryOp::Max, any)));
          });
        });
      });
    });
    builder_.when(
        is_leading, [&] { builder_.assign(hidden[0], read(run)); },
        [&] { builder_.assign(hidden[1], read(run)); });
  });
  const Dim leading = across_block(BinaryOp::Min, read(hidden[0]));
  const Dim trailing = across_block(BinaryOp::Min, read(hidden[1]));
  return {let_size(builder_, "first", range.first + leading),
          let_size(builder_, "count", max(range.count - leading - trailing, 0))};
}

Walk KeyTiles::skipped() const {
  return {part_.count - seen_.count, [this](const Dim& step) {
            const Dim tile = part_.first + step;
            return select(lt(tile, seen_.first), tile, tile + seen_.count);
          }};
}

/// The largest size of an `element` of the skipped keys, which have `width` each. NaN is the
/// largest.
Expr KeyTiles::largest_skipped(const Dim& width,
                               const std::function<Expr(const Dim&, const Dim&)>& element) const {
  const Walk tiles = skipped();
  const int lanes = lanes_for(width);
  const Dim vectors = width / lanes;
  const Variable peak = builder_.declare("peak", number(0), lanes);
  builder_.loop("step", tiles.count, [&](const Dim& step) {
    const Dim first = let_size(builder_, "tile", tiles.tile(step)) * plan_.keys;
    for_each_strided(
        builder_, block_.member(), kThreads, plan_.keys * vectors, [&](const Dim& vector) {
          const Dim key =
              let_size(builder_, "key", min(first + vector / vectors, plan_.all.keys() - 1));
          const Dim start = let_size(builder_, "vector", vector % vectors) * lanes;
          builder_.lanes(lanes, [&](const Dim& lane) {
            builder_.assign(peak,
                            larger(read(peak), unary(UnaryOp::Abs, element(key, start + lane))));
          });
        });
  });
  return block_.combine(BinaryOp::Max, across_lanes(BinaryOp::Max, peak));
}

Expr KeyTiles::skipped_tiles_matter(const Expr& largest) const {
  const AttentionRows& all = plan_.all;
  const bool must_be_finite = spreads_nan(*plan_.softmax);
  const auto has_no_weight = [&](const Variable& most) {
    return either(is_at_most(read(most), -HUGE_VAL),
                  binary(BinaryOp::Lt, number(kNoWeight), largest - read(most)));
  };
  const auto fails_somewhere = [&](const Expr& holds) {
    return binary(BinaryOp::Eq, kernel::index(across_block(BinaryOp::Min, holds)),
                  kernel::index(0));
  };
  const Variable matter = builder_.declare(
      "matter", must_be_finite ? kernel::condition(1) : fails_somewhere(has_no_weight(at_all_)));
  builder_.when(read(matter), [&] {
    const Expr key = largest_skipped(
        all.depth(), [&](const Dim& j, const Dim& k) { return all.key(position_.group, j, k); });
    const Expr query = own_.team.reduce(
        BinaryOp::Add, DType::F32, all.depth(), lanes_for(all.depth()),
        [&](const Dim& k) { return unary(UnaryOp::Abs, all.query(own_.index, k)); });
    Expr size = key * query;
    if (must_be_finite) {
      size = size + number(0) * largest_skipped(all.columns(), [&](const Dim& j, const Dim& k) {
                      return all.value(position_.group, j, k);
                    });
    }
    builder_.assign(matter, fails_somewhere(either(
                                both(is_at_most(size, kModestScore), has_no_weight(if_modest_)),
                                both(is_at_most(size, kAnyScore), has_no_weight(at_all_)))));
  });
  return read(matter);
}

void KeyTiles::walk(const Expr& largest, const std::function<void(const Walk&)>& take) const {
  const auto seen = [this](const Dim& step) { return seen_.first + step; };
  if (!needs_check_) return take({seen_.count, seen, end_key_});
  const Walk others = skipped();
  builder_.loop("round", select(gt(others.count, 0), 2, 1), [&](const Dim& round) {
    const Dim is_late = eq(round, 1);
    const Variable count = builder_.declare("count", kernel::index(seen_.count));
    builder_.when(is_late, [&] {
      builder_.assign(count, blend(skipped_tiles_matter(largest), kernel::index(others.count),
                                   kernel::index(0)));
    });
    take({builder_.let("count", read(count), {0, shape::kMaxExtent}),
          [&](const Dim& step) { return select(is_late, others.tile(step), seen(step)); },
          end_key_});
  });
}

}  // namespace supple::schedule::cuda::attention
