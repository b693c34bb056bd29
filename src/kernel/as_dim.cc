// Translates integer expressions to symbolic integers, as expr.h declares it.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "kernel/expr.h"

namespace supple::kernel {
namespace {

using MaybeDim = std::optional<Dim>;

constexpr int64_t kMaxUnrolledTerms = 256;

MaybeDim combine(BinaryOp op, DType type, const Dim& a, const Dim& b) {
  const bool boolean = type == DType::Bool;
  switch (op) {
    case BinaryOp::Add:
      return boolean ? either(a, b) : a + b;
    case BinaryOp::Sub:
      return boolean ? ne(a, b) : a - b;
    case BinaryOp::Mul:
      return a * b;
    case BinaryOp::Div:
      return trunc_div(a, b);
    case BinaryOp::Rem:
      return shape::select(eq(b, 0), 0, a - b * trunc_div(a, b));
    case BinaryOp::Min:
      return min(a, b);
    case BinaryOp::Max:
      return max(a, b);
    case BinaryOp::And:
      return boolean ? MaybeDim(both(a, b)) : std::nullopt;
    case BinaryOp::Or:
      return boolean ? MaybeDim(either(a, b)) : std::nullopt;
    case BinaryOp::Xor:
      return boolean ? MaybeDim(ne(a, b)) : std::nullopt;
    case BinaryOp::Eq:
      return eq(a, b);
    case BinaryOp::Lt:
      return lt(a, b);
    case BinaryOp::Le:
      return le(a, b);
    default:
      return std::nullopt;
  }
}

bool lies_within(const Dim& dim, int64_t limit) {
  return dim.range().min > -limit && dim.range().max < limit;
}

/// Whether `dim` is the length of an axis that a value of the run has given.
bool is_learned_length(const Dim& dim) {
  return dim.kind() == shape::Kind::Min && dim.range().min >= 0 &&
         std::ranges::count(dim.operands(), Dim(shape::kMaxExtent)) > 0;
}

/// Whether `dim` is within `limit` but for the sums and products of its symbols and such lengths.
bool has_modest_parts(const Dim& dim, int64_t limit, int64_t factor_limit) {
  std::unordered_set<Dim> seen;
  for (Shape pending{dim}; !pending.empty();) {
    const Dim part = pending.back();
    pending.pop_back();
    if (lies_within(part, part.is_symbol() ? std::max(limit, 2 * shape::kMaxExtent) : limit) ||
        is_learned_length(part) || !seen.insert(part).second)
      continue;
    if (part.operands().empty()) return false;
    const Dim& first = part.operands()[0];
    if (part.kind() == shape::Kind::Product && first.constant() &&
        !lies_within(first, factor_limit))
      return false;
    std::ranges::copy(part.operands(), std::back_inserter(pending));
  }
  return true;
}

class Translator {
 public:
  explicit Translator(bool of_sizes) : of_sizes_(of_sizes) {}
  MaybeDim translate(const Expr& expr) {
    const DType type = expr.type();
    if (type != DType::I64 && type != DType::I32 && type != DType::Bool) return std::nullopt;
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    MaybeDim result;
    try {
      result = std::visit([&](const auto& node) { return of(node, type); }, expr.get()->kind);
    } catch (const shape::Overflow&) {
      result = std::nullopt;  // The kernel wraps around where a Dim cannot.
    }
    done_.emplace(expr.get(), result);
    return result;
  }

 private:
  /// Whether `dim` stays so far inside `type` that a difference of two such does too.
  bool is_safe(const Dim& dim, DType type) const {
    const int bits = type == DType::I32 ? 32 : 64;
    const int64_t limit = int64_t{1} << (bits - 2);
    return of_sizes_ ? has_modest_parts(dim, limit, int64_t{1} << (bits / 2))
                     : lies_within(dim, limit);
  }

  /// `result`, unless the kernel's arithmetic may have wrapped around on the way to it.
  MaybeDim unwrapped(MaybeDim result, DType type) const {
    if (const auto known = result ? result->constant() : std::nullopt) {
      return type == DType::I32 ? static_cast<int32_t>(*known) : *known;
    }
    return result && is_safe(*result, type) ? result : std::nullopt;
  }

  MaybeDim apply(BinaryOp op, DType type, const Dim& a, const Dim& b) const {
    // A comparison of dims subtracts them.
    const auto is_comparable = [&](const Dim& x, const Dim& other) {
      return x.constant() || other == 0 || is_safe(x, DType::I64);
    };
    if ((op == BinaryOp::Lt || op == BinaryOp::Le) && !(is_comparable(a, b) && is_comparable(b, a)))
      return std::nullopt;
    const bool grows = op == BinaryOp::Add || op == BinaryOp::Sub || op == BinaryOp::Mul;
    return grows ? unwrapped(combine(op, type, a, b), type) : combine(op, type, a, b);
  }

  static MaybeDim of(const Const& node, DType /*type*/) { return std::get<int64_t>(node.value); }
  static MaybeDim of(const Index& node, DType /*type*/) { return node.value; }

  MaybeDim of(const Unary& node, DType type) {
    const MaybeDim x = translate(node.x);
    if (!x) return std::nullopt;
    if (type == DType::Bool) return node.op == UnaryOp::Not ? negate(*x) : *x;
    if (node.op == UnaryOp::Neg) return -*x;
    return node.op == UnaryOp::Abs ? max(*x, -*x) : -*x - 1;
  }

  MaybeDim of(const Binary& node, DType /*type*/) {
    const MaybeDim a = translate(node.a);
    const MaybeDim b = translate(node.b);
    return a && b ? apply(node.op, node.a.type(), *a, *b) : std::nullopt;
  }

  MaybeDim of(const MulAdd& node, DType type) {
    const MaybeDim a = translate(node.a);
    const MaybeDim b = translate(node.b);
    const MaybeDim c = translate(node.c);
    return a && b && c ? unwrapped(*a * *b + *c, type) : std::nullopt;
  }

  MaybeDim of(const Select& node, DType /*type*/) {
    const MaybeDim chosen = translate(node.condition);
    if (!chosen) return std::nullopt;
    if (const auto known = chosen->constant()) return translate(*known ? node.yes : node.no);
    const MaybeDim yes = translate(node.yes);
    const MaybeDim no = translate(node.no);
    return yes && no ? MaybeDim(shape::select(*chosen, *yes, *no)) : std::nullopt;
  }

  MaybeDim of(const Cast& node, DType type) {
    MaybeDim x = translate(node.x);
    if (x && type == DType::Bool) return ne(*x, 0);
    return type == DType::I32 ? unwrapped(x, type) : x;
  }

  MaybeDim of(const Bind& node, DType /*type*/) {
    const MaybeDim value = translate(node.value);
    return value ? as_dim(substitute(node.body, {{node.symbol, *value}}), of_sizes_) : std::nullopt;
  }

  MaybeDim of(const Reduce& node, DType type) const {
    const auto extent = node.extent.constant();
    if (!extent || *extent > kMaxUnrolledTerms) return std::nullopt;
    MaybeDim total = *extent > 0 ? std::nullopt : as_dim(identity(node.op, type));
    for (int64_t i = 0; i < *extent; ++i) {
      const MaybeDim term = as_dim(substitute(node.body, {{node.symbol, i}}), of_sizes_);
      total = term && total ? apply(node.op, type, *total, *term) : term;
      if (!total) break;
    }
    return total;
  }

  template <typename Node>
  static MaybeDim of(const Node& /*node*/, DType /*type*/) {
    return std::nullopt;
  }

  bool of_sizes_;
  std::unordered_map<const ExprNode*, MaybeDim> done_;
};

}  // namespace

std::optional<Dim> as_dim(const Expr& expr, bool of_sizes) {
  return Translator(of_sizes).translate(expr);
}

}  // namespace supple::kernel
