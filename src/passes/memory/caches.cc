// Key/value caches.
//
// An output that only extends or overwrites part of an input, which nothing else reads, is left to
// the VM. That writes just the new positions if it may change the past: when that is its own state,
// or starts the caller's buffer for the output. The memory may have room beyond the length, so all
// other users read a slice of it.

#include <algorithm>

#include "format/program.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using namespace ops;

/// The input that `var` is, if this is its one use. Otherwise null.
Var sole_input(const Var& var, const ir::ValueMap<const ir::Node*, int>& uses) {
  if (uses.at(var.get()) != 1) return nullptr;
  if (const auto* match = var->as<ir::MatchShape>()) return sole_input(match->value, uses);
  return var->as<ir::Parameter>() && var->type.as<ir::TensorType>() ? var : nullptr;
}

/// How `var` writes to its first operand, if it does. A concatenation of a fixed length is no
/// cache.
std::optional<OverwriteAttributes> as_write(const Var& var) {
  if (!var->as<ir::Apply>() || var->tensor().dtype == DType::String) return std::nullopt;
  const auto concat = kConcat.match(var);
  if (!concat) return kOverwrite.match(var);
  if (operands(var->expr).size() != 2 || operand(var, 0)->tensor().shape[concat->axis].constant())
    return std::nullopt;
  return OverwriteAttributes{concat->axis, var->tensor().shape[concat->axis]};
}

}  // namespace

ir::Module write_caches_in_place(const ir::Module& module) {
  const ir::Function& main = module.functions.at("main");
  const auto* results = main.body.result->as<ir::Tuple>();
  if (!results) return module;
  const auto uses = count_uses(module);
  ir::Module listed = module;
  ir::ValueMap<Var, int64_t> numbers;
  for (int32_t output = 0; output < std::ssize(results->fields); ++output) {
    const Var& present = results->fields[output];
    const auto write = as_write(present);
    const Var input = write ? sole_input(operand(present, 0), uses) : nullptr;
    if (!write || !input || !numbers.emplace(present, listed.caches.size()).second) continue;
    const auto place = std::ranges::find(main.parameters, input) - main.parameters.begin();
    listed.caches.push_back(std::make_shared<vm::Cache>(
        vm::Cache{static_cast<int32_t>(place), output, static_cast<int32_t>(write->axis),
                  write->clears, write->wraps}));
  }
  if (numbers.empty()) return module;

  std::vector<Var> presents(numbers.size());
  ir::Module written = rewrite(listed, [&](const Application& app) -> std::optional<Tensor> {
    const auto found = numbers.find(app.old);
    if (found == numbers.end()) return std::nullopt;
    ir::Builder& builder = app.builder;
    const int64_t axis = listed.caches[found->second]->axis;
    const Tensor& past = app.operands[0];
    const Tensor starts =
        app.is(kConcat) ? from_dims(builder, {past.dim(axis)}, {1}) : app.operands[2];
    const ir::TensorType present = app.apply().var()->tensor();
    ir::TensorType whole = present;
    whole.shape[axis] = ir::unknown_dim();
    const Var both = builder.bind(ir::TupleType{{whole, present}},
                                  ir::Builtin{ir::Primitive::WriteCache,
                                              {past.var(), app.operands[1].var(), starts.var()},
                                              {found->second, present.shape[axis]}});
    presents[found->second] = builder.field(both, 1);
    return slice(Tensor(builder, builder.field(both, 0)), axis, 0, present.shape[axis]);
  });

  ir::Block& body = written.functions.at("main").body;
  std::vector<Var> fields = operands(body.result->expr);
  for (size_t i = 0; i < presents.size(); ++i) fields[listed.caches[i]->output] = presents[i];
  std::erase(body.bindings, body.result);
  body.result = ir::make_var(body.result->type, ir::Tuple{std::move(fields)}, body.result->origins);
  body.bindings.push_back(body.result);
  return written;
}

}  // namespace supple::passes
