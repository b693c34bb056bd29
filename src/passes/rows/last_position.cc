// Cuts outputs down to their last position. sink_slices.cc then saves the work for the others.

#include <algorithm>

#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

Var last_position(ir::Builder& builder, const Var& output, ir::Port& port) {
  const auto* type = output->type.as<ir::TensorType>();
  if (!type || type->shape.size() < 2) {
    throw Error(str("last_position: output '", port.name, "' is ", output->type,
                    ", which has no positions on axis 1"));
  }
  builder.origins = {str("output '", port.name, "'")};
  const Tensor all(builder, output);
  builder.require(gt(all.dim(1), 0), ir::message("it has no last position"));
  if (!port.axis_names.empty()) port.axis_names[1].clear();
  return slice(all, 1, all.dim(1) - 1, 1).var();
}

}  // namespace

ir::Module keep_last_position(const ir::Module& module, const std::vector<std::string>& outputs) {
  for (const std::string& name : outputs) {
    if (std::ranges::count(module.outputs, name, &ir::Port::name) == 0)
      throw Error(str("last_position: the model has no output '", name, "'"));
  }
  ir::Module result = module;
  ir::Function& main = result.functions.at("main");
  if (main.body.result->type.as<ir::NeverType>()) return result;
  ir::Builder builder(result);
  const ir::Block cut = builder.block([&] {
    std::vector<Var> fields;
    for (ir::Port& port : result.outputs) {
      const Var whole = builder.field(main.body.result, static_cast<int>(fields.size()));
      fields.push_back(
          std::ranges::count(outputs, port.name) > 0 ? last_position(builder, whole, port) : whole);
    }
    return builder.tuple(std::move(fields));
  });
  main.body = {ops::joined(main.body.bindings, cut.bindings), cut.result};
  main.result = outside_type(main.body);
  return result;
}

}  // namespace supple::passes
