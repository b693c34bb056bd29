// Placement on a device.
//
// placement.cc says which kernel calls run on the device. Here they get kernel functions
// that are marked so, and each operand that is not known to be where it is read gets a transfer,
// which later readers share. Shapes are no tensors, so they stay on the host, and a tensor in a
// structure, a call or a branch stays wherever it is.
//
// Two kinds of transfer come before they must. The model's inputs move before its first kernel, and
// a function's arguments before the call, so that a loop does not copy them in each trip.

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/gpu/placement.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

/// The kernel functions that are called, each for the host or for the device.
class Kernels {
 public:
  Kernels(const ir::Module& old, ir::Module& made) : old_(old), made_(made) {
    std::erase_if(made.functions, [](const auto& entry) { return entry.second.is_kernel; });
  }

  /// The first place that needs a kernel keeps its name.
  std::string name_of(const std::string& kernel, bool on_device) {
    const auto found = made_.functions.find(kernel);
    const bool is_second = found != made_.functions.end() && found->second.on_device != on_device;
    std::string name = kernel + (!is_second ? "" : on_device ? "_device" : "_host");
    const auto [entry, is_new] = made_.functions.try_emplace(name, old_.functions.at(kernel));
    if (is_new) std::tie(entry->second.name, entry->second.on_device) = std::pair(name, on_device);
    return name;
  }

 private:
  const ir::Module& old_;
  ir::Module& made_;
};

class Placer {
 public:
  Placer(const ir::Module& module, const Placement& placement, Kernels& kernels)
      : module_(module), placement_(placement), kernels_(kernels) {}

  /// `inputs` are those of the model that the block may move at once.
  ir::Block block(const ir::Block& old, std::vector<Var> inputs = {}) {
    ir::Block made;
    std::vector<Var>* const outer = std::exchange(out_, &made.bindings);
    for (const Var& var : old.bindings) {
      if (const auto* match = var->as<ir::MatchShape>())
        std::ranges::replace(inputs, match->value, var);
      if (var->as<ir::Call>() || !blocks(var->expr).empty()) move_inputs(inputs);
      const Var copy = binding(var);
      made.bindings.push_back(copier_.values[var.get()] = copy);
    }
    made.result = copier_.lookup(old.result);
    out_ = outer;
    for (const Var& var : made.bindings) {
      if (auto copy = sources_.extract(var))
        copies_[copy.mapped().second].erase(copy.mapped().first);
    }
    return made;
  }

 private:
  bool is_wanted_on_device(const Var& old) const {
    return placement_.wanted_on_device.contains(old.get());
  }

  void move_inputs(std::vector<Var>& inputs) {
    std::erase_if(inputs, [&](const Var& input) {
      if (!is_known_tensor(input->type) || !is_wanted_on_device(input)) return false;
      placed(copier_.lookup(input), true, {});
      return true;
    });
  }

  Var binding(const Var& old) {
    Var var = copier_.copy(old, [&](const ir::Block& inner) { return block(inner); });
    ir::Expr expr = var->expr;
    if (auto* call = std::get_if<ir::Call>(&expr)) {
      place_call(old, *call);
    } else if (auto* match = std::get_if<ir::MatchValues>(&expr)) {
      match->value = placed(match->value, false, old->origins);
    } else if (is_custom_call(var)) {
      for (Var& operand : std::get<ir::Builtin>(expr).operands)
        operand = placed(operand, false, old->origins);
    } else if (is_cache_write(var)) {
      std::vector<Var>& operands = std::get<ir::Builtin>(expr).operands;
      operands[1] = placed(operands[1], placement_.on_device.contains(old.get()), old->origins);
      operands[2] = placed(operands[2], false, old->origins);
    } else if (auto empty = ops::kEmpty.match(var); empty && is_wanted_on_device(old)) {
      empty->on_device = true;
      std::get<ir::Apply>(expr).attributes = ops::kEmpty.encode(*empty);
    } else {
      return var;
    }
    return ir::make_var(var->type, std::move(expr), var->origins, var->name);
  }

  void place_call(const Var& old, ir::Call& call) {
    const ir::Function& callee = module_.functions.at(call.function);
    const bool on_device = placement_.on_device.contains(old.get());
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      Var& argument = call.arguments[i];
      if (callee.is_kernel) {
        argument = placed(argument, on_device, old->origins);
      } else if (is_known_tensor(argument->type) && is_wanted_on_device(callee.parameters[i])) {
        argument = placed(argument, true, old->origins);
      }
    }
    if (!callee.is_kernel) return;
    call.function = kernels_.name_of(call.function, on_device);
    (on_device ? device_kernels_ : host_kernels_).insert(call.function);
  }

  bool is_known_to_be(const Var& var, bool on_device) const {
    if (const auto* call = var->as<ir::Call>())
      return (on_device ? device_kernels_ : host_kernels_).contains(call->function);
    if (const auto* match = var->as<ir::MatchShape>())
      return is_known_to_be(match->value, on_device);
    if (const auto empty = ops::kEmpty.match(var)) return empty->on_device == on_device;
    if (var->as<ir::Apply>()) return is_known_to_be(ops::operand(var, 0), on_device);
    return var->as<ir::Constant>() && !on_device;
  }

  /// `var` where a kernel can read it. Views of one tensor share its transfer.
  Var placed(const Var& var, bool on_device, const ir::Origins& reader) {
    if (is_known_to_be(var, on_device)) return var;
    if (const auto found = copies_[on_device].find(var); found != copies_[on_device].end())
      return found->second;
    ir::Expr expr = ir::Transfer{var, on_device};
    if (const ir::Apply* view = ops::as_op(var, ops::kReshape))
      expr = ir::Apply{view->op, {placed(view->operands[0], on_device, reader)}, view->attributes};
    const ir::Origins last(reader.end() - (reader.empty() ? 0 : 1), reader.end());
    out_->push_back(ir::make_var(var->type, std::move(expr), reader.empty() ? var->origins : last));
    sources_[out_->back()] = {var, on_device};
    return copies_[on_device][var] = out_->back();
  }

  const ir::Module& module_;
  const Placement& placement_;
  Kernels& kernels_;
  std::set<std::string> host_kernels_, device_kernels_;
  ir::Copier copier_;
  std::vector<Var>* out_ = nullptr;
  /// The transfers that are in scope: to the host, and to the device.
  std::array<std::unordered_map<Var, Var>, 2> copies_;
  std::unordered_map<Var, std::pair<Var, bool>> sources_;  ///< Where `copies_` lists each.
};

}  // namespace

ir::Module place_on_device(const ir::Module& module, const KernelTest& has_schedule) {
  const Placement placement = choose_places(module, has_schedule);
  ir::Module result = module;
  Kernels kernels(module, result);
  for (const auto& [name, function] : module.functions) {
    if (function.is_kernel) continue;
    result.functions.at(name).body =
        Placer(module, placement, kernels)
            .block(function.body, name == "main" ? function.parameters : std::vector<Var>{});
  }
  return result;
}

}  // namespace supple::passes
