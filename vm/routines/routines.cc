#include "vm/routines/routines.h"

#include <array>

#include "format/instruction_set.h"
#include "vm/interpreter/services.h"

namespace supple::vm {

Kernel routine_kernel(Routine routine) {
  static constexpr std::array kKernels = {
      top_k,         non_zero,      non_max_suppression, sort_rows,     fourier,
      determinant,   inverse,       random_key,          spectrum,      join_strings,
      print_numbers, parse_numbers, count_pieces,        split_strings, translate_strings,
      rank_strings};
  static_assert(kKernels.size() == kRoutines.size());
  return kKernels[static_cast<size_t>(routine)];
}

RunStrings& strings_of(Context* context) { return *static_cast<Services*>(context)->strings; }

}  // namespace supple::vm
