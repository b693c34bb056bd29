#include "schedule/cpu/formula.h"

#include <algorithm>
#include <unordered_set>
#include "kernel/free_symbols.h"

namespace supple::schedule::cpu {

Formula::Formula(const Kernel& kernel, Sums sums) {
  Shape counts = kernel.shape();
  Shape starts(counts.size(), 0);
  if (const auto& band = kernel.band) {
    std::tie(starts[0], counts[0]) = std::pair(band->first_image, band->images);
    std::tie(starts[1], counts[1]) = std::pair(band->first_row, band->rows);
  }
  for (size_t axis = 0; axis < counts.size(); ++axis) {
    index.push_back(starts[axis]);
    if (counts[axis] == Dim(1)) continue;
    symbols.push_back(Dim::index("i", counts[axis]));
    extents.push_back(counts[axis]);
    index.back() = index.back() + symbols.back();
  }
  element = with_totals(sums, kernel.elements.at(kernel.value, index));
  for (size_t axis = symbols.size(); axis-- > 0;) try_splitting(axis);
  for (size_t axis = symbols.size(); axis-- > 1;) try_merging(axis, kernel.sink.address(index));
}

Formula Formula::with(const shape::Substitution& positions) const {
  Formula copy = *this;
  copy.element = substitute(element, positions);
  copy.index = substitute(index, positions);
  return copy;
}

std::pair<Dim, Dim> Formula::take(size_t axis) {
  std::pair taken(symbols[axis], extents[axis]);
  symbols.erase(symbols.begin() + static_cast<int64_t>(axis));
  extents.erase(extents.begin() + static_cast<int64_t>(axis));
  return taken;
}

bool Formula::has_steps_up_to(const Dim& symbol, int64_t most) const {
  bool is_plain = true;
  kernel::visit(element, [&](const Expr& expr) {
    if (const auto* load = expr.as<kernel::Load>()) {
      const auto step = coefficient(load->index, symbol);
      is_plain = is_plain && step && step->constant() >= 0 && step->constant() <= most;
    }
  });
  return is_plain;
}

int64_t Formula::gathers(size_t axis) const {
  // What is loaded along the axis may become an index.
  Shape varying;
  kernel::FreeSymbols free;
  kernel::visit(element, [&](const Expr& expr) {
    const auto* bind = expr.as<kernel::Bind>();
    if (bind && free.uses(bind->value, symbols[axis])) varying.push_back(bind->symbol);
  });
  int64_t count = 0;
  kernel::visit(element, [&](const Expr& expr) {
    const auto* load = expr.as<kernel::Load>();
    if (!load) return;
    const auto step = coefficient(load->index, symbols[axis]);
    const auto is_in_index = [&](const Dim& symbol) { return depends_on(load->index, symbol); };
    if (!step || step->range().min < -1 || step->range().max > kShortAxis ||
        std::ranges::any_of(varying, is_in_index))
      ++count;
  });
  return count;
}

void Formula::try_splitting(size_t axis) {
  constexpr int64_t kWidestVector = 16;
  int64_t divisor = 0;
  const std::function<void(const Dim&)> search = [&](const Dim& dim) {
    const std::span parts = dim.operands();
    if (dim.kind() == shape::Kind::FloorDiv && parts[0] == symbols[axis])
      divisor = parts[1].constant().value_or(divisor);
    if (dim.kind() == shape::Kind::Sum || dim.kind() == shape::Kind::Product)
      std::ranges::for_each(parts, search);
  };
  kernel::visit(element, [&](const Expr& expr) {
    if (const auto* load = expr.as<kernel::Load>()) search(load->index);
  });
  const auto count = divisor > 1 ? exact_quotient(extents[axis], divisor) : std::nullopt;
  if (!count || count == Dim(1)) return;
  const Dim outer = Dim::index("i", *count);
  const Dim inner = Dim::index("i", divisor);
  Formula split = with({{symbols[axis], outer * divisor + inner}});
  const bool fills_vectors = axis + 1 < symbols.size() || divisor % kWidestVector == 0 ||
                             (divisor <= kShortAxis && split.has_steps_up_to(outer, kShortAxis));
  if (!fills_vectors) return;
  std::tie(split.symbols[axis], split.extents[axis]) = std::pair(inner, divisor);
  split.symbols.insert(split.symbols.begin() + static_cast<int64_t>(axis), outer);
  split.extents.insert(split.extents.begin() + static_cast<int64_t>(axis), *count);
  *this = split;
}

int64_t Formula::size() const {
  int64_t nodes = 0;
  kernel::visit(element, [&](const Expr&) { ++nodes; });
  return nodes;
}

void Formula::try_merging(size_t inner, const Dim& address) {
  const size_t outer = inner - 1;
  const auto is_flat = [&](const Dim& dim) {
    const auto outer_step = coefficient(dim, symbols[outer]);
    const auto inner_step = coefficient(dim, symbols[inner]);
    return outer_step && inner_step && *outer_step == *inner_step * extents[inner];
  };
  bool merges = is_flat(address);
  kernel::visit(element, [&](const Expr& expr) {
    if (const auto* load = expr.as<kernel::Load>()) merges = merges && is_flat(load->index);
    if (const auto* number = expr.as<kernel::Index>()) merges = merges && is_flat(number->value);
  });
  if (!merges) return;
  const Dim extent = extents[outer] * extents[inner];
  const Dim merged = Dim::index("i", extent);
  *this = with({{symbols[outer], 0}, {symbols[inner], merged}});
  symbols[outer] = merged;
  extents[outer] = extent;
  take(inner);
}

std::optional<Interior> interior_of(const Expr& element, const Dim& column, const Dim& extent) {
  Shape dims;
  shape::Substitution bound;  // The symbols that `element` binds, with the extents of its loops.
  kernel::visit(element, [&](const Expr& expr) {
    if (const auto* load = expr.as<kernel::Load>()) dims.push_back(load->index);
    if (const auto* number = expr.as<kernel::Index>()) dims.push_back(number->value);
    if (const auto* sum = expr.as<kernel::Reduce>()) bound.emplace(sum->symbol, sum->extent);
    if (const auto* bind = expr.as<kernel::Bind>()) bound.emplace(bind->symbol, bind->symbol);
  });
  // The least that `value` is in any step of those loops, if that is plain to see.
  const auto least = [&](Dim value) -> std::optional<Dim> {
    for (const Dim& symbol : symbols(value)) {
      if (!bound.contains(symbol)) continue;
      const auto step = coefficient(value, symbol);
      if (!step || !step->constant() || !bound.at(symbol).constant()) return std::nullopt;
      value = substitute(value, {{symbol, step->constant() > 0 ? Dim(0) : bound.at(symbol) - 1}});
    }
    return value;
  };
  Interior interior{0, extent};
  shape::Substitution passed;
  std::unordered_set<Dim> seen;
  while (!dims.empty()) {
    const Dim dim = dims.back();
    dims.pop_back();
    if (!seen.insert(dim).second || !depends_on(dim, column)) continue;
    dims.insert(dims.end(), dim.operands().begin(), dim.operands().end());
    const auto value =
        dim.kind() == shape::Kind::NonNegative ? least(dim.operands()[0]) : std::nullopt;
    const int64_t step = value ? coefficient(*value, column).value_or(0).constant().value_or(0) : 0;
    if (step == 0) continue;
    const Dim start = substitute(*value, {{column, 0}});
    if (step > 0) interior.begin = max(interior.begin, ceil_div(-start, step));
    if (step < 0) interior.end = min(interior.end, start / -step + 1);
    passed.emplace(dim, 1);
  }
  if (passed.empty()) return std::nullopt;
  interior.element = substitute(element, passed);
  return interior;
}

}  // namespace supple::schedule::cpu
