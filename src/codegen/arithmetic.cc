#include "codegen/arithmetic.h"

#include <dmlc/logging.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/PatternMatch.h>

#include <array>
#include <bit>
#include <cmath>

#include "codegen/ptx/arithmetic.h"
#include "kernel/approximate.h"
#include "kernel/scalar.h"

namespace supple::codegen {
namespace {

using kernel::BinaryOp;
using kernel::UnaryOp;
namespace intrinsic = llvm::Intrinsic;

Value* integer_like(Value* x, int64_t value) {
  return llvm::ConstantInt::get(x->getType(), value, /*IsSigned=*/true, /*ImplicitTrunc=*/true);
}

Value* real_like(Value* x, double value) { return llvm::ConstantFP::get(x->getType(), value); }

/// `element`, or a vector of it if `x` is one.
llvm::Type* shaped_like(Value* x, llvm::Type* element) {
  return x->getType()->getWithNewType(element);
}

Value* call_library(Emitter& e, std::string_view name, const std::vector<Value*>& arguments) {
  llvm::Type* type = arguments[0]->getType()->getScalarType();
  const llvm::FunctionCallee function = e.module().getOrInsertFunction(
      str(name, type->isFloatTy() ? "f" : ""),
      llvm::FunctionType::get(type, std::vector(arguments.size(), type), false));
  return in_each_lane(e, arguments, [&](const std::vector<Value*>& scalars) {
    llvm::CallInst* call = e.ir.CreateCall(function, scalars);
    // Otherwise LLVM may trade it for a function that the linker has not been told about.
    call->addFnAttr(llvm::Attribute::NoBuiltin);
    call->setDoesNotThrow();
    return call;
  });
}

bool is_number_constant(Value* x) {
  const llvm::APFloat* constant = as_real_constant(x);
  return constant && !constant->isNaN();
}

/// x86's instructions are `a < b ? a : b` and `a > b ? a : b`, so they pass on a NaN only in `b`.
/// That is enough if `a` is a constant. Otherwise a NaN in `a` sets all bits, which is also a NaN.
Value* real_extreme(Emitter& e, BinaryOp op, Value* a, Value* b) {
  llvm::IRBuilder<>& ir = e.ir;
  if (e.device ? a->getType()->getScalarType()->isFloatTy()
               : e.target.arch == target::Arch::AArch64) {
    return op == BinaryOp::Min ? ir.CreateMinimum(a, b) : ir.CreateMaximum(a, b);
  }
  if (is_number_constant(b)) std::swap(a, b);
  Value* a_wins = op == BinaryOp::Min ? ir.CreateFCmpOLT(a, b) : ir.CreateFCmpOGT(a, b);
  Value* result = ir.CreateSelect(a_wins, a, b);
  if (is_number_constant(a)) return result;
  if (e.target.has("avx512f")) return ir.CreateSelect(ir.CreateFCmpORD(a, a), result, a);
  llvm::Type* bits = shaped_like(a, ir.getIntNTy(a->getType()->getScalarSizeInBits()));
  Value* is_nan = ir.CreateSExt(ir.CreateFCmpUNO(a, a), bits);
  return ir.CreateBitCast(ir.CreateOr(ir.CreateBitCast(result, bits), is_nan), a->getType());
}

Value* real_binary(Emitter& e, BinaryOp op, Value* a, Value* b) {
  // clang-format off
  switch (op) {
    case BinaryOp::Add: return e.ir.CreateFAdd(a, b);
    case BinaryOp::Sub: return e.ir.CreateFSub(a, b);
    case BinaryOp::Mul: return e.ir.CreateFMul(a, b);
    case BinaryOp::Div: return e.ir.CreateFDiv(a, b);
    case BinaryOp::Rem: return call_library(e, "fmod", {a, b});
    case BinaryOp::Pow: return call_library(e, "pow", {a, b});
    case BinaryOp::Eq: return e.ir.CreateFCmpOEQ(a, b);
    case BinaryOp::Lt: return e.ir.CreateFCmpOLT(a, b);
    case BinaryOp::Le: return e.ir.CreateFCmpOLE(a, b);
    default: return real_extreme(e, op, a, b);
  }
  // clang-format on
}

/// Dividing by 0 or -1 could trap. The quotient is then the product, and the remainder that of 1.
Value* integer_division(Emitter& e, BinaryOp op, bool with_sign, Value* a, Value* b) {
  llvm::IRBuilder<>& ir = e.ir;
  Value* special = ir.CreateIsNull(b);
  if (with_sign) special = ir.CreateOr(special, ir.CreateICmpEQ(b, integer_like(b, -1)));
  Value* safe = ir.CreateSelect(special, integer_like(b, 1), b);
  if (op == BinaryOp::Rem) return with_sign ? ir.CreateSRem(a, safe) : ir.CreateURem(a, safe);
  Value* quotient = with_sign ? ir.CreateSDiv(a, safe) : ir.CreateUDiv(a, safe);
  return ir.CreateSelect(special, ir.CreateMul(a, b), quotient);
}

Value* shift(Emitter& e, BinaryOp op, bool with_sign, Value* a, Value* count) {
  llvm::IRBuilder<>& ir = e.ir;
  Value* most = integer_like(a, a->getType()->getScalarSizeInBits() - 1);
  Value* in_range = ir.CreateICmpULE(count, most);
  if (op == BinaryOp::Shr && with_sign)
    return ir.CreateAShr(a, ir.CreateSelect(in_range, count, most));
  Value* shifted = op == BinaryOp::Shl ? ir.CreateShl(a, count) : ir.CreateLShr(a, count);
  return in_range == llvm::ConstantInt::getTrue(in_range->getType())
             ? shifted
             : ir.CreateSelect(in_range, shifted, integer_like(a, 0));
}

Value* integer_binary(Emitter& e, BinaryOp op, DType type, Value* a, Value* b) {
  llvm::IRBuilder<>& ir = e.ir;
  const bool sign = is_signed(type);
  // clang-format off
  switch (op) {
    case BinaryOp::Add: return type == DType::Bool ? ir.CreateOr(a, b) : ir.CreateAdd(a, b);
    case BinaryOp::Sub: return ir.CreateSub(a, b);
    case BinaryOp::Mul: return ir.CreateMul(a, b);
    case BinaryOp::Div:
    case BinaryOp::Rem: return integer_division(e, op, sign, a, b);
    case BinaryOp::Min: return ir.CreateBinaryIntrinsic(sign ? intrinsic::smin : intrinsic::umin, a, b);
    case BinaryOp::Max: return ir.CreateBinaryIntrinsic(sign ? intrinsic::smax : intrinsic::umax, a, b);
    case BinaryOp::And: return ir.CreateAnd(a, b);
    case BinaryOp::Or: return ir.CreateOr(a, b);
    case BinaryOp::Xor: return ir.CreateXor(a, b);
    case BinaryOp::Eq: return ir.CreateICmpEQ(a, b);
    case BinaryOp::Lt: return sign ? ir.CreateICmpSLT(a, b) : ir.CreateICmpULT(a, b);
    case BinaryOp::Le: return sign ? ir.CreateICmpSLE(a, b) : ir.CreateICmpULE(a, b);
    default: return shift(e, op, sign, a, b);
  }
  // clang-format on
}

/// LLVM's own saturating conversion takes most vectors apart on x86.
Value* saturate(Emitter& e, Value* x, DType from, DType to) {
  llvm::IRBuilder<>& ir = e.ir;
  const int digits = info(to).bits - (is_signed(to) ? 1 : 0);
  const double limit = std::ldexp(1.0, digits);
  const double below_limit = from == DType::F32 ? std::nextafter(static_cast<float>(limit), 0.0F)
                                                : std::nextafter(limit, 0.0);
  Value* zero = real_like(x, 0);
  Value* bounded =
      ir.CreateSelect(is_signed(to) ? ir.CreateFCmpORD(x, x) : ir.CreateFCmpOGT(x, zero), x, zero);
  if (is_signed(to)) bounded = real_extreme(e, BinaryOp::Max, bounded, real_like(x, -limit));
  bounded = real_extreme(e, BinaryOp::Min, bounded, real_like(x, below_limit));

  llvm::Type* type = shaped_like(x, e.type_of(to));
  if (size_of(to) < 4) {
    Value* whole = ir.CreateFPToSI(bounded, shaped_like(x, ir.getInt32Ty()));
    return ir.CreateTrunc(whole, type, "", /*IsNUW=*/!is_signed(to), /*IsNSW=*/is_signed(to));
  }
  Value* result = is_signed(to) ? ir.CreateFPToSI(bounded, type) : ir.CreateFPToUI(bounded, type);
  Value* largest = llvm::ConstantInt::get(type, ~uint64_t{0} >> (64 - digits));
  return ir.CreateSelect(ir.CreateFCmpOGE(x, real_like(x, limit)), largest, result);
}

}  // namespace

Value* emit_constant(Emitter& e, DType type, kernel::Scalar value) {
  std::array<std::byte, sizeof(uint64_t)> bytes{};
  kernel::write_scalar(type, bytes.data(), value);
  llvm::Type* result = e.type_of(type);
  Value* bits = e.ir.getIntN(result->getScalarSizeInBits(), std::bit_cast<uint64_t>(bytes));
  return e.ir.CreateBitCast(bits, result);
}

Value* emit_unary(Emitter& e, UnaryOp op, DType type, Value* x) {
  llvm::IRBuilder<>& ir = e.ir;
  if (is_transcendental(op)) return call_library(e, name_of(op), {x});
  switch (op) {
    case UnaryOp::Neg:
      return is_float(type) ? ir.CreateFNeg(x) : ir.CreateNeg(x);
    case UnaryOp::Abs:
      if (is_float(type)) return ir.CreateUnaryIntrinsic(intrinsic::fabs, x);
      return is_signed(type) ? ir.CreateBinaryIntrinsic(intrinsic::abs, x, ir.getFalse()) : x;
    case UnaryOp::Not:
      return ir.CreateNot(x);
    case UnaryOp::Floor:
      return ir.CreateUnaryIntrinsic(intrinsic::floor, x);
    case UnaryOp::Ceil:
      return ir.CreateUnaryIntrinsic(intrinsic::ceil, x);
    case UnaryOp::Round:
      return ir.CreateUnaryIntrinsic(intrinsic::rint, x);
    default:
      return ir.CreateUnaryIntrinsic(intrinsic::sqrt, x);
  }
}

Value* emit_binary(Emitter& e, BinaryOp op, DType type, Value* a, Value* b) {
  e.unify({&a, &b});
  if (Value* quick = e.device && op == BinaryOp::Div ? ptx::quick_quotient(e, a, b) : nullptr)
    return quick;
  return is_float(type) ? real_binary(e, op, a, b) : integer_binary(e, op, type, a, b);
}

Value* emit_mul_add(Emitter& e, DType type, Value* a, Value* b, Value* c) {
  if (!is_float(type)) {
    return emit_binary(e, BinaryOp::Add, type, emit_binary(e, BinaryOp::Mul, type, a, b), c);
  }
  e.unify({&a, &b, &c});
  return e.ir.CreateIntrinsic(intrinsic::fmuladd, {a->getType()}, {a, b, c});
}

Value* emit_bitcast(Emitter& e, Value* x, DType to) {
  if (to == DType::Bool) return e.ir.CreateIsNotNull(x);
  Value* result = e.ir.CreateZExtOrBitCast(x, shaped_like(x, e.type_of(to)));
  return info(to).bits < 8 ? e.ir.CreateAnd(result, (1 << info(to).bits) - 1) : result;
}

bool is_native_cast(const target::Target& target, DType from, DType to) {
  if ((from == DType::F16 && to == DType::F32) || (from == DType::F32 && to == DType::F16)) {
    return target.has("f16c") || target.has("neon") || target.has("ptx");
  }
  return from == compute_type(from) && to == compute_type(to);
}

Value* emit_cast(Emitter& e, Value* x, DType from, DType to) {
  llvm::IRBuilder<>& ir = e.ir;
  llvm::Type* type = shaped_like(x, e.type_of(to));
  llvm::Type* half = shaped_like(x, ir.getHalfTy());
  if (from == DType::F16) return ir.CreateFPExt(ir.CreateBitCast(x, half), type);
  if (to == DType::F16) {
    // The fence keeps LLVM from merging this with an earlier conversion, which x86 would have to
    // leave to a run-time library.
    if (!e.device) x = ir.CreateArithmeticFence(x, x->getType());
    return ir.CreateBitCast(ir.CreateFPTrunc(x, half), type);
  }
  if (is_float(from)) {
    if (to == DType::Bool) return ir.CreateFCmpUNE(x, real_like(x, 0));
    return is_float(to) ? ir.CreateFPCast(x, type) : saturate(e, x, from, to);
  }
  if (to == DType::Bool) return ir.CreateIsNotNull(x);
  if (!is_float(to)) return ir.CreateIntCast(x, type, is_signed(from));
  return is_signed(from) ? ir.CreateSIToFP(x, type) : ir.CreateUIToFP(x, type);
}

Value* in_each_lane(Emitter& e, const std::vector<Value*>& operands,
                    const std::function<Value*(const std::vector<Value*>&)>& operation) {
  auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(operands[0]->getType());
  if (!vector) return operation(operands);
  Value* result = llvm::PoisonValue::get(vector);
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    std::vector<Value*> scalars;
    for (Value* x : operands) scalars.push_back(e.ir.CreateExtractElement(x, lane));
    result = e.ir.CreateInsertElement(result, operation(scalars), lane);
  }
  return result;
}

const llvm::APFloat* as_real_constant(Value* x) {
  const llvm::APFloat* constant = nullptr;
  return llvm::PatternMatch::match(x, llvm::PatternMatch::m_APFloat(constant)) ? constant : nullptr;
}

}  // namespace supple::codegen
