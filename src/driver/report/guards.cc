#include "driver/report/guards.h"

#include <algorithm>
#include <optional>

namespace supple::report {

using shape::Kind;

Dim Guards::without(const Dim& dim) {
  find(dim);
  return unguarded_.empty() ? dim : substitute(dim, unguarded_);
}

void Guards::find(const Dim& dim) {
  if (dim.operands().empty() || !seen_.insert(dim).second) return;
  for (const Dim& operand : dim.operands()) find(operand);
  const bool is_min = dim.kind() == Kind::Min;
  if (!is_min && dim.kind() != Kind::Max) return;
  const auto is_guard = [&](const Dim& operand) {
    const int64_t limit = operand.constant().value_or(0);
    return is_min ? limit >= shape::kMaxExtent : limit <= -shape::kMaxExtent;
  };
  if (std::ranges::none_of(dim.operands(), is_guard)) return;
  std::optional<Dim> rest;
  for (const Dim& operand : dim.operands()) {
    if (is_guard(operand)) continue;
    const Dim plain = substitute(operand, unguarded_);
    rest = !rest ? plain : is_min ? min(*rest, plain) : max(*rest, plain);
  }
  if (rest) unguarded_.emplace(dim, *rest);
}

}  // namespace supple::report
