// Builds a loop's stacked output in place.
//
// Where a loop of a known number of trips appends to a sequence that is then joined along its first
// axis, the append learns how many trips remain. The VM then lays the elements side by side in one
// storage, and joining them copies nothing. The number is only a hint: no result depends on it.

#include <set>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/loops/loop_form.h"
#include "passes/passes.h"

namespace supple::passes {
namespace {

/// The fields of functions' results that are joined along their first axis.
std::set<std::pair<std::string, int>> stacked_results(const ir::Module& module) {
  std::set<std::pair<std::string, int>> found;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      const auto* join = var->as<ir::Builtin>();
      if (!join || join->primitive != ir::Primitive::SequenceConcat || join->dims[0] != Dim(0))
        return;
      const auto* field = join->operands[0]->as<ir::Field>();
      if (const auto* call = field ? field->tuple->as<ir::Call>() : nullptr) {
        found.emplace(call->function, field->index);
      }
    });
  }
  return found;
}

}  // namespace

ir::Module reserve_sequences(const ir::Module& module) {
  ir::Module result = module;
  for (const auto& [name, index] : stacked_results(module)) {
    ir::Function& function = result.functions.at(name);
    const auto loop = LoopForm::of(function);
    if (!loop || loop->branch().condition.kind() != shape::Kind::NonNegative) continue;
    const Dim remaining = loop->branch().condition.operands()[0] + 1;
    const auto* exit = loop->branch().no.result->as<ir::Tuple>();
    if (!exit || loop->step_of(remaining) != Dim(-1)) continue;
    ir::Copier copier;
    copier.adjust = [&, &sequence = exit->fields[index]](ir::Expr& expr) {
      auto* append = std::get_if<ir::Builtin>(&expr);
      if (append && append->primitive == ir::Primitive::SequenceAppend &&
          append->operands[0] == sequence) {
        append->dims = {remaining};
      }
    };
    function.body = copier.copy(function.body);
  }
  return result;
}

}  // namespace supple::passes
