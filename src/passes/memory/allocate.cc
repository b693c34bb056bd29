// Explicit allocation.
//
// A call of a kernel function becomes `alloc_storage`, `alloc_tensor` and `invoke`. A reshape
// becomes a view, and an `insert` writes into the tensor that it extends. A kernel whose shape
// function gives only a bound gets a tensor of that bound and an int64 for the true length; the
// result is a view of its first rows. A kernel's result lies where the kernel runs.

#include <algorithm>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

class Allocator {
 public:
  explicit Allocator(const ir::Module& module) : module_(module) {
    copier_.change_dim = [this](const Dim& dim) { return substitute(dim, lengths_); };
  }

  ir::Block block(const ir::Block& old) {
    ir::Block made;
    for (const Var& var : old.bindings) {
      const Var copy = copier_.copy(var, [&](const ir::Block& inner) { return block(inner); });
      out_ = &made.bindings;
      origins_ = var->origins;
      copier_.values[var.get()] = lower(var, copy);
    }
    made.result = copier_.lookup(old.result);
    return made;
  }

 private:
  Var bind(ir::Type type, ir::Expr expr) {
    const ir::Origins last(origins_.end() - (origins_.empty() ? 0 : 1), origins_.end());
    const bool is_invoke = std::holds_alternative<ir::Invoke>(expr);
    return out_->emplace_back(
        ir::make_var(std::move(type), std::move(expr), is_invoke ? origins_ : last));
  }

  Var allocate(const ir::TensorType& type, bool on_device = false) {
    const Var storage = bind(ir::StorageType{}, ir::AllocStorage{byte_size(type), on_device});
    return bind(type, ir::AllocTensor{storage, 0});
  }

  Var lower(const Var& old, const Var& var) {
    if (const auto* apply = var->as<ir::Apply>()) {
      if (const auto empty = ops::kEmpty.match(var))
        return allocate(var->tensor(), empty->on_device);
      return bind(var->type, ir::AllocTensor{apply->operands[0], 0});
    }
    if (const auto* match = var->as<ir::MatchShape>();
        match && is_known_tensor(match->value->type)) {
      for (const Dim& symbol : bound_symbols(old))
        lengths_[symbol] = match->value->tensor().shape[0];
      return match->value;
    }
    const auto* call = var->as<ir::Call>();
    if (!call || !module_.functions.at(call->function).is_kernel) return out_->emplace_back(var);
    return is_known_tensor(var->type) ? invoke(var, *call) : invoke_bounded(*call);
  }

  Var invoke(const Var& var, const ir::Call& call) {
    const ir::Function& kernel = module_.functions.at(call.function);
    Var result;
    if (const ir::Apply* insert = ops::as_op(kernel.body.result, ops::kInsert)) {
      const auto position = std::ranges::find(kernel.parameters, insert->operands[0]);
      result = call.arguments.at(position - kernel.parameters.begin());
    } else {
      result = allocate(var->tensor(), kernel.on_device);
    }
    bind(ir::TupleType{},
         ir::Invoke{call.function, call.dims, ops::joined(call.arguments, {result})});
    return result;
  }

  Var invoke_bounded(const ir::Call& call) {
    const ir::Function& kernel = module_.functions.at(call.function);
    const ops::Use use = ops::use_of(kernel.body.result);
    const ir::Operator& op = *kernel.body.result->as<ir::Apply>()->op;
    const ir::Type most = op.shape_function(use.operands, use.attributes).result;
    auto type = std::get<ir::TensorType>(instantiate(most, kernel, call.dims));

    const Var bound = allocate(type);
    const Var count = allocate({DType::I64, {}});
    bind(ir::TupleType{},
         ir::Invoke{call.function, call.dims, ops::joined(call.arguments, {bound, count})});
    type.shape[0] = Dim::symbol("count");
    bind(ir::TupleType{}, ir::MatchValues{count, {type.shape[0]}, op.shape_kind});
    return bind(type, ir::AllocTensor{bound, 0});
  }

  const ir::Module& module_;
  ir::Copier copier_{.replaces = true};
  shape::Substitution lengths_;  ///< The count for each symbol that matched a bounded result.
  std::vector<Var>* out_ = nullptr;
  ir::Origins origins_;
};

}  // namespace

ir::Module make_allocation_explicit(const ir::Module& module) {
  return map_bodies(module, [&](const ir::Block& body) { return Allocator(module).block(body); });
}

}  // namespace supple::passes
