#include "vm/profiler.h"

#include "vm/failure.h"
#include "vm/instruction_set.h"

namespace supple::vm {

void Profiler::begin_run() {
  calls_.clear();
  scalars_.clear();
  total_ = {};
  start_ = Clock::now();
}

void Profiler::record(const Op& op, std::span<const int64_t> scalars, Clock::time_point start) {
  const Clock::time_point end = Clock::now();
  scalars_.insert(scalars_.end(), scalars.begin(), scalars.end());
  calls_.push_back({&op, start, end});
}

Profile Profiler::report(const Program& program) const {
  Profile profile = {.total = total_};
  auto scalars = scalars_.begin();
  for (const auto& [op, start, end] : calls_) {
    const bool generated = op->opcode == Opcode::CallKernel;
    profile.calls.push_back({
        .kernel = generated ? program.kernels[op->index] : str(kRoutines[op->index].name),
        .origin = std::string(origin_of(program, op->site)),
        .scalars = {scalars, scalars + op->slot_count},
        .start = start - start_,
        .duration = end - start,
    });
    scalars += op->slot_count;
  }
  return profile;
}

}  // namespace supple::vm
