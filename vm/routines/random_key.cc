#include <optional>

#include "vm/interpreter/services.h"
#include "vm/routines/random_series.h"
#include "vm/routines/routines.h"

namespace supple::vm {

int64_t random_key(const int64_t* arguments, Context* context) {
  const auto& services = *static_cast<Services*>(context);
  std::optional<uint64_t> seed;
  if (arguments[2] != 0) seed = *buffer_at<const uint64_t>(arguments[0]);
  *buffer_at<uint64_t>(arguments[1]) = services.random->draw_key(services.routine_site, seed);
  return context->status;
}

}  // namespace supple::vm
