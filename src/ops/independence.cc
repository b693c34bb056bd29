// Follows the entries of a batch through a module.
//
// A tensor is the same for all entries, or it has one axis that holds them side by side, or it is
// mixed. An operator keeps them apart if each element of its result reads only its own entry, and
// looks neither at the entry's number nor at how many there are. That is read off the operator's
// own formula, so it needs no rule for each operator.

#include "ops/independence.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

#include "ir/traverse.h"
#include "ops/definition.h"

namespace supple::ops {
namespace {

using ir::Var;

/// Of each binding, on average. Each loop around it multiplies them.
constexpr int64_t kMostVisits = 100;

/// Position p along `axis` belongs to the entry (p / inner) % entries.
struct Place {
  size_t axis;
  Dim inner;
  bool operator==(const Place&) const = default;
};

/// What is known of a tensor, of each tensor of a sequence, or of a tuple's fields.
struct Spread {
  std::optional<Place> place = {};
  std::optional<std::string> mixed_at = {};
  std::vector<Spread> fields = {};

  bool is_shared() const { return !place && !mixed_at && fields.empty(); }
  bool operator==(const Spread&) const = default;
};

Spread mixed(const Var& var) { return {.mixed_at = origin_of(var)}; }

Spread join(Spread a, const Spread& b, const Var& at) {
  if (a.mixed_at || b.is_shared()) return a;
  if (b.mixed_at || a.is_shared()) return b;
  if (a.place != b.place || a.fields.size() != b.fields.size()) return mixed(at);
  for (size_t i = 0; i < a.fields.size(); ++i) a.fields[i] = join(a.fields[i], b.fields[i], at);
  return a;
}

class Follower {
 public:
  Follower(const ir::Module& module, const Shape& axes, const BatchAxes& inputs = {})
      : module_(module) {
    for (const Dim& symbol : axes) known_[symbol] = entries_;
    const ir::Function& main = module_.functions.at("main");
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto axis = inputs[i])
        spreads_[main.parameters[i].get()] = {Place{static_cast<size_t>(*axis), 1}};
    }
    for (const auto& [name, function] : module_.functions)
      for_each_binding(function.body, [&](const Var&) { steps_ += kMostVisits; });
    result_ = block(main.body);
    if (steps_ < 0) result_ = {.mixed_at = "a loop within many others"};
  }

  std::optional<std::string> find_mixing() const {
    for (const Spread& output : result_.fields) {
      if (output.mixed_at) return output.mixed_at;
    }
    return result_.mixed_at;
  }

  std::variant<BatchAxes, std::string> find_axes() const {
    if (const auto node = find_mixing()) return *node;
    const auto* types = module_.functions.at("main").body.result->type.as<ir::TupleType>();
    BatchAxes axes;
    for (size_t i = 0; i < module_.outputs.size(); ++i) {
      std::string output = str("output '", module_.outputs[i].name, "'");
      if (!types || result_.place) return output;
      Spread spread = result_.fields.empty() ? Spread{} : result_.fields[i];
      const ir::Type* type = &types->fields[i];
      // Maps that share their keys are cut as their values are.
      if (module_.outputs[i].is_map && spread.fields.size() == 2 && spread.fields[0].is_shared()) {
        spread = Spread(spread.fields[1]);
        type = &type->as<ir::TupleType>()->fields[1];
        if (spread.place && type->as<ir::TensorType>()->shape.size() != spread.place->axis + 2)
          return output;
      }
      if (spread.mixed_at) return *spread.mixed_at;
      const auto* tensor = type->as<ir::TensorType>();
      const bool is_whole = tensor && spread.place &&
                            substitute(tensor->shape.at(spread.place->axis), known_) == entries_;
      if (!is_whole && !spread.is_shared()) return output;
      axes.push_back(is_whole ? std::optional<int64_t>(spread.place->axis) : std::nullopt);
    }
    return axes;
  }

 private:
  Shape shape_of(const Var& var) const { return substitute(var->tensor().shape, known_); }
  bool varies(const Dim& dim) const { return depends_on(substitute(dim, known_), entries_); }

  /// The last axis of `shape` that varies.
  std::optional<size_t> varying_axis(const Shape& shape) const {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (varies(shape[axis])) return axis;
    }
    return std::nullopt;
  }

  Spread of(const Var& var) const {
    const auto found = spreads_.find(var.get());
    return found == spreads_.end() ? Spread{} : found->second;
  }

  /// `var` with its entries at `place`, if its shape bears that out.
  Spread placed(const Var& var, const std::optional<Place>& place) const {
    Shape shape = shape_of(var);
    if (place) {
      const auto outer = exact_quotient(shape.at(place->axis), place->inner * entries_);
      if (!outer || varies(place->inner)) return mixed(var);
      shape[place->axis] = *outer;
    }
    return varying_axis(shape) ? mixed(var) : Spread{place};
  }

  /// `ends` is the function whose result is that of `body`, if there is one.
  Spread block(const ir::Block& body, const ir::Function* ends = nullptr) {
    for (const Var& var : body.bindings) {
      if (--steps_ < 0) return mixed(var);
      const bool is_last = var == body.result && var == body.bindings.back();
      const Spread& spread = spreads_[var.get()] = binding(var, is_last ? ends : nullptr);
      // The sizes that it binds would carry the mixing on unseen.
      if (spread.mixed_at && !bound_symbols(var).empty()) return spread;
    }
    return of(body.result);
  }

  Spread binding(const Var& var, const ir::Function* ends) {
    if (var->as<ir::Require>() || var->as<ir::Fail>()) return {};
    std::vector<Spread> parts;
    for (const Var& operand : operands(var->expr)) parts.push_back(of(operand));
    if (var->as<ir::Tuple>()) return {.fields = std::move(parts)};
    if (const auto* call = var->as<ir::Call>()) return enter(var, *call, parts, ends);
    for (const Spread& part : parts) {
      if (part.mixed_at) return part;
    }
    if (const auto* field = var->as<ir::Field>())
      return parts[0].fields.empty() ? parts[0] : parts[0].fields[field->index];
    if (const auto* apply = var->as<ir::Apply>()) return application(var, *apply, parts);
    if (var->as<ir::MatchShape>()) return matched(var, parts[0]);
    if (varying_axis(used_dims(var->expr))) return mixed(var);
    if (const auto* branch = var->as<ir::If>()) {
      const Spread yes = block(branch->yes, ends);
      return join(yes, block(branch->no, ends), var);
    }
    if (!blocks(var->expr).empty()) return mixed(var);
    if (std::ranges::all_of(parts, &Spread::is_shared)) return {};
    const auto* builtin = var->as<ir::Builtin>();
    return builtin ? on_sequence(var, *builtin, parts) : mixed(var);
  }

  Spread matched(const Var& var, const Spread& value) const {
    if (value.place) {
      return value.place->axis < var->tensor().shape.size() ? placed(var, value.place) : mixed(var);
    }
    const auto axis = varying_axis(var->tensor().shape);
    return placed(var, axis ? std::optional(Place{*axis, 1}) : std::nullopt);
  }

  static Spread on_sequence(const Var& var, const ir::Builtin& builtin,
                            const std::vector<Spread>& parts) {
    using ir::Primitive;
    const Primitive primitive = builtin.primitive;
    if (primitive == Primitive::Custom) return mixed(var);
    if (primitive == Primitive::Rank || primitive == Primitive::SequenceLength) return {};
    Spread all;
    for (const Spread& part : parts) all = join(all, part, var);
    if (primitive != Primitive::SequenceConcat || !all.place) return all;
    const int64_t axis = builtin.dims[0].constant().value_or(-1);
    const bool is_new = builtin.dims[1] != 0;
    const auto own = static_cast<int64_t>(all.place->axis);
    if (axis < 0 || (!is_new && axis == own)) return mixed(var);
    if (is_new && axis <= own) ++all.place->axis;
    return all;
  }

  /// A loop calls itself last, so a call from within only widens what the loop is handed.
  Spread enter(const Var& var, const ir::Call& call, const std::vector<Spread>& arguments,
               const ir::Function* ends) {
    const ir::Function& callee = module_.functions.at(call.function);
    for (size_t i = 0; i < call.dims.size(); ++i) {
      const bool either_varies = varies(call.dims[i]) || varies(callee.dims[i]);
      if (either_varies && substitute(call.dims[i], known_) != substitute(callee.dims[i], known_))
        return mixed(var);
    }
    const auto [entry, is_new] = handed_.emplace(call.function, arguments);
    std::vector<Spread>& handed = entry->second;
    if (!is_new) {
      if (ends != &callee) return mixed(var);
      for (size_t i = 0; i < handed.size(); ++i) handed[i] = join(handed[i], arguments[i], var);
      return {};
    }
    while (true) {
      const std::vector<Spread> before = handed;
      for (size_t i = 0; i < handed.size(); ++i) spreads_[callee.parameters[i].get()] = handed[i];
      Spread result = block(callee.body, &callee);
      if (handed != before && steps_ >= 0) continue;
      handed_.erase(entry);
      return result;
    }
  }

  Spread application(const Var& var, const ir::Apply& apply, const std::vector<Spread>& parts) {
    if (!is_known_tensor(var->type))
      return std::ranges::all_of(parts, &Spread::is_shared) ? Spread{} : mixed(var);
    const Shape shape = shape_of(var);
    const std::optional<size_t> axis = varying_axis(shape);
    if (std::ranges::all_of(parts, &Spread::is_shared) && !axis)
      return varying_axis(used_dims(var->expr)) ? mixed(var) : Spread{};
    if (!axis) return mixed(var);

    const std::optional<Place>& first = parts.empty() ? std::nullopt : parts[0].place;
    if (as_op(var, kReshape) && first) {
      // The order of the elements stays, and so does the distance from one entry to the next.
      const Shape from = shape_of(apply.operands[0]);
      const Dim stride = first->inner * product(std::span(from).subspan(first->axis + 1));
      const auto inner = exact_quotient(stride, product(std::span(shape).subspan(*axis + 1)));
      return inner ? placed(var, Place{*axis, *inner}) : mixed(var);
    }
    if (!definition(apply).element) {
      const auto goes_along = [&](const Spread& part) {
        return part.is_shared() || part.place == first;
      };
      const bool is_apart =
          first && std::ranges::all_of(parts, goes_along) && works_beside(var, first->axis);
      return is_apart ? placed(var, first) : mixed(var);
    }
    const std::optional<Dim> inner = read_apart(var, parts, *axis);
    return inner ? placed(var, Place{*axis, *inner}) : mixed(var);
  }

  /// Whether an operator without a formula works on other axes of its operand than `axis`.
  static bool works_beside(const Var& var, size_t axis) {
    const size_t rank = operand(var, 0)->tensor().shape.size();
    if (const auto scan = kCumulate.match(var)) return scan->axis != static_cast<int64_t>(axis);
    if (is_any_of(var,
                  {kJoinStrings, kPrintNumbers, kParseNumbers, kTranslateStrings, kCountPieces}))
      return true;
    if (is_any_of(var, {kTopK, kTrees})) return axis + 1 < rank;
    return is_any_of(var, {kFourier, kDeterminant, kInverse}) && axis + 2 < rank;
  }

  /// The `inner` of a result that has its entries along `axis`, if its formula keeps them apart.
  std::optional<Dim> read_apart(const Var& var, const std::vector<Spread>& parts, size_t axis) {
    const auto& apply = *var->as<ir::Apply>();
    Use use = use_of(var);
    for (ir::TensorType& operand : use.operands) operand.shape = substitute(operand.shape, known_);
    use.result.shape = shape_of(var);
    const Shape index = any_index(use.result.shape);
    bool is_apart = true;
    const auto ignores_entries = [&](const Dim& dim) {
      is_apart &= !varies(dim) && !depends_on(dim, index[axis]);
    };

    std::optional<Dim> inner;
    use.read = [&](size_t operand, Shape at) {
      if (const std::optional<Place>& place = parts[operand].place) {
        is_apart &= at[place->axis] == index[axis] &&
                    use.shape(operand)[place->axis] == use.result.shape[axis] &&
                    inner.value_or(place->inner) == place->inner;
        inner = place->inner;
        at[place->axis] = 0;
      }
      std::ranges::for_each(at, ignores_entries);
      return load(kernel::make_buffer("", compute_type(use.operands[operand].dtype)), 0);
    };
    kernel::visit(definition(apply).element(use, index), [&](const kernel::Expr& expr) {
      if (const auto* number = expr.as<kernel::Index>()) ignores_entries(number->value);
      if (const auto* sum = expr.as<kernel::Reduce>()) ignores_entries(sum->extent);
    });
    if (!is_apart) return std::nullopt;
    // What is only repeated along the axis suits any place.
    return inner ? inner : exact_quotient(use.result.shape[axis], entries_);
  }

  const ir::Module& module_;
  const Dim entries_ = Dim::symbol("entries");
  shape::Substitution known_;
  std::unordered_map<const ir::Node*, Spread> spreads_;
  std::map<std::string, std::vector<Spread>> handed_;  ///< To the functions that are running.
  int64_t steps_ = 0;                                  ///< That are left.
  Spread result_;
};

}  // namespace

Shape any_index(const Shape& shape) {
  Shape index;
  for (const Dim& extent : shape)
    index.push_back(extent == Dim(1) ? Dim(0) : Dim::index("i", extent));
  return index;
}

std::optional<std::string> find_mixing(const ir::Module& module, const Shape& axes) {
  return Follower(module, axes).find_mixing();
}

std::variant<BatchAxes, std::string> find_batch_axes(const ir::Module& module, const Shape& axes,
                                                     const BatchAxes& inputs) {
  return Follower(module, axes, inputs).find_axes();
}

}  // namespace supple::ops
