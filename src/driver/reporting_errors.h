#pragma once

#include <new>

#include "shape/interruption.h"
#include "supple/compiler.h"
#include "supple/vm.h"

namespace supple::driver {

/// Calls `work`, and turns what it throws into the public errors.
auto reporting_errors(const CompileOptions& options, const auto& work) try {
  const Interruptible interruptible(options.should_stop);
  return work();
} catch (const Error&) {
  throw;
} catch (const Interrupted&) {
  throw Cancelled("the compilation was cancelled");
} catch (const std::bad_alloc&) {
  throw Error("there is not enough memory to compile the model");
} catch (const std::exception& error) {
  throw InternalError(error.what());
}

}  // namespace supple::driver
