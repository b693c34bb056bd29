// Keeps the values between quantized layers in bytes.
//
// Where a quantized value is a formula of one other and of numbers, as after a dequantized sigmoid,
// the formula is evaluated for all 256 bytes at compile time, and the run looks its results up.
// Where it is such a formula of dequantized values that were only moved, as by a concatenation,
// each is converted first and the bytes are moved. Neither changes a step of the arithmetic.
#include <algorithm>

#include "passes/passes.h"
#include "passes/weights/quantized.h"

namespace supple::passes {
namespace {

/// A cheaper formula is as fast as a lookup.
constexpr int kLeastCost = 24;
constexpr size_t kMostSteps = 48;

bool is_byte(DType type) { return type == DType::U8 || type == DType::I8; }

/// The bytes whose entries a lookup takes.
Var key_of(const Var& lookup) {
  const Var& key = ops::operand(lookup, 0);
  return as_op(key, ops::kBitcast) ? ops::operand(key, 0) : key;
}

/// A value as a function of one tensor, its `input`.
class Formula {
 public:
  explicit Formula(const Tensor& value) : value_(value) { is_valid_ = add(value.var()) && input_; }

  bool is_valid() const { return is_valid_; }
  Tensor input() const { return {value_.builder(), input_}; }
  int cost() const { return cost_; }

  /// For a formula with a lookup, `x` must be all the bytes in order.
  Tensor of(const Tensor& x) const {
    ir::Builder& builder = x.builder();
    ir::ValueMap<Var, Var> made{{input_, x.var()}};
    for (const Var& step : steps_) {
      const ir::Apply& apply = *step->as<ir::Apply>();
      std::vector<Tensor> operands;
      for (const Var& one : as_op(step, ops::kLookup) ? std::vector<Var>{} : apply.operands)
        operands.push_back(made.contains(one) ? Tensor(builder, made.at(one))
                                              : reshape(Tensor(builder, one), {}));
      made[step] =
          operands.empty()
              ? apply.operands[1]
              : ops::apply(builder, ops::definition(apply), operands, apply.attributes).var();
    }
    return {builder, made.at(value_.var())};
  }

 private:
  bool take_as_input(const Var& var) {
    if (!input_) input_ = var;
    return input_ == var && var->tensor().shape == value_.var()->tensor().shape;
  }

  bool add(const Var& var) {
    if (scalar_value(var) || std::ranges::count(steps_, var) > 0) return true;
    if (++visits_ > kMostSteps) return false;
    if (as_op(var, ops::kLookup)) {
      if (!take_as_input(key_of(var))) return false;
    } else {
      const ir::Apply* apply = var->as<ir::Apply>();
      const bool is_step = apply && ops::definition(*apply).fusion == ops::Fusion::Elementwise &&
                           !as_op(var, ops::kBroadcast) &&
                           (var == value_.var() || is_float(var->tensor().dtype) ||
                            var->tensor().dtype == DType::Bool);
      if (!is_step || as_op(var, ops::kToHalf)) return take_as_input(var);
      if (!std::ranges::all_of(apply->operands, std::bind_front(&Formula::add, this))) return false;
    }
    cost_ += ops::op_of(var).cost;
    steps_.push_back(var);
    return true;
  }

  Tensor value_;
  Var input_;
  std::vector<Var> steps_;  ///< Each after its operands.
  size_t visits_ = 0;
  int cost_ = 0;

  bool is_valid_;
};

Tensor tabulated(const Tensor& value) {
  const Formula formula(value);
  if (!formula.is_valid() || value.rank() == 0) return value;
  Tensor x = formula.input();
  if (is_byte(x.dtype())) {
    const Tensor bytes = bitcast(cast(ops::iota(x.builder(), 256), DType::U8), x.dtype());
    const Tensor table = formula.of(bytes);
    const auto entries = ops::constant_values(table.var());
    if (entries && x.dtype() == value.dtype() && entries == ops::constant_values(bytes.var()))
      return x;
    if (formula.cost() < kLeastCost) return value;
    return ops::make(ops::kLookup, {bitcast(x, DType::U8), table});
  }
  auto moved = defined_by(x, {ops::kConcat, ops::kGather, ops::kSlice, ops::kTranspose,
                              ops::kReshape, ops::kExtend, ops::kRepeat});
  if (!moved) return value;
  const std::span parts =
      std::span(moved->operands).first(moved->is(ops::kConcat) ? moved->operands.size() : 1);
  const auto is_dequantized = [](const Tensor& part) {
    const auto q = as_quantized(part);
    return q && q->is_uniform() && part.dtype() == DType::F32;
  };
  if (!std::ranges::all_of(parts, is_dequantized)) return value;
  for (Tensor& part : parts) part = tabulated(formula.of(part));
  return moved->apply();
}

}  // namespace

ir::Module tabulate(const ir::Module& module) {
  return rewrite(
      module, [constants = Constants()](const Application& app) mutable -> std::optional<Tensor> {
        const bool quantizes = app.is(ops::kCast) && is_byte(app.as(ops::kCast).dtype) &&
                               app.operands[0].dtype() == DType::F32;
        if (!quantizes || constants.contains(app.operands[0].var())) return std::nullopt;
        return tabulated(app.apply());
      });
}

}  // namespace supple::passes
