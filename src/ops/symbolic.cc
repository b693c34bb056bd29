#include "ops/symbolic.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ops/family.h"

namespace supple::ops {
namespace {

/// Follows each element of a tensor back on its own, so that those which are known stay so beside
/// those which are computed, as in the pads that an exporter reorders. A computed element is a
/// placeholder: a symbol that nothing binds, with the whole range of its type.
class Elements {
 public:
  explicit Elements(ir::Builder& builder) : builder_(builder) {}

  Shape of(const ir::Var& var) {
    if (const auto found = done_.find(var); found != done_.end()) return found->second;
    std::optional<Shape> values = symbolic_values({builder_, var});
    return done_[var] = values ? std::move(*values) : traced(var);
  }

  bool is_placeholder(const Dim& dim) const { return placeholders_.contains(dim); }

  static bool can_follow(const ir::Var& var) {
    return is_known_tensor(var->type) && holds_dims(var->tensor().dtype) &&
           is_small(var->tensor(), kMaxSymbolic);
  }

 private:
  static constexpr int kMostOperators = 32;

  Shape traced(const ir::Var& var) {
    const auto* apply = var->as<ir::Apply>();
    const bool follows = apply && op_of(var).element && op_of(var).is_pure &&
                         std::ranges::all_of(apply->operands, can_follow) &&
                         ++operators_ <= kMostOperators;
    std::vector<Shape> operands;
    for (size_t i = 0; follows && i < apply->operands.size(); ++i)
      operands.push_back(of(apply->operands[i]));
    Shape values;
    for (int64_t i = 0; i < product(var->tensor().shape).constant(); ++i) {
      const auto value =
          follows ? symbolic_element(op_of(var), use_of(var), operands, i) : std::nullopt;
      values.push_back(value && is_exact(*value) ? *value : placeholder(var->tensor().dtype));
    }
    return values;
  }

  /// Arithmetic on a computed element may wrap around, which a formula would not.
  bool is_exact(const Dim& value) const {
    const auto is_computed = [&](const Dim& symbol) { return is_placeholder(symbol); };
    return is_placeholder(value) || std::ranges::none_of(symbols(value), is_computed);
  }

  Dim placeholder(DType type) {
    shape::Range range;
    if (type == DType::I32) range = {INT32_MIN, INT32_MAX};
    if (type == DType::Bool) range = {0, 1};
    return *placeholders_.insert(Dim::symbol("element", range)).first;
  }

  ir::Builder& builder_;
  std::unordered_map<ir::Var, Shape> done_;
  std::unordered_set<Dim> placeholders_;
  int operators_ = 0;
};

}  // namespace

bool is_small(const ir::TensorType& type, int64_t limit) {
  const auto is_short = [&](const Dim& dim) { return dim.constant() && *dim.constant() <= limit; };
  return std::ranges::all_of(type.shape, is_short) && is_short(product(type.shape));
}

std::optional<Dim> symbolic_element(const Definition& op, Use use, const std::vector<Shape>& values,
                                    int64_t offset) try {
  use.read = [&](size_t operand, const Shape& index) {
    const Dim place = flatten(index, use.shape(operand));
    const Shape& all = values[operand];
    Dim value = 0;
    for (int64_t i = std::ssize(all); i-- > 0;) {
      value = i + 1 == std::ssize(all) ? all[i] : select(eq(place, i), all[i], value);
    }
    const DType type = use.operands[operand].dtype;
    return type == DType::Bool ? kernel::condition(value) : cast(kernel::index(value), type);
  };
  return as_dim(op.element(use, unflatten(offset, use.result.shape)), /*of_sizes=*/true);
} catch (const shape::Overflow&) {
  return std::nullopt;  // Tensor arithmetic wraps around, so a kernel must do it.
}

Shape read_values(const Tensor& x) {
  if (auto known = symbolic_values(x)) return std::move(*known);
  if (!Elements::can_follow(x.var())) return x.builder().match_values(x.var());
  Elements elements(x.builder());
  Shape values = elements.of(x.var());
  Shape learned;
  shape::Substitution first;  // An element that occurs twice is one symbol.
  for (size_t i = 0; i < values.size(); ++i) {
    if (!elements.is_placeholder(values[i])) continue;
    if (learned.empty()) learned = x.builder().match_values(x.var());
    values[i] = first.emplace(values[i], learned[i]).first->second;
  }
  return values;
}

}  // namespace supple::ops
