// Shape functions.
//
// All the checks, sizes and offsets of a region become one shape function, applied where the region
// starts. Afterwards every dim that a binding reads is a symbol, and the dims in the type of a
// tensor that may have to carry its shape are outputs too. A block inside a branch has regions of
// its own, so no check leaves its branch. A very long function is cut into several.

#include <algorithm>
#include <unordered_set>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

/// Native code for more steps than this would take LLVM more than its share of time.
constexpr size_t kMostSteps = 256;

/// The kind of shape function that can follow `var`, the end of a region.
ir::ShapeKind kind_after(const Var& var) {
  const auto* match = var->as<ir::MatchValues>();
  return match ? match->kind : ir::ShapeKind::DataIndependent;
}

/// Whether the region's shape function takes the binding's place.
bool is_absorbed(const Var& var) {
  return var->as<ir::Require>() || var->as<ir::ShapeFunction>() || var->as<ir::ApplyShapes>();
}

class Region {
 public:
  Region(shape::Substitution& names, Shape& named, ir::ShapeKind kind)
      : names_(names), named_(named), function_{kind} {}

  void add(const Var& var) {
    if (const auto* require = var->as<ir::Require>()) {
      function_.checks.push_back({require->check, origin_of(var)});
    }
    if (const auto* offsets = var->as<ir::ShapeFunction>()) {
      std::ranges::copy(offsets->outputs, std::back_inserter(function_.outputs));
    }
    if (is_absorbed(var)) return;
    for (const Dim& dim : used_dims(var->expr)) {
      if (!var->as<ir::AllocTensor>() || dim != Dim(0)) name(dim);
    }
    if (const auto* tensor = var->as<ir::AllocTensor>()) {
      const Dim bytes = byte_size(var->tensor());
      if (tensor->storage->type.as<ir::StorageType>() && bytes.range().max > shape::kMaxExtent &&
          sized_.insert(bytes).second) {
        function_.sizes.push_back({var->tensor(), origin_of(var)});
      }
    } else if (!var->as<ir::Invoke>() && !var->as<ir::MatchValues>()) {
      for (const Var& operand : operands(var->expr)) add_shape_of(operand);
    }
  }

  void add_shape_of(const Var& var) {
    if (var->as<ir::Constant>() || !is_known_tensor(var->type)) return;
    for (const Dim& dim : var->tensor().shape) name(dim);
  }

  void finish(std::vector<Var>& out) const {
    std::vector<ir::ShapeFunction> pieces;
    size_t steps = 0;
    const auto piece = [&]() -> ir::ShapeFunction& {
      return steps++ % kMostSteps == 0 ? pieces.emplace_back(function_.kind) : pieces.back();
    };
    for (const auto& check : function_.checks) piece().checks.push_back(check);
    for (const auto& size : function_.sizes) piece().sizes.push_back(size);
    for (const auto& output : function_.outputs) piece().outputs.push_back(output);
    for (ir::ShapeFunction& each : pieces) {
      const Var function = ir::make_var(ir::ShapeFunctionType{}, std::move(each), {}, "shapes");
      out.insert(out.end(), {function, ir::make_var(ir::TupleType{}, ir::ApplyShapes{function})});
    }
  }

 private:
  void name(const Dim& dim) {
    if (dim.is_symbol() || names_.contains(dim)) return;
    function_.outputs.push_back({Dim::symbol("s", {}), dim});
    names_.emplace(dim, function_.outputs.back().symbol);
    named_.push_back(dim);
  }

  shape::Substitution& names_;
  Shape& named_;  ///< What the block has added to `names_`.
  ir::ShapeFunction function_;
  std::unordered_set<Dim> sized_;
};

ir::Block gather(const ir::Block& old, shape::Substitution& names, ir::Copier& copier) {
  ir::Block made;
  Shape own;
  ir::ShapeKind kind = ir::ShapeKind::DataIndependent;
  for (auto begin = old.bindings.begin();;) {
    auto end = std::find_if(begin, old.bindings.end(), ends_region);
    const bool is_last = end == old.bindings.end();
    if (!is_last) ++end;
    Region region(names, own, kind);
    std::for_each(begin, end, [&](const Var& var) { region.add(var); });
    if (is_last) region.add_shape_of(old.result);
    region.finish(made.bindings);

    for (const Var& var : std::span(begin, end)) {
      if (is_absorbed(var)) continue;
      const Var copy =
          copier.copy(var, [&](const ir::Block& inner) { return gather(inner, names, copier); });
      const auto named = [&](const Dim& dim) {
        const bool is_start = var->as<ir::AllocTensor>() && dim == Dim(0);
        return dim.is_symbol() || is_start ? dim : names.at(dim);
      };
      ir::Expr expr = map_expr(copy->expr, std::identity{}, named);
      made.bindings.push_back(copier.values[var.get()] = ir::make_var(var->type, std::move(expr),
                                                                      var->origins, var->name));
    }
    if (is_last) break;
    kind = kind_after(end[-1]);
    begin = end;
  }
  for (const Dim& dim : own) names.erase(dim);
  made.result = copier.lookup(old.result);
  return made;
}

}  // namespace

ir::Module gather_shape_functions(const ir::Module& module) {
  return map_bodies(module, [](const ir::Block& body) {
    ir::Copier copier{.replaces = true};
    shape::Substitution names;
    return gather(body, names, copier);
  });
}

}  // namespace supple::passes
