// Shape functions of functions.
//
// Types already hold each size as a formula of the symbols in scope. What remains is to say what
// each symbol stands for. The walk goes through calls and into branches, whose sizes it joins with
// `select`. A size that comes from recursion, a sequence or a custom operator stays a symbol,
// unless a later check equates it with a formula. Elements are known where small tensors fold.

#include "driver/modules/shape_summary.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_set>

#include "ir/checked.h"
#include "ir/traverse.h"
#include "ops/definition.h"
#include "ops/indexing.h"
#include "ops/promises.h"
#include "passes/hints/rules.h"

namespace supple::driver {
namespace {

using ir::Type, ir::Var;

/// Beyond these, a call keeps its declared type, and a tensor's elements count as unknown.
constexpr int64_t kMostSteps = 1'000'000;
constexpr size_t kDeepestCall = 32;
constexpr int kLongestChain = 64;
constexpr int64_t kMostElements = 256;

/// One call of a function.
struct Frame {
  const ir::Function& function;
  shape::Substitution symbols = {};
  std::unordered_map<Var, Type> types = {};  ///< Where they say more than the values' own.
  /// The value in the caller's frame that each parameter stands for.
  std::unordered_map<Var, Var> arguments = {};
  const Frame* caller = nullptr;
};

bool calls_itself(const ir::Function& function) {
  bool does = false;
  for_each_binding(function.body, [&](const Var& var) {
    does |= var->as<ir::Call>() && var->as<ir::Call>()->function == function.name;
  });
  return does;
}

/// Whether a value of this type has lengths or ranks that the type does not give.
bool has_open_shapes(const Type& type) {
  const auto* tuple = type.as<ir::TupleType>();
  if (tuple) return std::ranges::any_of(tuple->fields, has_open_shapes);
  return !type.as<ir::TensorType>() && !type.as<ir::NeverType>();
}

/// The type that is `yes` where `condition` holds, and else `no`.
Type selected(const Dim& condition, const Type& yes, const Type& no) {
  Type joined = join(yes, no).value_or(yes);
  if (yes.as<ir::NeverType>() || no.as<ir::NeverType>()) return joined;
  if (auto* tuple = std::get_if<ir::TupleType>(&joined)) {
    for (size_t i = 0; i < tuple->fields.size(); ++i) {
      tuple->fields[i] = selected(condition, yes.as<ir::TupleType>()->fields[i],
                                  no.as<ir::TupleType>()->fields[i]);
    }
  } else if (auto* tensor = std::get_if<ir::TensorType>(&joined)) {
    for (size_t i = 0; i < tensor->shape.size(); ++i) {
      const Dim &a = yes.as<ir::TensorType>()->shape[i], &b = no.as<ir::TensorType>()->shape[i];
      if (a != ir::unknown_dim() && b != ir::unknown_dim())
        tensor->shape[i] = select(condition, a, b);
    }
  }
  return joined;
}

class Walker {
 public:
  Walker(const ir::Module& module, bool is_call) : module_(module), is_call_(is_call) {}

  void reserve_name(const Dim& symbol) { names_.insert(symbol.name()); }

  /// Completes `summary`, which has the parameters.
  ShapeSummary run(Frame& frame, ShapeSummary summary) && {
    const Type result = block(frame, frame.function.body, 1);
    summary.result = with_symbols(map_dims(result, [&](const Dim& dim) { return solved(dim); }),
                                  origin_of(frame.function.body.result));
    std::unordered_set<Dim> needed, all;
    const auto need = [&](const Dim& dim) {
      for (const Dim& symbol : symbols(dim)) needed.insert(symbol);
    };
    std::ranges::for_each(dims_of(summary.result), need);
    for (ShapeSummary::Learned& each : summary_.learned | std::views::reverse) {
      all.insert(each.symbol);
      if (!needed.contains(each.symbol)) continue;
      if (each.bound) need(*(each.bound = solved(*each.bound)));
      summary.learned.insert(summary.learned.begin(), each);
      if (summary.kind != ir::ShapeKind::DataDependent)
        summary.kind = each.bound ? ir::ShapeKind::UpperBound : ir::ShapeKind::DataDependent;
    }
    if (has_open_shapes(summary.result)) summary.kind = ir::ShapeKind::DataDependent;
    std::unordered_set<Dim> seen;
    std::ranges::copy_if(summary_.conditions, std::back_inserter(summary.conditions),
                         [&](const ShapeSummary::Condition& each) {
                           const auto is_learned = [&](const Dim& s) { return all.contains(s); };
                           return std::ranges::none_of(symbols(each.holds), is_learned) &&
                                  seen.insert(each.holds).second;
                         });
    return summary;
  }

 private:
  Dim solved(const Dim& dim) const {
    Dim result = dim;
    // A solution may use sizes that were solved later.
    for (Dim next = substitute(dim, solutions_); next != result;
         next = substitute(next, solutions_))
      result = next;
    return result;
  }
  Dim dim_in(const Frame& frame, const Dim& dim) const {
    return solved(substitute(dim, frame.symbols));
  }
  Type type_in(const Frame& frame, const Var& var) const {
    const auto found = frame.types.find(var);
    if (found != frame.types.end()) return found->second;
    return map_dims(var->type, [&](const Dim& dim) { return dim_in(frame, dim); });
  }

  Dim learn(const std::string& stem, shape::Range range, const std::string& origin,
            const std::optional<Dim>& bound = {}) {
    std::string name = stem;
    while (!names_.insert(name).second) name = str(stem, "_", ++repeats_[stem]);
    summary_.learned.push_back({Dim::symbol(name, range), origin, bound});
    return summary_.learned.back().symbol;
  }

  /// `type` with a symbol for each `?` of a tensor.
  Type with_symbols(Type type, const std::string& origin) {
    if (auto* tuple = std::get_if<ir::TupleType>(&type)) {
      for (Type& field : tuple->fields) field = with_symbols(field, origin);
    } else if (auto* tensor = std::get_if<ir::TensorType>(&type)) {
      for (Dim& dim : tensor->shape) {
        if (dim != ir::unknown_dim()) continue;
        dim = learn("size", {0, shape::kMaxExtent}, origin);
        unsolved_.insert(dim);
      }
    }
    return type;
  }

  /// `guard` is the condition under which the block runs.
  Type block(Frame& frame, const ir::Block& body, const Dim& guard) {
    for (const Var& var : body.bindings) {
      ++steps_;
      const std::optional<Type> type = binding(frame, var, guard);
      if (type && type->as<ir::NeverType>()) return *type;
      if (type) frame.types[var] = with_symbols(*type, origin_of(var));
    }
    return type_in(frame, body.result);
  }

  /// Gives the type of `var`, unless its own says as much.
  std::optional<Type> binding(Frame& frame, const Var& var, const Dim& guard) {
    if (const auto* apply = var->as<ir::Apply>()) return application(frame, var, *apply, guard);
    if (const auto* call = var->as<ir::Call>()) return enter(frame, var, *call, guard);
    if (const auto* branch = var->as<ir::If>()) {
      const Dim holds = dim_in(frame, branch->condition);
      if (holds.constant()) return block(frame, holds != 0 ? branch->yes : branch->no, guard);
      const Type yes = block(frame, branch->yes, both(guard, holds));
      return selected(holds, yes, block(frame, branch->no, both(guard, negate(holds))));
    }
    if (const auto* tuple = var->as<ir::Tuple>()) {
      ir::TupleType type;
      for (const Var& field : tuple->fields) type.fields.push_back(type_in(frame, field));
      return type;
    }
    if (const auto* field = var->as<ir::Field>()) {
      const Type tuple = type_in(frame, field->tuple);
      return tuple.as<ir::TupleType>() ? tuple.as<ir::TupleType>()->fields[field->index] : tuple;
    }
    if (const auto* fail = var->as<ir::Fail>()) {
      require(frame, {0, fail->message}, guard, origin_of(var));
    } else if (const auto* required = var->as<ir::Require>()) {
      require(frame, required->check, guard, origin_of(var));
    } else if (const auto* match = var->as<ir::MatchShape>()) {
      match_shape(frame, var, type_in(frame, match->value));
    } else if (const auto* values = var->as<ir::MatchValues>()) {
      match_values(frame, var, *values);
    }
    return type_in(frame, var);
  }

  std::optional<Type> application(const Frame& frame, const Var& var, const ir::Apply& apply,
                                  const Dim& guard) {
    const bool is_bounded = apply.op->shape_kind == ir::ShapeKind::UpperBound;
    // The checks of a kernel's operators stand in its caller.
    const bool is_unchecked = frame.function.is_kernel && !frame.caller;
    if (!is_bounded && !is_unchecked) return std::nullopt;
    const ops::Use use = ops::use_of(var);
    const ir::InferredShape inferred = apply.op->shape_function(use.operands, use.attributes);
    for (const ir::Check& each : inferred.checks) require(frame, each, guard, origin_of(var));
    if (!is_bounded) return std::nullopt;
    auto type = std::get<ir::TensorType>(type_in(frame, var));
    const Dim bound = dim_in(frame, inferred.result.shape[0]);
    const int64_t most = std::clamp<int64_t>(bound.range().max, 0, shape::kMaxExtent);
    type.shape[0] = learn("count", {0, most}, origin_of(var), bound);
    return type;
  }

  Type enter(const Frame& frame, const Var& var, const ir::Call& call, const Dim& guard) {
    const ir::Function& callee = module_.functions.at(call.function);
    size_t depth = 0;
    for (const Frame* each = &frame; each; each = each->caller)
      depth += &each->function == &callee ? kDeepestCall : 1;
    if (depth >= kDeepestCall || steps_ > kMostSteps || calls_itself(callee))
      return type_in(frame, var);
    Frame inner{.function = callee, .caller = &frame};
    for (size_t i = 0; i < call.dims.size(); ++i)
      inner.symbols[callee.dims[i]] = dim_in(frame, call.dims[i]);
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      inner.types[callee.parameters[i]] = type_in(frame, call.arguments[i]);
      inner.arguments[callee.parameters[i]] = call.arguments[i];
    }
    // A kernel's operators have their origins in its call.
    const size_t known = summary_.learned.size();
    Type result = block(inner, callee.body, guard);
    for (ShapeSummary::Learned& each : std::span(summary_.learned).subspan(known)) {
      if (callee.is_kernel) each.origin = origin_of(var);
    }
    return result;
  }

  void require(const Frame& frame, ir::Check given, const Dim& guard, const std::string& origin) {
    const Dim holds = dim_in(frame, given.condition);
    for (Dim& value : given.message.values) value = dim_in(frame, value);
    const Dim goes_on = either(negate(guard), holds);
    if (goes_on == 0 && is_call_)
      throw Error((origin.empty() ? "" : origin + ": ") + given.message.to_string());
    if (goes_on != 1) summary_.conditions.push_back({goes_on, origin});
    if (guard != 1) return;
    for (const Dim& part : passes::conjuncts(holds)) {
      const Dim rest = solved(part);
      if (rest.kind() == shape::Kind::IsZero) solve(rest.operands()[0]);
    }
  }

  /// A run goes on only if `zero` is 0, which may tell a size that was not known.
  void solve(const Dim& zero) {
    const Shape all = symbols(zero);
    for (const Dim& symbol : all | std::views::reverse) {
      const Dim factor = unsolved_.contains(symbol) ? coefficient(zero, symbol).value_or(0) : 0;
      if (factor != 1 && factor != -1) continue;
      solutions_.emplace(symbol, symbol - factor * zero);
      return;
    }
  }

  void match_shape(Frame& frame, const Var& var, const Type& given) {
    const Shape& axes = var->tensor().shape;
    const auto* tensor = given.as<ir::TensorType>();
    for (const Dim& symbol : bound_symbols(var)) {
      const size_t axis = std::ranges::find(axes, symbol) - axes.begin();
      const bool is_given =
          tensor && tensor->shape.size() == axes.size() && tensor->shape[axis] != ir::unknown_dim();
      frame.symbols[symbol] =
          is_given ? tensor->shape[axis] : learn("size", symbol.range(), origin_of(var));
      if (!is_given) unsolved_.insert(frame.symbols[symbol]);
    }
  }

  void match_values(Frame& frame, const Var& var, const ir::MatchValues& match) {
    std::optional<Shape> values;
    try {
      ir::Module scratch;
      ir::Builder builder(scratch);
      Folded folded;
      if (const Var known = fold(builder, frame, match.value, kLongestChain, folded))
        values = ops::symbolic_values({builder, known});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the run fails, or takes no such path.
    }
    for (size_t i = 0; i < match.symbols.size(); ++i) {
      const Dim& symbol = match.symbols[i];
      frame.symbols[symbol] = values && values->size() == match.symbols.size()
                                  ? (*values)[i]
                                  : learn("value", symbol.range(), origin_of(var));
    }
  }

  using Folded = std::map<std::pair<const Frame*, Var>, Var>;

  /// `var` built again from constants and dims alone, or null.
  Var fold(ir::Builder& builder, const Frame& frame, const Var& var, int steps, Folded& folded) {
    if (var->as<ir::Constant>()) return var;
    const auto [entry, is_new] = folded.emplace(std::pair(&frame, var), nullptr);
    if (!is_new || steps == 0) return entry->second;
    const auto again = [&](const Frame& in, const Var& x) {
      return fold(builder, in, x, steps - 1, folded);
    };
    if (const auto given = frame.arguments.find(var); given != frame.arguments.end())
      return entry->second = again(frame.caller ? *frame.caller : frame, given->second);
    if (const auto* match = var->as<ir::MatchShape>())
      return entry->second = again(frame, match->value);
    if (!var->as<ir::Apply>() || !ops::op_of(var).is_pure || !is_known_tensor(var->type))
      return nullptr;
    const Dim size = dim_in(frame, product(var->tensor().shape));
    if (size.constant().value_or(kMostElements + 1) > kMostElements) return nullptr;
    auto apply = std::get<ir::Apply>(map_expr(
        var->expr, [&](const Var& x) { return again(frame, x); },
        [&](const Dim& dim) { return dim_in(frame, dim); }));
    if (std::ranges::count(apply.operands, nullptr) > 0) return nullptr;
    // An operator trusts checks that the walk may not have been able to decide.
    require_promises(builder, *apply.op, apply.operands, apply.attributes, ops::promises);
    return entry->second = ops::apply(builder, ops::op_of(var), apply.operands, apply.attributes);
  }

  const ir::Module& module_;
  const bool is_call_;
  ShapeSummary summary_;
  std::set<std::string> names_;
  std::map<std::string, int> repeats_;
  std::unordered_set<Dim> unsolved_;  ///< The sizes of which nothing was known when they came.
  shape::Substitution solutions_;
  int64_t steps_ = 0;
};

std::string parameter_name(const Model& model, const ir::Function& function, size_t position) {
  if (function.name == "main") return model.module.inputs[position].name;
  const std::string& hint = function.parameters[position]->name;
  return hint.empty() ? str("x", position) : hint;
}

/// The parameters' types, with a symbol for each size of a tensor that varies.
std::vector<Type> parameter_types(const Model& model, const ir::Function& function) {
  const bool is_main = function.name == "main";
  const passes::InputDims dims =
      is_main ? passes::find_input_dims(model.module) : passes::InputDims();
  std::vector<Type> types;
  for (const Var& parameter : function.parameters) {
    const size_t input = types.size();
    Type& type = types.emplace_back(parameter->type);
    auto* tensor = std::get_if<ir::TensorType>(&type);
    if (tensor) *tensor = matched_type(parameter, input, dims);
    for (size_t axis = 0; tensor && axis < tensor->shape.size(); ++axis) {
      if (tensor->shape[axis] == ir::unknown_dim())
        tensor->shape[axis] = Dim::symbol(str(parameter_name(model, function, input), "_", axis));
    }
  }
  return types;
}

/// The size of each symbol of `summary`'s parameters and dims, as `query` gives it.
shape::Substitution sizes_in(const ShapeQuery& query, const ShapeSummary& summary) {
  const std::vector<std::string>& names = summary.names;
  Shape all = summary.dims;
  for (const Dim& dim : dims_of(ir::TupleType{summary.parameters}))
    std::ranges::copy(symbols(dim), std::back_inserter(all));
  shape::Substitution sizes;
  for (const auto& [name, size] : query.dims) {
    const auto found = std::ranges::find(all, name, &Dim::name);
    if (found == all.end()) throw Error("there is no input or dim '" + name + "'");
    sizes.emplace(*found, size);
  }
  const auto for_each_given = [&](const auto& action) {
    for (size_t i = 0; i < names.size(); ++i) {
      if (query.arguments[i]) action(i, summary.parameters[i], query.arguments[i]->shape);
    }
  };
  const auto refuse = [&](size_t i, const Type& wanted, const std::vector<int64_t>& given) {
    throw Error(str("input '", names[i], "' must be ", wanted, ", but has the shape ",
                    Shape(given.begin(), given.end())));
  };
  for_each_given([&](size_t i, const Type& type, const std::vector<int64_t>& given) {
    const auto* tensor = type.as<ir::TensorType>();
    if (!type.as<ir::AnyRankType>() && (!tensor || tensor->shape.size() != given.size()))
      refuse(i, type, given);
    for (size_t axis = 0; tensor && axis < given.size(); ++axis) {
      if (tensor->shape[axis].is_symbol()) sizes.emplace(tensor->shape[axis], given[axis]);
    }
  });
  for (const Dim& symbol : all) {
    if (!sizes.contains(symbol))
      throw Error(str("the size of ", symbol, " is missing: give its input's shape, or the dim"));
    const auto [least, most] = symbol.range();
    const int64_t size = sizes.at(symbol).constant().value_or(0);
    if (size < least || size > most)
      throw Error(str(symbol, " is ", size, ", but must be from ", least, " to ", most));
  }
  for_each_given([&](size_t i, const Type& type, const std::vector<int64_t>& given) {
    const Type wanted = map_dims(type, [&](const Dim& dim) { return substitute(dim, sizes); });
    if (type.as<ir::TensorType>() && dims_of(wanted) != Shape(given.begin(), given.end()))
      refuse(i, wanted, given);
  });
  return sizes;
}

/// Puts the query's sizes and elements into `frame`.
void supply(Frame& frame, const ShapeQuery& query, const shape::Substitution& sizes) {
  for (auto& [symbol, size] : frame.symbols) size = sizes.at(symbol);
  for (size_t i = 0; i < query.arguments.size(); ++i) {
    const Var& parameter = frame.function.parameters[i];
    Type& type = frame.types[parameter];
    type = map_dims(type, [&](const Dim& dim) { return substitute(dim, sizes); });
    const std::optional<ShapeQuery::Argument>& given = query.arguments[i];
    if (!given) continue;
    const auto* any = type.as<ir::AnyRankType>();
    const ir::TensorType exact{any ? any->dtype : type.as<ir::TensorType>()->dtype,
                               Shape(given->shape.begin(), given->shape.end())};
    type = exact;
    const std::optional<Tensor>& elements = given->elements;
    if (!elements || exact.dtype == DType::String) continue;
    if (elements->dtype() != exact.dtype)
      throw Error(str("argument ", i + 1, " must hold ", exact.dtype, ", not ", elements->dtype()));
    frame.arguments[parameter] = ir::make_var(exact, ir::Constant{elements->memory()});
  }
}

}  // namespace

ShapeSummary summarize_shapes(const Model& model, const std::string& name,
                              const std::optional<ShapeQuery>& query) {
  if (model.form >= Form::Allocated)
    throw Error("take the shape function before the pass 'allocate', which dissolves it");
  const ir::Function& function = model.module.functions.at(name);
  ShapeSummary summary{.dims = function.dims, .parameters = parameter_types(model, function)};
  Walker walker(model.module, query.has_value());
  Frame frame{function};
  for (const Dim& symbol : function.dims) frame.symbols.emplace(symbol, symbol);
  for (const Dim& dim : ops::joined(function.dims, dims_of(ir::TupleType{summary.parameters}))) {
    if (dim.is_symbol()) walker.reserve_name(dim);
  }
  for (size_t i = 0; i < summary.parameters.size(); ++i) {
    frame.types[function.parameters[i]] = summary.parameters[i];
    summary.names.push_back(parameter_name(model, function, i));
  }
  if (query) {
    if (query->arguments.size() != summary.names.size())
      throw Error(str("expected ", summary.names.size(), " arguments"));
    supply(frame, *query, sizes_in(*query, summary));
  }
  return std::move(walker).run(frame, std::move(summary));
}

}  // namespace supple::driver
