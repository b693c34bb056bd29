// Each value gets a register and each symbol a slot.
//
// A tensor of known type travels as a bare buffer, its shape being in the slots. It gets a shape of
// its own only where its type is forgotten: in a structure, as a result, as an argument of a
// closure, or where the receiving type has a `?`.

#include "emit/emit.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <unordered_map>

#include "emit/tables.h"
#include "ir/traverse.h"
#include "ir/value_map.h"

namespace supple::emit {
namespace {

using ir::Var;
using vm::Opcode;
using Numbers = std::vector<int32_t>;

class FunctionEmitter {
 public:
  FunctionEmitter(Tables& tables, const ir::Function& function) : tables_(tables) {
    out_.name = function.name;
    for (const Var& parameter : function.parameters)
      define(parameter, !is_known_tensor(parameter->type));
    for (const Dim& symbol : function.dims) define(symbol);
    out_.parameters = out_.registers;
    out_.slot_parameters = out_.slots;
    block(function.body, nullptr);
  }

  vm::Function finish() { return std::move(out_); }

 private:
  size_t add(vm::Instruction instruction) {
    out_.code.push_back(std::move(instruction));
    return out_.code.size() - 1;
  }

  /// Makes the jump at `from` go to the next instruction.
  void land(size_t from) { out_.code[from].index = count(out_.code); }

  int32_t define(const Var& var, bool has_shape = true) {
    if (!has_shape) bare_.insert(var.get());
    return registers_[var.get()] = out_.registers++;
  }

  int32_t define(const Dim& symbol) {
    assign(symbol, out_.slots);
    return out_.slots++;
  }

  /// Until the end of the block, `slot` holds `dim`, unless another does already.
  void assign(const Dim& dim, int32_t slot) {
    if (slots_.emplace(dim, slot).second) assigned_.push_back(dim);
  }

  /// A register that is free again after the current binding.
  int32_t temporary() {
    if (temporaries_in_use_ == temporaries_.size()) temporaries_.push_back(out_.registers++);
    return temporaries_[temporaries_in_use_++];
  }

  int32_t slot(const Dim& dim) const {
    const auto found = slots_.find(dim);
    CHECK(found != slots_.end()) << "no shape function computes " << dim << " in @" << out_.name;
    return found->second;
  }

  Numbers slots(std::span<const Dim> dims) const {
    Numbers numbers;
    for (const Dim& dim : dims) numbers.push_back(slot(dim));
    return numbers;
  }

  int32_t buffer(const Var& var) {
    if (!var->as<ir::Constant>()) return registers_.at(var.get());
    const int32_t loaded = temporary();
    add({Opcode::LoadConstant, loaded, tables_.constant(var)});
    return loaded;
  }

  /// A register that holds `var` with its shape.
  int32_t value(const Var& var) {
    if (!bare_.contains(var.get())) return buffer(var);
    const int32_t made = temporary();
    shaped_.push_back(made);
    add({Opcode::MakeTensor,
         made,
         static_cast<int32_t>(var->tensor().dtype),
         0,
         {buffer(var)},
         slots(var->tensor().shape)});
    return made;
  }

  int32_t as_type(const Var& var, const ir::Type& type) {
    return is_known_tensor(type) ? buffer(var) : value(var);
  }

  Numbers values(const std::vector<Var>& vars) {
    Numbers numbers;
    for (const Var& var : vars) numbers.push_back(value(var));
    return numbers;
  }

  Numbers buffers(const std::vector<Var>& vars) {
    Numbers numbers;
    for (const Var& var : vars) numbers.push_back(buffer(var));
    return numbers;
  }

  /// Leaves the block's result in the register of `destination`, or returns it if that is null.
  void block(const ir::Block& block, const Var& destination) {
    const size_t outer = assigned_.size();
    bool has_left = false;
    for (const Var& var : block.bindings) {
      is_tail_ = !destination && var == block.result && var == block.bindings.back();
      has_left =
          var->as<ir::Fail>() || (is_tail_ && (var->as<ir::Call>() || var->as<ir::CallClosure>() ||
                                               !blocks(var->expr).empty()));
      std::visit([&](const auto& expr) { binding(var, expr); }, var->expr);
      end_binding(has_left || is_tail_);
      if (has_left) break;
    }
    if (!has_left && !destination) {
      add({Opcode::Return, 0, 0, 0, {value(block.result)}});
    } else if (!has_left) {
      add({Opcode::Move,
           registers_.at(destination.get()),
           0,
           0,
           {as_type(block.result, destination->type)}});
      if (std::ranges::find(block.bindings, block.result) != block.bindings.end())
        shaped_.push_back(buffer(block.result));
    }
    end_binding(!destination);
    for (; assigned_.size() > outer; assigned_.pop_back()) slots_.erase(assigned_.back());
  }

  void end_binding(bool is_leaving) {
    if (!is_leaving && !shaped_.empty()) add({Opcode::Kill, 0, 0, 0, shaped_});
    shaped_.clear();
    temporaries_in_use_ = 0;
  }

  void binding(const Var& var, const ir::AllocStorage& e) {
    add({e.on_device ? Opcode::AllocDeviceStorage : Opcode::AllocStorage,
         define(var),
         0,
         tables_.site(var),
         {},
         {slot(e.bytes)}});
    tables_.out.allocation_sites[var] = out_.code.back().site;
  }

  void binding(const Var& var, const ir::AllocTensor& e) {
    const int32_t storage = buffer(e.storage);
    if (e.offset == Dim(0)) {
      add({Opcode::Move, define(var, false), 0, 0, {storage}});
    } else {
      add({Opcode::View, define(var, false), 0, 0, {storage}, {slot(e.offset)}});
    }
  }

  void binding(const Var& var, const ir::Transfer& e) {
    if (e.to_device && e.value->as<ir::Constant>()) {
      add({Opcode::LoadDeviceConstant, define(var, false), tables_.constant(e.value)});
      return;
    }
    add({e.to_device ? Opcode::ToDevice : Opcode::ToHost,
         define(var, false),
         static_cast<int32_t>(var->tensor().dtype),
         tables_.site(var),
         {buffer(e.value)},
         slots(e.value->tensor().shape)});
  }

  void binding(const Var& var, const ir::Invoke& e) {
    const KernelInfo& kernel = tables_.kernels.at(e.function);
    const int32_t site = tables_.kernel_sites(var);
    if (kernel.routine) {
      add({Opcode::CallRoutine, 0, static_cast<int32_t>(*kernel.routine), site,
           buffers(e.arguments), slots(std::span(e.dims).first(kernel.routine_scalars))});
    } else {
      const bool on_device = tables_.module.functions.at(e.function).on_device;
      add({on_device ? Opcode::CallDeviceKernel : Opcode::CallKernel, 0, tables_.kernel(e.function),
           site, buffers(e.arguments), slots(e.dims)});
    }
  }

  void binding(const Var&, const ir::Kill& e) { add({Opcode::Kill, 0, 0, 0, buffers(e.values)}); }

  void binding(const Var&, const ir::ShapeFunction&) {}

  void binding(const Var&, const ir::ApplyShapes& e) {
    const auto& function = std::get<ir::ShapeFunction>(e.function->expr);
    const int32_t site = tables_.shape_sites(function);
    std::unordered_map<Dim, int32_t> used;
    for (const auto& output : function.outputs) {
      assign(output.value, used[output.symbol] = define(output.symbol));
      if (const auto number = output.value.constant()) numbers_.emplace(output.symbol, *number);
    }
    for (const Dim& dim : used_dims(function)) {
      for (const Dim& symbol : symbols(dim)) used.emplace(symbol, slot(symbol));
    }
    std::vector<ShapeKernel>& all = tables_.out.shape_kernels;
    all.push_back({str("shapes.", all.size()), e.function, std::move(used)});
    add({Opcode::CallShapes, 0, tables_.kernel(all.back().name), site});
  }

  void binding(const Var& var, const ir::MatchShape& e) {
    const Shape bound = bound_symbols(var);
    const int32_t source = value(e.value);
    Numbers written;
    for (const Dim& dim : var->tensor().shape) {
      written.push_back(std::ranges::find(bound, dim) == bound.end() ? out_.slots++ : define(dim));
    }
    const int32_t site = tables_.site(var, str("expected a tensor of rank ", written.size()));
    add({Opcode::MatchShape, 0, 0, site, {source}, written});
    add({Opcode::Move, define(var), 0, 0, {source}});
  }

  void binding(const Var&, const ir::MatchValues& e) {
    Numbers written;
    for (const Dim& symbol : e.symbols) written.push_back(define(symbol));
    add({Opcode::MatchValues,
         0,
         static_cast<int32_t>(e.value->tensor().dtype),
         0,
         {buffer(e.value)},
         written});
  }

  void binding(const Var& var, const ir::Call& e) {
    const ir::Function& callee = tables_.module.functions.at(e.function);
    Numbers arguments;
    for (size_t i = 0; i < e.arguments.size(); ++i)
      arguments.push_back(as_type(e.arguments[i], callee.parameters[i]->type));
    add({is_tail_ ? Opcode::TailCall : Opcode::Call, define(var), tables_.functions.at(e.function),
         0, arguments, slots(e.dims)});
  }

  void binding(const Var& var, const ir::Closure& e) {
    add({Opcode::MakeClosure, define(var), tables_.functions.at(e.function), 0, values(e.captured),
         slots(e.dims)});
  }

  void binding(const Var& var, const ir::CallClosure&) {
    add({is_tail_ ? Opcode::TailCallClosure : Opcode::CallClosure, define(var), 0, 0,
         values(operands(var->expr))});
  }

  void binding(const Var& var, const ir::Tuple& e) {
    add({Opcode::MakeData, define(var), 0, 0, values(e.fields)});
  }

  void binding(const Var& var, const ir::Construct& e) {
    add({Opcode::MakeData, define(var), e.constructor, 0, values(e.fields)});
  }

  void binding(const Var& var, const ir::Field& e) {
    add({Opcode::GetField, define(var), e.index, 0, {value(e.tuple)}});
  }

  void binding(const Var& var, const ir::Builtin& e) {
    if (e.primitive == ir::Primitive::Custom) {
      add({Opcode::CallCustom, define(var), tables_.custom_call(numbers_.at(e.dims[0])),
           tables_.site(var), values(e.operands), slots(std::span(e.dims).subspan(1))});
      return;
    }
    if (e.primitive == ir::Primitive::WriteCache) {
      add({Opcode::CallBuiltin, define(var), static_cast<int32_t>(vm::Builtin::WriteCache),
           tables_.site(var), values(e.operands), slots(e.dims)});
      return;
    }
    static_assert(static_cast<int>(ir::Primitive::Rank) == static_cast<int>(vm::Builtin::Rank));
    const bool joins = e.primitive == ir::Primitive::SequenceConcat;
    const int32_t site =
        tables_.site(var, joins ? "cannot concatenate an empty sequence"
                                : "position {} is out of range for a sequence of {}");
    if (joins) tables_.site(var, "tensor {} of the sequence does not fit the shape of the first");
    const bool stacks = e.primitive == ir::Primitive::SequenceAppend && !e.dims.empty();
    const auto builtin =
        stacks ? vm::Builtin::SequenceStack : static_cast<vm::Builtin>(e.primitive);
    add({Opcode::CallBuiltin, define(var), static_cast<int32_t>(builtin), site, values(e.operands),
         slots(e.dims)});
  }

  void binding(const Var& var, const ir::Fail& e) {
    add({Opcode::Fail, 0, 0, tables_.site(var, e.message.text), {}, slots(e.message.values)});
  }

  /// Emits `arm` for `var`, and notes the jump that leaves it.
  void arm(const ir::Block& body, const Var& var, bool is_tail, std::vector<size_t>& exits) {
    block(body, is_tail ? nullptr : var);
    if (!is_tail) exits.push_back(add({Opcode::Jump}));
  }

  void binding(const Var& var, const ir::If& e) {
    const bool is_tail = is_tail_;
    define(var, !is_known_tensor(var->type));
    std::vector<size_t> exits;
    const size_t test = add({Opcode::BranchIfZero, 0, 0, 0, {}, {slot(e.condition)}});
    arm(e.yes, var, is_tail, exits);
    land(test);
    arm(e.no, var, is_tail, exits);
    for (const size_t exit : exits) land(exit);
    is_tail_ = is_tail;
  }

  void binding(const Var& var, const ir::Match& e) {
    const bool is_tail = is_tail_;
    define(var, !is_known_tensor(var->type));
    const int32_t matched = value(e.value);
    const size_t table = add({Opcode::Switch, 0, count(e.cases), 0, {matched}}) + 1;
    for (size_t i = 0; i < e.cases.size(); ++i) add({Opcode::Jump});
    std::vector<size_t> exits;
    for (size_t i = 0; i < e.cases.size(); ++i) {
      land(table + i);
      for (int32_t field = 0; field < count(e.cases[i].fields); ++field) {
        add({Opcode::GetField, define(e.cases[i].fields[field]), field, 0, {matched}});
      }
      arm(e.cases[i].body, var, is_tail, exits);
    }
    for (const size_t exit : exits) land(exit);
    is_tail_ = is_tail;
  }

  void binding(const Var&, const auto&) {
    LOG(FATAL) << "@" << out_.name << " is not fully lowered";
  }

  Tables& tables_;
  vm::Function out_;
  ir::ValueMap<const ir::Node*, int32_t> registers_;
  ir::ValueSet<const ir::Node*> bare_;
  std::unordered_map<Dim, int32_t> slots_;    ///< Of symbols, and of the dims that they name.
  Shape assigned_;                            ///< The keys of `slots_`, oldest first.
  std::unordered_map<Dim, int64_t> numbers_;  ///< Of the symbols that name constants.
  Numbers temporaries_;
  size_t temporaries_in_use_ = 0;
  /// Registers that the current binding fills and that must not keep storage alive.
  Numbers shaped_;
  bool is_tail_ = false;
};

}  // namespace

Emitted emit(const ir::Module& module, const std::map<std::string, KernelInfo>& kernels) {
  Tables tables(module, kernels);
  std::vector<const ir::Function*> order{&module.functions.at("main")};
  for (const auto& [name, function] : module.functions) {
    if (!function.is_kernel && name != "main") order.push_back(&function);
  }
  for (const ir::Function* function : order)
    tables.functions.emplace(function->name, count(tables.functions));
  for (const ir::Function* function : order) {
    tables.out.program.functions.push_back(FunctionEmitter(tables, *function).finish());
  }
  tables.out.program.strings = *module.strings;
  for (const auto& cache : module.caches) tables.out.program.caches.push_back(*cache);
  tables.out.program.signature =
      signature_of(module, [&](const Var& var) { return tables.constant(var); });
  return std::move(tables.out);
}

}  // namespace supple::emit
