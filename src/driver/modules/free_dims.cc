// The hint `dynamic`, for a module.
//
// A module has lost what ONNX says of how its sizes came about: a convolution's output is a number.
// So only a batch is freed. Its symbol is put back into the shapes that operators are given, which
// leaves the module what it was at the old size. If the entries are then proved to be independent,
// each gets at any size what it got before.

#include "driver/modules/free_dims.h"

#include <algorithm>

#include "ir/checked.h"
#include "ir/traverse.h"
#include "onnx/hints/freed_dims.h"
#include "ops/promises.h"
#include "passes/hints/hints.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::driver {
namespace {

using importer::FreedDims;
using ops::Tensor;

/// Where `size` stands for `source` at the old size, it becomes `source`.
void follow(const FreedDims& freed, Dim& size, const Dim& source) {
  if (freed.varies(source) && freed.as_exported(source) == size) size = source;
}

/// The same for the last axes of two shapes.
void follow(const FreedDims& freed, Shape& shape, const Shape& source) {
  for (size_t back = 1; back <= std::min(shape.size(), source.size()); ++back)
    follow(freed, shape[shape.size() - back], source[source.size() - back]);
}

/// A part that all entries share, such as a class token, is repeated for each.
void repeat_shared_parts(const FreedDims& freed, std::vector<Tensor>& parts, int64_t axis) {
  for (Tensor& part : parts) {
    Shape shape = part.shape();
    for (const Tensor& other : parts) {
      for (int64_t i = 0; i < part.rank(); ++i) {
        if (i != axis && shape[i] == 1) follow(freed, shape[i], other.dim(i));
      }
    }
    part = broadcast_to(part, shape);
  }
}

Tensor with_batch(FreedDims& freed, passes::Application app) {
  if (app.is(ops::kConcat)) {
    repeat_shared_parts(freed, app.operands, app.as(ops::kConcat).axis);
  } else if (app.attributes.contains("shape")) {
    auto& shape = std::get<Shape>(app.attributes.at("shape"));
    const Shape from = app.operands[0].shape();
    if (app.is(ops::kReshape)) {
      shape = freed.retarget(from, shape);
    } else if (app.is(ops::kGather)) {
      for (size_t i = 0; const int64_t axis : app.as(ops::kGather).follows) {
        if (axis >= 0) follow(freed, shape[axis], from[i]);
        ++i;
      }
      for (const Tensor& index : std::span(app.operands).subspan(1))
        follow(freed, shape, index.shape());
    } else {
      follow(freed, shape, from);
    }
  }
  std::vector<ir::Var> operands;
  for (const Tensor& operand : app.operands) operands.push_back(operand.var());
  require_promises(app.builder, app.op, operands, app.attributes, ops::promises);
  return app.apply();
}

bool varies(const FreedDims& freed, const ir::Var& var) {
  return std::ranges::any_of(dims_of(var->type), [&](const Dim& dim) { return freed.varies(dim); });
}

/// Infers the types of `main` again. Only operators follow their operands' new sizes.
ir::Module follow_batch(const ir::Module& module, FreedDims& freed) {
  std::optional<std::string> refusal;
  const auto rule = [&](const passes::Application& app) -> std::optional<Tensor> {
    const auto has_batch = [&](const Tensor& x) { return varies(freed, x.var()); };
    if (refusal || std::ranges::none_of(app.operands, has_batch)) return std::nullopt;
    try {
      return with_batch(freed, app);
    } catch (const Error& error) {
      refusal = str(origin_of(app.old), ": ", error.what());
      return std::nullopt;
    }
  };
  ir::Module result = passes::eliminate_dead_code(passes::rewrite(module, rule));
  if (refusal) throw Error(*refusal);
  ir::Function& main = result.functions.at("main");
  ir::Var& outputs = main.body.result;
  if (const auto* fail = outputs->as<ir::Fail>())
    throw Error(str(origin_of(outputs), ": ", fail->message.to_string()));
  for (ir::Var& var : main.body.bindings) {
    if (var == outputs && var->as<ir::Tuple>()) {
      ir::Module scratch;
      var = outputs = ir::Builder(scratch).tuple(var->as<ir::Tuple>()->fields);
      main.result = without_names(var->type);
    } else if (!var->as<ir::Apply>() && !var->as<ir::MatchShape>()) {
      for (const ir::Var& used : free_vars(var)) {
        if (varies(freed, used))
          throw Error(origin_of(var) + ": a branch, a call or a sequence keeps the old size");
      }
    }
  }
  return result;
}

/// The axes of the inputs, with a symbol for each that is or becomes dynamic.
passes::InputDims freed_axes(Model& model, const std::map<std::string, std::string>& dynamic,
                             FreedDims& freed) {
  ir::Module& module = model.module;
  passes::InputDims axes = passes::input_axes(module, passes::find_input_dims(module));
  for (const auto& [key, name] : dynamic) {
    if (std::ranges::count(axes, key, &passes::InputDim::key) == 0) {
      throw Error(str("cannot make '", key, "' dynamic: no input has such an axis. Name it as ",
                      "INPUT:AXIS"));
    }
  }
  for (passes::InputDim& each : axes) {
    const std::string key = each.key();
    const std::optional<int64_t> size = each.symbol.constant();
    if (dynamic.contains(key)) {
      if (size == 0) throw Error("cannot make '" + key + "' dynamic: its size is 0");
      std::vector<std::string>& names = module.inputs[each.input].axis_names;
      names.resize(module.functions.at("main").parameters[each.input]->tensor().shape.size());
      each.name = names[each.axis] = dynamic.at(key);
      if (size) model.ranges.erase(key);
    } else if (size) {
      continue;
    }
    const shape::Range range =
        size || each.symbol == ir::unknown_dim() ? importer::AxisHint{}.range : each.symbol.range();
    each.symbol = freed.add_axis(key, each.name, {range, size});
  }
  return axes;
}

}  // namespace

void free_dims(Model& model, const std::map<std::string, std::string>& dynamic) {
  if (dynamic.empty()) return;
  FreedDims freed;
  const passes::InputDims axes = freed_axes(model, dynamic, freed);
  if (freed.empty()) return;
  model.remarks.results = {};  // They have the old sizes.
  try {
    model.module = follow_batch(passes::with_inputs(model.module, axes), freed);
    for (const importer::FreedAxis& axis : freed.finish(model.module)) {
      if (!axis.is_batch) throw Error("the entries along '" + axis.key + "' are not independent");
      model.remarks.freed.push_back(axis);
    }
  } catch (const Error& error) {
    throw Error(str(error.what(),
                    ". In a module, only a batch can be made dynamic: give `dynamic` ",
                    "when the ONNX model is loaded, or write the axis as a dim"));
  }
}

}  // namespace supple::driver
