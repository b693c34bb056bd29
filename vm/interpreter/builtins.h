#pragma once

#include <span>
#include <vector>

#include "format/program.h"
#include "vm/interpreter/caches.h"
#include "vm/interpreter/output_memory.h"
#include "vm/memory/heap.h"

namespace supple::vm {

/// Carries out `Builtin`s for one VM.
class Builtins {
 public:
  Builtins(const Program& program, Heap& heap) : program_(program), heap_(heap) {}

  /// The caller owns the result. Check c fails with `site` + c.
  Register call(Builtin builtin, int32_t site, std::span<const Register> values,
                std::span<const int64_t> scalars);

  /// For the run that starts: an entry for each of the program's caches.
  void use_caches(std::span<CacheUse> caches, OutputMemory& outputs) {
    caches_ = caches;
    outputs_ = &outputs;
  }

 private:
  Register write(int32_t site, std::span<const Register> operands, int64_t cache, int64_t length);
  int64_t resolve(int32_t site, int64_t position, int64_t length, int64_t last) const;
  Register splice(const SequenceObject& sequence, int64_t position, const Register* inserted);
  Register concat(int32_t site, const SequenceObject& sequence, int64_t axis, bool new_axis);
  Register stack(const SequenceObject& sequence, Register element, int64_t expected);
  Register scalar(int64_t value);
  Register make_storage(bool on_device, int64_t bytes, AllocationHint& hint);

  const Program& program_;
  Heap& heap_;
  std::span<CacheUse> caches_;
  OutputMemory* outputs_ = nullptr;
  AllocationHint joined_;
  AllocationHint stacked_;
  // Kept between calls, so that they allocate nothing.
  std::vector<Register> elements_;
  std::vector<int64_t> shape_;
};

}  // namespace supple::vm
