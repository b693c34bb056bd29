// A node's value is remembered in the innermost scope, so it is reused only where its code has run,
// and under the same mask or a narrower one. Before a scope opens, the nodes inside it that are
// needed anyway are computed outside; otherwise a chain of selects could double its code at each
// link.

#include "codegen/exprs.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <numeric>
#include <utility>

#include "codegen/arithmetic.h"
#include "codegen/dims.h"
#include "codegen/dot.h"
#include "codegen/lookup.h"
#include "codegen/memory.h"
#include "codegen/ptx/entry.h"
#include "codegen/services.h"
#include "format/abi.h"
#include "kernel/approximate.h"
#include "kernel/expand_cast.h"

namespace supple::codegen {
namespace {

using kernel::BinaryOp;
using kernel::Expr;

/// A nest of reductions with at most this many terms in all leaves no loop behind.
constexpr int64_t kMaxUnrolledTerms = 9;

Value* emit(Emitter& e, const Expr& expr);

Value* emit_region(Emitter& e, const Expr& root) {
  const Expr outer = std::exchange(e.region, root);
  Value* value = emit(e, root);
  e.region = outer;
  return value;
}

/// Calls `enter` for the nodes from `root` down that have no value yet, going on below those for
/// which it returns true.
void walk_pending(Emitter& e, const Expr& root, const std::function<bool(const Expr&)>& enter) {
  Certainty::Nodes seen;
  std::vector<Expr> stack{root};
  while (!stack.empty()) {
    const Expr expr = std::move(stack.back());
    stack.pop_back();
    if (!seen.insert(expr.get()).second || e.find(expr) || !enter(expr)) continue;
    const std::vector<Expr> below = operands(expr);
    stack.insert(stack.end(), below.rbegin(), below.rend());
  }
}

/// Emits the nodes from `root` down that are among `wanted`.
void precompute(Emitter& e, const Expr& root, const Certainty::Nodes& wanted) {
  walk_pending(e, root, [&](const Expr& expr) {
    if (!wanted.contains(expr.get())) return true;
    emit(e, expr);
    return false;
  });
}

void precompute(Emitter& e, const Expr& root) { precompute(e, root, e.certainty.of(e.region)); }

/// Whether what is left of `arm` is unsafe, or too slow, to evaluate where it is not chosen.
bool needs_guard(Emitter& e, const Expr& arm) {
  bool found = false;
  walk_pending(e, arm, [&](const Expr& expr) {
    const auto* unary = expr.as<kernel::Unary>();
    const auto* binary = expr.as<kernel::Binary>();
    found = found || expr.as<kernel::Load>() || expr.as<kernel::Fail>() ||
            expr.as<kernel::Bind>() || expr.as<kernel::Reduce>() ||
            (expr.type() == DType::F64 &&
             ((unary && is_transcendental(unary->op)) || (binary && binary->op == BinaryOp::Rem)));
    return !found;
  });
  return found;
}

Value* compute(Emitter& e, const kernel::Select& node, const Expr& /*expr*/) {
  Value* condition = emit(e, node.condition);
  const auto is_lazy = [&](const Expr& arm) { return node.lazy && needs_guard(e, arm); };
  for (const Expr& arm : {node.yes, node.no}) {
    if (is_lazy(arm)) precompute(e, arm);
  }
  if (!is_varying(condition) && (is_lazy(node.yes) || is_lazy(node.no))) {
    return e.branch(
        condition, [&] { return emit_region(e, node.yes); },
        [&] { return emit_region(e, node.no); });
  }
  const auto emit_arm = [&](const Expr& arm, bool where) {
    if (!is_lazy(arm)) return emit(e, arm);
    Value* mask = e.narrowed(where ? condition : e.ir.CreateNot(condition));
    return e.branch(e.any(mask),
                    [&] { return e.masked(mask, [&] { return emit_region(e, arm); }); });
  };
  Value* yes = emit_arm(node.yes, true);
  return e.select(condition, yes, emit_arm(node.no, false));
}

Value* compute(Emitter& e, const kernel::Bind& node, const Expr& expr) {
  const auto* widened = node.value.as<kernel::Cast>();
  const auto* entry = node.body.as<kernel::Load>();
  if (widened && entry && widened->x.type() == DType::U8 && entry->index == node.symbol &&
      node.symbol.range().max == UINT8_MAX && is_integer(expr.type()) &&
      size_of(expr.type()) == 1) {
    Value* bytes = emit(e, widened->x);
    if (Value* found = is_varying(bytes) ? emit_lookup(e, entry->buffer, bytes) : nullptr)
      return found;
  }
  Value* value = emit(e, node.value);
  precompute(e, node.body);
  return e.scoped([&] {
    bind_value(e, node.symbol, node.value, value);
    return emit_region(e, node.body);
  });
}

Value* emit_identity(Emitter& e, BinaryOp op, DType type) {
  return emit_constant(e, type, identity(op, type).as<kernel::Const>()->value);
}

/// One term of a reduction. A product that is to be added stays in two factors, to be fused.
struct Term {
  Value* value;
  Value* factor = nullptr;
};

Term emit_term(Emitter& e, BinaryOp op, const Expr& term) {
  const auto* product = term.as<kernel::Binary>();
  if (op != BinaryOp::Add || !product || product->op != BinaryOp::Mul)
    return {emit_region(e, term)};
  const Expr outer = std::exchange(e.region, term);
  const Term factors{emit(e, product->a), emit(e, product->b)};
  e.region = outer;
  return factors;
}

Value* accumulate(Emitter& e, const kernel::Reduce& node, Value* total, const Term& term) {
  if (term.factor) return emit_mul_add(e, node.body.type(), term.value, term.factor, total);
  return emit_binary(e, node.op, node.body.type(), total, term.value);
}

bool is_small(const kernel::Reduce& node, int64_t budget) {
  const auto extent = node.extent.constant();
  if (!extent || *extent > budget) return false;
  bool small = true;
  kernel::visit(node.body, [&](const Expr& expr) {
    const auto* inner = expr.as<kernel::Reduce>();
    small = small && (!inner || is_small(*inner, budget / std::max<int64_t>(*extent, 2)));
  });
  return small;
}

/// The loop of a reduction. With an extent for each lane, lanes drop out as theirs is reached.
Value* emit_reduce_loop(Emitter& e, const kernel::Reduce& node, Value* extent, Value* longest) {
  Value* start = emit_identity(e, node.op, node.body.type());
  llvm::BasicBlock* before = e.ir.GetInsertBlock();
  llvm::AllocaInst* total = nullptr;
  e.loop(node.symbol, longest, [&] {
    const auto step = [&] {
      const Term term = emit_term(e, node.op, node.body);
      if (is_varying(extent) || is_varying(term.value) ||
          (term.factor && is_varying(term.factor))) {
        start = e.varying(start);
      }
      total = e.new_slot(start->getType());
      Value* old = e.ir.CreateLoad(start->getType(), total);
      Value* updated = accumulate(e, node, old, term);
      return e.ir.CreateStore(is_varying(extent) ? e.select(e.gang->mask, updated, old) : updated,
                              total);
    };
    if (!is_varying(extent)) {
      step();
      return;
    }
    Value* position =
        e.ir.CreateTrunc(emit_dim(e, node.symbol), extent->getType()->getScalarType());
    e.masked(e.narrowed(e.ir.CreateICmpSLT(e.varying(position), extent)), step);
  });
  // Only the body shows whether the total is a vector.
  llvm::IRBuilder<>(before->getTerminator()).CreateStore(start, total);
  return e.ir.CreateLoad(start->getType(), total);
}

Value* compute(Emitter& e, const kernel::Reduce& node, const Expr& expr) {
  precompute(e, node.body);
  Value* total = emit_identity(e, node.op, expr.type());
  if (is_small(node, kMaxUnrolledTerms)) {
    for (int64_t i = 0; i < *node.extent.constant(); ++i) {
      const Term term = emit_term(e, node.op, substitute(node.body, {{node.symbol, i}}));
      total = accumulate(e, node, total, term);
    }
    return total;
  }
  Value* extent = emit_dim(e, node.extent);
  Value* longest = extent;
  if (is_varying(extent)) {
    if (e.gang->mask) {
      longest = e.select(e.gang->mask, extent, llvm::Constant::getNullValue(extent->getType()));
    }
    longest = e.ir.CreateSExt(e.ir.CreateIntMaxReduce(longest, true), e.ir.getInt64Ty());
  }
  const auto run = [&] {
    if (!is_varying(extent))
      precompute(e, node.body, e.certainty.invariants(node.body, node.symbol));
    return emit_reduce_loop(e, node, extent, longest);
  };
  if (node.extent.range().min > 0) return run();
  return e.branch(e.ir.CreateICmpSGT(longest, e.ir.getInt64(0)), run, [&] { return total; });
}

Value* read_variable(Emitter& e, const kernel::Variable& variable) {
  const auto found = e.variables.find(variable.get());
  CHECK(found != e.variables.end()) << "variable " << variable->name << " is not declared";
  auto* slot = llvm::cast<llvm::AllocaInst>(found->second.value);
  return e.ir.CreateLoad(slot->getAllocatedType(), slot);
}

Value* compute(Emitter& e, const kernel::Read& node, const Expr& /*expr*/) {
  const kernel::Variable& variable = node.variable;
  CHECK(variable->lanes == 1 || (e.gang && e.gang->width == variable->lanes))
      << variable->name << " is read outside lanes of its width";
  return read_variable(e, variable);
}

Value* compute(Emitter& e, const kernel::AcrossLanes& node, const Expr& expr) {
  Value* lanes = read_variable(e, node.variable);
  const int width = node.variable->lanes;
  if (!is_varying(lanes)) return lanes;
  Value* padding = e.ir.CreateVectorSplat(width, emit_identity(e, node.op, expr.type()));
  std::vector<int> order(std::bit_ceil(static_cast<unsigned>(width)));
  std::iota(order.begin(), order.end(), 0);
  lanes = e.ir.CreateShuffleVector(lanes, padding, order);
  for (size_t half = order.size() / 2; half > 0; half /= 2) {
    Value* low = e.ir.CreateShuffleVector(lanes, llvm::ArrayRef(order).slice(0, half));
    Value* high = e.ir.CreateShuffleVector(lanes, llvm::ArrayRef(order).slice(half, half));
    lanes = emit_binary(e, node.op, expr.type(), low, high);
  }
  return e.ir.CreateExtractElement(lanes, uint64_t{0});
}

Value* compute(Emitter& e, const kernel::Shuffle& node, const Expr& /*expr*/) {
  Value* a = read_variable(e, node.a);
  return e.ir.CreateShuffleVector(a, read_variable(e, node.b), node.order);
}

Value* compute(Emitter& e, const kernel::Fail& node, const Expr& expr) {
  llvm::IRBuilder<>& ir = e.ir;
  std::vector<Value*> values;
  for (const Expr& reported : node.values) {
    Value* value = emit(e, reported);
    values.push_back(is_varying(value) ? ir.CreateExtractElement(value, e.first_active_lane())
                                       : value);
  }
  if (e.device) {
    ptx::emit_failure(e, node.check, values);
    return emit_constant(e, expr.type(), 0);
  }

  // All failures of a function share one array, which grows to the longest.
  llvm::Type* array = llvm::ArrayType::get(ir.getInt64Ty(), std::max<size_t>(values.size(), 1));
  if (!e.failure_values) e.failure_values = e.new_slot(array);
  if (e.failure_values->getAllocatedType()->getArrayNumElements() < values.size()) {
    e.failure_values->setAllocatedType(array);
  }
  for (size_t i = 0; i < values.size(); ++i) {
    ir.CreateStore(values[i], word_address(e, e.failure_values, i));
  }
  call_service(e, offsetof(vm::Context, fail), ir.getVoidTy(),
               {ir.getInt64(node.check), e.failure_values, ir.getInt64(values.size())})
      ->addFnAttr(llvm::Attribute::Cold);
  return emit_constant(e, expr.type(), 0);
}

/// Emits `expansion`, which stands for `expr`. It uses the operands of `expr` in many places, so
/// they come first.
Value* emit_expansion(Emitter& e, const Expr& expr, const Expr& expansion) {
  for (const Expr& operand : operands(expr)) emit(e, operand);
  return emit_region(e, expansion);
}

Value* compute(Emitter& e, const kernel::Unary& node, const Expr& expr) {
  if (const Expr expansion = approximate(expr, /*has_library=*/!e.device)) {
    if (!e.device) return emit_expansion(e, expr, expansion);
    emit(e, node.x);
    const bool outer = std::exchange(e.device->approximates, true);
    Value* value = emit_region(e, expansion);
    e.device->approximates = outer;
    return value;
  }
  return emit_unary(e, node.op, expr.type(), emit(e, node.x));
}

/// An index or an int64 constant that is so small that a difference of two cannot overflow.
std::optional<Dim> as_small_index(const Expr& expr) {
  constexpr int64_t kLimit = int64_t{1} << 61;
  if (expr.type() != DType::I64 || !(expr.as<kernel::Index>() || expr.as<kernel::Const>())) {
    return std::nullopt;
  }
  const std::optional<Dim> dim = as_dim(expr);
  return dim->range().min > -kLimit && dim->range().max < kLimit ? dim : std::nullopt;
}

Value* compute(Emitter& e, const kernel::Binary& node, const Expr& expr) {
  if (const Expr expansion = approximate(expr)) return emit_expansion(e, expr, expansion);
  // As a `Dim`, a comparison of indices can be hoisted, and made in 32 bits.
  if (is_comparison(node.op) && as_small_index(node.a) && as_small_index(node.b)) {
    if (const auto condition = as_dim(expr)) return emit_condition(e, *condition);
  }
  Value* a = emit(e, node.a);
  return emit_binary(e, node.op, node.a.type(), a, emit(e, node.b));
}

Value* compute(Emitter& e, const kernel::MulAdd& node, const Expr& expr) {
  Value* a = emit(e, node.a);
  Value* b = emit(e, node.b);
  return emit_mul_add(e, expr.type(), a, b, emit(e, node.c));
}

Value* compute(Emitter& e, const kernel::Dot& node, const Expr& /*expr*/) {
  Value* a = emit(e, node.a);
  Value* b = emit(e, node.b);
  return emit_dot(e, node, a, b, emit(e, node.c));
}

Value* compute(Emitter& e, const kernel::Cast& node, const Expr& expr) {
  if (is_native_cast(e.target, node.x.type(), expr.type())) {
    return emit_cast(e, emit(e, node.x), node.x.type(), expr.type());
  }
  return emit_expansion(e, expr, expand_cast(node.x, expr.type()));
}

Value* compute(Emitter& e, const kernel::Bitcast& node, const Expr& expr) {
  return emit_bitcast(e, emit(e, node.x), expr.type());
}

Value* compute(Emitter& e, const kernel::Const& node, const Expr& expr) {
  return emit_constant(e, expr.type(), node.value);
}

Value* compute(Emitter& e, const kernel::Index& node, const Expr& expr) {
  if (expr.type() == DType::Bool) return emit_condition(e, node.value);
  Value* value = emit_dim(e, node.value);
  return e.ir.CreateSExt(value, value->getType()->getWithNewBitWidth(64));
}

Value* compute(Emitter& e, const kernel::Load& node, const Expr& /*expr*/) {
  return emit_load(e, node.buffer, node.index);
}

Value* compute(Emitter& e, const kernel::Threads& /*node*/, const Expr& /*expr*/) {
  return context_field(e, e.ir.getInt64Ty(), offsetof(vm::Context, threads));
}

Value* emit(Emitter& e, const Expr& expr) {
  if (Value* known = e.find(expr)) return known;
  Value* value =
      std::visit([&](const auto& node) { return compute(e, node, expr); }, expr.get()->kind);
  e.scopes.back().exprs.try_emplace(expr.get(), expr, value);
  return value;
}

}  // namespace

Value* emit_expr(Emitter& e, const Expr& expr) {
  Value* value = emit_region(e, expr);
  e.scopes.back().exprs.clear();
  return value;
}

}  // namespace supple::codegen
