#include "vm/cuda/module.h"

#include <array>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/cuda/row_copier.h"
#include "vm/memory/system_memory.h"

namespace supple::vm::cuda {
namespace {

constexpr int64_t kWeightAlignment = 256;

}  // namespace

Module::Module(const Context& context, const Program& program) : context_(context) {
  if (const int64_t needed = capability_needed(program); context.capability() < needed) {
    throw Error(str("the executable needs a GPU of sm_", needed, " or newer, and CUDA device ",
                    context.number(), " (", context.name(), ") is sm_", context.capability()));
  }
  const Current current(context);
  load_code(program);
  load_weights(program);
}

void Module::load_code(const Program& program) {
  std::array<char, 2048> log = {};
  std::array options = {kErrorLog, kErrorLogSize};
  // The driver takes a number in the place of a pointer.
  std::array<void*, 2> values = {log.data(), pointer_to(log.size() - 1)};
  CUmod_st* module = nullptr;
  const int status = driver().load_module.attempt(&module, (program.ptx + RowCopier::kPtx).c_str(),
                                                  options.size(), options.data(), values.data());
  if (status == kUnsupportedPtxVersion) {
    int version = 0;
    driver().version(&version);
    throw Error(str("NVIDIA's driver is too old for the executable's PTX: it is for CUDA ",
                    version / 1000, ".", version % 1000 / 10));
  }
  if (status != 0 && log[0] != 0)
    throw Error(str("NVIDIA's driver cannot compile the executable's PTX: ", log.data()));
  if (status != 0) fail_call(driver().load_module.name, status);
  handle_ = context_.own(module, driver().unload_module);
}

void Module::load_weights(const Program& program) {
  std::vector<int64_t> sizes(program.constants.size());
  for (const Function& function : program.functions) {
    for (const Instruction& each : function.code) {
      if (each.opcode != Opcode::LoadDeviceConstant) continue;
      const Constant& constant = program.constants[each.index];
      sizes[each.index] = byte_size(constant.type, constant.shape);
    }
  }
  int64_t total = 0;
  for (const int64_t size : sizes) {
    offsets_.push_back(total);
    total += round_up(size, kWeightAlignment);
  }
  weights_ = context_.allocate_owned(total);
  const auto stream = context_.make_stream(kNonBlockingStream);
  for (int32_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] > 0)
      driver().copy_in(address_of(constant(i)), program.constants[i].data.get(), sizes[i],
                       stream.get());
  }
  driver().wait_for_stream(stream.get());
}

CUfunc_st* Module::entry(const char* name, int64_t shared_bytes) const {
  CUfunc_st* found = nullptr;
  driver().find_entry(&found, handle_.get(), name);
  // Another VM may be about to launch it with more, so the allowance only grows.
  const std::scoped_lock lock(mutex_);
  if (int64_t& allowed = shared_bytes_[found]; shared_bytes > allowed) {
    driver().set_attribute(found, kMostDynamicShared, static_cast<int>(shared_bytes));
    allowed = shared_bytes;
  }
  return found;
}

}  // namespace supple::vm::cuda
