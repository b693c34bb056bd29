// Causal masks, windows and lengths that compare positions give their limits at once. Any other
// mask is read, a vector of keys at a time from each end, until it shows a key that some row sees.

#include "schedule/cpu/hidden_keys.h"

#include <array>
#include <limits>

#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {

using kernel::BinaryOp;

SeenKeys find_seen_keys(Builder& builder, const Span& keys, int width, const ForEachRow& rows,
                        const Dim& searches, const Expr& size, const Expr& bar) {
  const Dim all = keys.begin + keys.count;
  const Dim key = Dim::index("key", all);
  const Expr nothing = kernel::constant(DType::F32, -std::numeric_limits<double>::infinity());
  const kernel::Variable first = builder.declare("first", kernel::index(all));
  const kernel::Variable end = builder.declare("end", kernel::index(0));
  const kernel::Variable hidden = builder.declare("hidden", nothing);
  rows(key, [&](const MaskedScore& row) {
    const auto [own_first, own_end] = limits_of(row, all);
    builder.when(binary(BinaryOp::Lt, own_first, own_end), [&] {
      builder.assign(first, binary(BinaryOp::Min, read(first), own_first));
      builder.assign(end, binary(BinaryOp::Max, read(end), own_end));
    });
  });
  const auto named = [&](const char* name, const Expr& value) {
    return builder.let(name, value, {0, shape::kMaxExtent});
  };

  // In vectors, from here on.
  const Dim low = let_size(builder, "low", max(named("first", read(first)), keys.begin) / width);
  const Dim limit = named("limit", read(end));
  const Dim count = let_size(builder, "vectors", max(ceil_div(limit, width) - low, 0));
  const std::array trimmed{builder.declare("leading", kernel::index(0)),
                           builder.declare("trailing", kernel::index(0))};
  builder.loop("side", 2 * searches, [&](const Dim& side) {
    const kernel::Variable run = builder.declare("run", kernel::index(0));
    builder.loop("vector", count - named("gone", read(trimmed[0])), [&](const Dim& step) {
      builder.when(binary(BinaryOp::Eq, read(run), kernel::index(step)), [&] {
        const Dim start =
            let_size(builder, "start", low + select(eq(side, 0), step, count - 1 - step)) * width;
        const kernel::Variable peak = builder.declare("peak", nothing, width);
        rows(key, [&](const MaskedScore& row) {
          const Expr most = hoist_invariants(builder, row.at_most(size), {key});
          builder.lanes(width, min(limit - start, width), [&](const Dim& lane) {
            builder.assign(
                peak, binary(BinaryOp::Max, read(peak), substitute(most, {{key, start + lane}})));
          });
        });
        const Expr most = read(builder.declare("most", across_lanes(BinaryOp::Max, peak)));
        builder.when(binary(BinaryOp::Le, most, bar), [&] {
          builder.assign(run, read(run) + 1);
          builder.assign(hidden, binary(BinaryOp::Max, read(hidden), most));
        });
      });
    });
    builder.when(
        eq(side, 0), [&] { builder.assign(trimmed[0], read(run)); },
        [&] { builder.assign(trimmed[1], read(run)); });
  });
  const Dim leading = named("leading", read(trimmed[0]));
  const Dim trailing = named("trailing", read(trimmed[1]));
  return {(low + leading) * width, min((low + count - trailing) * width, limit), read(hidden)};
}

}  // namespace supple::schedule::cpu
