#include "onnx/ranks.h"

#include <algorithm>
#include <map>
#include <set>

#include "onnx/graph.h"

namespace supple::importer {
namespace {

using ir::message;
using ops::Tensor;
using Import = std::function<Values(const Values&)>;

/// What an operator makes of the rank of an input.
enum class Role : uint8_t {
  Other,
  List,              ///< Nothing: it is a list or a scalar.
  Broadcast,         ///< The result has the highest rank among such inputs.
  Factor,            ///< It is one of the two of NumPy's matrix product.
  BroadcastToFirst,  ///< It may not exceed the rank of the first input.
  LikeFirst,         ///< It must be the rank of the first input.
};

/// The roles of each operator's inputs. The last one stands for all further inputs too.
std::map<std::string, std::vector<Role>> list_roles() {
  using enum Role;
  std::map<std::string, std::vector<Role>> all;
  const auto add = [&](const std::vector<Role>& roles, std::initializer_list<const char*> names) {
    for (const char* name : names) all[name] = roles;
  };
  add({Broadcast},
      {"Add", "Div", "Max", "Mean", "Min", "Mod", "Mul", "Pow", "Sub", "Sum", "Where"});
  add({Broadcast}, {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"});
  add({Broadcast}, {"And", "BitShift", "BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "Not",
                    "Or", "Xor"});
  add({Broadcast}, {"Abs", "BitCast", "Cast", "Ceil", "Erf", "Exp", "Floor", "Log", "Neg",
                    "Reciprocal", "Round", "Sign", "Sqrt"});
  add({Broadcast}, {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh",
                    "Tan", "Tanh"});
  add({Broadcast},
      {"Celu", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu", "Relu",
       "Selu", "Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu"});
  add({Broadcast, Other}, {"CastLike"});
  add({Broadcast, List}, {"Clip", "Dropout"});
  add({Broadcast, Other, Other, Broadcast, Other},
      {"com.microsoft.QLinearAdd", "com.microsoft.QLinearMul"});
  add({Broadcast, Broadcast, Other, Other, Broadcast, Other}, {"com.microsoft.QLinearWhere"});
  add({Factor, Factor, Other},
      {"MatMul", "MatMulInteger", "com.microsoft.DynamicQuantizeMatMul",
       "com.microsoft.MatMulInteger16", "com.microsoft.MatMulIntegerToFloat"});
  add({Factor, Other, Other, Factor, Other}, {"QLinearMatMul"});
  add({Other, LikeFirst}, {"Concat", "GatherElements", "Scatter", "ScatterElements"});
  add({Other, BroadcastToFirst},
      {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization",
       "com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"});
  add({List}, {"ConstantOfShape", "MelWeightMatrix", "Range", "com.microsoft.Range"});
  add({Other, List}, {"CumProd", "CumSum", "DFT", "Expand", "OneHot", "Pad", "Reshape", "Resize",
                      "Slice", "Split", "Squeeze", "Tile", "TopK", "Trilu", "Unsqueeze"});
  add({Other, List}, {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
                      "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"});
  add({Other, List}, {"DynamicSlice", "com.microsoft.Pad"});
  add({Other, Other, List}, {"NonMaxSuppression", "SequenceInsert"});
  add({Other, List, Other, List}, {"STFT"});
  return all;
}

bool is_tensor(const ir::Var& value) {
  return is_unranked(value) || (value && value->type.as<ir::TensorType>());
}

Dim rank_of(ir::Builder& builder, const ir::Var& value) {
  return builder.match_values(builder.builtin(ir::Primitive::Rank, {value})).front();
}

Values switch_on_rank(ir::Builder& builder, const ir::Var& value, const Dim& rank,
                      const std::string& what,
                      const std::function<Values(const Tensor&)>& formula) {
  const std::vector<int>& ranks = value->type.as<ir::AnyRankType>()->ranks;
  return switch_on(builder, rank, std::vector<int64_t>(ranks.begin(), ranks.end()),
                   message("the rank of ", what, " cannot be ", rank), [&](int64_t known) {
                     return formula({builder, builder.match_rank(value, static_cast<int>(known))});
                   });
}

/// `x` with axes of length 1 added in front, or taken from there, so that it has `rank`.
Tensor at_rank(const Tensor& x, int64_t rank) {
  Shape shape = x.shape();
  shape.insert(shape.begin(), std::max<int64_t>(rank - x.rank(), 0), 1);
  return reshape(x, {shape.end() - rank, shape.end()});
}

Aligned align(const Scope& scope, const ir::Var& value, size_t index) {
  ir::Builder& builder = scope.builder;
  if (!is_unranked(value)) {
    const auto rank = static_cast<int>(value->tensor().shape.size());
    return {value, rank, {rank}};
  }
  for (const Scope* each = &scope; each != nullptr; each = each->outer) {
    if (const auto found = each->aligned.find(value); found != each->aligned.end()) {
      return found->second;
    }
  }
  const std::vector<int>& ranks = value->type.as<ir::AnyRankType>()->ranks;
  const Dim rank = rank_of(builder, value);
  const Values padded =
      switch_on_rank(builder, value, rank, str("input ", index),
                     [&](const Tensor& x) { return Values{at_rank(x, ranks.back()).var()}; });
  return scope.aligned[value] = {builder.match_shape(padded.front()), rank, ranks};
}

/// `x` at its own `rank`, which is one of `ranks`. This checks nothing, so it goes where only the
/// aligned tensor is used.
ir::Var trimmed(const Tensor& x, const Dim& rank, std::span<const int> ranks) {
  const auto first = [&] { return at_rank(x, ranks.front()).var(); };
  if (ranks.size() == 1) return first();
  return x.builder().branch(eq(rank, ranks.front()), first,
                            [&] { return trimmed(x, rank, ranks.subspan(1)); });
}

/// The value that `aligned` stands for.
ir::Var unalign(const Scope& scope, Aligned aligned) {
  const Tensor x(scope.builder, aligned.tensor);
  aligned.tensor = x.var();
  ir::Var value = trimmed(x, aligned.rank, aligned.ranks);
  if (is_unranked(value)) scope.aligned[value] = std::move(aligned);
  return value;
}

/// The ranks of a result, where `rule` gives its rank from those of `a` and `b`. It has no tensor.
Aligned combine_ranks(const Aligned& a, const Aligned& b, Dim (*rule)(const Dim&, const Dim&)) {
  std::set<int> ranks;
  for (const int first : a.ranks) {
    for (const int second : b.ranks) ranks.insert(rule(first, second).constant().value());
  }
  return {nullptr, rule(a.rank, b.rank), {ranks.begin(), ranks.end()}};
}

Values import_broadcast(const Scope& scope, Values inputs, const std::vector<size_t>& operands,
                        const Import& import) {
  Aligned result{nullptr, 0, {0}};
  for (const size_t index : operands) {
    const Aligned operand = align(scope, inputs[index], index);
    inputs[index] = operand.tensor;
    result = combine_ranks(result, operand, shape::max);
  }
  Values outputs = import(inputs);
  for (ir::Var& output : outputs) {
    if (output) output = unalign(scope, {output, result.rank, result.ranks});
  }
  return outputs;
}

/// A vector is a row on the left of a product and a column on its right, and that axis leaves the
/// result.
Dim product_rank(const Dim& a, const Dim& b) { return max(max(a, b), 2) - eq(a, 1) - eq(b, 1); }

/// `x` without `axis` where `condition` holds, and then with an axis of length 1 in front.
Tensor dropped_if(const Dim& condition, const Tensor& x, int64_t axis) {
  Shape shape = x.shape();
  for (; axis >= 0; --axis) {
    shape[axis] = select(condition, axis == 0 ? 1 : shape[axis - 1], shape[axis]);
  }
  return reshape(x, shape);
}

Values import_product(const Scope& scope, Values inputs, const std::vector<size_t>& factors,
                      const Import& import) {
  ir::Builder& builder = scope.builder;
  const auto factor = [&](size_t index) {
    Aligned x = align(scope, inputs[index], index);
    builder.require(ne(x.rank, 0), message(str("input ", index, " must have rank 1 or more")));
    std::erase(x.ranks, 0);
    const Tensor tensor(builder, x.tensor);
    x.tensor = at_rank(tensor, std::max<int64_t>(tensor.rank(), 2)).var();
    return x;
  };
  const Aligned a = factor(factors[0]);
  const Aligned b = factor(factors[1]);
  const Dim is_column = eq(b.rank, 1);
  const Tensor right(builder, b.tensor);
  Shape shape = right.shape();
  shape.end()[-2] = select(is_column, shape.back(), shape.end()[-2]);
  shape.back() = select(is_column, 1, shape.back());
  inputs[factors[0]] = a.tensor;
  inputs[factors[1]] = reshape(right, shape).var();

  Tensor y(builder, import(inputs).at(0));
  // Beside a plain matrix, a row's axis has only axes of length 1 in front of it.
  if (right.rank() > 2) y = dropped_if(eq(a.rank, 1), y, y.rank() - 2);
  Aligned result = combine_ranks(a, b, product_rank);
  result.tensor = dropped_if(is_column, y, y.rank() - 1).var();
  return {unalign(scope, result)};
}

/// Imports a node once for each rank of its first input, with all others at that rank.
Values import_at_first_rank(const Scope& scope, const Values& inputs, bool broadcasts,
                            const Import& import) {
  ir::Builder& builder = scope.builder;
  std::map<size_t, Aligned> others;
  for (size_t i = 1; i < inputs.size(); ++i) {
    if (is_unranked(inputs[i])) others[i] = align(scope, inputs[i], i);
  }
  return for_each_rank(builder, inputs.front(), "input 0", [&](const Tensor& first) {
    Values known = inputs;
    known.front() = first.var();
    for (const auto& [index, other] : others) {
      const Dim rank = first.rank();
      builder.require(broadcasts ? le(other.rank, rank) : eq(other.rank, rank),
                      message(str("input ", index, " must have rank "), rank,
                              broadcasts ? " or less" : "", ", but has rank ", other.rank));
      known[index] = at_rank({builder, other.tensor}, first.rank()).var();
    }
    return import(known);
  });
}

}  // namespace

bool is_unranked(const ir::Var& value) { return value && value->type.as<ir::AnyRankType>(); }

Values for_each_rank(ir::Builder& builder, const ir::Var& value, const std::string& what,
                     const std::function<Values(const Tensor&)>& formula) {
  if (!is_tensor(value)) throw Error(str(what, " must be a tensor, but is ", value->type));
  if (!is_unranked(value)) return formula({builder, value});
  return switch_on_rank(builder, value, rank_of(builder, value), what, formula);
}

Tensor flattened_if_unranked(ir::Builder& builder, const ir::Var& value, const std::string& what) {
  const Values vector = for_each_rank(builder, value, what, [&](const Tensor& x) {
    return Values{(is_unranked(value) ? reshape(x, {x.size()}) : x).var()};
  });
  return {builder, vector.front()};
}

Values with_known_ranks(const Scope& scope, const std::string& name, Values inputs,
                        const Import& import) {
  static const auto all_roles = list_roles();
  const auto found = all_roles.find(name);
  if (found == all_roles.end() || std::ranges::none_of(inputs, is_unranked)) return import(inputs);
  const std::vector<Role>& roles = found->second;

  std::vector<size_t> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Role role = roles[std::min(i, roles.size() - 1)];
    if (role == Role::List && is_unranked(inputs[i])) {
      inputs[i] = flattened_if_unranked(scope.builder, inputs[i], str("input ", i)).var();
    } else if (role != Role::List && role != Role::Other) {
      operands.push_back(i);
    }
  }
  const auto any_operand = [&](const auto& test) {
    return std::ranges::any_of(operands, [&](size_t i) { return test(inputs[i]); });
  };
  if (!any_operand(is_unranked) || !is_tensor(inputs.front())) return import(inputs);
  if (roles.front() == Role::Other) {
    return import_at_first_rank(scope, inputs, roles.back() == Role::BroadcastToFirst, import);
  }
  // The importer says what is wrong with any other node.
  if (any_operand(std::not_fn(is_tensor))) return import(inputs);
  if (roles.front() == Role::Broadcast) return import_broadcast(scope, inputs, operands, import);
  return operands.size() == 2 ? import_product(scope, inputs, operands, import) : import(inputs);
}

}  // namespace supple::importer
