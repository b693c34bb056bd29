#include "passes/fusion/outline.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ir/copy.h"
#include "ir/text.h"
#include "ir/traverse.h"
#include "passes/fusion/stages.h"

namespace supple::passes {
namespace {

using shape::Kind;

/// Once this many kernels differ only in where they slice or insert, one serves all further ones.
constexpr int kMostAlike = 64;
/// A slice may start or step far beyond its operand, where it takes one element or none. Beyond
/// this, such numbers are parameters, or the coefficients of a kernel's addresses could overflow.
constexpr double kFarthest = 1 << 20;

/// Replaces a group's dims by products of constants and new symbols. That hides how the model
/// computes them, and keeps the factors that reshapes and vector loops care about.
class Abstraction {
 public:
  /// `extents` are known not to be negative.
  explicit Abstraction(const Shape& extents) : extents_(extents.begin(), extents.end()) {
    std::multimap<size_t, Dim> by_terms;
    for (const Dim& dim : extents)
      by_terms.emplace(dim.kind() == Kind::Sum ? dim.operands().size() : 0, dim);
    for (const auto& [terms, extent] : by_terms) (*this)(extent);
  }

  Dim operator()(const Dim& dim) {
    if (dim.constant()) return dim;
    if (const auto found = known_.find(dim); found != known_.end()) return found->second;
    const Dim made = factored(dim);
    return known_.emplace(dim, made).first->second;
  }

  /// Replaces a constant by a parameter of its own.
  void hide(Dim& number) {
    const bool is_small_size = number.constant() >= 0 && number.constant() <= shape::kMaxExtent;
    const size_t place = parameters.size();
    arguments.push_back(number);
    number = parameters.emplace_back(is_small_size ? Dim::symbol(str("d", place))
                                                   : Dim::symbol(str("s", place), {}));
  }

  Shape parameters;
  Shape arguments;

 private:
  bool is_size(const Dim& dim) const { return extents_.contains(dim) || dim.range().min >= 0; }

  Dim factored(const Dim& dim) {
    const auto is_factor = [&](const Dim& factor) { return is_size(factor); };
    if (dim.kind() == Kind::Product && std::ranges::all_of(dim.operands(), is_factor)) {
      Dim result = 1;
      for (const Dim& factor : dim.operands()) result = result * (*this)(factor);
      return result;
    }
    for (size_t i = 0; dim.kind() == Kind::Sum && i < arguments.size(); ++i) {
      if (arguments[i].kind() != Kind::Sum || !is_size(arguments[i])) continue;
      const auto quotient = exact_quotient(dim, arguments[i]);
      if (!quotient || !is_size(*quotient)) continue;
      const Dim parameter = parameters[i];
      return parameter * (*this)(*quotient);
    }
    const bool is_bounded = extents_.contains(dim) || dim.range().max <= shape::kMaxExtent;
    shape::Range range;
    if (is_size(dim)) range.min = 0;
    if (is_size(dim) && is_bounded) range.max = shape::kMaxExtent;
    const char* stem = !is_size(dim) ? "s" : is_bounded ? "d" : "u";
    arguments.push_back(dim);
    return parameters.emplace_back(Dim::symbol(str(stem, parameters.size()), range));
  }

  std::unordered_set<Dim> extents_;
  shape::Substitution known_;
};

std::string stem_of(const std::vector<Var>& members) {
  constexpr size_t kMaxWords = 4;
  std::vector<std::string> words;
  for (const bool is_heavy : {true, false}) {
    for (const Var& member : members) {
      const ops::Definition& op = ops::definition(*member->as<ir::Apply>());
      if ((op.fusion > ops::Fusion::Movement) != is_heavy || op == ops::kReshape) continue;
      if (std::ranges::find(words, op.name) == words.end()) words.push_back(op.name);
    }
  }
  std::string stem;
  for (size_t i = 0; i < std::min(words.size(), kMaxWords); ++i) stem += words[i] + "_";
  return stem;
}

struct Outline {
  ir::Function function;
  ir::Call call;
  std::string text;  ///< Of the function, under a name that all share.
};

bool is_position(const Dim& start) { return start.constant() > 0; }

bool has_positions(const Var& member) {
  if (const auto slice = ops::kSlice.match(member))
    return std::ranges::any_of(slice->starts, is_position);
  const auto insert = ops::kInsert.match(member);
  return insert && std::ranges::any_of(insert->starts, is_position);
}

/// With `hides_positions`, the constant starts of slices and inserts become parameters too.
Outline make_outline(const Group& group, const ir::Facts& facts,
                     std::shared_ptr<vm::StringTable> strings, bool hides_positions) {
  const std::vector<Var>& members = group.members;
  const ir::Block body{members, members.back()};
  const ops::Definition& last = ops::definition(*body.result->as<ir::Apply>());
  const bool takes_memory = last.fusion == ops::Fusion::Opaque;

  // A constant of one element is written into the code, unless a schedule wants its address.
  ir::Call call;
  std::unordered_set<Var> inside(members.begin(), members.end());
  for (const Var& member : members) {
    const auto& apply = *member->as<ir::Apply>();
    const bool needs_address =
        takes_memory || ops::definition(apply).fusion == ops::Fusion::Contraction;
    for (const Var& operand : apply.operands) {
      if (scalar_value(operand) && !needs_address) continue;
      // A routine takes its operands by position, also where two are the same.
      if (inside.insert(operand).second || last.routine) call.arguments.push_back(operand);
    }
  }

  Shape extents;
  for (const Var& var : ops::joined(call.arguments, members)) {
    for (const Dim& dim : dims_of(var->type)) extents.push_back(facts.simplify(dim));
  }
  Abstraction abstraction(extents);
  ir::Copier copier;
  copier.change_dim = [&](const Dim& dim) { return abstraction(facts.simplify(dim)); };
  const auto magnitude = [](const Dim& dim) {
    return std::abs(static_cast<double>(dim.constant().value_or(1)));
  };
  const auto hide_starts = [&](Shape& starts) {
    for (Dim& start : starts) {
      if (magnitude(start) > kFarthest || (hides_positions && is_position(start)))
        abstraction.hide(start);
    }
  };
  double strides = 1;
  copier.adjust = [&](ir::Expr& expr) {
    auto& apply = std::get<ir::Apply>(expr);
    if (*apply.op == ops::kInsert) {
      ops::InsertAttributes insert = ops::kInsert.decode(apply.attributes);
      hide_starts(insert.starts);
      apply.attributes = ops::kInsert.encode(insert);
    } else if (*apply.op == ops::kSlice) {
      ops::SliceAttributes slice = ops::kSlice.decode(apply.attributes);
      hide_starts(slice.starts);
      for (Dim& step : slice.steps) {
        strides *= std::max(magnitude(step), 1.0);
        if (magnitude(step) > 1 && strides > kFarthest) abstraction.hide(step);
      }
      apply.attributes = ops::kSlice.encode(slice);
    }
  };

  ir::Function function{.name = "kernel", .is_kernel = true};
  for (const Var& argument : call.arguments) {
    function.parameters.push_back(ir::make_parameter(map_dims(argument->type, copier.change_dim)));
    copier.values[argument.get()] = function.parameters.back();
  }
  for (const Var& member : members) {
    const Var copy = copier.copy(member);
    function.body.bindings.push_back(copier.values[member.get()] =
                                         ir::make_var(copy->type, copy->expr));
  }
  function.body.result = function.body.bindings.back();
  function.result = function.body.result->type;
  const std::vector<Var>& bindings = function.body.bindings;
  auto begin = bindings.begin();
  for (const int64_t end : ops::joined(group.links, {std::ssize(bindings)})) {
    const std::vector<Var> link(std::exchange(begin, bindings.begin() + end),
                                bindings.begin() + end);
    function.stages = ops::joined(function.stages, plan_stages(link, copier.lookup(group.scores)));
  }

  // A routine's scalars come first among the dims.
  if (last.routine) call.dims = last.routine(ops::use_of(body.result)).scalars;
  for (size_t i = 0; i < call.dims.size(); ++i)
    function.dims.push_back(Dim::symbol(str("r", i), {}));
  function.dims = ops::joined(function.dims, abstraction.parameters);
  call.dims = ops::joined(call.dims, abstraction.arguments);

  ir::Module alone{.strings = std::move(strings)};
  alone.functions[function.name] = function;
  return {std::move(function), std::move(call), ir::print(alone)};
}

}  // namespace

ir::Call Outliner::outline(const Group& group, const ir::Facts& facts) {
  const std::vector<Var>& members = group.members;
  Outline made = make_outline(group, facts, module_.strings, /*hides_positions=*/false);
  if (!names_.contains(made.text) && std::ranges::any_of(members, has_positions)) {
    Outline general = make_outline(group, facts, module_.strings, /*hides_positions=*/true);
    if (++alike_[general.text] > kMostAlike) made = std::move(general);
  }
  const auto [entry, is_new] = names_.emplace(std::move(made.text), "");
  if (is_new) {
    entry->second = ir::Builder(module_).unused_function_name(str(stem_of(members), names_.size()));
    made.function.name = entry->second;
    module_.functions.emplace(entry->second, std::move(made.function));
  }
  made.call.function = entry->second;
  return made.call;
}

}  // namespace supple::passes
