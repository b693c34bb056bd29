// Requests may be joined along axes whose entries the model provably keeps apart. Where it skips
// its padding, and longer padding provably changes nothing, their lengths may differ too.
//
// Neither proof changes the model. Those for a transformer run on a copy in which the inputs share
// their sizes, since an export rarely says that a mask has the shape of the tokens.

#include "passes/rows/batching.h"

#include <algorithm>
#include <set>

#include "ir/traverse.h"
#include "ops/independence.h"
#include "ops/indexing.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/rows/probe.h"
#include "passes/rows/usual_sizes.h"

namespace supple::passes {
namespace {

using namespace ops;

/// Of rows, and of tokens. Products of such sizes are far from overflowing.
constexpr int64_t kMostSize = int64_t{1} << 20;
constexpr size_t kMostCandidates = 4;

/// The first axes, and then the axes of each name.
std::vector<InputDims> candidates(const InputDims& dims) {
  std::vector<InputDims> all;
  std::set<std::vector<std::string>> seen{{}};
  const auto add = [&](const auto& belongs) {
    InputDims group;
    std::vector<std::string> keys;
    for (const InputDim& dim : dims) {
      if (!belongs(dim) || (!group.empty() && group.back().input == dim.input)) continue;
      group.push_back(dim);
      keys.push_back(dim.key());
    }
    if (seen.insert(keys).second) all.push_back(std::move(group));
  };
  add([](const InputDim& dim) { return dim.axis == 0; });
  for (const InputDim& named : dims) {
    if (all.size() < kMostCandidates && !named.name.empty())
      add([&](const InputDim& dim) { return dim.name == named.name; });
  }
  return all;
}

/// With the sizes that all of them may have, 0 aside.
SharedAxes shared(const InputDims& axes) {
  shape::Range range{1, kMostSize};
  for (const InputDim& axis : axes) {
    range.min = std::max(range.min, axis.symbol.range().min);
    range.max = std::min(range.max, axis.symbol.range().max);
  }
  return {axes, range};
}

bool has_room(const SharedAxes& group) {
  return !group.axes.empty() && group.sizes.min < group.sizes.max;
}

/// The first other dynamic axis of each input that has `rows`. A table of positions limits them.
SharedAxes find_tokens(const ir::Module& module, const InputDims& dims, const SharedAxes& rows) {
  InputDims axes;
  for (const InputDim& dim : dims) {
    const auto batch = std::ranges::find(rows.axes, dim.input, &InputDim::input);
    if (batch == rows.axes.end() || batch->axis == dim.axis) continue;
    if (axes.empty() || axes.back().input != dim.input) axes.push_back(dim);
  }
  SharedAxes tokens = shared(axes);
  for (const Var& var : module.functions.at("main").body.bindings) {
    for (const Dim& dim : dims_of(var->type)) {
      const std::span parts = parts_of(dim, shape::Kind::Min);
      if (std::ranges::find_first_of(parts, axes, {}, {}, &InputDim::symbol) == parts.end())
        continue;
      for (const Dim& part : parts)
        tokens.sizes.max = std::min(tokens.sizes.max, part.constant().value_or(kMostSize));
    }
  }
  return tokens;
}

/// A node whose result its operands do not decide. Requests would share its result.
std::optional<std::string> find_chance(const ir::Module& module) {
  std::optional<std::string> found;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      const auto* builtin = var->as<ir::Builtin>();
      if (as_op(var, kRandomKey) || (builtin && builtin->primitive == ir::Primitive::Custom))
        found = origin_of(var);
    });
  }
  return found;
}

/// Exporters read a mask at its own positions, which only reshapes it.
std::optional<Tensor> gather_as_reshape(const Application& app) {
  if (!app.is(kGather)) return std::nullopt;
  const auto [follows, to] = kGather.of(app.old);
  const Shape& from = operand(app.old, 0)->tensor().shape;
  if (product(from) != product(to)) return std::nullopt;
  const Shape index = any_index(to);
  Probe probe(Probe::Knowledge{});
  Shape source;
  for (size_t next = 1; const int64_t axis : follows) {
    if (axis >= 0) {
      source.push_back(index[axis]);
      continue;
    }
    const Var& positions = operand(app.old, next++);
    const auto at = probe.formula(positions, broadcast_index(index, to, positions->tensor().shape));
    // The only subscript cannot be out of range, if the offsets below are equal.
    if (!at || (app.operands.size() > 2 && !prove(both(ge(*at, 0), lt(*at, from[source.size()])))))
      return std::nullopt;
    source.push_back(*at);
  }
  if (flatten(source, from) != flatten(index, to)) return std::nullopt;
  return reshape(app.operands[0], app.as(kGather).shape);
}

/// The copy of a module in which each of two groups of axes has one symbol.
struct Narrowed {
  Narrowed(const ir::Module& given, const InputDims& dims, const SharedAxes& row_axes,
           const SharedAxes& token_axes)
      : rows(Dim::symbol("rows", row_axes.sizes)), length(Dim::symbol("length", token_axes.sizes)) {
    shape::Substitution sizes;
    for (const InputDim& axis : row_axes.axes) sizes[axis.symbol] = rows;
    for (const InputDim& axis : token_axes.axes) sizes[axis.symbol] = length;
    module = eliminate_dead_code(rewrite(with_input_sizes(given, dims, sizes), gather_as_reshape));
  }

  Dim rows, length;
  ir::Module module;
};

/// `module` may have the symbol `also` for the `rows`.
Batching along(const ir::Module& module, const SharedAxes& rows, Shape also = {}) {
  BatchAxes inputs(module.inputs.size());
  for (const InputDim& axis : rows.axes) {
    also.push_back(axis.symbol);
    inputs[axis.input] = axis.axis;
  }
  const auto outputs = find_batch_axes(module, also, inputs);
  if (const auto* node = std::get_if<std::string>(&outputs))
    return {str(*node, " may mix the rows of different requests")};
  return {.rows = rows, .outputs = std::get<0>(outputs)};
}

/// Sets `batching`'s padding, or the obstacle to it.
void add_padding(const Narrowed& narrowed, Batching& batching) {
  const ir::Function& main = narrowed.module.functions.at("main");
  if (!main.body.result->as<ir::Tuple>()) return;
  ptrdiff_t furthest = -1;
  for (const InputDim& token : batching.tokens.axes) {
    if (main.parameters[token.input]->tensor().dtype == DType::String) continue;
    for (const int64_t hides : {0, 1}) {
      const PaddingMask mask{token.input, hides};
      const auto node = find_effect_of_padding(main, narrowed.length, mask);
      if (!node) {
        batching.padding_obstacle = "";
        auto& outputs = batching.padding.emplace(mask).outputs;
        for (const Var& output : operands(main.body.result->expr)) {
          const Shape& shape = output->tensor().shape;
          outputs.emplace_back();
          for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
            if (shape[axis] == narrowed.length) outputs.back().push_back(axis);
          }
        }
        return;
      }
      // The true mask gets furthest, so its obstacle is the one to name.
      const auto place = std::ranges::find(main.body.bindings, *node, ir::origin_of);
      if (place - main.body.bindings.begin() <= furthest) continue;
      furthest = place - main.body.bindings.begin();
      batching.padding_obstacle = str(*node, " may depend on how long the padding is");
    }
  }
}

Batching along(const ir::Module& module, const InputDims& dims, const SharedAxes& rows,
               const PaddingVerdict& padding) {
  if (!has_room(rows)) return {"its bounds leave no room for a second request"};
  if (!padding.has_attention) return along(module, rows);
  const SharedAxes tokens = find_tokens(module, dims, rows);
  const auto with_tokens = [&] {
    const Narrowed narrowed(module, dims, rows, tokens);
    Batching found = along(narrowed.module, rows, {narrowed.rows});
    found.tokens = tokens;
    if (found.obstacle.empty() && padding.obstacle.empty()) add_padding(narrowed, found);
    return found;
  };
  std::optional<Batching> padded;
  if (has_room(tokens) && padding.obstacle.empty()) padded = with_tokens();
  if (padded && padded->padding) return *padded;
  // The inputs may have two lengths, as a translator's do.
  const Narrowed narrowed(module, dims, rows, {});
  Batching found = along(narrowed.module, rows, {narrowed.rows});
  if (!found.obstacle.empty() && has_room(tokens)) return padded ? *padded : with_tokens();
  if (padded) found.padding_obstacle = padded->padding_obstacle;
  return found;
}

}  // namespace

Batching find_batching(const ir::Module& module, const InputDims& dims,
                       const PaddingVerdict& padding) try {
  if (const auto node = find_chance(module))
    return {str(*node, " may give other results each time that it runs")};
  std::string obstacle;
  for (const InputDims& axes : candidates(dims)) {
    Batching found = along(module, dims, shared(axes), padding);
    if (found.obstacle.empty()) return found;
    if (obstacle.empty()) obstacle = found.obstacle;
  }
  return {obstacle.empty() ? "no input has a dynamic axis for the rows" : obstacle};
} catch (const shape::Overflow&) {
  return {"its sizes are too large"};
}

}  // namespace supple::passes
