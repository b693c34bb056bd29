#include "vm/interpreter/interpreter.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/cuda/device.h"

namespace supple::vm {
namespace {

/// Writes the first integers at `data` to the slots of `op`, extending the sign from `kSignBit`.
template <typename T, int kSignBit = 63>
void read_integers(const Op& op, const std::byte* data, int64_t* s) {
  for (const int32_t slot : op.slots()) {
    T value;
    std::memcpy(&value, data, sizeof value);
    data += sizeof value;
    s[slot] = static_cast<int64_t>(value) << (63 - kSignBit) >> (63 - kSignBit);
  }
}

void match_values(const Op& op, const std::byte* data, int64_t* s) {
  switch (static_cast<DType>(op.index)) {
    case DType::I64:
    case DType::U64:
      return read_integers<int64_t>(op, data, s);
    case DType::I32:
      return read_integers<uint32_t, 31>(op, data, s);
    case DType::U32:
      return read_integers<uint32_t>(op, data, s);
    case DType::I16:
      return read_integers<uint16_t, 15>(op, data, s);
    case DType::U16:
      return read_integers<uint16_t>(op, data, s);
    case DType::I8:
      return read_integers<uint8_t, 7>(op, data, s);
    case DType::I4:
      return read_integers<uint8_t, 3>(op, data, s);
    case DType::I2:
      return read_integers<uint8_t, 1>(op, data, s);
    // As in kernels, any byte but 0 is true, and a narrow type has only its low bits.
    case DType::Bool:
      for (const int32_t slot : op.slots()) s[slot] = *data++ != std::byte{0} ? 1 : 0;
      return;
    case DType::U4:
    case DType::U2: {
      const int mask = (1 << info(static_cast<DType>(op.index)).bits) - 1;
      for (const int32_t slot : op.slots()) s[slot] = std::to_integer<int>(*data++) & mask;
      return;
    }
    default:
      return read_integers<uint8_t>(op, data, s);
  }
}

Register field_of(Register value, int32_t number) {
  const std::span<Register> fields = as<DataObject>(value).fields();
  if (number >= std::ssize(fields)) fail_internally("a value lacks the field that is read");
  return fields[number];
}

int32_t constructor_of(Register value, int32_t cases) {
  const int32_t number = as<DataObject>(value).number;
  if (number >= cases) fail_internally("a switch lacks the case for a constructor");
  return number;
}

}  // namespace

Interpreter::Interpreter(const Program& program, const Code& code, Heap& heap,
                         const ThreadConfig& thread_config, Profiler* profiler,
                         std::span<const CustomOperator> operators, RandomSeries& random)
    : program_(program),
      code_(code),
      heap_(heap),
      profiler_(profiler),
      constants_(heap),
      stack_(heap),
      builtins_(program, heap),
      hints_(code.allocations()),
      values_(code.most_operands()),
      scalars_(code.most_operands()),
      services_(heap.memory(), thread_config) {
  services_.use_device(heap.device());
  services_.random = &random;
  services_.strings = &heap.strings();
  heap.strings().start_from(program.strings);
  check_operators(program.custom_calls, operators);
  for (const CustomCall& call : program.custom_calls) {
    custom_callers_.emplace_back(call, operators, heap);
  }
  for (const Constant& constant : program.constants) {
    const Register buffer = {nullptr, const_cast<std::byte*>(constant.data.get())};
    constants_.push(heap.make_tensor(buffer, constant.type, constant.shape));
  }
}

void Interpreter::trim() {
  services_.release_scratch();
  stack_.trim();
  std::ranges::fill(hints_, AllocationHint{});
  for (CustomCaller& caller : custom_callers_) caller.trim();
  heap_.memory().trim();
  if (heap_.device() != nullptr) heap_.device()->trim();
}

Register Interpreter::run(std::span<const Register> inputs, OutputMemory& outputs,
                          std::span<CacheUse> caches, StopCheck& stop) {
  outputs_ = &outputs;
  builtins_.use_caches(caches, outputs);
  try {
    const Procedure& entry = code_.procedure(0);
    stack_.push(entry, inputs, {}, nullptr);
    const Register result = execute(entry.entry, stop);
    stack_.clear();
    return result;
  } catch (...) {
    stack_.clear();
    throw;
  }
}

inline std::span<const Register> Interpreter::values(std::span<const int32_t> numbers,
                                                     const Register* r) {
  Register* next = values_.data();
  for (const int32_t number : numbers) *next++ = r[number];
  return {values_.data(), next};
}

inline std::span<const int64_t> Interpreter::scalars(const Op& op, const int64_t* s) {
  int64_t* next = scalars_.data();
  for (const int32_t slot : op.slots()) *next++ = s[slot];
  return {scalars_.data(), next};
}

inline Interpreter::Call Interpreter::direct_call(const Op& op, const Register* r,
                                                  const int64_t* s) {
  return {code_.procedure(op.index), values(op.registers(), r), scalars(op, s)};
}

Interpreter::Call Interpreter::closure_call(const Op& op, const Register* r) {
  auto& closure = as<ClosureObject>(r[op.operands[0]]);
  const Procedure& callee = code_.procedure(closure.number);
  const size_t passed = values(op.registers().subspan(1), r).size();
  const size_t count = passed + closure.field_count;
  if (std::cmp_not_equal(count, callee.parameters)) {
    fail_internally("a closure is called with the wrong number of arguments");
  }
  // The closure may die with the frame that a tail call replaces, so its slots are copied too.
  std::ranges::copy(closure.fields(), values_.data() + passed);
  std::ranges::copy(closure.slots(), scalars_.data());
  return {callee, {values_.data(), count}, {scalars_.data(), closure.slot_count}};
}

inline Register Interpreter::allocate(const Op& op, const int64_t* s) {
  const int64_t bytes = s[op.operands[0]];
  if (const auto [output, shaping] = code_.allocated_output(op.index); output >= 0) [[unlikely]] {
    if (shaping != nullptr && outputs_->wants_shapes())
      outputs_->learn_shape(output, scalars(*shaping, s));
    const Tensor* buffer = outputs_->find(output);
    if (buffer != nullptr && !buffer->device() && bytes > 0 && bytes <= buffer->bytes()) {
      return {nullptr, buffer->data<std::byte>()};
    }
  }
  try {
    if (reserved_) [[unlikely]] {
      if (const Register storage = reserved_->make_storage(op.site, bytes); storage.owner)
        return storage;
    }
    return heap_.make_storage(bytes, &hints_[op.index]);
  } catch (const Error& error) {
    fail_at(program_.sites[op.site].origin, error);
  }
}

Register Interpreter::place(const Op& op, const Register* r, const int64_t* s) {
  cuda::Device& device = *heap_.device();
  if (op.opcode == Opcode::LoadDeviceConstant) return device.constant(op.index);
  // Any other error is that of an earlier kernel, which names its own node.
  try {
    if (op.opcode == Opcode::AllocDeviceStorage)
      return device.make_storage(s[op.operands[0]], &hints_[op.index]);
    const Register buffer = r[op.operands[0]];
    const int64_t bytes = byte_size(static_cast<DType>(op.index), scalars(op, s));
    return op.opcode == Opcode::ToDevice ? device.to_device(buffer, bytes)
                                         : device.to_host(buffer, bytes);
  } catch (const OutOfMemory& error) {
    fail_at(program_.sites[op.site].origin, error);
  }
}

inline void Interpreter::match_shape(const Op& op, Register tensor, int64_t* s) const {
  const std::span<const int64_t> shape = as<TensorObject>(tensor).shape();
  if (std::ssize(shape) != op.slot_count) {
    fail_check(program_, op.site, std::array<int64_t, 2>{std::ssize(shape), op.slot_count});
  }
  const int64_t* dim = shape.data();
  for (const int32_t slot : op.slots()) s[slot] = *dim++;
}

inline void Interpreter::run_kernel(const Op& op, const Register* r, const int64_t* s) {
  int64_t* next = scalars_.data();
  for (const int32_t number : op.registers()) *next++ = reinterpret_cast<int64_t>(r[number].data);
  for (const int32_t slot : op.slots()) *next++ = s[slot];
  if (profiler_ == nullptr) [[likely]] {
    op.kernel(scalars_.data(), &services_);
  } else {
    const Profiler::Clock::time_point start = Profiler::Clock::now();
    op.kernel(scalars_.data(), &services_);
    if (op.opcode == Opcode::CallDeviceKernel) heap_.device()->wait();
    profiler_->record(op, {next - op.slot_count, next}, start);
  }
}

void Interpreter::run_routine(const Op& op, const Register* r, const int64_t* s) try {
  services_.routine_site = op.site;
  run_kernel(op, r, s);
} catch (const Error& error) {
  fail_at(program_.sites[op.site].origin, error);
}

Register Interpreter::call_custom(const Op& op, const Register* r, const int64_t* s) {
  const auto start = profiler_ != nullptr ? Profiler::Clock::now() : Profiler::Clock::time_point();
  const std::span<const int64_t> sizes = scalars(op, s);
  Held outputs(heap_, custom_callers_[op.index].run(program_.sites[op.site].origin,
                                                    values(op.registers(), r), sizes));
  if (profiler_ != nullptr) profiler_->record(op, sizes, start);
  return outputs.take();
}

void Interpreter::fail_kernel(const Op& op) {
  try {
    if (services_.status == Services::kFailedLoop) services_.throw_loop_failure();
  } catch (const Error& error) {
    fail_at(program_.sites[op.site].origin, error);
  }
  fail_check(program_, op.site + services_.failed_check(), services_.failed_values());
}

/// A case that ends in `break` goes on to the next instruction, and one that ends in `continue`
/// has set `op` itself. Every reference is in a frame whenever something can throw.
Register Interpreter::execute(const Op* op, StopCheck& stop) {
  services_.status = 0;
  Register* r = stack_.top().registers();
  int64_t* s = stack_.top().slots();
  const auto resume_at = [&](const Op* next) {
    op = next;
    r = stack_.top().registers();
    s = stack_.top().slots();
  };
  const auto define = [&](Register value) { heap_.release(std::exchange(r[op->result], value)); };

  while (true) {
    const int32_t* operands = op->operands;
    switch (op->opcode) {
      case Opcode::Move:
        define(retain(r[operands[0]]));
        break;
      case Opcode::LoadConstant:
        define(retain(constants()[op->index]));
        break;
      case Opcode::AllocStorage:
        define(allocate(*op, s));
        break;
      case Opcode::View: {
        const Register buffer = retain(buffer_of(r[operands[0]]));
        define({buffer.owner, buffer.data + s[operands[1]]});
        break;
      }
      case Opcode::MakeTensor:
        define(heap_.make_tensor(r[operands[0]], static_cast<DType>(op->index), scalars(*op, s)));
        break;
      case Opcode::MatchShape:
        match_shape(*op, r[operands[0]], s);
        break;
      case Opcode::MatchValues:
        match_values(*op, r[operands[0]].data, s);
        break;
      case Opcode::CallShapes: {
        const auto address = reinterpret_cast<int64_t>(s);
        op->kernel(&address, &services_);
        if (services_.status != 0) fail_kernel(*op);
        break;
      }
      case Opcode::LoadDeviceConstant:
      case Opcode::AllocDeviceStorage:
      case Opcode::ToDevice:
      case Opcode::ToHost:
        define(place(*op, r, s));
        break;
      case Opcode::CallDeviceKernel:
        heap_.device()->begin_call(op->site);
        [[fallthrough]];
      case Opcode::CallKernel:
        stop.check();
        run_kernel(*op, r, s);
        if (services_.status != 0) fail_kernel(*op);
        break;
      case Opcode::CallRoutine:
        stop.check();
        run_routine(*op, r, s);
        if (services_.status != 0) fail_kernel(*op);
        break;
      case Opcode::CallCustom:
        stop.check_now();
        define(call_custom(*op, r, s));
        break;
      case Opcode::CallBuiltin:
        define(builtins_.call(static_cast<Builtin>(op->index), op->site, values(op->registers(), r),
                              scalars(*op, s)));
        break;
      case Opcode::Call:
      case Opcode::CallClosure: {
        stop.check();
        const Call call =
            op->opcode == Opcode::Call ? direct_call(*op, r, s) : closure_call(*op, r);
        stack_.push(call.callee, call.values, call.scalars, op);
        resume_at(call.callee.entry);
        continue;
      }
      case Opcode::TailCall:
      case Opcode::TailCallClosure: {
        stop.check();
        const Call call =
            op->opcode == Opcode::TailCall ? direct_call(*op, r, s) : closure_call(*op, r);
        stack_.replace(call.callee, call.values, call.scalars);
        resume_at(call.callee.entry);
        continue;
      }
      case Opcode::MakeClosure:
        define(heap_.make_closure(op->index, values(op->registers(), r), scalars(*op, s)));
        break;
      case Opcode::MakeData:
        define(heap_.make_data(op->index, values(op->registers(), r)));
        break;
      case Opcode::GetField:
        define(retain(field_of(r[operands[0]], op->index)));
        break;
      case Opcode::BranchIfZero:
        if (s[operands[0]] != 0) break;
        [[fallthrough]];
      case Opcode::Jump:
        op += op->index;
        continue;
      case Opcode::Switch:
        op += constructor_of(r[operands[0]], op->index);
        break;
      case Opcode::Return: {
        const Register result = std::exchange(r[operands[0]], {});
        const Op* call = stack_.pop();
        if (call == nullptr) return result;
        resume_at(call);
        define(result);
        break;
      }
      case Opcode::Kill:
        for (const int32_t number : op->registers()) heap_.release(std::exchange(r[number], {}));
        break;
      case Opcode::Fail:
        fail_check(program_, op->site, scalars(*op, s));
    }
    ++op;
  }
}

}  // namespace supple::vm
