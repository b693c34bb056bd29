#include "vm/interpreter/profiler.h"

#include <cmath>
#include <unordered_map>

#include "format/instruction_set.h"

namespace supple::vm {

namespace {

/// A scalar that the call lacks counts as 0.
double evaluate(const Polynomial& polynomial, std::span<const int64_t> scalars) {
  double sum = 0;
  for (const Term& term : polynomial) {
    auto product = static_cast<double>(term.coefficient);
    for (const size_t i : term.scalars)
      product *= i < scalars.size() ? static_cast<double>(scalars[i]) : 0;
    sum += product;
  }
  return sum;
}

std::string callee_of(const Program& program, const Op& op) {
  if (op.opcode == Opcode::CallCustom) return program.custom_calls[op.index].name;
  if (op.opcode == Opcode::CallRoutine) return std::string(kRoutines[op.index].name);
  return program.kernels[op.index];
}

void describe(Profile::Call& call, const Work& work) {
  if (!work.origins.empty()) call.origin = work.origins.front();
  call.nodes = work.origins;
  call.operations = evaluate(work.operations, call.scalars);
  call.bytes = evaluate(work.bytes, call.scalars);
  call.workload = work.workload;
  call.rows = std::llround(evaluate(work.rows, call.scalars));
}

}  // namespace

void Profiler::begin_run() {
  calls_.clear();
  scalars_.clear();
  storages_.clear();
  peak_bytes_ = arena_bytes_ = 0;
  total_ = {};
  start_ = Clock::now();
}

void Profiler::end_run() {
  total_ = Clock::now() - start_;
  std::vector<int64_t> released_before(storages_.size() + 1);
  int64_t live = 0;
  for (size_t i = 0; i < storages_.size(); ++i) {
    const auto& [bytes, last_rival] = storages_[i];
    live += (last_rival == 0 ? 0 : bytes) - released_before[i];
    if (last_rival == 0) continue;
    released_before[last_rival] += bytes;
    arena_bytes_ = std::max(arena_bytes_, bytes);
    peak_bytes_ = std::max(peak_bytes_, live);
  }
}

void Profiler::record(const Op& op, std::span<const int64_t> scalars, Clock::time_point start) {
  const Clock::time_point end = Clock::now();
  scalars_.insert(scalars_.end(), scalars.begin(), scalars.end());
  calls_.push_back({&op, start, end});
}

Profile Profiler::report(const Program& program) const {
  Profile profile = {.total = total_, .peak_bytes = peak_bytes_, .arena_bytes = arena_bytes_};
  std::unordered_map<int32_t, const Work*> work;
  for (const Work& each : program.work) work[each.site] = &each;
  auto scalars = scalars_.begin();
  for (const auto& [op, start, end] : calls_) {
    profile.calls.push_back({
        .kernel = callee_of(program, *op),
        .origin = program.sites[op->site].origin,
        .scalars = {scalars, scalars + op->slot_count},
        .start = start - start_,
        .duration = end - start,
    });
    scalars += op->slot_count;
    if (const auto found = work.find(op->site); found != work.end())
      describe(profile.calls.back(), *found->second);
  }
  return profile;
}

}  // namespace supple::vm
