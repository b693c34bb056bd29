// The conditions divide where they could multiply, so that no sizes make them wrap around.

#include "ops/promises.h"

namespace supple::ops {
namespace {

using Checks = std::vector<ir::Check>;
using ir::message;
using shape::kMaxExtent;

Checks keeps_size(const Shape& from, const Shape& to) {
  const ir::Message otherwise = message("cannot reshape ", from, " to ", to);
  Checks checks{{eq(product(from), product(to)), otherwise}};
  if (prove(checks[0].condition)) return {};
  Dim size = 1;
  for (const Dim& dim : to) {
    checks.push_back({le(dim, kMaxExtent / max(size, 1)), otherwise});
    size = size * dim;
  }
  return checks;
}

Checks stays_inside(const Shape& from, const Shape& starts, const Shape& steps, const Shape& to) {
  Checks checks;
  for (size_t i = 0; i < from.size(); ++i) {
    const Dim step = clamp(steps[i], -kMaxExtent, kMaxExtent);
    const Dim room = select(gt(step, 0), from[i] - 1 - starts[i], starts[i]);
    const Dim starts_inside = both(ge(starts[i], 0), lt(starts[i], from[i]));
    const Dim ends_inside = either(eq(step, 0), ge(room / max(step, -step), to[i] - 1));
    checks.push_back({either(eq(to[i], 0), both(starts_inside, ends_inside)),
                      message("an axis of size ", from[i], " does not have ", to[i],
                              " elements from ", starts[i], " in steps of ", steps[i])});
  }
  return checks;
}

Checks follows_inside(const Shape& indexed, const std::vector<int64_t>& follows,
                      const Shape& space) {
  Checks checks;
  for (size_t i = 0; i < indexed.size(); ++i) {
    if (follows[i] == -1) continue;
    checks.push_back({le(space[follows[i]], indexed[i]),
                      message("an axis of size ", indexed[i], " cannot follow one of size ",
                              space[follows[i]])});
  }
  return checks;
}

}  // namespace

Checks promises(const ir::Operator& op, Types operands, const Attributes& attributes) {
  if (operands.empty()) return {};
  const Shape& from = operands[0].shape;
  if (op == kReshape) return keeps_size(from, kReshape.decode(attributes).shape);
  if (op == kSlice) {
    const auto [starts, steps, shape] = kSlice.decode(attributes);
    return stays_inside(from, starts, steps, shape);
  }
  if (op == kGather) {
    const auto [follows, shape] = kGather.decode(attributes);
    return follows_inside(from, follows, shape);
  }
  if (op != kScatter) return {};
  return follows_inside(from, kScatter.decode(attributes).follows, operands[1].shape);
}

}  // namespace supple::ops
