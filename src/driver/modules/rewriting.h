#pragma once

#include <functional>
#include <memory>
#include <string>

#include "driver/modules/author.h"

namespace supple::driver {

/// Sees an operator's result, whose operands have been rewritten already. It gives what replaces
/// that, which must have its type, or null. The author is closed when it returns. What it throws
/// ends the pass, and must be no `Error`, which a pass would take for a fault of the model.
using UserRule = std::function<ir::Var(const std::shared_ptr<Author>&, const ir::Var&)>;

/// The pass that offers each operator's result to `rule`, in program order, and verifies the end.
SUPPLE_API InsertedPass make_rewrite(std::string name, std::string after, UserRule rule);

}  // namespace supple::driver
