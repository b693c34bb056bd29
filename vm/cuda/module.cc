#include "vm/cuda/module.h"

#include <array>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/memory/system_memory.h"

namespace supple::vm::cuda {
namespace {

constexpr int64_t kWeightAlignment = 256;

/// The driver's own copy of rows may refuse a pitch that it has not chosen.
constexpr const char* kOwnEntries = R"(
.visible .entry supple_copy_rows(.param .u64 to, .param .u64 from, .param .u64 bytes,
    .param .u64 width, .param .u64 pitch, .param .u64 failure, .param .u64 tag) {
  .reg .pred %is_done;
  .reg .b32 %thread, %block, %threads, %blocks, %byte;
  .reg .b64 %to, %from, %bytes, %width, %pitch, %at, %step, %row, %place;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u64 %bytes, [bytes];
  ld.param.u64 %width, [width];
  ld.param.u64 %pitch, [pitch];
  mov.u32 %thread, %tid.x;
  mov.u32 %block, %ctaid.x;
  mov.u32 %threads, %ntid.x;
  mov.u32 %blocks, %nctaid.x;
  cvt.u64.u32 %at, %thread;
  mad.wide.u32 %at, %block, %threads, %at;
  mul.wide.u32 %step, %blocks, %threads;
  sub.u64 %pitch, %pitch, %width;
NEXT:
  setp.ge.u64 %is_done, %at, %bytes;
  @%is_done ret;
  add.u64 %place, %from, %at;
  ld.u8 %byte, [%place];
  div.u64 %row, %at, %width;
  mad.lo.u64 %place, %row, %pitch, %at;
  add.u64 %place, %place, %to;
  st.u8 [%place], %byte;
  add.u64 %at, %at, %step;
  bra NEXT;
}
)";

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
  const int status = driver().load_module.attempt(&module, (program.ptx + kOwnEntries).c_str(),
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
  weights_ = context_.allocate(total);
  for (int32_t i = 0; i < std::ssize(sizes); ++i) {
    if (sizes[i] > 0)
      driver().copy_in(address_of(constant(i)), program.constants[i].data.get(), sizes[i], nullptr);
  }
  driver().wait_for_stream(nullptr);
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
