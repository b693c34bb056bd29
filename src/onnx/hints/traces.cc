#include "onnx/hints/traces.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ir/traverse.h"
#include "ops/definition.h"
#include "ops/ops.h"

namespace supple::importer {
namespace {

using ir::Var;

/// A constant with more elements is a weight, and no list of sizes.
constexpr int64_t kLongestList = 4;

/// The numbers in `var`, if it is a short list of constants.
std::vector<double> numbers_in(const Var& var) {
  std::vector<double> numbers;
  if (!var->as<ir::Constant>() || product(var->tensor().shape).constant() > kLongestList) return {};
  for (const ops::Scalar& scalar : ops::constant_values(var).value_or(std::vector<ops::Scalar>{}))
    numbers.push_back(std::visit([](auto value) { return static_cast<double>(value); }, scalar));
  return numbers;
}

class Search {
 public:
  explicit Search(const shape::Substitution& exported) : exported_(exported) {}

  std::optional<Trace> in(const ir::Module& module) {
    for (const auto& [symbol, size] : exported_) counts_.push_back(symbol);
    std::ranges::sort(counts_, {}, &Dim::name);
    sizes_ = counts_;
    for (const auto& [name, function] : module.functions)
      for_each_binding(function.body, [&](const Var& var) { look_at_axes(var); });
    for (const auto& [name, function] : module.functions) {
      look_at_trips(function);
      for_each_binding(function.body, [&](const Var& var) { look_at_numbers(var); });
    }
    return found_;
  }

 private:
  bool varies(const Dim& dim) const { return substitute(dim, exported_) != dim; }

  /// `dim` when the freed dims are `scale` times what they were, and the others are 1.
  int64_t size_at(const Dim& dim, int64_t scale) const {
    return evaluate(dim, [&](const Dim& symbol) {
      return exported_.contains(symbol) ? scale * *exported_.at(symbol).constant() : 1;
    });
  }

  void note(const Var& var, const Dim& dim, std::string deed) {
    if (!found_) found_ = {origin_of(var), dim, std::move(deed)};
  }

  void look_at_axes(const Var& var) {
    const auto* apply = var->as<ir::Apply>();
    if (!apply || apply->operands.empty() || !is_known_tensor(var->type)) return;
    const Shape& from = apply->operands[0]->tensor().shape;
    const Shape& to = var->tensor().shape;
    const ops::Axes follows = ops::follows_of(var);
    auto index = apply->operands.begin() + (as_op(var, ops::kScatter) ? 1 : 0);
    Dim summed = 1;
    for (size_t axis = 0; axis < from.size(); ++axis) {
      const bool is_indexed = !follows.empty() && follows[axis] == -1;
      if (is_indexed) ++index;
      if (as_op(var, ops::kReduce) ? to[axis] == 1
                                   : as_op(var, ops::kMatmul) && axis + 1 == from.size())
        summed = summed * from[axis];
      if (!varies(from[axis])) continue;
      if (std::ranges::count(sizes_, from[axis]) == 0) sizes_.push_back(from[axis]);
      const int64_t was = size_at(from[axis], 1);
      if (const auto slice = ops::kSlice.match(var)) {
        const Dim& start = slice->starts[axis];
        const Dim end = start + slice->steps[axis] * to[axis];
        if (is_far_along(start, was) || is_far_along(end, was))
          note(var, from[axis], "cuts it at a fixed position, which may be meant from its end");
      } else if (as_op(var, ops::kPool) && axis > 0 && axis + 1 < from.size()) {
        if (was != 1 && ops::kPool.of(var).taps[axis - 1] == was)
          note(var, from[axis], "has a window as long as the axis was");
      } else if (is_indexed && is_fixed_table(*index) &&
                 !varies(product((*index)->tensor().shape))) {
        note(var, from[axis], "picks a fixed number of positions along it");
      }
    }
    if (varies(summed) && std::ranges::count(counts_, summed) == 0) counts_.push_back(summed);
  }

  /// Whether `position` stays where it is as the axis grows, and was in the axis's second half.
  bool is_far_along(const Dim& position, int64_t was) const {
    const int64_t at = size_at(position, 1);
    return size_at(position, 1024) == size_at(position, 2048) && at > 1 && 2 * at >= was;
  }

  /// A loop that makes as many trips as an axis was long.
  void look_at_trips(const ir::Function& function) {
    const auto* test = function.body.result->as<ir::If>();
    if (!test || function.dims.empty() || varies(test->condition)) return;
    const auto goes_on = [&](int64_t trip) {
      return evaluate(test->condition,
                      [&](const Dim& symbol) { return symbol == function.dims[0] ? trip : 1; });
    };
    for (const Dim& size : sizes_) {
      const int64_t was = size_at(size, 1);
      if (was > 1 && goes_on(was - 1) != 0 && goes_on(was) == 0)
        note(function.body.result, size, "makes as many trips as the axis was long");
    }
  }

  /// The sizes that `apply` is told, and that do not follow from its operands.
  static Shape chosen_sizes(const ir::Apply& apply, const Var& var) {
    if (const auto top = ops::kTopK.match(var)) return {top->k};
    if (!as_op(var, ops::kBroadcast)) return {};
    Shape sizes = var->tensor().shape;
    for (const Dim& kept : apply.operands[0]->tensor().shape) {
      if (const auto found = std::ranges::find(sizes, kept); found != sizes.end())
        sizes.erase(found);
    }
    return sizes;
  }

  /// A mean that divides by a constant, say, or boxes that are scaled or clipped to the image.
  void look_at_numbers(const Var& var) {
    const auto* apply = var->as<ir::Apply>();
    if (!apply) return;
    for (const Dim& chosen : chosen_sizes(*apply, var)) {
      for (const auto& symbol : counts_) {
        if (const int64_t was = size_at(symbol, 1); was > 1 && chosen == was)
          note(var, symbol, str("makes an axis of ", was, ", which may be meant to follow it"));
      }
    }
    if (ops::definition(*apply).fusion != ops::Fusion::Elementwise || as_op(var, ops::kPow)) return;
    for (const Var& operand : apply->operands) {
      for (const double number : numbers_in(operand)) {
        for (const Dim& count : counts_) {
          const auto was = static_cast<double>(size_at(count, 1));
          if (was > 1 && is_made_from(std::abs(number), was))
            note(var, count, str("computes with ", number, ", which may come from the size ", was));
        }
      }
    }
  }

  static bool is_made_from(double number, double size) {
    const auto is_or_inverts = [&](double value) {
      return value > 1 && (number == value || std::abs(number * value - 1) < 1e-3);
    };
    return is_or_inverts(size) || is_or_inverts(size - 1);
  }

  const shape::Substitution& exported_;
  Shape counts_;  ///< The freed dims, and how many terms each sum along them has.
  Shape sizes_;   ///< Those of all the axes that vary.
  std::optional<Trace> found_;
};

}  // namespace

bool is_fixed_table(const Var& var, int steps) {
  std::unordered_set<Var> level = {var};
  for (; !level.empty(); --steps) {
    for (const Var& each : std::exchange(level, {})) {
      if (each->as<ir::Constant>()) continue;
      if (!each->as<ir::Apply>() || steps == 0) return false;
      for (const Var& part : operands(each->expr)) level.insert(part);
    }
  }
  return true;
}

std::optional<Trace> find_trace(const ir::Module& module, const shape::Substitution& exported) {
  return exported.empty() ? std::nullopt : Search(exported).in(module);
}

}  // namespace supple::importer
