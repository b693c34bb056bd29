#include "vm/routines/routines.h"

#include <array>

#include "format/instruction_set.h"

namespace supple::vm {

Kernel routine_kernel(Routine routine) {
  static constexpr std::array kKernels = {top_k,     non_zero,   non_max_suppression,
                                          sort_rows, fourier,    determinant,
                                          inverse,   random_key, spectrum};
  static_assert(kKernels.size() == kRoutines.size());
  return kKernels[static_cast<size_t>(routine)];
}

}  // namespace supple::vm
