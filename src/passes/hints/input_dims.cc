#include "passes/hints/input_dims.h"

#include <algorithm>

#include "ir/traverse.h"

namespace supple::passes {

std::string InputDim::in_words() const {
  const std::string place = str("axis ", axis, " of input '", input_name, "'");
  return name.empty() ? place : str(name, " (", place, ")");
}

InputDims find_input_dims(const ir::Module& module) {
  const ir::Function& main = module.functions.at("main");
  InputDims dims;
  std::vector<bool> is_matched(main.parameters.size());
  for (const ir::Var& var : main.body.bindings) {
    const auto* match = var->as<ir::MatchShape>();
    if (!match || !match->value->type.as<ir::TensorType>()) continue;
    const size_t input = std::ranges::find(main.parameters, match->value) - main.parameters.begin();
    if (input == main.parameters.size() || is_matched[input]) continue;
    is_matched[input] = true;
    const ir::Port& port = module.inputs[input];
    const Shape& shape = var->tensor().shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (match->value->tensor().shape[axis] != ir::unknown_dim()) continue;
      dims.push_back({input, axis, shape[axis], port.name,
                      axis < std::ssize(port.axis_names) ? port.axis_names[axis] : ""});
    }
  }
  return dims;
}

}  // namespace supple::passes
